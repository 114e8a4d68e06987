import os
from pathlib import Path

import pytest
from hypothesis import settings
from scans import command, save_pair

from oncoseg.bundles.ct3d.phantoms import write_phantoms
from oncoseg.bundles.nuclei.task import NucleiTask

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Tests import it themselves.
settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _own_model_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ONCOSEG_CACHE", str(tmp_path_factory.mktemp("models")))
        yield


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
def phantoms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    write_phantoms(folder, 15)
    return folder


@pytest.fixture(scope="session")
def trained(phantoms, tmp_path_factory):
    """The default recipe, trained until it finds most tumours. Tests must not change it."""
    folder = tmp_path_factory.mktemp("trained")
    command("train", dataset_dir=phantoms, run_dir=folder, max_epochs=2, steps_per_epoch=100)
    return folder


@pytest.fixture(scope="session")
def fields(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fields")
    NucleiTask().generate(folder, 35)
    for image in [*folder.glob("*_image.png")]:  # One polarity is learnt in seconds.
        if len(NucleiTask.read_image(image)) == 3:
            image.unlink()
            image.with_name(image.name.replace("_image", "_label")).unlink()
    return folder


@pytest.fixture(scope="session")
def nuclei_run(fields, tmp_path_factory):
    """The default recipe, trained until it parts most nuclei. Tests must not change it."""
    folder = tmp_path_factory.mktemp("nuclei")
    brief = {"max_epochs": 1, "steps_per_epoch": 300, "patch_size": "64,64", "batch_size": 8}
    brief["augmentation"] = "null"  # Changes of stain take far more steps to learn.
    command("train", bundle="nuclei", dataset_dir=fields, run_dir=folder, pretrained=False, **brief)
    return folder


@pytest.fixture(scope="session")
def exported(trained, tmp_path_factory):
    file = tmp_path_factory.mktemp("exported") / "model.zip"
    command("export", run_dir=trained, output=file)
    return file
