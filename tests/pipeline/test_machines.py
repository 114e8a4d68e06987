"""Other people's machines: their GPUs, their shells and their Windows."""

import json
import os
import shutil
import time
from types import SimpleNamespace

import huggingface_hub
import psutil
import pytest
import torch
from pretend_gpu import CUDA, PretendGpu
from scans import CT3D, TINY, command, rows
from torch import distributed
from torch.utils._python_dispatch import TorchDispatchMode

from oncoseg.imaging import resampling
from oncoseg.imaging.errors import InputError
from oncoseg.networks import TverskyCrossEntropyLoss
from oncoseg.pipeline import launcher
from oncoseg.pipeline.cohort.prepared import PreparedCases
from oncoseg.pipeline.cohort.selection import select_cohort
from oncoseg.pipeline.config import components
from oncoseg.pipeline.config.config import Config
from oncoseg.pipeline.inference.predictor import Predictor
from oncoseg.pipeline.model.run_folder import load_network, load_run
from oncoseg.pipeline.runtime import devices, ranks
from oncoseg.pipeline.runtime.storage import write_json
from oncoseg.pipeline.training.losses import RecipeLoss
from oncoseg.pipeline.training.pretrained import find_weights
from oncoseg.pipeline.training.sampling import PatchSampler
from oncoseg.transforms import sampling


@pytest.fixture
def free_gb(monkeypatch):
    def set_to(count):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (count * 2**30,) * 2)

    for name in ("memory_reserved", "memory_allocated"):
        monkeypatch.setattr(torch.cuda, name, lambda _: 0)
    monkeypatch.setattr(devices, "half_precision", lambda _: None)
    set_to(8)
    return set_to


def test_the_pretended_gpu_has_a_gpus_rules():
    with PretendGpu():
        there = torch.ones(3).to(CUDA)[1:] * 2
        assert (there.device, there.cpu().numpy().tolist()) == (CUDA, [2, 2])
        with pytest.raises(RuntimeError, match="two devices"):
            there + torch.ones(2)
        with pytest.raises(TypeError, match="NumPy"):
            there.numpy()


@pytest.mark.parametrize("kind", ["one stage", "two stages", "2D"])
def test_all_work_stays_on_its_device(kind, nuclei_run, fields, free_gb, small_set, tmp_path):
    folder, data = nuclei_run, fields
    if kind != "2D":
        folder, data, pooling = tmp_path / "run", small_set, "2,2,2" if "two" in kind else "1,1,1"
        options = TINY | {"channels": "8,8,8", "coarse_pooling": pooling}
        command("train", dataset_dir=data, run_dir=folder, max_epochs=1, **options)
    run, config = load_run(folder), CT3D.with_name("nuclei" if kind == "2D" else "ct3d")
    cases = select_cohort(Config([config / "train.json"]), data).split("train")
    prepared = PreparedCases(folder / "cache", run.recipe, run.mapping, run.labels)
    network, model = load_network(folder, run), run.model()
    model["postprocessing"] |= {"threshold": 0.05}

    def mask_on(device):
        predictor = Predictor(model, network, device, "torch")
        image = predictor.load(cases[0].source)
        return predictor.mask(predictor.predict(predictor.prepare(image.tensor))).voxels

    expected = mask_on(torch.device("cpu"))
    for cached in (sampling.voxel_offsets, resampling._axis_weights):
        cached.cache_clear()  # They would hold tensors of an earlier pretence.
    with PretendGpu() as gpu:
        assert (mask_on(CUDA) != expected).mean() < 1e-3
        batches = PatchSampler(cases, prepared, run.recipe, 0, CUDA)
        image, label = (part.to(CUDA) for part in batches[0].values())
        logits = network.train().to(CUDA)(image)
        assert RecipeLoss(components.build(run.recipe["loss"]))(logits, label).device == CUDA
        batches.note_mistakes(logits, label)
    assert gpu.convolutions


