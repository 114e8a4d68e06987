"""What a file's path says: its case name, its role and its split."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from oncoseg.transforms.objects import INSTANCES

_IMAGE_SUFFIX = re.compile(r"_(image|0000)$", re.IGNORECASE)
_LABEL_SUFFIX = re.compile(r"_(label|mask|seg|instances)$", re.IGNORECASE)
_LABEL_WORD = re.compile(r"(?i:(label|mask|seg)(s|map|mentations?|mented)?)(?![a-z])")
_IMAGE_FOLDERS = {"image", "images", "imagestr", "imagests"}
_LABEL_FOLDERS = {"label", "labels", "mask", "masks", "labelstr", "labelsts"}
_SPLIT_FOLDERS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "imagests", "labelsts"), "test"),
}
_SORTING_FOLDERS = _IMAGE_FOLDERS | _LABEL_FOLDERS | set(_SPLIT_FOLDERS)
PROBABILITIES = "_probabilities"
GENERATED_MARKER = "GENERATED.txt"


@dataclass(frozen=True)
class NamedFile:
    path: Path
    folders: tuple[str, ...]  # Below the folder that the user gave.
    stem: str

    @classmethod
    def of(cls, path: Path, root: Path, suffixes: Sequence[str]) -> "NamedFile":
        below = path.relative_to(root) if path.is_relative_to(root) else Path(path.name)
        suffix = next((end for end in suffixes if path.name.lower().endswith(end)), path.suffix)
        folders = tuple(part for part in below.parts[:-1] if part != "..")
        return cls(path, folders, path.name[: len(path.name) - len(suffix)])

    @property
    def is_label(self) -> bool:
        folders = {folder.lower() for folder in self.folders}
        if folders & _LABEL_FOLDERS or _LABEL_SUFFIX.search(self.stem):
            return True
        if folders & _IMAGE_FOLDERS or _IMAGE_SUFFIX.search(self.stem):
            return False
        return bool(_LABEL_WORD.search(self.path.name))

    @property
    def split(self) -> str:
        splits = (_SPLIT_FOLDERS.get(folder.lower()) for folder in reversed(self.folders))
        return next(filter(None, splits), "")

    @property
    def own_folders(self) -> tuple[str, ...]:
        """The folders that do more than sort files by role or split."""
        return tuple(folder for folder in self.folders if folder.lower() not in _SORTING_FOLDERS)

    @property
    def bare_stem(self) -> str:
        return _IMAGE_SUFFIX.sub("", _LABEL_SUFFIX.sub("", self.stem)) or self.stem

    def names(self) -> list[str]:
        """Its possible case names, from the shortest to the one that drops nothing."""
        sorting = _IMAGE_FOLDERS | _LABEL_FOLDERS
        with_split = [folder for folder in self.folders if folder.lower() not in sorting]
        choices = [
            (*self.own_folders, self.bare_stem),
            (*with_split, self.bare_stem),
            (*with_split, self.stem),
            (*self.folders, self.bare_stem),
            (*self.folders, self.stem),
            (*self.folders, self.path.name),
        ]
        return ["/".join(parts) for parts in choices]


def list_files(root: Path, suffixes: Sequence[str]) -> list[NamedFile]:
    paths = (path for path in _walk(root, ()) if path.name.lower().endswith(tuple(suffixes)))
    files = [NamedFile.of(path, root, suffixes) for path in paths]
    # Numbered objects are read along with the mask that they lie beside.
    beside = {
        (file.folders, file.bare_stem + INSTANCES) for file in files if file.stem.endswith("_seg")
    }
    return [
        file
        for file in files
        if PROBABILITIES not in file.stem and (file.folders, file.stem) not in beside
    ]


def case_names(files: Sequence[NamedFile]) -> list[str]:
    """The shortest name of each file that no other has, even on a disk that ignores letter case."""
    choices = [file.names() for file in files]
    while True:
        counts = Counter(names[0].lower() for names in choices)
        clashing = [names for names in choices if counts[names[0].lower()] > 1 and names[1:]]
        if not clashing:
            break
        for names in clashing:
            del names[0]
    seen: Counter[str] = Counter()
    unique = []
    for name, *_ in choices:
        seen[name.lower()] += 1
        unique.append(name if seen[name.lower()] == 1 else f"{name}~{seen[name.lower()]}")
    return unique


def _walk(folder: Path, above: tuple[str, ...]) -> Iterator[Path]:
    """Every visible file, through links but not round them. An unreadable folder is an error."""
    real = os.path.realpath(folder)
    # A demo's data must not slip into a cohort whose folder happens to hold the demo.
    if real in above or (above and (folder / GENERATED_MARKER).exists()):
        return
    for path in sorted(folder.iterdir()):
        if not path.name.startswith("."):
            yield from _walk(path, (*above, real)) if path.is_dir() else [path]
