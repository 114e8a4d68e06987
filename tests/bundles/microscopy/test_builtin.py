import shutil

import numpy as np
import pytest
from PIL import Image
from scans import command, rows

from oncoseg import api
from oncoseg.bundles import BUNDLES
from oncoseg.bundles.spheroid.task import SpheroidTask
from oncoseg.imaging.errors import InputError
from oncoseg.pipeline.config.config import Config
from oncoseg.pipeline.evaluation.metrics import dice
from oncoseg.pipeline.runtime.storage import read_json, write_json
from oncoseg.pipeline.synthetic.fields import make_field
from oncoseg.pipeline.synthetic.wells import make_well

pytestmark = pytest.mark.usefixtures("on_torch")


@pytest.mark.parametrize("task", ["nuclei", "colorectal", "spheroid", "lesion"])
def test_each_is_small_and_finished(task):
    assert sum(file.stat().st_size for file in (BUNDLES / task / "models").iterdir()) < 12e6
    assert not [
        line for line in api.load("builtin", task=task)._model.notices if "finished" in line
    ]


def test_the_spheroids_are_the_same_at_six_times_the_magnification():
    model, (pixels, numbers) = (
        api.load("builtin", task="spheroid"),
        make_well(np.random.default_rng(2)),
    )
    for factor in (1, 6):
        image, truth = (
            np.kron(own, np.ones((factor, factor), own.dtype)) for own in (pixels, numbers)
        )
        result = model.segment(image)
        assert dice(truth > 0, result.mask > 0) > 0.85
        assert len(result.measurements) == len(np.unique(truth)) - 1


def test_the_nuclei_are_the_same_at_three_times_the_magnification():
    model, (pixels, numbers) = (
        api.load("builtin", task="nuclei"),
        make_field(np.random.default_rng(1), 0),
    )
    for factor in (1, 3):
        image, truth = (own.repeat(factor, 0).repeat(factor, 1) for own in (pixels, numbers))
        result = model.segment(image)
        assert dice(truth > 0, result.mask > 0) > 0.85
        assert len(result.measurements) == pytest.approx(len(np.unique(truth)) - 1, rel=0.15)


def test_real_glands_that_it_has_not_learnt_at_two_magnifications(real_data):
    model, name = api.load("builtin", task="colorectal"), "GT2012173-1-400-001.png"
    for side in (224, 700):
        image, label = (
            Image.open(real_data / "colorectal/Polyp" / role / name).resize((side, side))
            for role in ("image", "label")
        )
        truth = np.array(label.convert("L")) > 127
        assert dice(truth, model.segment(np.array(image)).mask > 0) > 0.9


@pytest.fixture
def wells(tmp_path):
    SpheroidTask().generate(tmp_path / "wells", 5, seed=9)
    return tmp_path / "wells"


def test_a_stated_scale_replaces_the_search_and_is_reported(tmp_path):
    Image.fromarray(make_well(np.random.default_rng(2))[0]).save(tmp_path / "well.png")
    places = {"input": tmp_path / "well.png", "output_dir": tmp_path / "out"}
    for options, scale in (({}, 1), ({"scale": 0.8}, 0.8)):
        command("inference", bundle="spheroid", run_dir="builtin", **places, **options)
        (row,) = rows(tmp_path / "out/cases.csv")
        assert float(row["scale"]) == scale
        assert 0.8 < float(row["agreement"]) <= 1


def test_it_is_fine_tuned_but_never_a_fallback_nor_written_to(wells, tmp_path):
    brief = {"bundle": "spheroid", "dataset_dir": wells, "max_epochs": 1, "steps_per_epoch": 2}
    brief |= {"optimizer::lr": 1e-5, "tuning": "null"}
    command("train", init_from="builtin", run_dir=tmp_path / "run", **brief)
    assert float(rows(tmp_path / "run/history.csv")[0]["val_dice"]) > 0.7
    with pytest.raises(InputError, match="Give it as --init_from"):
        command("train", run_dir="builtin", **brief)
    with pytest.raises(InputError, match="--run_dir builtin"):
        command("inference", bundle="spheroid", run_dir=tmp_path / "none", input=wells)
    with pytest.raises(InputError, match="ct3d bundle has no built-in model"):
        api.load("builtin", task="ct3d")


def test_the_report_starts_with_the_least_sure_mask(real_data, tmp_path):
    for name, tile in (
        ("a_good", "Polyp/image/GT2012173"),
        ("b_bad", "Adenocarcinoma/image/GTXC2013386"),
    ):
        shutil.copy(real_data / f"colorectal/{tile}-1-400-001.png", tmp_path / f"{name}.png")
    places = {"input": tmp_path, "output_dir": tmp_path / "out"}
    command("inference", bundle="colorectal", run_dir="builtin", **places)
    good, bad = rows(tmp_path / "out/cases.csv")
    assert not good["flags"]
    assert "turned and shrunk" in bad["flags"]
    report = (tmp_path / "out/report.html").read_text()
    assert report.rindex("b_bad") < report.rindex("a_good")


def test_a_copied_config_may_name_it(tmp_path):
    config = read_json(BUNDLES / "spheroid/inference.json") | {"run_dir": "builtin"}
    write_json(tmp_path / "mine.json", config)
    assert Config([tmp_path / "mine.json"]).option("run_dir") == BUNDLES / "spheroid/models"
