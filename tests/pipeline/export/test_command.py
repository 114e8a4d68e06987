import io
import json
import runpy
import shutil
import sys
import zipfile
from unittest import mock

import monai.bundle
import numpy as np
import onnxruntime
import pytest
import SimpleITK as sitk
import tifffile
import torch
from PIL import Image
from scans import TINY, command, load, rows, save, small_pair

from oncoseg import api
from oncoseg.imaging.errors import InputError
from oncoseg.pipeline.evaluation.metrics import dice
from oncoseg.pipeline.export import self_test
from oncoseg.pipeline.model.run_folder import load_network, load_run
from oncoseg.pipeline.runtime.storage import read_json, write_json


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    for name in [name for name in sys.modules if name.startswith("scripts_")]:
        del sys.modules[name]


def unzip(file, folder):
    shutil.unpack_archive(file, folder)
    return folder / file.stem


@pytest.fixture
def bundle(exported, tmp_path):
    return unzip(exported, tmp_path / "a collaborator's folder")


def run_bundle(bundle, config, *options):
    """On the bundle's own code. tests/test_wheel.py does so where no oncoseg is installed."""
    line = ["", "run", "--config_file", bundle / "configs" / f"{config}.json", *options]
    line = [*map(str, line)]
    with mock.patch("sys.argv", line), mock.patch("atexit.register"), mock.patch("gc.freeze"):
        runpy.run_module("monai.bundle", run_name="__main__")


def test_it_has_the_files_of_the_specification_and_a_filled_card(bundle, trained):
    assert "Apache License" in (bundle / "LICENSE").read_text()
    assert all("==" in line for line in (bundle / "requirements.txt").read_text().splitlines())
    metadata = read_json(bundle / "configs/metadata.json")
    assert metadata["monai_version"] == monai.__version__
    card, score = (
        (bundle / "docs/README.md").read_text(),
        read_json(trained / "summary.json")["dice"],
    )
    assert f"| dice | {score['mean']:.3f} | {score['ci95'][0]:.3f} to" in card
    for part in ("research use only", "generated data", "| train | 9 | 9 |", "Muon"):
        assert part in card


def test_no_name_path_header_or_voxel_leaves(tmp_path, on_torch, untested_export):
    data, marked_voxels = tmp_path / "MARKERfolder", np.arange(1201, 1225, dtype=np.int16)
    lines = ["image,label,group,class"]
    for number in range(6):
        scan, mask = small_pair(number)
        scan[:, 3, 3] = marked_voxels
        image = sitk.ReadImage(save(data / f"MARKERcase{number}.nrrd", scan))
        image.SetMetaData("PatientName", "MARKERheader")
        sitk.WriteImage(image, data / f"MARKERcase{number}.nrrd")
        label = save(data / f"MARKERmask{number}.nrrd", mask).name if number else ""
        lines.append(f"MARKERcase{number}.nrrd,{label},MARKERpatient{number},MARKERclass")
    (data / "manifest.csv").write_text("\n".join(lines))
    places = {"run_dir": tmp_path / "MARKERrun", "cache_dir": tmp_path / "MARKERcache"}
    command("train", dataset_dir=data, max_epochs=1, group_pattern="MARKER.*", **places, **TINY)
    command("export", run_dir=places["run_dir"], output=tmp_path / "shared.zip")

    def contents(file):
        with zipfile.ZipFile(file) as archive:
            for name in archive.namelist():
                content = archive.read(name)
                yield name.encode() + content
                yield from contents(io.BytesIO(content)) if content.startswith(b"PK") else ()

    everything = b"\n".join(contents(tmp_path / "shared.zip"))
    names = ["MARKERfolder", "MARKERcase", "MARKERmask", "MARKERpatient", "MARKERclass"]
    names += ["MARKERheader", "MARKERrun", "MARKERcache", "MARKER.*", str(tmp_path), sys.prefix]
    pictures = [b"\x89PNG", b"\xff\xd8\xff\xe0", b"NRRD0004\n", b"base64,/9j", b"base64,iVBOR"]
    scaled = ((marked_voxels + 1000) / 6000).astype(np.float16)
    for marker in [*map(str.encode, names), *pictures, marked_voxels.tobytes(), scaled.tobytes()]:
        assert marker not in everything


