"""The connected components of a mask. Voxels that share even a corner are joined."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from oncoseg.imaging.geometry import Box, Shape, bounding_box, grow_box


class MaskObject(NamedTuple):
    box: Box
    inside: np.ndarray  # Which voxels of the box belong to it.

    @property
    def corner(self) -> list[int]:
        return [side.start for side in self.box]

    def with_margin(self, margin: int, shape: Shape) -> MaskObject:
        """The same object in a larger box, which stays within `shape`."""
        box = grow_box(self.box, margin, shape)
        pads = [(a.start - b.start, b.stop - a.stop) for a, b in zip(self.box, box, strict=True)]
        return MaskObject(box, np.pad(self.inside, pads))


def label_components(mask: np.ndarray) -> tuple[np.ndarray, int]:
    """Number the objects from 1, and count them."""
    numbers, count = ndimage.label(mask.T, np.ones((3,) * mask.ndim))  # .T follows memory order.
    return numbers.T, count


def number_by_label(mask: np.ndarray) -> np.ndarray:
    """Objects of two labels stay apart, even where they touch."""
    from skimage.measure import label

    return label(mask.T, connectivity=mask.ndim).T.astype(np.int32)


def find_objects(mask: np.ndarray, largest: int | None = None) -> Iterator[MaskObject]:
    """Every object, or only the `largest` few, from the largest down."""
    outer = bounding_box(mask)
    if outer is None:
        return
    numbers, count = label_components(mask[outer])
    if largest is not None:
        _keep_largest(numbers.T, count, largest)
    for index, reversed_box in enumerate(ndimage.find_objects(numbers.T)):
        inner = reversed_box[::-1]
        box = tuple(
            slice(base.start + side.start, base.start + side.stop)
            for base, side in zip(outer, inner, strict=True)
        )
        yield MaskObject(box, numbers[inner] == index + 1)


def _keep_largest(numbers: np.ndarray, count: int, largest: int) -> None:
    """Renumber in place, a plane at a time: there may be a million specks in a long scan."""
    sizes = np.zeros(count + 1, int)
    for plane in numbers:
        np.add.at(sizes, plane[plane > 0], 1)
    kept, ranks = np.argsort(-sizes[1:], kind="stable")[:largest] + 1, np.zeros_like(sizes)
    ranks[kept] = range(1, len(kept) + 1)
    for plane in numbers:
        inside = plane > 0
        plane[inside] = ranks[plane[inside]]
