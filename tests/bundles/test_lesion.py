import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
from dicoms import save_series
from hypothesis import given
from hypothesis import strategies as st
from scans import ball, command, image, load, rows, save, save_pair

from oncoseg import api
from oncoseg.imaging.errors import InputError
from oncoseg.imaging.formats.scan_masks import read_scan_mask
from oncoseg.imaging.formats.scans import read_scan
from oncoseg.imaging.marks import Mark, longest_lines, markable, marks_of
from oncoseg.pipeline.evaluation.metrics import dice
from oncoseg.pipeline.inference.marks import MarkInferer
from oncoseg.pipeline.runtime.storage import read_json
from oncoseg.transforms.ct.cubes import Cube

pytestmark = pytest.mark.usefixtures("on_torch")
SHAPE, SPACING, ORIGIN = (60, 40, 20), (2, 2, 3), (-50, 30, 100)
LARGE, SMALL, UNMARKED = (
    ball(SHAPE, centre, radius, SPACING)
    for centre, radius in (((14, 20, 10), 14), ((44, 10, 6), 8), ((44, 30, 12), 8))
)
LINE, CLICK = ((-36, 70, 130), (-8, 70, 130)), (38, 50, 118)  # In LPS.


@pytest.fixture(scope="module")
def run(shared):
    def fill(folder):
        for number in range(5):
            save_pair(folder / "data", f"P{number:02}", number, spacing=(2 + number % 2,) * 3)
        brief = {"cuboid_size": "16,16,16", "channels": "8,16", "steps_per_epoch": 150}
        brief |= {"max_epochs": 1, "optimizer::lr": 0.02, "dataset_dir": folder / "data"}
        command("train", bundle="lesion", run_dir=folder / "run", **brief)

    return shared("lesion", fill) / "run"


@pytest.fixture
def scan(tmp_path):
    hu = np.random.default_rng(0).normal(0, 10, SHAPE) + 100 * (LARGE | SMALL | UNMARKED)
    return save(tmp_path / "in/A.nrrd", hu.astype(np.int16), SPACING, ORIGIN, "RAI")


@pytest.fixture
def segment(run, scan, tmp_path):
    def inference(**options):
        places = {"input": scan.parent, "output_dir": tmp_path / "out"}
        command("inference", bundle="lesion", run_dir=run, **places | options)
        return load(tmp_path / "out/A_seg.nrrd") > 0

    return inference


def table(folder, *lines):
    (file := folder / "marks.csv").write_text("\n".join(["case,x1,y1,z1,x2,y2,z2,name", *lines]))
    return file


def save_markups(file, kind, points, system):
    sign = (-1, -1, 1) if system == "RAS" else 1
    placed = [{"label": "small", "position": np.multiply(at, sign).tolist()} for at in points]
    markup = {"type": kind, "coordinateSystem": system, "controlPoints": placed}
    file.write_text(json.dumps({"markups": [markup]}))


def test_a_table_slicers_markups_and_python_give_the_marked_lesions(segment, run, scan, tmp_path):
    marks = table(tmp_path, "A,-36,70,130,-8,70,130,large", "a.nrrd,38,50,118,,,,small")
    mask = segment(marks=marks)
    assert dice(mask, LARGE | SMALL) > 0.85
    assert mask[SMALL].mean() > 0.6
    assert not mask[UNMARKED].any()
    assert [row["name"] for row in rows(tmp_path / "out/measurements.csv")] == ["large", "small"]

    shutil.rmtree(tmp_path / "out")
    save_markups(scan.with_name("A_large.mrk.json"), "Line", LINE, "RAS")
    save_markups(scan.with_name("A.mrk.json"), "Fiducial", [CLICK], "LPS")
    np.testing.assert_array_equal(segment(), mask)
    assert [row["name"] for row in rows(tmp_path / "out/measurements.csv")] == ["large", "small"]
    assert not segment(marks=scan.with_name("A.mrk.json"))[LARGE].any()

    model = api.load(run)
    result = model.segment(model.open(scan), marks={"large": LINE, "small": CLICK})
    written = sitk.GetArrayFromImage(sitk.ReadImage(scan))
    assert result.mask.shape == written.shape
    np.testing.assert_array_equal(result.mask.T[::-1, ::-1, ::-1] > 0, mask)
    assert result.agreement > 0.7
    with pytest.raises(InputError, match="Give a line or a click"):
        model.segment(scan)


def test_a_scan_given_alone_does_not_take_the_marks_of_one_with_a_longer_name(segment, scan):
    shutil.copy(scan, scan.with_name("A_later.nrrd"))
    save_markups(scan.with_name("A_later.mrk.json"), "Line", LINE, "LPS")
    save_markups(scan.with_name("A_node.mrk.json"), "Fiducial", [CLICK], "LPS")
    mask = segment(input=scan)
    assert (mask[SMALL].any(), mask[LARGE].any()) == (True, False)


def test_a_bad_row_is_an_error_for_that_row_alone(segment, scan, tmp_path):
    shutil.copy(scan, scan.with_name("B.nrrd"))
    lines = ("A,38,50,118,,,,", "A,38,-50,118,,,,", "C,38,50,118,,,,", "A,38,50,118,1,,,")
    for _ in range(2):
        with pytest.raises(InputError, match=r"(?s)Mark 3.*'C'.*Mark 4.*three.*Mark 2.*outside"):
            segment(marks=table(tmp_path, *lines))
    assert load(tmp_path / "out/A_seg.nrrd")[SMALL].any()
    assert [row["status"] for row in rows(tmp_path / "out/cases.csv")] == ["ok", "skipped"]


