"""An edit to any of an image's result files becomes its segmentation."""

import json
import shutil

import numpy as np
import pytest
import roifile
import tifffile
from PIL import Image
from scans import command, rows

from oncoseg.bundles.colorectal.task import ColorectalTask
from oncoseg.bundles.nuclei.task import NucleiTask
from oncoseg.imaging.errors import InputError
from oncoseg.imaging.formats.micrographs.outline_files import draw_outlines
from oncoseg.imaging.label_mapping import LabelMapping
from oncoseg.pipeline.cohort.fingerprints import read_case
from oncoseg.pipeline.cohort.label_mappings import settle_mapping
from oncoseg.pipeline.cohort.layouts import find_cases

ENDINGS = ("_seg.png", "_instances.tif", "_outlines.geojson", "_rois.zip")
TASK = NucleiTask()


@pytest.fixture
def segment(nuclei_run, fields, tmp_path):
    def run():
        options = {"bundle": "nuclei", "run_dir": nuclei_run, "engine": "torch"}
        command("inference", input=tmp_path, output_dir=tmp_path, **options)
        return tifffile.imread(tmp_path / "a_instances.tif")

    shutil.copy(fields / "generated_001_image.png", tmp_path / "a.png")
    return run


def numbers_in(path):
    mask = TASK.formats.read_mask(
        path, TASK.formats.read_image(path.with_name("a.png")), LabelMapping()
    )
    return np.r_[0, mask.instance_ids][mask.instance_map().T]


def erase(folder, ending, number):
    """As Fiji and QuPath save it."""
    path, numbers = folder / f"a{ending}", numbers_in(folder / "a_instances.tif")
    numbers[numbers == number] = 0
    if ending == "_seg.png":
        Image.fromarray((numbers > 0).astype(np.uint8) * 255).save(path)
    elif ending == "_instances.tif":
        tifffile.imwrite(path, numbers.astype(np.uint16), imagej=True)
    elif ending == "_rois.zip":
        kept = [roi for roi in roifile.roiread(path) if roi.name != f"nucleus {number}"]
        roifile.roiwrite(path, kept[::-1], mode="w")
    else:
        features = json.loads(path.read_text())["features"]
        kept = [each for each in features if each["properties"]["name"] != f"nucleus {number}"]
        path.write_text(json.dumps({"type": "FeatureCollection", "features": kept[::-1]}, indent=2))
    return numbers


def assert_all_hold(folder, numbers):
    for ending in ENDINGS:
        np.testing.assert_array_equal(numbers_in(folder / f"a{ending}"), numbers)
    areas = {int(row["object"]): int(row["area_px"]) for row in rows(folder / "measurements.csv")}
    assert areas == {n: area for n, area in enumerate(np.bincount(numbers.ravel())) if n and area}
    assert [row["status"] for row in rows(folder / "cases.csv")] == ["corrected"]


@pytest.mark.parametrize(("first", "second"), zip(ENDINGS, np.roll(ENDINGS, 1), strict=True))
def test_training_and_every_file_follow_each_edit(segment, tmp_path, first, second):
    segment()
    for number, ending in ((2, first), (4, second)):
        numbers = erase(tmp_path, ending, number)
        edit = (tmp_path / f"a{ending}").read_bytes()
        (case,) = find_cases(tmp_path, TASK)
        np.testing.assert_array_equal(
            read_case(case, TASK, LabelMapping())[2].voxels.T, numbers > 0
        )
        assert not case.maker.model
        segment()
        assert_all_hold(tmp_path, numbers)
        assert (tmp_path / f"a{ending}").read_bytes() == edit


def test_a_nucleus_that_is_cut_in_two_is_two(segment, tmp_path):
    before = segment()
    largest = np.bincount(before.ravel())[1:].argmax() + 1
    cut = before > 0
    cut[round(np.nonzero(before == largest)[0].mean())] &= False
    cut |= (before > 0) & (before != largest)
    Image.fromarray(cut).save(tmp_path / "a_seg.png")
    after = segment()
    assert {*after[before == largest].tolist()} == {0, largest, before.max() + 1}
    assert_all_hold(tmp_path, after)


def test_two_edits_that_differ_are_an_error_that_names_both(segment, tmp_path):
    segment()
    erase(tmp_path, "_rois.zip", 1)
    erase(tmp_path, "_outlines.geojson", 2)
    for work in (segment, lambda: read_case(find_cases(tmp_path, TASK)[0], TASK, LabelMapping())):
        with pytest.raises(InputError, match=r"a_outlines\.geojson and .*a_rois\.zip are two"):
            work()


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_unedited_copy_is_known_wherever_it_lies(segment, tmp_path, ending):
    segment()
    for role, source in (("images", "a.png"), ("labels", f"a{ending}")):
        (tmp_path / "data" / role).mkdir(parents=True)
        shutil.copy(tmp_path / source, tmp_path / f"data/{role}/b.{source.split('.')[1]}")
    assert find_cases(tmp_path / "data", TASK)[0].maker.model