def test_the_zip_segments_and_fine_tunes_without_running_its_code(
    bundle, trained, phantoms, tmp_path
):
    for file in bundle.rglob("*.py"):
        file.write_text("raise SystemExit('The code of the zip was run.')")
    (bundle / "configs/inference.json").write_text('{"run": "$1/0"}')
    file = shutil.make_archive(tmp_path / "received", "zip", bundle.parent)
    scan = phantoms / "phantom_00_image.nrrd"
    for name, source in (("zip", file), ("folder", bundle), ("run", trained)):
        command("inference", run_dir=source, input=scan, output_dir=tmp_path / name)
    masks = [load(tmp_path / name / "phantom_00_seg.nrrd") for name in ("zip", "folder", "run")]
    assert masks[0].any()
    assert all(np.array_equal(mask, masks[0]) for mask in masks)

    brief = {"max_epochs": 1, "steps_per_epoch": 1, "tuning": "null", "int8": "false"}
    command("train", dataset_dir=phantoms, run_dir=tmp_path / "tuned", init_from=file, **brief)
    assert read_json(tmp_path / "tuned/summary.json")["dice"]["mean"] > 0.3
    assert rows(tmp_path / "tuned/splits.csv") == rows(trained / "splits.csv")


@pytest.mark.parametrize("damage", ["missing", "altered", "unfit"])
def test_bad_weights_are_an_error_everywhere(bundle, phantoms, tmp_path, damage):
    file = bundle / "models/model.pt"
    weights = torch.load(file, weights_only=True)
    file.unlink()
    if damage != "missing":
        weights["head.bias"] = weights["head.bias"] + 0.01 if damage == "altered" else torch.ones(9)
        torch.save(weights, file)
    with pytest.raises(InputError, match="missing or was altered"):
        command("inference", run_dir=bundle, input=phantoms, output_dir=tmp_path / "out")
    config = str(bundle / "configs/inference.json")
    workflow = monai.bundle.create_workflow(config_file=config, workflow_type="inference")
    with pytest.raises(RuntimeError) as raised:
        workflow.network_def  # noqa: B018
    assert "was altered" in str(raised.value.__cause__.__cause__ or raised.value.__cause__)


def test_the_self_test_notices_a_changed_transform(bundle):
    (file,) = bundle.glob("scripts_*/transforms/ct/intensity.py")
    file.write_text(file.read_text().replace("sub_(low)", "sub_(low + 30)"))
    with pytest.raises(SystemExit, match="error: The self-test failed"):
        run_bundle(bundle, "self_test")


