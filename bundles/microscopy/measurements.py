"""Each object's size, place and shape. All are measured at once: a slide holds 100,000."""

import math

import cv2
import numpy as np
from monai.data import MetaTensor
from scipy import ndimage

from oncoseg.pipeline.labels import Labels, select
from oncoseg.pipeline.storage import Row
from oncoseg.transforms.microscopy.reading import pixels_of
from oncoseg.transforms.objects import given_numbers, number_objects

COLUMNS = (
    *("object", "label", "area_px", "equivalent_diameter_px", "perimeter_px", "circularity"),
    *("solidity", "centre_x_px", "centre_y_px", "mean_intensity", "touches_edge"),
)
_RUNS_AT_ONCE = 256
_STEPS = np.array([(1, 0), (1, 1), (0, 1), (-1, 1)])  # (x, y), by rising angle.


def numbers_of(mask: MetaTensor) -> np.ndarray:
    """As (y, x)."""
    numbers = given_numbers(mask)
    assert numbers is not None
    return numbers.T


def areas(mask: MetaTensor, labels: Labels) -> list[Row]:
    """The label and area of each object of a user's mask."""
    rows, given = [], given_numbers(mask)
    for name, values in labels.items():
        inside = select(pixels_of(mask)[..., 0], values)
        sizes = np.bincount((number_objects(inside)[0] if given is None else given.T)[inside])
        rows += [{"label": name, "area_px": size} for size in sizes[sizes > 0].tolist()]
    return rows


def measure_objects(
    image: MetaTensor, mask: MetaTensor, labels: Labels, with_volume: bool = False
) -> list[Row]:
    """In the order of their numbers. Positions count from the image's top left corner."""
    padded = np.pad(numbers_of(mask), 1)
    flat, width = padded.ravel(), padded.shape[1]
    # Runs of one number along x: a slide has far fewer of them than pixels.
    changes = np.flatnonzero(flat[1:] != flat[:-1]) + 1
    is_object = flat[changes[:-1]] > 0
    starts, lengths = changes[:-1][is_object], np.diff(changes)[is_object]
    if not starts.size:
        return []
    own, (y, x) = flat[starts] - 1, np.divmod(starts - 1 - width, width)
    area = np.bincount(own, lengths).astype(int)
    # How often a line in each direction leaves each object. It enters as often.
    lines = ((flat[:-step], flat[step:]) for step in _STEPS @ (1, width))
    exits = np.stack(
        [np.bincount(here[here != next_], minlength=len(area) + 1)[1:] for here, next_ in lines]
    )
    values = np.zeros(len(area), int)
    values[own] = pixels_of(mask)[y, x, 0]
    names = {merged[0]: name for name, merged in labels.items()}
    on_edge = (x == 0) | (y == 0) | (x + lengths == mask.shape[1]) | (y == mask.shape[2] - 1)
    pixel_size = image.meta.get("pixel_size_um")
    true_shape = _sizes(area, exits, pixel_size or (1, 1))
    columns = {
        "object": np.arange(1, len(area) + 1),
        "label": np.array([names[value] for value in values.tolist()]),
        **_named(_sizes(area, exits, (1, 1)), ("px", "px", "px", "px"), with_volume),
        "area_px": area,
        "circularity": np.minimum(4 * math.pi * true_shape[0] / true_shape[2] ** 2, 1),
        "solidity": area / _hull_areas(padded),
        "centre_x_px": np.bincount(own, (x + lengths / 2) * lengths) / area,
        "centre_y_px": np.bincount(own, (y + 0.5) * lengths) / area,
        "mean_intensity": np.bincount(own, _sums(image, y, x, lengths)) / area,
        "touches_edge": np.bincount(own[on_edge], minlength=len(area)) > 0,
        **(_named(true_shape, ("um2", "um", "um", "um3"), with_volume) if pixel_size else {}),
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _sums(image: MetaTensor, y: np.ndarray, x: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Of each run's pixels, with the mean of their channels."""
    pixels = pixels_of(image)
    starts = y * pixels.shape[1] + x
    bounds = np.c_[starts, starts + lengths].ravel() * pixels.shape[2]
    sums = np.zeros(len(starts))
    # In parts, since reduceat converts all that it is given to float64 at once.
    for first in range(0, len(starts), _RUNS_AT_ONCE):
        own = bounds[2 * first : 2 * (first + _RUNS_AT_ONCE)]
        values = pixels.reshape(-1)[own[0] : own[-1]]
        sums[first : first + _RUNS_AT_ONCE] = np.add.reduceat(
            values, own[:-1] - own[0], dtype=float
        )[::2]
    return sums / pixels.shape[2]


def _sizes(pixels: np.ndarray, exits: np.ndarray, size: tuple[float, float]) -> list[np.ndarray]:
    """Area, equivalent diameter, Crofton's perimeter, and the volume of a sphere that wide."""
    area = pixels * float(size[0] * size[1])
    diameter = np.sqrt(area * 4 / math.pi)
    x, y = (_STEPS * size).T
    gaps = np.diff([*np.arctan2(y, x), math.pi])
    weights = (gaps + np.roll(gaps, 1)) / 2 * size[0] * size[1] / np.hypot(x, y)
    return [area, diameter, weights @ exits, math.pi / 6 * diameter**3]


def _named(sizes: list[np.ndarray], units: tuple[str, ...], volume: bool) -> dict[str, np.ndarray]:
    names = ("area", "equivalent_diameter", "perimeter", "volume")[: 3 + volume]
    return {f"{n}_{unit}": size for n, unit, size in zip(names, units, sizes, strict=False)}


def _hull_areas(numbers: np.ndarray) -> np.ndarray:
    """The pixels in each object's convex hull, by Pick's theorem."""
    hulls = [
        cv2.convexHull(cv2.findNonZero((numbers[box] == number).view(np.uint8))).reshape(-1, 2)
        for number, box in enumerate(ndimage.find_objects(numbers), start=1)
    ]
    corners = np.concatenate(hulls).astype(np.int64)
    starts = np.cumsum([0, *map(len, hulls)])
    following = np.roll(corners, -1, axis=0)
    following[starts[1:] - 1] = corners[starts[:-1]]
    crossed = corners[:, 0] * following[:, 1] - corners[:, 1] * following[:, 0]
    on_sides = np.gcd(*(following - corners).T)
    doubled, boundary = (np.add.reduceat(terms, starts[:-1]) for terms in (crossed, on_sides))
    return (np.abs(doubled) + boundary) / 2 + 1
