import itertools
import json
import shutil
import time
from unittest import mock

import numpy as np
import pytest
import torch
from scans import TINY, command, load, rows, save, save_pair

from oncoseg.imaging.errors import InputError
from oncoseg.pipeline.model.run_folder import load_run
from oncoseg.pipeline.runtime.output_folders import locked
from oncoseg.pipeline.training.loop import Loop


@pytest.fixture
def train(small_set, tmp_path):
    def run(name="run", **options):
        command(
            "train", **{"dataset_dir": small_set, "run_dir": tmp_path / name, **TINY, **options}
        )
        return tmp_path / name

    return run


def weights(run):
    return torch.load(run / "state.pt", weights_only=True)["learner"]["network"]


def test_the_default_recipe_learns_and_writes_a_whole_run(trained):
    assert json.loads((trained / "summary.json").read_text())["dice"]["mean"] > 0.7
    files = {"model.pt", "recipe.json", "splits.csv", "cohort.csv", "metrics.csv", "report.html"}
    assert files <= {path.name for path in trained.iterdir()}
    assert list(trained.glob("tensorboard/events.*"))
    assert [row["epoch"] for row in rows(trained / "history.csv")] == ["1", "2"]
    cohort = rows(trained / "cohort.csv")
    assert {(row["status"], row["thickness_mm"]) for row in cohort} == {
        ("used", "3.0"),
        ("used", "5.0"),
    }


def test_an_interrupted_run_resumes_elsewhere_to_the_same_weights(
    train, small_set, tmp_path, monkeypatch
):
    unbroken = train("unbroken", max_epochs=3)
    record = Loop._record_step

    def interrupt(loop, output):
        if loop.progress.step == 4:
            raise KeyboardInterrupt
        record(loop, output)

    with monkeypatch.context() as patch:
        patch.setattr(Loop, "_record_step", interrupt)
        with pytest.raises(KeyboardInterrupt):
            train("broken", max_epochs=3)
    assert len(rows(tmp_path / "broken/history.csv")) == 1
    shutil.copytree(tmp_path / "broken", tmp_path / "copy")
    resumed = train("copy", max_epochs=3, dataset_dir=small_set.rename(tmp_path / "moved"))
    torch.testing.assert_close(weights(resumed), weights(unbroken), atol=0, rtol=0)
    assert len(rows(resumed / "history.csv")) == 3


def test_a_finished_run_trains_on_only_with_a_larger_budget(train, capsys):
    written = (train(max_epochs=1) / "model.pt").stat().st_mtime_ns
    assert (train(max_epochs=1) / "model.pt").stat().st_mtime_ns == written
    assert "is finished" in capsys.readouterr().out
    assert len(rows(train(max_epochs=2) / "history.csv")) == 2


def test_the_best_weights_are_kept_not_the_last(train, monkeypatch):
    scores, saved = iter([0.2, 0.9, 0.4]), []
    end_epoch = Loop._end_epoch

    def scripted(loop, is_last):
        loop.validate = lambda: {"val_dice": next(scores)}
        saved.append({name: value.clone() for name, value in loop.learner.ema_weights().items()})
        end_epoch(loop, is_last)

    monkeypatch.setattr(Loop, "_end_epoch", scripted)
    torch.testing.assert_close(
        torch.load(train(max_epochs=3) / "model.pt", weights_only=True), saved[1]
    )


def test_another_recipe_or_other_data_is_refused_and_nothing_changes(train, small_set):
    run = train(max_epochs=1)
    before = {path: path.read_bytes() for path in run.glob("*.*")}
    with pytest.raises(InputError, match="differs in --hu_range"):
        train(max_epochs=2, hu_range="-200,300")
    save_pair(small_set, "P00", seed=77)
    with pytest.raises(InputError, match="other data"):
        train(max_epochs=2)
    train(dry_run=True)
    assert before == {path: path.read_bytes() for path in before}


