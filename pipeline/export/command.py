"""`export.json`: one zip for a collaborator. It is made from the recipe and the weights alone."""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from oncoseg.imaging import InputError
from oncoseg.pipeline.config.config import Config
from oncoseg.pipeline.config.settings import ExportSettings
from oncoseg.pipeline.export import card, code, configs, onnx_file, self_test
from oncoseg.pipeline.inference.model import TrainedModel
from oncoseg.pipeline.model.run_folder import FOLD, WEIGHTS, fold_folders, load_run
from oncoseg.pipeline.runtime import storage
from oncoseg.pipeline.runtime.progress import say


def export(config: Config) -> Path:
    settings = config.settings(ExportSettings)
    folder, output = settings.model.run_dir, settings.output or Path(f"{config.task.name}.zip")
    if output.suffix.lower() != ".zip":
        raise InputError(f"--output {output} does not end in .zip. Give a name like model.zip.")
    runs = [*map(load_run, folds := fold_folders(folder))]
    if runs[0].weights_sha256:
        raise InputError(f"--run_dir {folder} is a built-in or exported model. Export a run.")
    if not (all(run.is_finished for run in runs) and (folder / "summary.json").is_file()):
        raise InputError(
            f"--run_dir {folder} is not the folder of a finished run, so it has no test scores for "
            f"the model card. Run its {'study' if folds[1:] else 'train'}.json command to the end."
        )
    storage.remove_partial_versions(output)
    if output.exists():
        if not _holds(output, folds):
            raise InputError(f"--output {output} exists, and was kept. Choose another name.")
        say(f"{output} holds this very model already, and was kept.")
        return output
    model = TrainedModel(replace(settings.model, device="cpu", engine="plain"))
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "made", "bundle")
        _write_bundle(root, folder, model)
        _pack(root, packed := Path(scratch, "bundle.zip"), output.stem)
        say("Testing the bundle in a clean process.")
        _test_apart(packed, Path(scratch, "tested"), settings.model.trust_code)
        with storage.atomic(output) as partial:
            shutil.copyfile(packed, partial)
    say(f"Bundle: {os.path.abspath(output)} ({output.stat().st_size / 1e6:.1f} MB)")
    return output


def _holds(file: Path, folds: Sequence[Path]) -> bool:
    try:
        held = [load_run(file, fold=n).weights_sha256 for n in range(load_run(file).folds)]
        return held == [storage.file_digest(fold / WEIGHTS) for fold in folds]
    except InputError:
        return False


def _write_bundle(root: Path, folder: Path, model: TrainedModel) -> None:
    task, network, models = model.task, model.network, root / "models"
    for number, member in enumerate(members := [model, *model.partners]):
        place = models / f"{FOLD}{number}" if number else models
        run = member.run.sealed(member.folder / WEIGHTS)
        replace(run, folds=1 if number else len(members)).save(place)
        shutil.copyfile(member.folder / WEIGHTS, place / WEIGHTS)
    sizes = onnx_file.write_onnx(network, models / "model.onnx", model.predictor.model["inferer"])
    storage.write_json(models / self_test.EXPECTED, self_test.respond(model))

    package = code.copy_code(root, task.name)
    requirements = code.pinned_requirements()
    storage.write_text(root / "requirements.txt", "".join(f"{line}\n" for line in requirements))
    storage.write_text(root / "LICENSE", code.licence())
    configs.write_configs(root / "configs", model, network, package, requirements)
    storage.write_text(root / "docs" / "README.md", card.model_card(model, folder, sizes))


def _pack(root: Path, file: Path, name: str) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for path in sorted(filter(Path.is_file, root.rglob("*"))):
            entry = zipfile.ZipInfo(f"{name}/{path.relative_to(root).as_posix()}")
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED, compresslevel=1)


def _test_apart(file: Path, folder: Path, trust_code: bool) -> None:
    """As the collaborator will: unzipped, from another folder, and on the bundle's own code."""
    shutil.unpack_archive(file, folder, "zip")
    (config,) = folder.glob("*/configs/self_test.json")
    line = [sys.executable, "-m", "monai.bundle", "run", "--config_file", str(config)]
    line += ["--trust_code"] * trust_code
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        cause = (done.stderr.strip().splitlines() or ["it was stopped"])[-1]
        raise InputError(f"The bundle failed its self-test, and was not written ({cause}).")
