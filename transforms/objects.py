"""Connected objects in a mask: lesions, in CT. Voxels that share even a corner are joined."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from oncoseg.transforms.geometry import Box, bounding_box


class MaskObject(NamedTuple):
    box: Box
    inside: np.ndarray  # Which voxels of the box belong to it.

    @property
    def corner(self) -> list[int]:
        return [side.start for side in self.box]


def number_objects(mask: np.ndarray) -> tuple[np.ndarray, int]:
    """Number the objects from 1, and count them."""
    numbers, count = ndimage.label(mask.T, np.ones((3,) * mask.ndim))  # .T follows memory order.
    return numbers.T, count


def find_objects(mask: np.ndarray) -> Iterator[MaskObject]:
    outer = bounding_box(mask)
    if outer is None:
        return
    numbers, _ = number_objects(mask[outer])
    for number, reversed_box in enumerate(ndimage.find_objects(numbers.T), start=1):
        inner = reversed_box[::-1]
        box = tuple(
            slice(base.start + side.start, base.start + side.stop)
            for base, side in zip(outer, inner, strict=True)
        )
        yield MaskObject(box, numbers[inner] == number)
