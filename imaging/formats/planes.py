"""Which part of a file with several positions, times, planes or channels is the image."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from oncoseg.imaging.geometry import Box


class Frame(NamedTuple):
    """One case of a file that holds several. Numbers count from 1."""

    position: int | None = None
    time: int | None = None
    bounds: tuple[int, ...] = ()  # Left, top, right and bottom, of a part of a slide.
    time_count: int = 1

    @property
    def box(self) -> Box | None:
        return tuple(map(slice, self.bounds[:2], self.bounds[2:], strict=True)) or None

    @property
    def suffix(self) -> str:
        """What it adds to the file's case name."""
        parts = [f"_p{self.position:02}"] if self.position else []
        parts += [f"_t{self.time:03}"] if self.time else []
        return "".join(parts + [f"_{a}{at}" for a, at in zip("xy", self.bounds, strict=False)])

    def within(self, box: Box) -> Frame:
        return self._replace(bounds=(*(s.start for s in box), *(s.stop for s in box)))


WHOLE_FILE = Frame()


@dataclass(frozen=True)
class Planes:
    """Both count from 1, as Fiji does. A choice is ignored where there is nothing to choose."""

    path: Path
    channel: str | None = None  # A number, a name, or `all`.
    plane: int | str | None = None  # Of depth. Or `max`.
    frame: Frame = WHOLE_FILE
    pixel_size_um: float | None = None  # Replaces the file's own.
    stain: str | None = None  # Replaces what its colours suggest.

    @classmethod
    def of(cls, source: str | Path | Planes) -> Planes:
        return source if isinstance(source, Planes) else cls(Path(source))


def choose_planes(path: Path, choice: Mapping[str, Any]) -> Planes | None:
    return Planes(path, **choice) if choice else None
