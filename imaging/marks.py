"""A reader's mark on a lesion: a RECIST line or one click. Masks give such marks too."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from monai.data import MetaTensor
from scipy import ndimage

from oncoseg.imaging.geometry import affine_of, spacing_of, strip_meta, voxel_ml
from oncoseg.imaging.objects import MaskObject, find_objects

_FLIP = np.array([-1, -1, 1])  # Between LPS and the affines' RAS.
_ANGLES = np.radians(np.arange(0, 180, 4))
_SPECK_ML, _SPECK_SHARE = 0.05, 0.01
READERS_ERROR = 0.05  # At each end of a line, as a share of its length.


@dataclass(frozen=True)
class Mark:
    points: tuple[tuple[float, ...], ...]  # One or two, in LPS mm.
    name: str = ""
    origin: str = "A mark"  # Where the user can find it.

    @classmethod
    def at(cls, places: np.ndarray, image: MetaTensor) -> Mark:
        """The reverse of `places`."""
        affine = affine_of(image)
        points = (places / spacing_of(image) @ affine[:3, :3].T + affine[:3, 3]) * _FLIP
        return cls(tuple(map(tuple, points.tolist())))

    def places(self, image: MetaTensor) -> np.ndarray:
        """Its points in mm along the image's axes, from the first voxel."""
        affine = affine_of(image)
        indices = np.linalg.solve(affine[:3, :3], (self.points * _FLIP - affine[:3, 3]).T).T
        return indices * spacing_of(image)

    def lies_in(self, image: MetaTensor) -> bool:
        """A line's end may pass the edge of a cropped scan, so its middle decides."""
        middle = self.places(image).mean(axis=0) / spacing_of(image)
        return bool(np.all((middle >= -0.5) & (middle <= np.array(image.shape[1:]) - 0.5)))

    def fault(self, scan: str) -> str:
        return f"{self.origin} lies outside {scan}. Give its points in LPS mm, not RAS or voxels."


def markable(mask: MetaTensor) -> Iterator[MaskObject]:
    """The lesions of any channel, but for stray specks beside one."""
    found = [*find_objects((strip_meta(mask).numpy() > 0).any(axis=0))]
    sizes = [np.count_nonzero(each.inside) for each in found]
    least = min(_SPECK_ML / voxel_ml(mask), _SPECK_SHARE * max(sizes, default=0))
    return (each for each, size in zip(found, sizes, strict=True) if size > least)


def longest_line(lesion: MaskObject, spacing: np.ndarray) -> np.ndarray:
    """The ends of its longest axial diameter, in mm from the image's first voxel."""
    directions, best = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)]), (-1.0, np.zeros((2, 3)))
    rim = lesion.inside & ~ndimage.minimum_filter(lesion.inside, (3, 3, 1), mode="constant")
    for z in range(rim.shape[2]):
        points = np.argwhere(rim[:, :, z]) * spacing[:2]
        along = points @ directions
        angle = int(np.argmax(widths := np.ptp(along, axis=0)))
        if widths[angle] > best[0]:
            ends = points[[along[:, angle].argmin(), along[:, angle].argmax()]]
            ends += np.outer((-0.5, 0.5), directions[:, angle] * spacing[:2])
            best = widths[angle], np.c_[ends, [z * spacing[2]] * 2]
    return best[1] + lesion.corner * spacing


def click_places(lesion: MaskObject, spacing: np.ndarray, count: int) -> np.ndarray:
    """Random places in its deeper half, where a reader would click."""
    steps = np.maximum(np.array(lesion.inside.shape) // 40, 1)
    inside = np.pad(lesion.inside[:: steps[0], :: steps[1], :: steps[2]], 1)
    depths = np.asarray(ndimage.distance_transform_edt(inside, spacing * steps))
    deep = (np.argwhere(depths >= depths.max() / 2) - 1) * steps + lesion.corner
    return deep[np.random.default_rng(0).integers(len(deep), size=count)] * spacing


def misdrawn(line: np.ndarray, error: float, random: np.random.Generator) -> np.ndarray:
    """Each end is off within its slice, with a standard deviation of `error` times the length."""
    length = np.linalg.norm(line[1] - line[0])
    return line + random.normal(0, error * length, (2, 3)) * (1, 1, 0)


def marks_of(mask: MetaTensor, kind: str = "line") -> tuple[Mark, ...]:
    """As a reader might draw them. One mask always gives the same ones."""
    spacing, marks = np.array(spacing_of(mask)), []
    for lesion in markable(mask):
        random = np.random.default_rng(np.count_nonzero(lesion.inside))
        if kind == "click":
            places = random.permutation(click_places(lesion, spacing, 32))[:1]
        else:
            places = misdrawn(longest_line(lesion, spacing), READERS_ERROR, random)
        marks.append(Mark.at(places, mask))
    return tuple(marks)


def marked_lesion(numbers: np.ndarray, middle: np.ndarray, spacing: np.ndarray) -> int:
    """The number of the lesion that holds the index `middle`, else of the nearest, else 0."""
    at = middle.round().astype(int).clip(0, np.array(numbers.shape) - 1)
    if numbers[*at] or not len(inside := np.argwhere(numbers)):
        return int(numbers[*at])
    return int(numbers[*inside[np.linalg.norm((inside - middle) * spacing, axis=1).argmin()]])
