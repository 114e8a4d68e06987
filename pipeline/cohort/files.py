"""The images and masks below a folder. A DICOM series counts as one."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from oncoseg.imaging.formats.dicom.index import (
    DICOM_SUFFIXES,
    Series,
    find_series,
    only_scan,
    slide_series,
)
from oncoseg.imaging.formats.micrographs.outline_files import is_outline_file
from oncoseg.imaging.formats.volumes import SCAN_SUFFIXES
from oncoseg.pipeline.cohort.names import NamedFile
from oncoseg.pipeline.synthetic.generation import GENERATED_MARKER

PROBABILITIES = "_probabilities"
_DERIVED = re.compile(rf"({PROBABILITIES}(_\d+)?|_flows)$")  # The second is Cellpose's.
_OTHER_IMAGES = (
    *(".bmp", ".gif", ".webp", ".heic", ".jp2", ".jxl", ".avif", ".pgm", ".ppm", ".png", ".jpg"),
    *(".jpeg", ".tif", ".tiff", ".svs", ".ndpi", ".mrxs", ".scn", ".vsi", ".bif", ".qptiff"),
    *(".czi", ".nd2", ".lif", ".lsm", ".oib", ".oif", ".oir", ".ims", ".dv", ".stk", ".btf"),
    *(".hdr", ".mgz", ".mgh", ".mnc", ".vtk", ".gipl", ".npy", ".npz", ".h5", ".hdf5", ".mat"),
    *SCAN_SUFFIXES,
    *DICOM_SUFFIXES,
)


@dataclass
class Listing:
    files: list[NamedFile]
    unread: dict[NamedFile, str]  # What might be an image too, and why it is not read.
    paths: list[Path]  # Of every file.


def list_files(root: Path, suffixes: Sequence[str]) -> Listing:
    paths = list(_walk(root, ()))
    files = [NamedFile.of(path, root, suffixes) for path in paths if _is_single(path, suffixes)]
    others = [path for path in paths if not _is_single(path, suffixes)]
    if _reads_dicom(suffixes):
        found = find_series(others)
        scans_in = Counter(series.folder for series in found if series.is_scan)
        files += [_name(series, root, scans_in[series.folder]) for series in found]
        others = [path for path in others if not path.name.lower().endswith(DICOM_SUFFIXES)]
    else:
        files, scans = _with_dicom_slides(files)
        others += scans
        outlines = (NamedFile.of(path, root, ()) for path in others if is_outline_file(path))
        files += [replace(file, is_outlines=True) for file in outlines]
    derived = [file for file in files if _DERIVED.search(file.stem)]
    files = [file for file in files if not _DERIVED.search(file.stem)]
    stems = {stem for file in files for stem in file.mask_stems}
    unread = {
        file: "named like a map of probabilities"
        for file in derived
        if _DERIVED.sub("", file.stem) not in stems
    }
    for path in others:
        if not path.exists():
            unread[NamedFile.of(path, root, ("",))] = "a link to nothing"
        elif path.name.lower().endswith(_OTHER_IMAGES) and not path.name.endswith("_seg.npy"):
            cause = f"{path.suffix} is not a format that this task reads"
            unread[NamedFile.of(path, root, ("",))] = cause
    return Listing(files, unread, paths)


def one_image(path: Path, root: Path, suffixes: Sequence[str]) -> NamedFile:
    """An image that the user has named: a file, or the folder or a slice of a DICOM series."""
    if _is_single(path, suffixes) or not _reads_dicom(suffixes):
        return NamedFile.of(path, root, suffixes)
    return NamedFile.of_series(only_scan(path), root)


def _is_single(path: Path, suffixes: Sequence[str]) -> bool:
    name = path.name.lower()
    return name.endswith(tuple(suffixes)) and not (
        _reads_dicom(suffixes) and name.endswith(DICOM_SUFFIXES)
    )


def _reads_dicom(suffixes: Sequence[str]) -> bool:
    """As scans. A DICOM slide is opened through any one of its files."""
    return SCAN_SUFFIXES[0] in suffixes


def _with_dicom_slides(files: Sequence[NamedFile]) -> tuple[list[NamedFile], list[Path]]:
    """A slide has a file for each level, and is named after a folder that holds it alone.

    Also returns the DICOM files that are no slide.
    """
    slides: dict[tuple[Path, str], list[NamedFile]] = defaultdict(list)
    kept, others = [], []
    for file in files:
        if file.path.suffix.lower() != ".dcm":
            kept.append(file)
        elif series := slide_series(file.path):
            slides[file.path.parent, series].append(file)
        else:
            others.append(file.path)
    counts = Counter(folder for folder, _ in slides)
    for (folder, _), (first, *levels) in slides.items():
        named = replace(first, folders=first.folders[:-1], stem=folder.resolve().name)
        kept.append(named if levels and counts[folder] == 1 else first)
    return kept, others


def _name(series: Series, root: Path, scans_beside: int) -> NamedFile:
    if series.is_label:  # Its name may be a UID, whose last part is no extension.
        return replace(NamedFile.of(series.files[0], root, (*DICOM_SUFFIXES, "")), series=series)
    number = re.sub(r"\W", "", series.number or series.modality)
    is_alone = series.is_scan and scans_beside == 1
    ending = f"_{number}" + "_skipped" * (not series.is_scan)
    return NamedFile.of_series(series, root, "" if is_alone else ending)


def _walk(folder: Path, above: tuple[str, ...]) -> Iterator[Path]:
    """Every visible file, through links but not round them. An unreadable folder is an error."""
    real = os.path.realpath(folder)
    # A demo's data must not slip into a cohort whose folder happens to hold the demo.
    if real in above or (above and (folder / GENERATED_MARKER).exists()):
        return
    for path in sorted(folder.iterdir()):
        if not path.name.startswith("."):
            yield from _walk(path, (*above, real)) if path.is_dir() else [path]