def test_a_gpu_that_pytorch_has_no_code_for_gives_way(monkeypatch, capsys):
    def ones(*_, device):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with more.")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", ones)
    assert devices.pick_device(None).type == "cpu"
    assert (
        "so the CPU is used (CUDA error: no kernel image is available)." in capsys.readouterr().out
    )


def test_the_plan_fits_a_small_gpu(small_set, free_gb):
    config = Config([CT3D / "train.json"])
    cases, widths = [c.fingerprint for c in select_cohort(config, small_set).split("train")], []
    for count in (80, 4, 1):
        free_gb(count)
        widths.append(
            config.task.planner.plan(cases, config.recipe(), CUDA, 60)["channels"].value[0]
        )
    assert widths == [32, 24, 16]


def test_more_processes_than_gpus_give_one_message(monkeypatch):
    for owner, name in (
        (distributed, "is_torchelastic_launched"),
        (distributed, "is_nccl_available"),
        (torch.cuda, "is_available"),
        (torch.cuda, "device_count"),
    ):
        monkeypatch.setattr(owner, name, lambda: 1)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    monkeypatch.setenv("LOCAL_RANK", "0")
    with pytest.raises(InputError, match="4 processes cannot share 1 GPUs"):
        ranks.run_on_rank_zero(pytest.fail)
    monkeypatch.setenv("LOCAL_RANK", "3")
    ranks.run_on_rank_zero(pytest.fail)


def test_the_loss_needs_no_kernel_that_apple_silicon_lacks():
    class Recording(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            names.append(str(function))
            return function(*args, **kwargs or {})

    names = []
    with Recording():
        TverskyCrossEntropyLoss()([torch.zeros(1, 1, 2, 2, 3)], torch.ones(1, 1, 4, 4, 3))
    assert [name for name in names if "pool" in name] == ["aten.max_pool3d_with_indices.default"]


def test_a_shell_that_waited_does_not_spend_the_budget(monkeypatch):
    born = SimpleNamespace(create_time=lambda: time.time() - 600)
    monkeypatch.setattr(psutil, "Process", lambda: born)
    monkeypatch.setattr(time, "process_time", lambda: 6)
    assert 6 <= time.time() - launcher._start() < 15


def test_an_encoder_without_a_tag_has_timms_default_weights(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda name, _: name)
    assert find_weights("resnet34", True) == "timm/resnet34.a1_in1k"
    with pytest.raises(InputError, match="no pretrained weights for --encoder resnet35"):
        find_weights("resnet35", True)


def test_a_config_with_a_cyrillic_label_reads_in_any_encoding(tmp_path):
    write_json(tmp_path / "a.json", content := {"labels": {"опухоль": [1]}})
    assert json.loads((tmp_path / "a.json").read_text("cp1252")) == content


def test_training_goes_on_while_excel_holds_its_history(small_set, tmp_path, monkeypatch):
    def replace(source, target, replace=os.replace):
        if target.name == "history.csv" and next(is_held, False):
            raise PermissionError(13, "Permission denied")
        replace(source, target)

    is_held = iter([False, True, True])
    monkeypatch.setattr(os, "replace", replace)
    command("train", dataset_dir=small_set, run_dir=tmp_path / "run", max_epochs=3, **TINY)
    assert len(rows(tmp_path / "run/history.csv")) == 3


def test_the_next_run_removes_what_a_kill_left(trained, exported, small_set, tmp_path):
    options = {"run_dir": trained, "input": small_set / "P00_image.nrrd", "engine": "torch"}
    shutil.copy(exported, tmp_path / "model.zip")
    left = [
        tmp_path / f"{folder}.partial-0123abcd.{name}"
        for folder, name in (("out/P1/", "a_seg.nrrd"), ("", "model.zip"), ("", "other.zip"))
    ]
    for file in left:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch()
    command("inference", output_dir=tmp_path / "out", **options)
    command("export", run_dir=trained, output=tmp_path / "model.zip")
    assert [file.exists() for file in left] == [False, False, True]
