"""A reader's mark on a lesion: a RECIST line or one click. Masks give such marks too."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from monai.data import MetaTensor
from scipy import ndimage

from oncoseg.imaging.geometry import LPS_TO_RAS, affine_of, spacing_of, strip_meta, voxel_ml
from oncoseg.imaging.objects import MaskObject, find_objects

_ANGLES = np.radians(np.arange(0, 180, 4))
_NEARLY_LONGEST = 0.92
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
        affine = LPS_TO_RAS @ affine_of(image)
        points = places / spacing_of(image) @ affine[:3, :3].T + affine[:3, 3]
        return cls(tuple(map(tuple, points.tolist())))

    def places(self, image: MetaTensor) -> np.ndarray:
        """Its points in mm along the image's axes, from the first voxel."""
        affine = LPS_TO_RAS @ affine_of(image)
        indices = np.linalg.solve(affine[:3, :3], (self.points - affine[:3, 3]).T).T
        return indices * spacing_of(image)

    def lies_in(self, image: MetaTensor) -> bool:
        """A line's end may pass the edge of a cropped scan, so its middle decides."""
        middle = self.places(image).mean(axis=0) / spacing_of(image)
        return bool(np.all((middle >= -0.5) & (middle <= np.array(image.shape[1:]) - 0.5)))

    def fault(self, scan: str) -> str:
        return f"{self.origin} lies outside {scan}. Give its points in LPS mm, not RAS or voxels."


def is_speck(volumes_ml: Sequence[float] | np.ndarray) -> np.ndarray:
    """For each part of one mask, whether it is only a stray mark beside a lesion."""
    return np.less_equal(volumes_ml, min(_SPECK_ML, _SPECK_SHARE * np.max(volumes_ml, initial=0)))


def markable(mask: MetaTensor) -> Iterator[MaskObject]:
    """The lesions of any channel."""
    found = [*find_objects((strip_meta(mask).numpy() > 0).any(axis=0))]
    volumes = [np.count_nonzero(each.inside) * voxel_ml(mask) for each in found]
    return compress(found, ~is_speck(volumes))


def longest_lines(lesion: MaskObject, spacing: np.ndarray, count: int = 1) -> np.ndarray:
    """Its longest axial diameter, then others nearly as long: ends in mm from the first voxel."""
    directions, widths, lines = np.c_[np.cos(_ANGLES), np.sin(_ANGLES)], [], []
    rim = lesion.inside & ~ndimage.minimum_filter(lesion.inside, (3, 3, 1), mode="constant")
    for z in range(rim.shape[2]):
        points = np.argwhere(rim[:, :, z]) * spacing[:2]
        along = directions @ points.T
        ends = points[np.c_[along.argmin(axis=1), along.argmax(axis=1)]]
        ends += np.array([[-0.5], [0.5]]) * directions[:, None] * spacing[:2]
        lines += [*np.insert(ends, 2, z * spacing[2], axis=2)]
        widths += [*np.ptp(along, axis=1)]
    long = np.flatnonzero(np.array(widths) >= _NEARLY_LONGEST * max(widths))
    chosen = [np.argmax(widths), *np.random.default_rng(0).choice(long, count - 1)]
    return np.array(lines)[chosen] + lesion.corner * spacing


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
            places = misdrawn(longest_lines(lesion, spacing)[0], READERS_ERROR, random)
        marks.append(Mark.at(places, mask))
    return tuple(marks)


def marked_lesion(numbers: np.ndarray, middle: np.ndarray, spacing: np.ndarray) -> int:
    """The number of the lesion that holds the index `middle`, else of the nearest, else 0."""
    at = middle.round().astype(int).clip(0, np.array(numbers.shape) - 1)
    if numbers[*at] or not len(inside := np.argwhere(numbers)):
        return int(numbers[*at])
    return int(numbers[*inside[np.linalg.norm((inside - middle) * spacing, axis=1).argmin()]])