def test_a_bundle_that_fails_its_self_test_is_not_written(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(self_test, "respond", lambda model: {"logits": [3] * 400, "marked": 0})
    monkeypatch.setattr("oncoseg.pipeline.export.onnx_file.write_onnx", lambda *_: "")
    with pytest.raises(InputError, match="failed its self-test"):
        command("export", run_dir=trained, output=tmp_path / "model.zip")
    assert not [*tmp_path.iterdir()]


def test_an_existing_file_is_kept_and_a_cut_zip_refused(exported, trained, phantoms, tmp_path):
    written = exported.stat().st_mtime_ns
    command("export", run_dir=trained, output=exported)
    assert exported.stat().st_mtime_ns == written
    (tmp_path / "cut.zip").write_bytes(exported.read_bytes()[:9000])
    with pytest.raises(InputError, match="exists, and was kept"):
        command("export", run_dir=trained, output=tmp_path / "cut.zip")
    with pytest.raises(InputError, match="not a whole zip"):
        command("inference", run_dir=tmp_path / "cut.zip", input=phantoms)


def test_external_validation_gives_a_summary_with_no_names(bundle, phantoms, tmp_path):
    data, lines = tmp_path / "data", ["image,label,class", "MARKER0.nrrd,,MARKER"]
    data.mkdir()
    for number in range(3):
        shutil.copy(phantoms / f"phantom_0{number}_image.nrrd", data / f"MARKER{number}.nrrd")
        mask = sitk.ReadImage(phantoms / f"phantom_0{number}_label.nrrd")
        sitk.WriteImage(mask * 4, data / f"MARKER{number}_label.nrrd")
        lines += [f"MARKER{number}.nrrd,MARKER{number}_label.nrrd,MARKER"] * bool(number)
    (data / "manifest.csv").write_text("\n".join(lines))
    with pytest.raises(InputError, match="--labels 1=4"):
        command("evaluate", run_dir=bundle, dataset_dir=data, output_dir=tmp_path / "refused")

    options = ("--dataset_dir", data, "--output_dir", tmp_path / "out", "--labels", "tumour=4")
    run_bundle(bundle, "evaluate", *options)
    text = (tmp_path / "out/summary.json").read_text()
    assert "MARKER" not in text
    summary = json.loads(text)
    assert (summary["dice"]["n"], summary["learnt"]["dice"]["n"]) == (1, 1)
    assert (summary["left_out"], summary["flagged"]) == (1, 0)
    assert summary["dice"]["mean"] > 0.3


@pytest.fixture(scope="module")
def nuclei_zip(nuclei_run, tmp_path_factory):
    file = tmp_path_factory.mktemp("exported") / "nuclei.zip"
    with mock.patch("oncoseg.pipeline.export.command._test_apart"):
        command("export", bundle="nuclei", run_dir=nuclei_run, output=file)
    return file


def test_a_2d_bundle_gives_the_senders_objects(nuclei_zip, nuclei_run, fields, tmp_path):
    image = fields / "generated_000_image.png"
    command(
        "inference", bundle="nuclei", run_dir=nuclei_run, input=image, output_dir=tmp_path / "a"
    )
    run_bundle(
        unzip(nuclei_zip, tmp_path), "inference", "--input", image, "--output_dir", tmp_path / "b"
    )
    np.testing.assert_array_equal(
        *(tifffile.imread(tmp_path / n / "generated_000_instances.tif") for n in "ab")
    )


@pytest.mark.parametrize("name", ["exported", "nuclei_zip"])
@torch.no_grad()
def test_monais_own_tools_and_onnx_give_the_trained_network(name, request, tmp_path):
    file = request.getfixturevalue(name)
    root, ours = unzip(file, tmp_path), load_network(file, load_run(file))
    image = torch.rand(2, ours.in_channels, *np.multiply(ours.size_multiple, 3)) * 0.3
    files = {
        "config_file": str(root / "configs/inference.json"),
        "meta_file": str(root / "configs/metadata.json"),
    }
    monai.bundle.verify_net_in_out("network_def", **files)
    script = str(tmp_path / "model.ts")
    monai.bundle.ckpt_export("network_def", script, str(root / "models/model.pt"), **files)
    loaded = monai.bundle.load(
        root.name, bundle_dir=tmp_path, workflow_type="inference", device="cpu"
    )
    for network in (loaded, torch.jit.load(script)):
        torch.testing.assert_close(network(image), ours(image), atol=1e-4, rtol=1e-4)
    session = onnxruntime.InferenceSession(root / "models/model.onnx")
    np.testing.assert_allclose(
        session.run(None, {"image": image.numpy()})[0], ours(image), atol=1e-3
    )


@torch.no_grad()
def test_the_standard_ids_give_the_mask_in_the_files_own_axes(bundle, trained, phantoms, tmp_path):
    """As MONAI Label does it, which runs no `initialize`. This phantom is stored as PLS."""
    scan, parser = phantoms / "phantom_04_image.nrrd", monai.bundle.ConfigParser()
    parser.read_config(bundle / "configs/inference.json")
    parser["bundle_root"] = str(bundle)
    data = parser.preprocessing({"image": str(scan)})
    data["pred"] = parser.inferer(data["image"][None], parser.network_def)[0]
    mask = parser.postprocessing(data)["pred"][0].numpy()
    command("inference", run_dir=trained, input=scan, output_dir=tmp_path / "out", engine="plain")
    expected = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "out/phantom_04_seg.nrrd")).T
    assert expected.any()
    assert dice(mask > 0, expected > 0) == 1


@torch.no_grad()
def test_the_standard_ids_find_the_scale_of_an_image(
    nuclei_run, fields, tmp_path, untested_export, monkeypatch
):
    monkeypatch.setattr("oncoseg.pipeline.export.onnx_file.write_onnx", lambda *_: "")
    nuclei_run = shutil.copytree(
        nuclei_run, tmp_path / "run", ignore=shutil.ignore_patterns("cache")
    )
    stored = read_json(nuclei_run / "recipe.json")
    stored["recipe"]["object_diameters"] = [
        4,
        12,
    ]  # So brief a training finds large nuclei in parts.
    write_json(nuclei_run / "recipe.json", stored)
    command("export", bundle="nuclei", run_dir=nuclei_run, output=tmp_path / "model.zip")
    root, parser = unzip(tmp_path / "model.zip", tmp_path), monai.bundle.ConfigParser()
    parser.read_config(root / "configs/inference.json")
    parser["bundle_root"] = str(root)
    pixels = np.array(Image.open(fields / "generated_000_image.png"))[:128, :128]
    Image.fromarray(pixels.repeat(4, 0).repeat(4, 1)).save(file := tmp_path / "large.png")
    data = parser.preprocessing({"image": str(file)})
    assert data["image"].shape[1] < 400
    data["pred"] = parser.inferer(data["image"][None], parser.network_def)[0]
    expected = api.load(nuclei_run, engine="plain").segment(file).mask
    assert expected.any()
    assert dice(parser.postprocessing(data)["pred"][0].numpy().T > 0, expected > 0) == 1
