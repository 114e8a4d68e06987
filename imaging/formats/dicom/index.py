"""Sort DICOM files into series by their headers, whatever their names and folders."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.uid import MediaStorageDirectoryStorage

from oncoseg.imaging.errors import InputError, reading_file

STRUCTURE_SET_SUFFIX = ".rs.dcm"
DICOM_SUFFIXES = (STRUCTURE_SET_SUFFIX, ".dcm", ".ima", ".dicom")
LABEL_MODALITIES = ("RTSTRUCT", "SEG")
_UNDEFINED_LENGTH = 2**32 - 1
_SHAPE_TAGS = ("ImageOrientationPatient", "PixelSpacing", "Rows", "Columns")
_TAGS = (
    *("Modality", "ImageType", "SeriesNumber", "PatientID", "StudyInstanceUID"),
    *("SeriesInstanceUID", "FrameOfReferenceUID", "ImagePositionPatient", "NumberOfFrames"),
    *("SamplesPerPixel", "ReferencedSeriesSequence", "ReferencedFrameOfReferenceSequence"),
    *("StudyDate", *_SHAPE_TAGS),
)


@dataclass(frozen=True)
class Series:
    """A CT volume, one file of labels, or something else, which is `skipped`."""

    files: tuple[Path, ...]
    modality: str = ""
    number: str = ""
    patient: str = ""
    uid: str = ""  # Of labels, that of the first series they were drawn on.
    frame: str = ""  # Of reference.
    drawn_on: frozenset[str] = frozenset()  # Of labels: the series and frames that they refer to.
    skipped: str = ""  # What it is.
    fault: str = ""
    voxels: int = 0
    date: str = ""  # Of its study, as YYYYMMDD.

    @property
    def folder(self) -> Path:
        return Path(os.path.commonpath({file.parent for file in self.files}))

    @property
    def is_label(self) -> bool:
        return self.modality in LABEL_MODALITIES

    @property
    def is_scan(self) -> bool:
        return not (self.is_label or self.skipped)

    def __str__(self) -> str:
        return f"{self.folder} (series {self.number or 'without a number'})"


class _Stack(NamedTuple):
    """Slices of one series, orientation and size."""

    series: Series
    shape: np.ndarray
    files: list[Path]
    positions: set[tuple[float, ...]]


def is_dicom(path: Path) -> bool:
    try:
        return path.name.lower().endswith(DICOM_SUFFIXES) or pydicom.misc.is_dicom(path)
    except OSError as error:
        return isinstance(error, PermissionError) and not path.suffix.strip(".0123456789")


def read_dataset(path: Path, **options: Any) -> pydicom.FileDataset:
    dataset = pydicom.dcmread(path, force=True, **options)
    # Without its preamble, a file is in the standard's default encoding.
    dataset.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
    return dataset


def slide_series(path: Path) -> str | None:
    """The UID of its series, if it is a file of a whole slide. A damaged file is its own."""
    try:
        with reading_file(path):
            header = read_dataset(path, specific_tags=["Modality", "SeriesInstanceUID"])
            return header.SeriesInstanceUID if header.Modality == "SM" else None
    except InputError:
        return path.name


def require_whole(dataset: pydicom.Dataset) -> None:
    """pydicom returns what there is of a file that was cut short."""
    for raw in (each for each in dataset.elements() if isinstance(each, RawDataElement)):
        if len(raw.value or b"") < raw.length < _UNDEFINED_LENGTH:
            raise EOFError("it ends early")


def frame_count(header: pydicom.Dataset) -> int:
    return int(header.get("NumberOfFrames") or 1)


def find_series(paths: Iterable[Path]) -> list[Series]:
    """A file that cannot be read spoils the scans in its folder, since it may be their slice."""
    found, faults = [], {}
    stacks: dict[Any, list[_Stack]] = defaultdict(list)
    for path in filter(is_dicom, paths):
        try:
            with reading_file(path):
                found += _sort_in(path, stacks)
        except InputError as error:
            faults[path.parent] = Series((path,), fault=str(error))
    for own in stacks.values():
        for stack in _join_folders(own):
            skipped = stack.series.skipped or "a single slice" * (len(stack.positions) < 2)
            files, voxels = tuple(stack.files), stack.series.voxels * len(stack.files)
            found.append(replace(stack.series, files=files, skipped=skipped, voxels=voxels))
    for folder, damaged in faults.items():
        spoilt = [each for each in found if each.is_scan and folder in _folders(each)]
        found = [each for each in found if each not in spoilt]
        found += [replace(each, fault=damaged.fault) for each in spoilt] or [damaged]
    return sorted(found, key=lambda series: series.files[0])


def only_scan(path: Path) -> Series:
    """The CT volume below a folder, or the one that a file is a slice of."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    files = sorted(path.rglob("[!.]*") if path.is_dir() else path.parent.glob("[!.]*"))
    found = find_series(filter(Path.is_file, files))
    found = [series for series in found if path.is_dir() or path in series.files]
    scans = [series for series in found if series.is_scan]
    if len(scans) != 1:
        kinds = ", ".join(f"{each} is {each.skipped or each.modality}" for each in found[:9])
        raise InputError(
            f"{path} holds {len(scans)} CT volumes, not one: {kinds or 'it is not DICOM'}. "
            "Give the folder or a file of one CT series."
        )
    return scans[0]


