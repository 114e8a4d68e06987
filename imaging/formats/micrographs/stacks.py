"""One position of a file of any format: its times, depths, channels and levels of resolution."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from oncoseg.imaging import InputError
from oncoseg.imaging.formats.limits import MAX_PIXELS, require_within_limits
from oncoseg.imaging.formats.micrographs.stored import Stored, choose_channel
from oncoseg.imaging.formats.planes import Planes
from oncoseg.imaging.geometry import Box, whole_box


class Stack:
    """Each format says what it holds, and how to read a plane."""

    name: str = ""
    shapes: Sequence[tuple[int, int]]  # The (x, y) size of each level, from the finest.
    time_count = depth = 1
    channels: Sequence[str] = ()  # Their names, or none for colours.
    bytes_a_pixel: int
    pixel_size_um: tuple[float, float] | None = None
    is_tiled = False
    orientation = 1

    def seconds(self) -> Sequence[float]:
        """Of each time point, if the file says."""
        return ()

    def plane(self, time: int, z: int, level: int, box: Box) -> np.ndarray:
        """(y, x, channel) pixels. All count from 0."""
        raise NotImplementedError

    def stored(self, pixels: np.ndarray, chosen: Planes) -> Stored:
        return choose_channel(pixels, chosen, self.channels)

    def read(self, chosen: Planes, level: int = 0) -> Stored:
        box = chosen.frame.box or whole_box(self.shapes[level])
        sides = [side.stop - side.start for side in box]
        require_within_limits(chosen.path, sides, self.bytes_a_pixel, MAX_PIXELS)
        time = _index(chosen, "time", self.time_count)
        planes = (self.plane(time, z, level, box) for z in self._depths(chosen))
        stored = self.stored(reduce(np.maximum, planes), chosen)
        return stored._replace(pixel_size_um=self.pixel_size_um, whole_shape=self.shapes[level])

    def _depths(self, chosen: Planes) -> Sequence[int]:
        if self.depth == 1 or chosen.plane == "max":
            return range(self.depth)
        if not isinstance(chosen.plane, int) or chosen.plane > self.depth:
            raise InputError(
                f"{chosen.path} holds several planes. Choose one of 1 to {self.depth} with "
                "--plane, or their projection with --plane max."
            )
        return [chosen.plane - 1]


def chosen_stack(stacks: Sequence[Stack], chosen: Planes) -> Stack:
    if not stacks:
        raise InputError(f"{chosen.path} holds no 2D image. Export one from its own program.")
    return stacks[_index(chosen, "position", len(stacks))]


def _index(chosen: Planes, axis: str, count: int) -> int:
    number = getattr(chosen.frame, axis)
    if count > 1 and not 1 <= (number or 0) <= count:
        raise InputError(
            f"{chosen.path} holds {count} {axis}s, and each is an image of its own. Segment them "
            f"all with inference.json, or give {axis}=1 to {count} in Python."
        )
    return number - 1 if count > 1 else 0
