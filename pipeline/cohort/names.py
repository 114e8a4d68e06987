"""What a file's path says: its case name, its role and its split."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from oncoseg.imaging.formats.dicom.index import Series
from oncoseg.imaging.formats.planes import WHOLE_FILE, Frame

_IMAGE_SUFFIX = re.compile(r"_image$", re.IGNORECASE)
_FIRST_CHANNEL = "_0000"  # Of nnU-Net.
# 3D Slicer adds to the name of a mask that it saves.
_LABEL_SUFFIX = re.compile(
    r"_(labels?|(cp_)?masks?|instances|outlines|rois|roiset"
    r"|seg(\.nrrd|\.nii|\.nii\.gz|_1|-label)?)$",
    re.IGNORECASE,
)
_LABEL_WORD = re.compile(r"(?i:(?<!un)(?<!no)(label|mask|seg)(s|map|mentations?|mented)?)(?![a-z])")
_IMAGE_FOLDERS = {"image", "images", "imagestr", "imagests"}
_LABEL_FOLDERS = {"label", "labels", "mask", "masks", "labelstr", "labelsts"}
_SPLIT_FOLDERS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "imagests", "labelsts"), "test"),
}
_SORTING_FOLDERS = _IMAGE_FOLDERS | _LABEL_FOLDERS | set(_SPLIT_FOLDERS)


@dataclass(frozen=True)
class NamedFile:
    path: Path
    folders: tuple[str, ...]  # Below the folder that the user gave.
    stem: str
    series: Series | None = None  # Of DICOM, whose first file is `path`.
    is_outlines: bool = False
    frame: Frame = WHOLE_FILE
    frame_cells: tuple[tuple[str, str], ...] = ()  # What the file says of that frame.

    @classmethod
    def of(cls, path: Path, root: Path, suffixes: Sequence[str]) -> NamedFile:
        below = path.relative_to(root) if path.is_relative_to(root) else Path(path.name)
        suffix = next((end for end in suffixes if path.name.lower().endswith(end)), path.suffix)
        folders = tuple(part for part in below.parts[:-1] if part != "..")
        if [name.lower() for name in folders[-2:]] == ["labels", "final"]:  # Of MONAI Label.
            folders = folders[:-1]
        return cls(path, folders, path.name[: len(path.name) - len(suffix)])

    @classmethod
    def of_series(cls, series: Series, root: Path, ending: str = "") -> NamedFile:
        """Named after its folder, or the nearest one above that does not only sort files."""
        folder = series.folder
        parts = [*folder.relative_to(root).parts] if folder.is_relative_to(root) else [folder.name]
        parts = [part for part in parts if part != ".."]
        own = [index for index, part in enumerate(parts) if part.lower() not in _SORTING_FOLDERS]
        stem = parts.pop(own[-1]) if own else root.resolve().name
        return cls(series.files[0], tuple(parts), stem + ending, series)

    @property
    def is_label(self) -> bool:
        if self.series or self.is_outlines:
            return self.series.is_label if self.series else True
        folders = {folder.lower() for folder in self.folders}
        if folders & _LABEL_FOLDERS or _LABEL_SUFFIX.search(self.stem):
            return True
        is_marked = _IMAGE_SUFFIX.search(self.stem) or self.stem.endswith(_FIRST_CHANNEL)
        if folders & _IMAGE_FOLDERS or is_marked:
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

    @cached_property
    def bare_stem(self) -> str:
        stem = _IMAGE_SUFFIX.sub("", _LABEL_SUFFIX.sub("", self.stem))
        if stem.endswith(_FIRST_CHANNEL) and not self._is_first_frame():
            stem = stem.removesuffix(_FIRST_CHANNEL)
        return stem or self.stem

    @property
    def mask_stems(self) -> list[str]:
        """The bare stems that an image's masks may have. Cellpose's images may end in `_img`."""
        stems = (self.bare_stem, self.stem, self.path.name)
        shorter = (self.bare_stem.removesuffix(end) for end in (_FIRST_CHANNEL, "_img"))
        own = (stem + self.frame.suffix for stem in stems)
        return [*dict.fromkeys([*own, *stems, *shorter])]

    def _is_first_frame(self) -> bool:
        second = "_0001".join(self.path.name.rsplit(_FIRST_CHANNEL, 1))
        is_nnunet = self.path.parent.name.lower() in ("imagestr", "imagests")
        return not (self.series or is_nnunet) and self.path.with_name(second).exists()

    @property
    def short_name(self) -> str:
        return "/".join((*self.own_folders, self.bare_stem))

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
        return ["/".join(parts) + self.frame.suffix for parts in choices]


def case_names(files: Sequence[NamedFile]) -> list[str]:
    """The shortest name of each file that no other has, even on a disk that ignores letter case."""
    choices = [file.names() for file in files]
    while True:
        counts = Counter(names[0].lower() for names in choices)
        if not (clashing := [own for own in choices if counts[own[0].lower()] > 1 and own[1:]]):
            break
        for names in clashing:
            del names[0]
    seen: Counter[str] = Counter()
    unique = []
    for name, *_ in choices:
        seen[name.lower()] += 1
        unique.append(name if seen[name.lower()] == 1 else f"{name}~{seen[name.lower()]}")
    return unique