def test_a_users_own_table_in_the_run_folder_is_kept(train, tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/splits.csv").write_text("case,split\nP00,test\n")
    with pytest.raises(InputError, match=r"splits\.csv is not as oncoseg wrote it"):
        train(splits=tmp_path / "run/splits.csv")


def test_a_second_process_is_refused(train, tmp_path):
    with locked(tmp_path / "run"), pytest.raises(InputError, match="Another process"):
        train(max_epochs=1)


def test_a_dry_run_names_who_is_left_out_and_trains_nothing(train, small_set):
    save_pair(small_set, "copy", seed=1, orientation="RAS")
    save_pair(small_set, "empty", seed=8)
    save(small_set / "empty_label.nrrd", np.zeros((24, 24, 16), np.uint8))
    save(small_set / "lone_image.nrrd", np.zeros((24, 24, 16), np.int16))
    run = train(dry_run=True)
    cohort = {row["case"]: row for row in rows(run / "cohort.csv")}
    reasons = {name: row["reason"][:10] for name, row in cohort.items() if row["reason"]}
    assert reasons == {"copy": "a copy of ", "empty": "empty mask", "lone": "no mask"}
    assert cohort["copy"]["split"] == cohort["P01"]["split"]
    assert (cohort["empty"]["slice_group"], cohort["P00"]["slices"]) == ("no mask", "16")
    assert json.loads((run / "plan.json").read_text())["estimates"]["disk_bytes"] > 0
    assert "<img" in (run / "report.html").read_text()
    assert not (run / "model.pt").exists()

    train(max_epochs=1, empty_masks="healthy", seed=5)
    trained = {row["case"]: row for row in rows(run / "cohort.csv")}
    assert trained["empty"]["status"] == "used"
    assert all(trained[name]["split"] == row["split"] for name, row in cohort.items())


def test_several_labels_are_learnt_and_scored_apart(train, small_set, tmp_path):
    for path in small_set.glob("*_label.nrrd"):
        scan_path = path.with_name(path.name.replace("_label", "_image"))
        scan, mask = load(scan_path), load(path)
        scan[1:6, 1:6, 1:5], mask[1:6, 1:6, 1:5] = -100, 7
        save(path, mask)
        save(scan_path, scan)
    run = train(
        labels="$tumour=1,node=7", max_epochs=1, steps_per_epoch=500, **{"optimizer::lr": 0.02}
    )
    by_label = json.loads((run / "summary.json").read_text())["labels"]
    assert list(by_label) == ["$tumour", "node"]
    assert all(own["dice"]["mean"] > 0.6 for own in by_label.values())
    command(
        "inference", run_dir=run, input=small_set / "P00_image.nrrd", output_dir=tmp_path / "out"
    )
    assert np.unique(load(tmp_path / "out/P00_seg.nrrd")).tolist() == [0, 1, 7]


def test_two_stages_train_as_one_model(train):
    run = train(
        coarse_pooling="2,2,1",
        channels="8,8,8",
        max_epochs=2,
        steps_per_epoch=60,
        **{"optimizer::lr": 0.02},
    )
    assert {name.split(".")[0] for name in torch.load(run / "model.pt", weights_only=True)} == {
        "coarse",
        "fine",
    }
    assert len(rows(run / "history.csv")) == 2
    assert json.loads((run / "summary.json").read_text())["dice"]["mean"] > 0.6


def test_fine_tuning_starts_from_the_parent_and_tests_on_new_cases(train, small_set):
    parent = train("parent", max_epochs=1, spacing=3)
    for number in range(5, 12):
        save_pair(small_set, f"N{number}", number)
    child = train("child", max_epochs=1, init_from=parent, seed=3, **{"optimizer::lr": 1e-9})
    assert load_run(child).recipe["spacing"] == [3, 3, 3]
    inherited = torch.load(parent / "model.pt", weights_only=True)["head.weight"]
    torch.testing.assert_close(weights(child)["head.weight"], inherited)
    learnt = {row["case"] for row in rows(parent / "splits.csv") if row["split"] != "test"}
    assert not learnt & {row["case"] for row in rows(child / "metrics.csv")}


def test_a_loss_that_is_not_a_number_stops_the_run(train):
    with pytest.raises(InputError, match="The loss became"):
        train(max_epochs=2, **{"optimizer::lr": 1e30})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_minutes": 0.02}, "too short.*Give at least --max_minutes"),
        ({"labels": "3"}, r"asks for 3, but the masks hold only \[1\]"),
        ({"cuboid_size": "15,16,16"}, "multiples of 2,2,2"),
        ({"group_pattern": "P"}, "at least three patients"),
        ({"preset": "model2"}, "--patient_filter off"),
        ({"preset": "model9"}, "Choose from .*model1"),
        ({"device": "cuda:99"}, "not available"),
        ({"optimizer::lrr": 1}, "lrr is not an argument of Muon"),
        ({"inferer::flip": 1}, "flip is not an argument of TiledInferer"),
        ({"cuboids::zom": 1}, "zom is not an argument of RandCuboidd"),
    ],
)
def test_mistakes_leave_no_run_behind(train, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        train(**options)
    assert not (tmp_path / "run/recipe.json").exists()


def test_a_command_ends_on_its_time_budget_with_a_tuned_and_tested_model(small_set, tmp_path):
    """The clock is the test's own, so that a slow machine cannot fail it."""
    ticks = itertools.count(time.time(), 0.05)
    options = TINY | {"tuning": '{"postprocessing": {"threshold": [0.3, 0.5]}}'}
    with mock.patch("time.time", ticks.__next__):
        started = time.time()
        command("train", dataset_dir=small_set, run_dir=tmp_path / "run", max_minutes=1, **options)
        assert 45 < time.time() - started <= 60
    run, history = load_run(tmp_path / "run"), rows(tmp_path / "run/history.csv")
    assert run.is_finished
    assert "threshold" in run.tuned["postprocessing"]
    assert (
        float(history[-1]["learning_rate"]) < float(history[len(history) // 2]["learning_rate"]) / 5
    )
    assert len(rows(tmp_path / "run/metrics.csv")) == 1
