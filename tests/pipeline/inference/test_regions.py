from pathlib import Path

import numpy as np
import pytest
from scans import ball, command, image, load, rows, save

from oncoseg import api
from oncoseg.imaging.errors import InputError
from oncoseg.imaging.segmentation import Segmentation
from oncoseg.pipeline.inference.regions import within

RUN = Path(__file__).parents[2] / "stored_runs/format-1"
SHAPE = (48, 24, 16)
LEFT, RIGHT = (ball(SHAPE, (x, 12, 8), 4) for x in (10, 36))
pytestmark = pytest.mark.usefixtures("on_torch")


@pytest.fixture
def scans(tmp_path):
    noise = np.random.default_rng(0).normal(0, 10, SHAPE)
    for name, lesion in (("A", LEFT), ("B", RIGHT)):
        save(tmp_path / f"in/{name}.nrrd", (noise + 100 * (LEFT | RIGHT)).astype(np.int16))
        save(tmp_path / f"in/{name}_region.nii.gz", lesion.astype(np.uint8), orientation="RAI")
    return tmp_path / "in"


def found(file):
    return [bool(load(file)[lesion].any()) for lesion in (LEFT, RIGHT)]


def test_each_scan_is_limited_to_its_own_region_until_that_changes(scans, tmp_path):
    places = {"run_dir": RUN, "input": scans, "output_dir": (out := tmp_path / "out")}
    command("inference", region=scans, **places)
    assert [row["objects"] for row in rows(out / "cases.csv")] == ["1", "1"]
    assert [found(out / f"{name}_seg.nrrd") for name in "AB"] == [[True, False], [False, True]]
    (scans / "B_region.nii.gz").unlink()
    with pytest.raises(InputError, match="no mask, or several, for B"):
        command("inference", region=scans, **places)
    command("inference", region=scans / "A_region.nii.gz", **places)
    assert found(out / "B_seg.nrrd") == [True, False]
    result = api.load(RUN).segment(scans / "B.nrrd", region=scans / "A_region.nii.gz")
    np.testing.assert_array_equal(result.mask.T, load(out / "B_seg.nrrd"))


def test_an_empty_region_is_an_error(scans, tmp_path):
    region = save(tmp_path / "empty.nrrd", np.zeros(SHAPE, np.uint8))
    with pytest.raises(InputError, match="marks nothing"):
        api.load(RUN).segment(scans / "A.nrrd", region=region)


@pytest.mark.parametrize("kind", ["a hole", "a dent", "a part"])
def test_a_lesion_that_the_region_leaves_out_stays_whole(kind):
    lung = np.zeros(SHAPE, bool)
    lung[: 20 if kind == "a hole" else 10] = True
    gaps = {"a hole": ball(SHAPE, (10, 12, 8), 7), "a dent": LEFT, "a part": RIGHT}
    kept = within(Segmentation(image((LEFT | RIGHT).astype(np.uint8))), lung & ~gaps[kind])
    np.testing.assert_array_equal(kept.voxels, LEFT)
