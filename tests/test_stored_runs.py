"""Run folders of every released format still open. The fixtures are never written again."""

import shutil
from pathlib import Path

import pytest
from scans import TINY, command, load, rows

from oncoseg.pipeline.evaluation.metrics import dice

OPTIONS = TINY | {"steps_per_epoch": 150, "optimizer::lr": 0.02}


@pytest.fixture(params=["format-1"])
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).parent / "stored_runs" / request.param, tmp_path / "run")


def test_it_segments(stored, small_set, tmp_path):
    command("inference", run_dir=stored, input=small_set, output_dir=tmp_path / "out")
    mask, truth = load(tmp_path / "out/P00_seg.nrrd"), load(small_set / "P00_label.nrrd")
    assert dice(mask > 0, truth > 0) > 0.9


def test_it_trains_on(stored, small_set):
    """If a config has changed and this fails, raise the version in the bundle's metadata.json."""
    command("train", dataset_dir=small_set, run_dir=stored, max_epochs=2, **OPTIONS)
    assert [row["steps"] for row in rows(stored / "history.csv")] == ["150", "300"]
