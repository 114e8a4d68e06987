"""Pair images with their masks, in any of the layouts that `docs/data.md` lists."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from oncoseg.pipeline.cohort.cases import SPLITS, Case, listing
from oncoseg.pipeline.cohort.names import NamedFile, case_names, list_files
from oncoseg.pipeline.cohort.patients import find_patients
from oncoseg.pipeline.storage import read_csv
from oncoseg.transforms.errors import InputError

MANIFEST = "manifest.csv"


def find_cases(root: Path, suffixes: Sequence[str], group_pattern: str | None = None) -> list[Case]:
    """Every image below `root`. One with no mask is marked as left out."""
    if not root.is_dir():
        raise InputError(f"--dataset_dir {root} is not a folder. Check the path.")
    if (root / MANIFEST).is_file():
        images, cases = _from_manifest(root, suffixes)
    else:
        images, cases = _from_files(root, suffixes)
    if not any(case.label for case in cases):
        raise InputError(
            f"--dataset_dir {root} holds no image with a mask ({len(cases)} without). Name pairs "
            f"like P01_image.nrrd and P01_label.nrrd, or list them in a {MANIFEST}."
        )
    names = case_names(images)
    patients = find_patients(images, names, group_pattern)
    for case, name, patient in zip(cases, names, patients, strict=True):
        case.name, case.patient = name, case.patient or patient
        case.left_out = "" if case.label else "no mask"
    return cases


def _from_files(root: Path, suffixes: Sequence[str]) -> tuple[list[NamedFile], list[Case]]:
    by_folder: dict[tuple[str, ...], list[NamedFile]] = defaultdict(list)
    for file in list_files(root, suffixes):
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
            if len(own) > 1:
                raise InputError(
                    f"{scan.path} has several masks: {listing([mask.path.name for mask in own])}. "
                    f"Keep one, or name the right one in a {MANIFEST}."
                )
            images.append(scan)
            cases.append(Case("", scan.path, own[0].path if own else None, split=scan.split))
    return images, cases


def _from_manifest(root: Path, suffixes: Sequence[str]) -> tuple[list[NamedFile], list[Case]]:
    images, cases = [], []
    for row in read_csv(root / MANIFEST, ("image", "label")):
        image, label = (root / row[column].replace("\\", "/") for column in ("image", "label"))
        for path in (image, label) if row["label"] else (image,):
            if not path.is_file():
                raise InputError(f"{root / MANIFEST} lists {path}, which is not a file. Mend it.")
        images.append(NamedFile.of(image, root, suffixes))
        split = checked_split(row.get("split") or images[-1].split, root / MANIFEST)
        cases.append(Case("", image, label if row["label"] else None, row.get("group", ""), split))
    return images, cases


def checked_split(text: str, file: Path) -> str:
    split = {"validation": "val", "training": "train"}.get(text.lower(), text.lower())
    if split not in ("", *SPLITS):
        raise InputError(f"{file} has the split {text!r}. Use train, val or test.")
    return split
