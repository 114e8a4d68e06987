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
    where = np.flatnonzero(padded > 0)
    if not where.size:
        return []
    flat, (y, x) = padded.ravel(), np.divmod(where - 1 - padded.shape[1], padded.shape[1])
    own = flat[where] - 1
    area = np.bincount(own)
    # How often a line in each direction leaves each object. It enters as often.
    exits = np.stack(
        [
            np.bincount(own[flat[where + step] != own + 1], minlength=len(area))
            for step in _STEPS @ (1, padded.shape[1])
        ]
    )
    values = np.zeros(len(area), int)
    values[own] = pixels_of(mask)[y, x, 0]
    names = {merged[0]: name for name, merged in labels.items()}
    on_edge = (x == 0) | (y == 0) | (x == mask.shape[1] - 1) | (y == mask.shape[2] - 1)
    pixel_size = image.meta.get("pixel_size_um")
    true_shape = _sizes(area, exits, pixel_size or (1, 1))
    columns = {
        "object": np.arange(1, len(area) + 1),
        "label": np.array([names[value] for value in values.tolist()]),
        **_named(_sizes(area, exits, (1, 1)), ("px", "px", "px", "px"), with_volume),
        "area_px": area,
        "circularity": np.minimum(4 * math.pi * true_shape[0] / true_shape[2] ** 2, 1),
        "solidity": area / _hull_areas(padded),
        "centre_x_px": np.bincount(own, x) / area + 0.5,
        "centre_y_px": np.bincount(own, y) / area + 0.5,
        "mean_intensity": np.bincount(own, pixels_of(image)[y, x].mean(axis=1)) / area,
        "touches_edge": np.bincount(own[on_edge], minlength=len(area)) > 0,
        **(_named(true_shape, ("um2", "um", "um", "um3"), with_volume) if pixel_size else {}),
    }
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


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