def _sort_in(path: Path, stacks: dict[Any, list[_Stack]]) -> list[Series]:
    """Add a slice to `stacks`, or return a file that stands alone."""
    header = read_dataset(path, stop_before_pixels=True, specific_tags=list(_TAGS))
    if header.file_meta.get("MediaStorageSOPClassUID") == MediaStorageDirectoryStorage:
        return []
    if not (header.get("Modality") and header.get("SeriesInstanceUID")):
        raise ValueError("it names no modality or series")
    keys = ("Modality", "SeriesNumber", "PatientID", "SeriesInstanceUID", "FrameOfReferenceUID")
    modality, number, patient, uid, frame = (str(header.get(key) or "").strip() for key in keys)
    series = Series((path,), modality, number, patient, uid, frame)
    if series.is_label:
        uid, frame = (next(_nested(header, key), "") for key in keys[3:])
        named = frozenset(value for key in keys[3:] for value in _nested(header, key))
        return [replace(series, uid=uid, frame=frame or series.frame, drawn_on=named)]
    voxels = (header.get("Rows") or 0) * (header.get("Columns") or 0) * frame_count(header)
    date = str(header.get("StudyDate") or "").strip()
    series = replace(series, skipped=_what_else(header), voxels=voxels, date=date)
    if not series.skipped and frame_count(header) > 1:
        return [series]
    tags = [tag for tag in _SHAPE_TAGS if tag != "PixelSpacing"]
    shape = np.hstack([0] if series.skipped else [*map(header.get, tags)])
    own = stacks[uid, patient, header.get("StudyInstanceUID"), series.skipped]
    same = (s for s in own if s.files[0].parent == path.parent and _is_close(s.shape, shape))
    if (stack := next(same, None)) is None:
        own.append(stack := _Stack(series, shape, [], set()))
    stack.files.append(path)
    if not series.skipped:
        stack.positions.add(tuple(map(float, header.ImagePositionPatient)))
    return []


def _what_else(header: pydicom.Dataset) -> str:
    if header.Modality != "CT":
        return f"{header.Modality}, not CT"
    if "LOCALIZER" in (header.get("ImageType") or ()):
        return "a scout"
    is_placed = all(header.get(tag) for tag in ("ImagePositionPatient", *_SHAPE_TAGS))
    is_slice = (is_placed or frame_count(header) > 1) and header.get("SamplesPerPixel", 1) == 1
    return "" if is_slice else "a picture or a report"


def _join_folders(stacks: Sequence[_Stack]) -> list[_Stack]:
    """Some exports spread a series over folders. A copy repeats positions, and stays apart."""
    joined: list[_Stack] = []
    for stack in stacks:
        alike = (other for other in joined if _is_close(other.shape, stack.shape))
        if other := next((s for s in alike if s.positions.isdisjoint(stack.positions)), None):
            other.files.extend(stack.files)
            other.positions.update(stack.positions)
        else:
            joined.append(stack)
    return joined


def _is_close(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(np.abs(first - second).max() < 1e-3)


def _folders(series: Series) -> set[Path]:
    return {file.parent for file in series.files}


def _nested(header: pydicom.Dataset, keyword: str) -> Iterator[str]:
    items = (item for element in header if element.VR == "SQ" for item in element.value)
    return (str(e.value) for item in items for e in item.iterall() if e.keyword == keyword)