def square(x, y, side, **properties):
    ring = [[x, y], [x + side, y], [x + side, y + side], [x, y + side], [x, y]]
    geometry = {"type": "Polygon", "coordinates": [ring]}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def read_labelled(folder, task):
    Image.new("L", (40, 30)).save(folder / "a.png")
    (case,) = cases = find_cases(folder, task)
    mapping = settle_mapping(cases, task, None)
    return read_case(case, task, mapping)[2], mapping


def test_qupaths_own_export_is_a_label(tmp_path):
    features = [
        square(0, 0, 30, objectType="annotation"),
        square(2, 3, 4, objectType="detection"),
        square(6, 3, 5, objectType="detection", classification={"name": "Tumor"}),
        square(30, 0, 10, classification={"name": "Ignore*"}),
    ]
    (tmp_path / "a.png.geojson").write_text(json.dumps(features))
    mask, _ = read_labelled(tmp_path, TASK)
    assert np.bincount(mask.instance_map().ravel())[1:].tolist() == [16, 25]
    assert (mask.voxels[2:6, 3:7] == 1).all()
    assert (mask.voxels < 0).sum() == 100


def test_qupaths_classes_are_labels_of_their_own(tmp_path):
    kinds = enumerate(("Tumor", "Stroma"))
    features = [square(10 * n, 0, 4 + n, classification={"name": name}) for n, name in kinds]
    (tmp_path / "a.geojson").write_text(json.dumps(features))
    mask, mapping = read_labelled(tmp_path, ColorectalTask())
    areas = {name: (mask.voxels == value).sum() for name, (value,) in mapping.labels.items()}
    assert areas == {"Stroma": 25, "Tumor": 16}


def test_fijis_own_rois_are_a_label(tmp_path):
    shapes = (roifile.ROI_TYPE.RECT, roifile.ROI_TYPE.OVAL)
    rois = [
        roifile.ImagejRoi(
            roitype=kind, name=f"{n}", left=20 * n, top=2, right=20 * n + 10, bottom=12
        )
        for n, kind in enumerate(shapes)
    ]
    roifile.roiwrite(tmp_path / "RoiSet.zip", rois)
    (tmp_path / "RoiSet.zip").rename(tmp_path / "a_RoiSet.zip")
    # Fiji measures 80 pixels in such an oval.
    assert np.bincount(read_labelled(tmp_path, TASK)[0].instance_map().ravel())[1:].tolist() == [
        100,
        80,
    ]


def test_a_correction_keeps_the_options_of_its_own_batch(nuclei_run, fields, tmp_path):
    out = tmp_path / "out"
    options = {"bundle": "nuclei", "run_dir": nuclei_run, "engine": "torch", "output_dir": out}
    first, second = (fields / f"generated_00{n}_image.png" for n in (1, 2))
    (region := tmp_path / "region.geojson").write_text(json.dumps(polygon([box(0, 0, 90, 90)])))
    command("inference", input=first, region=region, pixel_size_um=0.5, **options)
    (before,) = rows(out / "cases.csv")
    mask = np.zeros(Image.open(first).size[::-1], np.uint8)
    mask[10:20, 10:20] = 255
    Image.fromarray(mask).save(out / "generated_001_seg.png")
    command("inference", input=second, pixel_size_um=2, **options)
    after, _ = rows(out / "cases.csv")
    assert (after["status"], float(after["area_um2"])) == ("corrected", 25)
    assert after["tissue_mm2"] == before["tissue_mm2"]


def box(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]


def polygon(*pieces):
    return {"type": "MultiPolygon", "coordinates": [*pieces]}


@pytest.mark.parametrize(
    ("pieces", "is_smaller"),
    [
        ([[box(0, 0, 40, 40), box(2, 2, 38, 38)]], True),
        ([[box(0, 0, 15, 15)], [box(40, 40, 55, 55)[::-1]]], False),
    ],
)
def test_the_smaller_of_two_outlines_counts_its_holes_and_pieces(tmp_path, pieces, is_smaller):
    path = tmp_path / "a.geojson"
    path.write_text(json.dumps([polygon(*pieces), polygon([box(0, 0, 20, 20)])]))
    _, numbers = draw_outlines(path, (60, 60), None)
    assert numbers[1, 1] == (1 if is_smaller else 2)
