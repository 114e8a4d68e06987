"""Whether files are still those that were read, from what the disk says of them."""

import re
import time
from collections.abc import Iterable
from pathlib import Path

from oncoseg.imaging.formats.dicom.index import Series
from oncoseg.pipeline.cohort.cases import Case
from oncoseg.pipeline.runtime.storage import digest

_COARSEST_CLOCK_SECONDS = 3  # A second change within one tick of a disk's clock would not show.
_MAY_NAME_OTHER_FILES, _LARGEST_HEADER = (".nrrd", ".nhdr", ".mha", ".mhd"), 2**16
_DATA_FILE = re.compile(rb"(?im)^(data ?file:|ElementDataFile *=(?! *LOCAL))")


def stamp_of(case: Case, masks: Iterable[Path] = ()) -> str | None:
    """None where only reading the files can tell."""
    paths = [*case.part.files] if isinstance(case.part, Series) else [case.image]
    paths += (
        own for path in masks for own in (sorted(path.iterdir()) if path.is_dir() else [path])
    )
    states = []
    for path in paths:
        try:
            age = time.time() - max((state := path.stat()).st_mtime, state.st_ctime)
            if age < _COARSEST_CLOCK_SECONDS or _has_other_files(case, path):
                return None
        except OSError:
            return None
        states.append(
            [
                str(path.absolute()),
                state.st_size,
                state.st_ino,
                state.st_mtime_ns,
                state.st_ctime_ns,
            ]
        )
    return digest([states, repr(case.part)])


def _has_other_files(case: Case, path: Path) -> bool:
    """A header may name its data's file, and a slide's DICOM file has others beside it."""
    if (suffix := path.suffix.lower()) == ".dcm":
        return path == case.image and not isinstance(case.part, Series)
    if suffix not in _MAY_NAME_OTHER_FILES:
        return False
    with path.open("rb") as file:
        return bool(_DATA_FILE.search(file.read(_LARGEST_HEADER)))