def test_a_correction_keeps_the_lesions_name_when_another_batch_comes(segment, scan, tmp_path):
    segment(marks=table(tmp_path, "A,38,50,118,,,,small"))
    save(tmp_path / "out/A_seg.nrrd", SMALL.astype(np.uint8), SPACING, ORIGIN, "RAI")
    shutil.copy(scan, scan.with_name("B.nrrd"))
    segment(marks=table(tmp_path, "B,38,50,118,,,,other"))
    first = rows(tmp_path / "out/measurements.csv")[0]
    assert (first["name"], float(first["volume_ml"])) == (
        "small",
        pytest.approx(SMALL.sum() * 0.012),
    )


@pytest.mark.parametrize("mark", ["line", "click"])
def test_evaluation_makes_its_marks_from_the_masks(run, scan, tmp_path, mark):
    save(scan.with_name("A_label.nrrd"), (LARGE | SMALL).astype(np.uint8), SPACING, ORIGIN)
    places = {"dataset_dir": scan.parent, "output_dir": tmp_path / "scores"}
    command("evaluate", bundle="lesion", run_dir=run, mark=mark, **places)
    summary = read_json(tmp_path / "scores/summary.json")
    assert summary["dice"]["mean"] > 0.75
    assert (summary["lesions"]["found"], summary["lesions"]["total"]) == (2, 2)


def test_its_export_gives_the_same_mask(run, scan, tmp_path, untested_export):
    command("export", bundle="lesion", run_dir=run, output=tmp_path / "model.zip")
    sent, kept = (
        api.load(own).segment(scan, marks=[LINE]) for own in (tmp_path / "model.zip", run)
    )
    assert sent.mask.any()
    np.testing.assert_array_equal(sent.mask, kept.mask)


@pytest.mark.parametrize(("mark", "least"), [("line", 0.78), ("click", 0.65)])
def test_the_builtin_model_outlines_real_sarcomas_that_it_has_not_learnt(
    real_data, tmp_path, mark, least
):
    summary = api.load("builtin", task="lesion").evaluate(
        real_data / "sarcoma/test", tmp_path, mark=mark
    )
    assert (summary["dice"]["n"], "learnt" in summary) == (10, False)
    assert summary["dice"]["mean"] > least


def test_a_marked_series_gives_a_dicom_seg_and_a_lesion_past_its_cube_is_flagged(run, tmp_path):
    rod = np.broadcast_to(ball((30, 30), (15, 15), 7, SPACING[:2])[..., None], (30, 30, 40))
    hu = np.random.default_rng(0).normal(0, 10, rod.shape) + 100 * rod
    save_series(tmp_path / "in/A", hu.round(), np.diag(SPACING), (0, 0, 0))
    places = {"input": tmp_path / "in", "output_dir": tmp_path / "out", "threshold": 0.02}
    marks = table(tmp_path, "A,23,30,60,37,30,60,rod")
    command(
        "inference", bundle="lesion", run_dir=run, marks=marks, output_format="dicom_seg", **places
    )
    mask = read_scan_mask(tmp_path / "out/A_seg.dcm", read_scan(tmp_path / "in/A")).voxels > 0
    assert dice(mask[..., 20], rod[..., 20]) > 0.7

    scan = read_scan(tmp_path / "in/A").tensor
    data = {"image": scan, "marks": [Mark(((23, 30, 60), (37, 30, 60)))]}
    for reach, is_flagged in ((0.6, False), (-9, True)):
        inferred = MarkInferer(size=(16,) * 3)(
            data,
            lambda cubes, reach=reach: (cubes[:, :1] > 0.3) * (cubes[:, 4:5] > reach) * 2.0 - 1,
        )
        assert bool(inferred["flags"]) == is_flagged


@given(st.floats(0, np.pi), st.sampled_from([(0.7, 0.7, 3), (1, 2, 1)]))
def test_a_line_is_the_longest_diameter_and_a_click_lies_inside(angle, spacing):
    axes = [
        (np.arange(side) - side // 2) * mm for side, mm in zip((70, 70, 9), spacing, strict=True)
    ]
    x, y, z = np.ix_(*axes)
    along, across = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    inside = (along / 20) ** 2 + (across / 9) ** 2 + (z / 4) ** 2 < 1
    mask = image(inside.astype(np.uint8), spacing)
    lines = longest_lines(next(markable(mask)), np.array(spacing, float), 8)
    lengths = np.linalg.norm(lines[:, 1] - lines[:, 0], axis=1)
    assert lengths[0] == pytest.approx(40, abs=2.5)
    assert 34 < lengths.min() <= lengths.max() < 42.5
    (click,) = marks_of(mask, "click")
    assert inside[*(click.places(mask)[0] / spacing).round().astype(int)]


@given(st.tuples(*[st.floats(-1, 1)] * 3).filter(lambda own: np.linalg.norm(own) > 0.1))
def test_a_cube_shows_what_lies_at_its_places(direction):
    spacing, size = np.array([1.0, 1.5, 3]), (8, 8, 8)
    ramps = image(np.indices((90, 60, 30)).astype(np.float32).sum(0))
    cube = Cube.around(np.array([45.0, 44, 43]), 14, direction)
    corner, extent = cube.window(spacing, 0, np.array([90, 60, 30]))
    window = ramps.as_tensor()[:, *(slice(a, a + n) for a, n in zip(corner, extent, strict=True))]
    indices = np.argwhere(np.ones(size))
    expected = (cube.places(indices, size) / spacing).sum(axis=1).reshape(size)
    np.testing.assert_allclose(cube.cut(window, corner, spacing, size)[0], expected, atol=0.8)
    np.testing.assert_allclose(cube.indices(cube.places(indices, size), size), indices, atol=1e-6)
