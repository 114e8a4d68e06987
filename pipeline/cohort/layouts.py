"""Pair images with their masks, in any of the layouts that `docs/data.md` lists."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from oncoseg.pipeline.cohort.cases import SPLITS, Case, listing
from oncoseg.pipeline.cohort.names import NamedFile, case_names, list_files
from oncoseg.pipeline.cohort.patients import find_patients
from oncoseg.pipeline.storage import read_csv
from oncoseg.pipeline.task import Task
from oncoseg.transforms.errors import InputError

MANIFEST = "manifest.csv"
_ATTRIBUTES = ("class", "well", "time")


def find_cases(root: Path, task: Task, group_pattern: str | None = None) -> list[Case]:
    """Every image below `root`. One with no mask is marked as left out."""
    if not root.is_dir():
        raise InputError(f"--dataset_dir {root} is not a folder. Check the path.")
    if (root / MANIFEST).is_file():
        images, cases = from_manifest(root / MANIFEST, task.suffixes, ("image", "label"))
    else:
        images, cases = _from_files(root, task)
    if not any(case.label for case in cases):
        ending = next(iter(task.output_suffixes.values()))
        raise InputError(
            f"--dataset_dir {root} holds no image with a mask ({len(cases)} without). Name pairs "
            f"like P01_image{ending} and P01_label{ending}, or list them in a {MANIFEST}."
        )
    names = case_names(images)
    patients = find_patients(images, names, group_pattern)
    for case, file, name, patient in zip(cases, images, names, patients, strict=True):
        given = case.patient or (patient if group_pattern else "")
        case.name, case.patient = name, patient
        task.identify(case, file)
        case.patient = given or case.patient
        case.left_out = "" if case.label else "no mask"
    return cases


def _from_files(root: Path, task: Task) -> tuple[list[NamedFile], list[Case]]:
    by_folder: dict[tuple[str, ...], list[NamedFile]] = defaultdict(list)
    for file in list_files(root, task.suffixes):
        by_folder[(file.split, *file.own_folders)].append(file)
    images, cases = [], []
    for files in by_folder.values():
        scans = [file for file in files if not file.is_label]
        masks: dict[str, list[NamedFile]] = defaultdict(list)
        for file in files:
            if file.is_label:
                masks[file.bare_stem].append(file)
        for scan in scans:
            own = masks.get(scan.bare_stem, [])
            if not own and len(scans) == 1 and scan.own_folders:  # A patient's folder.
                own = [file for file in files if file.is_label]
            label = own[0].path if own else None
            if task.counts_objects and len(scans) == 1 and len(own) > 1:
                label = _folder_of_objects(scan, own)
            if len(own) > 1 and not (label and label.is_dir()):
                raise InputError(
                    f"{scan.path} has several masks: {listing([mask.path.name for mask in own])}. "
                    f"Keep one, or name the right one in a {MANIFEST}."
                )
            images.append(scan)
            cases.append(Case("", scan.path, label, split=scan.split))
    return images, cases


def _folder_of_objects(image: NamedFile, masks: Sequence[NamedFile]) -> Path | None:
    """As in DSB2018: beside the image's folder lies one with a mask for each object."""
    folder, *others = {mask.path.parent for mask in masks}
    return None if others or folder == image.path.parent else folder


def from_manifest(
    manifest: Path, suffixes: Sequence[str], columns: Sequence[str]
) -> tuple[list[NamedFile], list[Case]]:
    """`columns` are those that it must have, and whose files must exist."""
    images, cases, root = [], [], manifest.parent
    for row in read_csv(manifest, columns):
        paths = {name: root / row[name].replace("\\", "/") for name in columns if row[name]}
        image, label = paths.get("image", root), paths.get("label")
        for path in (image, label):
            if path and not (path.is_file() if path is image else path.exists()):
                raise InputError(f"{manifest} lists {path}, which is not a file. Mend it.")
        images.append(NamedFile.of(image, root, suffixes))
        split = checked_split(row.get("split") or images[-1].split, manifest)
        attributes = {name: row[name] for name in _ATTRIBUTES if row.get(name)}
        patient = row.get("group") or row.get("well", "")  # A well's images show one spheroid.
        cases.append(Case("", image, label, patient, split, attributes=attributes))
    return images, cases


def checked_split(text: str, file: Path) -> str:
    split = {"validation": "val", "training": "train"}.get(text.lower(), text.lower())
    if split not in ("", *SPLITS):
        raise InputError(f"{file} has the split {text!r}. Use train, val or test.")
    return split
