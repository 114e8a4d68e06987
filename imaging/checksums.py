"""Each file that oncoseg writes is marked with a checksum of its content, and with its maker.

So a user's correction is never replaced, and a model's untouched output is never taken for truth.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from isal.isal_zlib import crc32

CHECKSUM_KEY = "oncoseg_checksum"
UNKNOWN_MODEL = "unknown"
Content = np.ndarray | bytes | bytearray
_BYTES_AT_ONCE = 2**24
_MARK = re.compile(r"(crc32 [\da-f]{8})(?: by (\w+)( learnt)?)?")


@dataclass(frozen=True)
class Maker:
    name: str  # A run's `identity`, or one of the names below.
    has_learnt: bool = False  # Whether the model was trained on this very image.

    @property
    def model(self) -> str | None:
        return None if self in (USER, NOBODY) else self.name

    def mark(self, checksum: str) -> str:
        return f"{checksum} by {self.name}{' learnt' * self.has_learnt}"


USER = Maker("user")  # A label, a correction, or another format of one.
NOBODY = Maker("nobody")  # Generated data.


def maker_in(mark: str | None, find_checksum: Callable[[], str]) -> Maker | None:
    """None if there is no mark, or if the content has changed since."""
    found = _MARK.fullmatch(mark or "")
    if not found or found[1] != find_checksum():
        return None
    return Maker(found[2] or UNKNOWN_MODEL, bool(found[3]))


def checksum(content: Content) -> str:
    return checksum_of_parts([content])


def checksum_of_parts(parts: Iterable[Content]) -> str:
    value = 0
    for part in parts:
        buffer = np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else part
        value = crc32(buffer, value)
    return f"crc32 {value:08x}"


def checksum_of_file(path: Path, length: int | None = None) -> str:
    """Of its first `length` bytes. A slide's outlines are too many to read at once."""
    length = path.stat().st_size if length is None else length
    with path.open("rb") as file:
        starts = range(0, length, _BYTES_AT_ONCE)
        return checksum_of_parts(file.read(min(length - at, _BYTES_AT_ONCE)) for at in starts)
