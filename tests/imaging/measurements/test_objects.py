"""Measurements and outlines."""

import json
import math

import numpy as np
import pytest
import roifile
import shapely
from hypothesis import given
from hypothesis import strategies as st
from monai.data import MetaTensor
from scans import ball
from scipy import ndimage
from skimage import measure, morphology

from oncoseg.imaging.checksums import NOBODY
from oncoseg.imaging.formats.micrographs import outlines
from oncoseg.imaging.formats.micrographs.images import Micrograph
from oncoseg.imaging.formats.micrographs.outline_files import draw_outlines
from oncoseg.imaging.geometry import from_pixels
from oncoseg.imaging.measurements.objects import measure_objects
from oncoseg.imaging.run_lengths import RunLengthLabels
from oncoseg.imaging.segmentation import Segmentation


def measured(numbers, pixel_size=None):
    image = Micrograph(MetaTensor(from_pixels(numbers * 10)), "", pixel_size_um=pixel_size)
    mask = Segmentation(MetaTensor(from_pixels((numbers > 0).astype(np.uint8))), numbers.T)
    return measure_objects(image, mask, {"1": [1]}, with_volume=True)


def ragged(seed):
    """Objects that touch, have holes, and meet the edges."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(40, 56)), 1.2)
    return measure.label((field > -0.1) * (1 + (np.arange(56) > 30)))


@pytest.mark.parametrize("pixel_size", [(2.0, 2.0), (1.0, 2.0)])
def test_a_round_spheroid_in_micrometres(pixel_size):
    (row,) = measured(ball((110, 210), (55, 105), 100, pixel_size[::-1]).astype(int), pixel_size)
    expected = {
        "area_um2": math.pi * 100**2,
        "equivalent_diameter_um": 200,
        "perimeter_um": math.pi * 200,
        "volume_um3": math.pi / 6 * 200**3,
        "circularity": 1,
        "solidity": 1,
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=0.015)
    assert (row["centre_x_px"], row["centre_y_px"], row["touches_edge"]) == (105.5, 55.5, False)


@given(st.integers(0, 1000))
def test_measurements_equal_those_of_scikit_image(seed):
    numbers = ragged(seed)
    for row, region in zip(measured(numbers), measure.regionprops(numbers), strict=True):
        assert (row["area_px"], row["mean_intensity"]) == (region.area, region.label * 10)
        assert (row["centre_y_px"], row["centre_x_px"]) == pytest.approx(
            np.add(region.centroid, 0.5)
        )
        assert row["touches_edge"] == (
            0 in region.bbox[:2] or region.bbox[2] == 40 or region.bbox[3] == 56
        )
        assert row["perimeter_px"] == pytest.approx(measure.perimeter_crofton(region.image))
        if region.axis_minor_length > 1:
            hull = morphology.convex_hull_image(region.image, offset_coordinates=False)
            assert row["solidity"] == pytest.approx(region.area / hull.sum())


@given(st.integers(0, 1000))
def test_each_outline_encloses_just_its_pixels(seed):
    numbers = ragged(seed)
    numbers = numbers if seed % 2 else np.where(numbers > 0, (numbers - 1) % 3 + 1, 0)  # In pieces.
    traced = outlines.trace(RunLengthLabels.of(numbers))
    for pieces, region in zip(traced, measure.regionprops(numbers), strict=True):
        shape = shapely.MultiPolygon([(rings[0], rings[1:]) for rings in pieces])
        assert shape.is_valid, shapely.is_valid_reason(shape)
        assert shape.area == region.area
        assert shapely.contains_xy(shape, region.coords[:, ::-1] + 0.5).all()


@pytest.mark.parametrize("numbers", [ragged(0), np.zeros((5, 5), int)])
def test_the_files_read_back_with_the_same_areas(tmp_path, numbers):
    rings, rows = outlines.trace(RunLengthLabels.of(numbers)), measured(numbers)
    geojson, rois = tmp_path / "a.geojson", tmp_path / "a.zip"
    outlines.write_geojson(geojson, zip(rings, rows, strict=True), "gland", "annotation", NOBODY)
    outlines.write_rois(rois, rings, rows, "gland", {}, NOBODY)
    areas = [row["area_px"] for row in rows]
    features = json.loads(geojson.read_text())["features"]
    assert [shapely.geometry.shape(each["geometry"]).area for each in features] == areas
    for file in (geojson, rois):
        np.testing.assert_array_equal(draw_outlines(file, numbers.shape[::-1], None)[1], numbers)

    assert outlines.made_by(geojson)
    assert outlines.made_by(rois)
    geojson.write_text(geojson.read_text().replace("Feature", "feature"))
    roifile.roiwrite(rois, roifile.ImagejRoi.frompoints([[0, 0], [4, 4], [0, 4]]))
    assert not outlines.made_by(geojson)
    assert not outlines.made_by(rois)
