import json
import re
import shutil

import numpy as np
import pytest
from scans import CT3D, command, load, rows, save, small_pair

from oncoseg.pipeline.config import components
from oncoseg.pipeline.config.config import Config
from oncoseg.pipeline.model.run_folder import load_run

pytestmark = pytest.mark.usefixtures("on_torch")

NARROW = {"channels": "2,2", "int8": "false", "max_epochs": 1}


@pytest.mark.parametrize(
    ("preset", "expected"),
    [("model1", (1e-3, 0.1, 10, 5)), ("model2", (1e-4, 0.2, 7, 4)), ("model3", (1e-3, 0.5, 8, 5))],
)
def test_presets_hold_the_papers_numbers(preset, expected):
    config = Config([CT3D / "train.json"], {"preset": preset})
    recipe = config.recipe({"label_count": 1})
    schedule, optimizer = recipe["lr_scheduler"], recipe["optimizer"]
    assert (
        optimizer["lr"],
        schedule["factor"],
        schedule["patience"],
        recipe["batch_size"],
    ) == expected
    assert (optimizer["component"], optimizer["eps"], optimizer["momentum_decay"]) == (
        "NAdam",
        1e-7,
        1,
    )
    assert (config.option("max_epochs"), recipe["hu_range"], recipe["spacing"]) == (
        300,
        [-1000, 5000],
        None,
    )
    assert (
        sum(p.numel() for p in components.build(recipe["network_def"]).parameters()) // 10**5 == 225
    )


@pytest.fixture(scope="module")
def paper_like(tmp_path_factory):
    """One training patient passes the filters. Each of the others fails one."""
    root = tmp_path_factory.mktemp("paper")
    cases = {
        "train/kept": (512, 100, 3, 90),
        "train/late": (32, 100, 3, 95),
        "train/thick": (32, 100, 5, 10),
        "train/short": (32, 87, 3, 10),
        "val/v": (32, 100, 5, 98),
        "test/t": (32, 100, 5, 10),
    }
    for seed, (name, (side, slices, thickness, first)) in enumerate(cases.items()):
        mask = np.zeros((side, side, slices), np.uint8)
        mask[side // 4 - 1 : side // 4 + 1, side // 2 + 5, first : first + 2] = 1
        save(
            root / f"{name}_image.nrrd", mask.astype(np.int16) * 100 + seed - 100, (1, 1, thickness)
        )
        save(root / f"{name}_label.nrrd", mask, (1, 1, thickness))
    return root


# The tumour crosses a line of the grid in x, so it lies in three by two cuboids.
@pytest.mark.parametrize(("preset", "cuboids"), [("model1", 225), ("model2", 6), ("model3", 30)])
def test_presets_filter_and_count_as_the_paper_does(
    preset, cuboids, paper_like, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr("oncoseg.pipeline.training.command._STEPS_WORTH_A_FORECAST", 0)
    command(
        "train",
        preset=preset,
        dataset_dir=paper_like,
        run_dir=tmp_path,
        steps_per_epoch=1,
        **NARROW,
    )
    printed = capsys.readouterr().out
    assert f"{cuboids} training cuboids" in printed
    assert "will take about" in printed
    cohort = {row["case"]: row for row in rows(tmp_path / "cohort.csv")}
    assert [name for name, row in cohort.items() if row["status"] == "used"] == ["t", "kept", "v"]
    assert [cohort[name]["slice_group"] for name in ("kept", "late", "v")] == [
        "all <= 96",
        "straddling",
        "all > 96",
    ]
    table = (
        (tmp_path / "report.html").read_text().split("after each filter")[1].split("</table>")[0]
    )
    assert re.findall(r"<td>(\d)</td>", table) == ["4", "3", "2", "1"]
    assert "dice_by_cuboid" in json.loads((tmp_path / "summary.json").read_text())


@pytest.mark.parametrize("preset", ["model1", "model2", "model3"])
def test_presets_train_on_generated_scans(preset, phantoms, tmp_path):
    rare = shutil.ignore_patterns("phantom_1*", "phantom_0[5-9]*")
    phantoms, tmp_path = shutil.copytree(phantoms, tmp_path / "data", ignore=rare), tmp_path / "run"
    options = {"steps_per_epoch": 2, **NARROW, "max_epochs": 2}
    command("train", preset=preset, dataset_dir=phantoms, run_dir=tmp_path, **options)
    assert [np.isfinite(float(row["train_loss"])) for row in rows(tmp_path / "history.csv")] == [
        True
    ] * 2


def test_the_full_published_network_trains_and_runs_with_the_filter_off(small_set, tmp_path):
    options = {"patient_filter": "off", "cuboid_size": "32,32,32", "max_epochs": 1, "int8": "false"}
    command("train", preset="model2", dataset_dir=small_set, run_dir=tmp_path / "run", **options)
    command("inference", run_dir=tmp_path / "run", input=small_set, output_dir=tmp_path / "out")
    assert load(tmp_path / "out/P00_seg.nrrd").shape == small_pair(0)[0].shape
    assert load_run(tmp_path / "run").plan == {}
    assert rows(tmp_path / "run/history.csv")[0]["steps"] == "1"  # One pass over three cuboids.
