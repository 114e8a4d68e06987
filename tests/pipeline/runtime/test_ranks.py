"""Two processes against one."""

import socket
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from scans import CT3D, TINY, arguments, command, load, rows

from oncoseg.pipeline.cohort.prepared import PreparedCases
from oncoseg.pipeline.cohort.selection import select_cohort
from oncoseg.pipeline.config import components
from oncoseg.pipeline.config.config import Config
from oncoseg.pipeline.model.run_folder import load_run
from oncoseg.pipeline.training.sampling import PatchSampler

if sys.platform == "win32":
    pytest.skip("needs fork", allow_module_level=True)
from apart import join_ranks, start


def two_ranks(config, **options):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    waits = [start(config, options, partial(join_ranks, rank, port)) for rank in (0, 1)]
    return [wait() for wait in waits]


def network_of(run):
    return torch.load(run / "state.pt", weights_only=True)["learner"]["network"]


def test_a_step_of_two_ranks_follows_the_mean_gradient_of_two_batches(small_set, tmp_path):
    recipe = TINY | {"steps_per_epoch": 2, "cuboid_size": "4,4,4", "batch_size": 8}  # In float32.
    recipe |= {"optimizer": '{"_target_": "torch.optim.SGD", "lr": 1}', "lr_scheduler::warmup": 0}
    results = two_ranks(
        "train", dataset_dir=small_set, run_dir=tmp_path / "run", max_epochs=1, **recipe
    )
    assert [(status, "Epoch 1" in output) for status, output in results] == [(0, True), (0, False)]

    run = load_run(tmp_path / "run")
    cases = select_cohort(Config([CT3D / "train.json"]), small_set).split("train")
    batches = PatchSampler(
        cases,
        PreparedCases(tmp_path / "run/cache", run.recipe, run.mapping, run.labels),
        run.recipe,
        0,
    )
    torch.manual_seed(0)
    network, loss = components.build([run.recipe["network_def"], run.recipe["loss"]])
    mean = sum(loss(network(batches[n]["image"]), batches[n]["label"]) for n in (0, 1)) / 2
    mean.backward()
    shared = network_of(tmp_path / "run")
    for name, weight in network.named_parameters():
        torch.testing.assert_close(shared[name], weight - weight.grad, atol=1e-4, rtol=0)
    assert float(rows(tmp_path / "run/history.csv")[0]["train_loss"]) == pytest.approx(mean.item())


def test_two_ranks_validate_as_one_does_and_one_can_go_on(small_set, tmp_path):
    tmp_path /= "run"
    options = TINY | {"dataset_dir": small_set, "run_dir": tmp_path, "steps_per_epoch": 4}
    options |= {"postprocessing::threshold": 0.01}
    assert [status for status, _ in two_ranks("train", max_epochs=1, **options)] == [0, 0]
    command(
        "evaluate",
        run_dir=tmp_path,
        dataset_dir=small_set,
        split="val",
        output_dir=tmp_path / "e",
        engine="torch",
    )
    alone = np.mean([float(row["dice"]) for row in rows(tmp_path / "e/metrics.csv")])
    assert (
        0 < float(rows(tmp_path / "history.csv")[0]["val_dice"]) == pytest.approx(alone, rel=0.01)
    )
    command("train", max_epochs=2, **options)
    assert [row["steps"] for row in rows(tmp_path / "history.csv")] == ["4", "8"]


def test_torchrun_gives_the_masks_and_tables_of_one_process(trained, phantoms, tmp_path):
    (tmp_path / "in").mkdir()
    for file in sorted(phantoms.glob("*_image.nrrd"))[:3]:
        (tmp_path / "in" / file.name).write_bytes(file.read_bytes())
    options = {"run_dir": trained, "input": tmp_path / "in", "engine": "torch"}
    command("inference", output_dir=tmp_path / "one", **options)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node", "2"]
    line = [
        "-m",
        "monai.bundle",
        "run",
        *arguments("inference", options | {"output_dir": tmp_path / "two"}),
    ]
    done = subprocess.run(torchrun + line, capture_output=True, text=True, check=True)
    assert done.stdout.count("Segmented 3 of 3") == 1
    for name in ("cases.csv", "measurements.csv"):
        assert rows(tmp_path / "two" / name) == rows(tmp_path / "one" / name) != []
    for mask in (tmp_path / "one").glob("*_seg.nrrd"):
        np.testing.assert_array_equal(load(tmp_path / "two" / mask.name), load(mask))


def test_a_mistake_is_said_once(tmp_path):
    first, second = two_ranks("train", dataset_dir=tmp_path / "nowhere")
    assert (first[0], "is not a folder" in first[1], second) == (1, True, (1, ""))


def test_two_ranks_give_the_scores_and_pictures_of_one(trained, phantoms, tmp_path):
    options = {"run_dir": trained, "dataset_dir": phantoms, "split": "test", "engine": "torch"}
    results = two_ranks("evaluate", output_dir=tmp_path, **options)
    assert [status for status, _ in results] == [0, 0]
    shared, alone = (rows(own / "metrics.csv") for own in (tmp_path, trained))
    assert len(shared) == 3
    assert [row["case"] for row in shared] == [row["case"] for row in alone]
    assert [float(row["dice"]) for row in shared] == pytest.approx(
        [float(row["dice"]) for row in alone], abs=0.02
    )
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(f'alt="{row["case"]}:' in report for row in shared)
