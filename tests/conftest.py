import gc
import os
from pathlib import Path

import cv2
import pytest
import SimpleITK as sitk
from filelock import FileLock
from hypothesis import settings
from scans import command, save_pair

from oncoseg.bundles.nuclei.task import NucleiTask
from oncoseg.imaging.formats.micrographs.images import read_image
from oncoseg.pipeline.inference import openvino_engine
from oncoseg.pipeline.synthetic.phantoms import write_phantoms

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Tests import it themselves.
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
cv2.setNumThreads(1)  # Each core has a worker already.
sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
gc.set_threshold(200_000)  # The libraries' millions of objects would be searched again and again.


def pytest_collection_modifyitems(items):
    """Two workers take half each. Each starts by training a model of its own, so neither waits."""

    def need(item):
        return next((name for name in ("trained", "nuclei_run") if name in item.fixturenames), None)

    ct, nuclei, rest = ([i for i in items if need(i) == n] for n in ("trained", "nuclei_run", None))
    first = max(len(items) // 2 - len(ct), 0)
    items[:] = [*ct, *rest[:first], *nuclei, *rest[first:]]


@pytest.fixture(scope="session")
def shared(tmp_path_factory, worker_id):
    """`shared(name, fill)` is a folder that one worker fills, and all of them use."""
    own = tmp_path_factory.getbasetemp()
    root = own if worker_id == "master" else own.parent

    def folder(name, fill):
        with FileLock(root / f"{name}.lock"):
            if not (root / f"{name}.done").exists():
                (root / name).mkdir(exist_ok=True)
                fill(root / name)
                (root / f"{name}.done").touch()
        return root / name

    return folder


@pytest.fixture(scope="session", autouse=True)
def _own_model_cache(shared):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONCOSEG_CACHE", str(shared("models", str)))
        patch.setattr(openvino_engine, "_CACHED_MODELS", 999)
        yield


@pytest.fixture
def on_torch(monkeypatch):
    """Spares the compiling, which the networks' contract and the engines' own tests cover."""
    monkeypatch.setattr(openvino_engine, "is_available", lambda: False)


@pytest.fixture
def untested_export(monkeypatch):
    """Spares the process of an export's self-test, which other tests run."""
    monkeypatch.setattr("oncoseg.pipeline.export.command._test_apart", lambda *_: None)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("ONCOSEG_DATA"):
        pytest.skip("ONCOSEG_DATA names no folder of real data sets")
    return Path(os.environ["ONCOSEG_DATA"])


@pytest.fixture
def small_set(tmp_path):
    for number in range(5):
        save_pair(tmp_path / "data", f"P{number:02}", number)
    return tmp_path / "data"


@pytest.fixture(scope="session")
def phantoms(shared):
    return shared("phantoms", lambda folder: write_phantoms(folder, 15))


@pytest.fixture(scope="session")
def trained(phantoms, shared):
    """The default recipe, trained until it finds most tumours. Tests must not change it."""
    brief = {"dataset_dir": phantoms, "max_epochs": 2, "steps_per_epoch": 40}
    return shared("trained", lambda folder: command("train", run_dir=folder, **brief))


@pytest.fixture(scope="session")
def fields(shared):
    def fill(folder):
        NucleiTask().generate(folder, 35)
        for image in [*folder.glob("*_image.png")]:  # One polarity is learnt in seconds.
            if read_image(image).channel_count == 3:
                image.unlink()
                image.with_name(image.name.replace("_image", "_label")).unlink()

    return shared("fields", fill)


@pytest.fixture(scope="session")
def nuclei_run(fields, shared):
    """The default recipe, trained until it parts most nuclei. Tests must not change it."""
    brief = {"max_epochs": 1, "steps_per_epoch": 100, "patch_size": "64,64", "batch_size": 8}
    brief["augmentation"] = "null"  # Changes of stain take far more steps to learn.
    brief |= {"bundle": "nuclei", "dataset_dir": fields, "pretrained": False}
    return shared("nuclei", lambda folder: command("train", run_dir=folder, **brief))


@pytest.fixture(scope="session")
def exported(trained, shared):
    def fill(folder):
        command("export", run_dir=trained, output=folder / "model.zip")

    return shared("exported", fill) / "model.zip"
