"""An image that is too large to hold. It is read a block at a time, from any of its levels."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from oncoseg.imaging.errors import InputError, reading_file
from oncoseg.imaging.formats.dicom.index import slide_series
from oncoseg.imaging.formats.limits import MAX_BYTES, MAX_PIXELS, MAX_SLIDE_PIXELS
from oncoseg.imaging.formats.micrographs.image_files import as_native, is_picture, open_stacks
from oncoseg.imaging.formats.micrographs.images import Micrograph, as_image
from oncoseg.imaging.formats.micrographs.stacks import Stack, chosen_stack
from oncoseg.imaging.formats.planes import Planes
from oncoseg.imaging.geometry import Box

MAX_TILED_PIXELS_WHOLE = 2**26
_LEVEL_SLACK = 1.15  # A level that is this much too coarse is still the nearest.


@dataclass(frozen=True)
class Slide:
    stack: Stack
    chosen: Planes
    # These hold for every block, whatever it shows.
    is_grey: bool = False
    white: float | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.stack.shapes[0]

    @property
    def pixel_size_um(self) -> tuple[float, float] | None:
        given = self.chosen.pixel_size_um
        return (given, given) if given else self.stack.pixel_size_um

    def file_states(self) -> list[tuple[int, int]]:
        """The size and date of each of its files. A DICOM slide has one for each level."""
        paths = [path := self.chosen.path]
        if path.suffix.lower() == ".dcm":
            series, beside = slide_series(path), path.parent.glob("*.dcm", case_sensitive=False)
            paths = [own for own in sorted(beside) if slide_series(own) == series]
        return [(state.st_size, state.st_mtime_ns) for state in map(Path.stat, paths)]

    def step(self, level: int) -> tuple[float, ...]:
        """The size of a level's pixels, in those of the finest."""
        return tuple(np.divide(self.shape, self.stack.shapes[level]).tolist())

    def level_for(self, scale: float) -> int:
        """The coarsest that has enough pixels for the slide to be resized by `scale`."""
        levels = range(len(self.stack.shapes))
        return max(n for n in levels if not n or self.step(n)[0] * scale <= _LEVEL_SLACK)

    def read(self, box: Box, level: int = 0) -> Micrograph:
        """`box` counts that level's pixels."""
        chosen = replace(self.chosen, frame=self.chosen.frame.within(box))
        with reading_file(chosen.path):
            image = as_image(as_native(self.stack.read(chosen, level)), chosen, self.is_grey)
        size = self.pixel_size_um and (*np.multiply(self.pixel_size_um, self.step(level)).tolist(),)
        return replace(image, pixel_size_um=size, white=self.white)


@contextmanager
def open_slide(source: Any) -> Iterator[Slide | None]:
    """None for anything that is read whole."""
    chosen = Planes.of(source)
    if chosen.frame.box or is_picture(chosen.path):
        yield None
        return
    with ExitStack() as files:
        with reading_file(chosen.path):
            stack = chosen_stack(files.enter_context(open_stacks(chosen.path)), chosen)
        count = math.prod(stack.shapes[0])
        if count > MAX_SLIDE_PIXELS:
            raise InputError(
                f"{chosen.path} claims {count:,} pixels, and the limit is {MAX_SLIDE_PIXELS:,}. "
                "Export a region, or a lower resolution."
            )
        is_huge = count > MAX_PIXELS or count * stack.bytes_a_pixel > MAX_BYTES
        is_slide = is_huge or (stack.is_tiled and count > MAX_TILED_PIXELS_WHOLE)
        yield Slide(stack, chosen) if is_slide and stack.orientation == 1 else None
