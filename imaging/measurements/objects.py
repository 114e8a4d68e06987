"""Each object's size, place and shape. All are measured at once: a slide holds 100,000."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import cv2
import numpy as np

from oncoseg.imaging import ImageSource, Row, Segmentation
from oncoseg.imaging.geometry import pixels_of
from oncoseg.imaging.labels import Labels, select
from oncoseg.imaging.measurements.intensities import image_density, mean_intensities
from oncoseg.imaging.measurements.interface import Description, Measurements
from oncoseg.imaging.measurements.scales import grain
from oncoseg.imaging.objects import label_components
from oncoseg.imaging.run_lengths import RunLengthLabels

_COLUMNS = (
    *("object", "label", "area_px", "equivalent_diameter_px", "perimeter_px", "circularity"),
    *("solidity", "centre_x_px", "centre_y_px", "mean_intensity", "touches_edge"),
)
_RUNS_AT_ONCE = 2**19
_STEPS = np.array([(1, 0), (1, 1), (0, 1), (-1, 1)])  # (x, y), by rising angle.


def describe_image(
    image: ImageSource, truth: Segmentation, labels: Labels, with_grain: bool = False
) -> Description:
    rows, given = [], truth.instance_map()
    for name, values in labels.items():
        inside = select(truth.voxels.T, values)
        sizes = np.bincount((label_components(inside)[0] if given is None else given.T)[inside])
        rows += [{"label": name, "area_px": size} for size in sizes[sizes > 0].tolist()]
    columns: Row = {"width_px": image.shape[0], "height_px": image.shape[1], "objects": len(rows)}
    if image.pixel_size_um:
        columns["pixel_size_um"] = math.sqrt(math.prod(image.pixel_size_um))
    if with_grain:
        columns["grain_px"] = round(grain(pixels_of(image.tensor)), 2)
    return Description(columns, rows)


def measure_objects(
    image: Any, result: Segmentation, labels: Labels, with_volume: bool = False
) -> list[Row]:
    """In the order of their numbers. Positions count from the image's top left corner."""
    runs, ids = result.run_lengths(), result.instance_ids
    if not runs.count:
        return []
    names = {merged[0]: name for name, merged in labels.items()}
    columns = {
        "object": np.arange(1, runs.count + 1) if ids is None else ids,
        "label": np.array([names[value] for value in result.object_values(runs).tolist()]),
        **shape_columns(runs, image.pixel_size_um, with_volume),
        **mean_intensities(image, runs),
    }
    return as_rows(columns)


def shape_columns(
    runs: RunLengthLabels, pixel_size: Any, with_volume: bool, step: tuple[float, ...] = (1, 1)
) -> dict[str, np.ndarray]:
    """A pixel of the `runs` is `step` of the image's own, which have the `pixel_size` in µm."""
    y, x, area, (height, width) = runs.y, runs.x, runs.sizes(), runs.shape
    exits = np.hstack([_exits(batch) for batch in runs.batches(_RUNS_AT_ONCE)])
    on_edge = (x == 0) | (y == 0) | (x + runs.length == width) | (y == height - 1)
    true_shape = _sizes(area, exits, (*np.multiply(pixel_size or 1, step),))
    return {
        **_named(_sizes(area, exits, step), ("px", "px", "px", "px"), with_volume),
        "area_px": np.round(area * math.prod(step)).astype(int),
        "circularity": np.minimum(4 * math.pi * true_shape[0] / true_shape[2] ** 2, 1),
        "solidity": area / _hull_areas(runs),
        **dict(zip(("centre_x_px", "centre_y_px"), (runs.centres() * step).T, strict=True)),
        "touches_edge": np.bincount(runs.number[on_edge] - 1, minlength=len(area)) > 0,
        **(_named(true_shape, ("um2", "um", "um", "um3"), with_volume) if pixel_size else {}),
    }


def as_rows(columns: Mapping[str, Any]) -> list[Row]:
    rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _exits(runs: RunLengthLabels) -> np.ndarray:
    """How often a line in each direction leaves each object. It enters as often."""
    starts, own = runs.places(), runs.number - runs.number[0]
    before = np.cumsum(runs.length) - runs.length

    def pixels_before(places: np.ndarray) -> np.ndarray:
        last = np.searchsorted(starts, places, "right") - 1
        return before[last] + np.minimum(places - starts[last], runs.length[last])

    shifted = (runs.places(down, right) for right, down in _STEPS)
    stay = (pixels_before(places + runs.length) - pixels_before(places) for places in shifted)
    return np.stack([np.bincount(own, runs.length - inside) for inside in stay])


def _sizes(pixels: np.ndarray, exits: np.ndarray, size: tuple[float, ...]) -> list[np.ndarray]:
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


def _hull_areas(runs: RunLengthLabels) -> np.ndarray:
    """The pixels in each object's convex hull, by Pick's theorem."""
    ends = np.column_stack([runs.x, runs.y, runs.x + runs.length - 1, runs.y]).reshape(-1, 2)
    bounds = (2 * np.searchsorted(runs.number, range(1, runs.count + 2))).tolist()
    hulls = [cv2.convexHull(ends[low:high]).reshape(-1, 2) for low, high in pairwise(bounds)]
    corners = np.concatenate(hulls).astype(np.int64)
    starts = np.cumsum([0, *map(len, hulls)])
    following = np.roll(corners, -1, axis=0)
    following[starts[1:] - 1] = corners[starts[:-1]]
    crossed = corners[:, 0] * following[:, 1] - corners[:, 1] * following[:, 0]
    on_sides = np.gcd(*(following - corners).T)
    doubled, boundary = (np.add.reduceat(terms, starts[:-1]) for terms in (crossed, on_sides))
    return (np.abs(doubled) + boundary) / 2 + 1


OBJECTS = Measurements(
    _COLUMNS, ("area_px", "area_um2"), measure_objects, describe_image, density=image_density
)
GLANDS = replace(OBJECTS, describe=partial(describe_image, with_grain=True))
SPHERES = replace(
    OBJECTS,
    columns=(*_COLUMNS, "volume_px"),
    size_columns=(*OBJECTS.size_columns, "volume_px", "volume_um3"),
    measure=partial(measure_objects, with_volume=True),
    is_one_a_well=True,
)
