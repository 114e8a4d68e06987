import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scans import ball, image, save

from oncoseg.imaging.formats.scan_masks import read_scan_mask
from oncoseg.imaging.formats.scans import read_scan
from oncoseg.imaging.image_source import ImageSource
from oncoseg.imaging.measurements.lesions import measure_lesions
from oncoseg.imaging.segmentation import Segmentation


@pytest.mark.parametrize("orientation", ["LPS", "IAR"])
def test_lesions_are_measured_as_itk_measures_them(tmp_path, orientation):
    shape, spacing = (80, 70, 30), (0.8, 0.8, 2.5)
    mask = (
        ball(shape, (25, 30, 12), 12, spacing) + 2 * ball(shape, (60, 50, 20), 5, spacing)
    ).astype(np.uint8)
    hu = np.random.default_rng(0).integers(-50, 150, shape, dtype=np.int16)
    paths = [
        save(tmp_path / f"{n}.nrrd", v, spacing, (-10, 20, -300), orientation)
        for n, v in enumerate((mask, hu))
    ]
    reference = sitk.LabelIntensityStatisticsImageFilter()
    reference.Execute(*(sitk.ReadImage(str(path)) for path in paths))

    scan = read_scan(paths[1])
    found = measure_lesions(scan, read_scan_mask(paths[0], scan), {"node": [2], "tumour": [1]})
    assert [row["label"] for row in found] == ["tumour", "node"]
    for value, (row, diameter) in enumerate(zip(found, (24, 10), strict=True), start=1):
        assert row["volume_ml"] == pytest.approx(reference.GetPhysicalSize(value) / 1000)
        assert row["sd_hu"] == pytest.approx(reference.GetStandardDeviation(value), rel=0.002)
        assert row["mean_hu"] == pytest.approx(reference.GetMean(value))
        assert [row[f"centre_{axis}_mm"] for axis in "xyz"] == pytest.approx(
            reference.GetCentroid(value)
        )
        assert row["longest_axial_diameter_mm"] == pytest.approx(diameter, abs=0.9)


def test_the_diameter_stays_within_a_slice():
    leaning = np.zeros((40, 3, 20), bool)
    for height in range(20):
        leaning[height : height + 10, 1, height] = True
    leaning[30:33, 0, 0] = True
    mask = image(leaning.astype(np.uint8), (2, 1, 1))
    rows = measure_lesions(
        ImageSource(mask, ""), Segmentation(mask), {"absent": [2], "tumour": [1]}
    )
    assert [row["longest_axial_diameter_mm"] for row in rows] == pytest.approx([20, 6])


@given(st.floats(0, np.pi), st.floats(6, 18))
def test_the_axes_of_an_ellipse_are_those_of_its_widest_slice(angle, short):
    x, y = np.ix_((np.arange(100) - 50) * 0.5, (np.arange(70) - 35) * 0.7)
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    slices = [np.hypot(along / 15, across / 15) < 1, np.hypot(along / 20, across / short * 2) < 1]
    mask = image(np.dstack(slices).astype(np.uint8), (0.5, 0.7, 3))
    (row,) = measure_lesions(ImageSource(mask, ""), Segmentation(mask), {"tumour": [1]})
    assert row["longest_axial_diameter_mm"] == pytest.approx(40, abs=1.2)
    assert row["short_axis_mm"] == pytest.approx(short, abs=1.2)
