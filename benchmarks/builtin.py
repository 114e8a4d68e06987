"""Train a bundle's built-in model with its ordinary `train.json`, and put it into the bundle.

python -m benchmarks.builtin TASK --data DATA --work WORK --minutes MINUTES
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import derived_data
from benchmarks.cohorts import pair_of, row_of, split_cases, with_nodules
from benchmarks.commands import bundle
from oncoseg.bundles.ct3d.task import CtTask
from oncoseg.bundles.nuclei.task import NucleiTask
from oncoseg.imaging import Row
from oncoseg.imaging.formats.micrographs.images import read_image
from oncoseg.pipeline.model.run_folder import WEIGHTS, load_run
from oncoseg.pipeline.runtime.storage import load_tensors, save_tensors
from oncoseg.pipeline.runtime.tables import write_csv
from oncoseg.pipeline.synthetic.generation import DataGenerator
from oncoseg.pipeline.synthetic.wells import make_well

_LONG_RUN: Row = {"steps_per_epoch": 1500, "averaged_steps": 400}
# A stricter filter gains little on the known stains, and drops true nuclei on others.
_MILD_FILTER: Row = {"tuning::postprocessing::min_confidence": "[0.0,0.8]"}
OPTIONS: dict[str, Row] = {
    "nuclei": {"class_balance": 0.75, **_LONG_RUN, **_MILD_FILTER},
    "colorectal": _LONG_RUN,
    "spheroid": {},
    "lesion": {"class_balance": 1},
}
_WELLS = 3000


def write_nuclei_manifest(data: Path, folder: Path) -> None:
    """Each set keeps its own test split. Two thirds of DSB2018's validation cases train, too."""
    rows = []
    for name in ("nuclei", "tnbc", "kromp"):
        pattern = ".+" if name == "kromp" else None  # Its names give a kind, not a specimen.
        for number, case in enumerate(split_cases(data / name, NucleiTask(), pattern)):
            rows.append(row := row_of(case, name))
            if name == "nuclei" and case.split == "val" and number % 3:
                row["split"] = "train"
            if name == "nuclei" and case.attributes["class"] != "fluorescence":
                row["class"] += " bright field"
    write_csv(folder / "manifest.csv", rows)


def write_lesion_manifest(data: Path, folder: Path) -> None:
    """Each set keeps its split. `lung` comes twice more: with tight masks, and holding nodules."""
    sets = {name: split_cases(data / name, CtTask()) for name in ("sarcoma", "lung", "nodules")}
    rows = [row_of(case, name) for name, cases in sets.items() for case in cases]
    for host, nodules in with_nodules(sets["lung"], sets["nodules"]):
        paths = [folder.resolve() / kind / host.image.name for kind in ("tight", "set")]
        derived_data.write_tight(pair_of(host), paths[0])
        derived_data.write_set_nodules(pair_of(host), nodules, paths[1])
        rows += [
            row_of(host, "lung", own) | {"class": own.parent.name} for own in paths if own.exists()
        ]
    write_csv(folder / "manifest.csv", rows)


def real_backgrounds(data: Path) -> list[np.ndarray]:
    """The left and right quarters, which hold no spheroid, of images under the MIT licence."""
    files = [data / f"spheroids/image_{number}.tiff" for number in range(10, 20)]
    files += [data / "other_spheroids/beads/t00.jpg"] * 3
    images = (read_image(file).voxels.T for file in files)
    return [strip for own in images for strip in np.array_split(own, 4, axis=1)[::3]]


def data_for(task: str, data: Path, work: Path, on_real_backgrounds: bool = False) -> Path:
    if task == "colorectal":
        return data / task
    if not (folder := work / f"{task}-data").exists():
        if task == "nuclei":
            write_nuclei_manifest(data, folder)
        elif task == "lesion":
            write_lesion_manifest(data, folder)
        else:
            backgrounds = real_backgrounds(data) if on_real_backgrounds else ()
            DataGenerator(partial(make_well, backgrounds=backgrounds), _WELLS)(folder)
    return folder


def pack(run_dir: Path, models: Path) -> None:
    """Half precision halves the file. The network still computes in its usual precision."""
    weights = load_tensors(run_dir / WEIGHTS)
    halved = {name: own.half() if own.ndim > 1 else own for name, own in weights.items()}
    save_tensors(models / WEIGHTS, halved)
    load_run(run_dir).sealed(models / WEIGHTS).save(models)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("task", choices=OPTIONS)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--work", type=Path, required=True)
    budget = parser.add_mutually_exclusive_group(required=True)
    budget.add_argument("--minutes", type=float)
    budget.add_argument("--epochs", type=int)
    parser.add_argument("--real_backgrounds", action="store_true", help="for generated wells")
    options = parser.parse_args()
    task, run_dir = options.task, options.work / options.task
    dataset = data_for(task, options.data, options.work, options.real_backgrounds)
    places = {"dataset_dir": dataset, "run_dir": run_dir}
    limit = {"max_epochs": options.epochs} if options.epochs else {"max_minutes": options.minutes}
    print(bundle("train", task, **places, **limit, **OPTIONS[task]).output)
    pack(run_dir, Path(__file__).parents[1] / "bundles" / task / "models")


if __name__ == "__main__":
    main()
