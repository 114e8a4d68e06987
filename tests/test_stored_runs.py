"""What every released format stored still opens. The fixtures are never written again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from scans import TINY, command, load, rows

from oncoseg.pipeline.evaluation.metrics import dice
from oncoseg.pipeline.model.run_folder import load_run

OPTIONS = TINY | {"steps_per_epoch": 150, "optimizer::lr": 0.02}
OPTIONS_2D = {
    "bundle": "nuclei",
    "pretrained": False,
    "encoder": "test_resnet",
    "network_def::decoder_channels": [8, 8],
    "patch_size": "64,64",
    "batch_size": 4,
    "steps_per_epoch": 300,
    "optimizer::lr": 0.02,
    "loss::false_negative_weight": 0.7,
    "tuning": "null",
    "int8": "false",
}
STORED = Path(__file__).parent / "stored_runs"


@pytest.fixture(params=["format-1"])
def stored(request, tmp_path):
    return shutil.copytree(STORED / request.param, tmp_path / "run")


def test_it_segments(stored, small_set, tmp_path):
    command("inference", run_dir=stored, input=small_set, output_dir=tmp_path / "out")
    mask, truth = load(tmp_path / "out/P00_seg.nrrd"), load(small_set / "P00_label.nrrd")
    assert dice(mask > 0, truth > 0) > 0.9


def test_it_trains_on(stored, small_set):
    """If a config has changed and this fails, raise the version in the bundle's metadata.json."""
    command("train", dataset_dir=small_set, run_dir=stored, max_epochs=2, **OPTIONS)
    assert [row["steps"] for row in rows(stored / "history.csv")] == ["150", "300"]


@pytest.fixture
def squares(tmp_path):
    """Drawn here, since the generators may change."""
    for number in range(5):
        mask = np.zeros((64, 64), np.uint8)
        mask[8:20, 5 + number : 17 + number], mask[30 + number : 44 + number, 30:44] = 1, 2
        pattern = np.arange(mask.size).reshape(mask.shape) % 7
        (tmp_path / "squares").mkdir(exist_ok=True)
        for role, pixels in (("image", (mask > 0) * 150 + pattern), ("label", mask)):
            Image.fromarray(pixels.astype(np.uint8)).save(
                tmp_path / f"squares/S{number}_{role}.png"
            )
    return tmp_path / "squares"


def test_a_zip_segments_flags_and_fine_tunes(small_set, tmp_path):
    file = STORED / "format-1.zip"
    command("evaluate", run_dir=file, dataset_dir=small_set, output_dir=tmp_path / "out")
    assert min(float(row["dice"]) for row in rows(tmp_path / "out/metrics.csv")) > 0.9
    assert load_run(file).profile["slice spacing in mm"] == [3, 3]
    brief = TINY | {"optimizer::lr": 1e-5, "max_epochs": 1}
    command("train", dataset_dir=small_set, run_dir=tmp_path / "run", init_from=file, **brief)
    assert float(rows(tmp_path / "run/metrics.csv")[0]["dice"]) > 0.8


def test_a_2d_run_segments_and_trains_on(squares, tmp_path):
    run = shutil.copytree(STORED / "format-1-2d", tmp_path / "run")
    command("inference", bundle="nuclei", run_dir=run, input=squares, output_dir=tmp_path / "out")
    numbers = tifffile.imread(tmp_path / "out/S0_instances.tif")
    assert np.bincount(numbers.ravel())[1:] == pytest.approx([121, 172], rel=0.08)  # As stored.
    command("train", dataset_dir=squares, run_dir=run, max_epochs=2, **OPTIONS_2D)
    assert [row["steps"] for row in rows(run / "history.csv")] == ["300", "600"]


def test_a_2d_run_is_fine_tuned(squares, tmp_path):
    brief = {"bundle": "nuclei", "max_epochs": 1, "steps_per_epoch": 2, "optimizer::lr": 1e-5}
    brief |= {"tuning": "null", "int8": "false", "init_from": STORED / "format-1-2d"}
    command("train", dataset_dir=squares, run_dir=tmp_path / "run", **brief)
    assert float(rows(tmp_path / "run/metrics.csv")[0]["dice"]) > 0.8
