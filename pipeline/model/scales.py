"""The factor that brings a 2D image to the magnification that a model works at."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from oncoseg.imaging import ImageSource, Row
from oncoseg.imaging.geometry import pixels_of
from oncoseg.imaging.measurements.scales import SAMPLE_SIDE, grain, typical_diameter
from oncoseg.imaging.measurements.stains import is_stained

SCALE_RULES = ("model_pixel_um", "object_diameters", "grain_px")  # Entries of a recipe.
_LIMITS = (1 / 16, 4.0)
_ROUNDS, _MORE_AREA, _MORE_MERIT = 3, 1.1, 1.3
_SURE_ENOUGH, _LEAST_SURE_WHEN_SHRUNK, _LEAST_SURE_AREA, _LEAST_SIDE = 0.62, 0.55, 1e-3, 64
_FINEST_GRAIN, _COARSEST_GRAIN = 3, 8  # In pixels. A coarser one is measured too low.
Areas = Callable[[float], np.ndarray]
# At a scale: the share of the image that is surely marked, and that share of all that may be.
Sureness = Callable[[float], tuple[float, float]]
_SAME_PIXELS, _SAME_GRAIN, _CLOSE_GRAIN = 1.1, 1.45, 1.12  # Factors that are left alone.


def find_scale(
    recipe: Row, image: ImageSource, areas_at: Areas, sureness_at: Sureness | None = None
) -> Any:
    """None if the recipe has no rule. `areas_at` a scale gives areas in the image's own pixels."""
    usual: float = recipe.get("scale") or 1.0
    if recipe.get("model_pixel_um") and image.pixel_size_um:
        ratio = math.sqrt(math.prod(image.pixel_size_um)) / recipe["model_pixel_um"]
        scale = usual * (ratio if _exceeds(ratio, _SAME_PIXELS) else 1)
    elif limits := recipe.get("object_diameters"):
        areas_at, side = cache(areas_at), min(*image.shape, sample_side(recipe))
        start = _by_area(usual, recipe.get("smallest_side"), limits[1], areas_at, side)
        if sureness_at and not recipe.get("smallest_side"):
            areas = areas_at(usual)
            is_small = not len(areas) or typical_diameter(areas) * usual < 1.6 * limits[0]
            start = _by_sureness(usual, (2,) * is_small + (1 / 2, 1 / 4), sureness_at, side)
        scale = _by_objects(start, limits[0], limits[1], areas_at, 2 * usual)
        if scale < usual and not recipe.get("smallest_side"):
            scale = min(max(scale, _least_for_nuclei(pixels_of(image.tensor))), usual)
    elif recipe.get("grain_px"):
        scale = _by_grain(pixels_of(image.tensor), usual, recipe["grain_px"])
    else:
        return None
    return usual if scale == usual else _rounded(scale)


def sample_side(recipe: Row) -> int:
    """Of the part of a large image that is tried. One object may fill most of a camera's field."""
    return 4096 if recipe.get("smallest_side") else SAMPLE_SIDE


def _least_for_nuclei(pixels: np.ndarray) -> float:
    """Crowded nuclei pass for one large one, but the grain of stained tissue shows their size."""
    if not is_stained(pixels):
        return 0
    grains = {factor: grain(pixels, factor) for factor in (1, 0.5)}  # Noise hides the first.
    return min(f * _FINEST_GRAIN / own * (own < _COARSEST_GRAIN) for f, own in grains.items())


def _by_area(usual: float, smallest: int | None, high: float, areas_at: Areas, side: int) -> float:
    """An object that is far too large is missed, so halve the image down to the `smallest` side."""
    best = scale = usual
    while smallest and side * scale >= 2 * smallest and scale > 1.1 * _LIMITS[0]:
        scale = _rounded(scale / 2)
        best = scale if areas_at(scale).sum() > _MORE_AREA * areas_at(best).sum() else best
    if best == usual:
        return best
    finer = _rounded(min(0.6 * high / typical_diameter(areas_at(best)), usual))
    return best if areas_at(best).sum() > _MORE_AREA * areas_at(finer).sum() else finer


def _by_sureness(usual: float, factors: Sequence[float], sureness_at: Sureness, side: int) -> float:
    """Objects far from the learnt size are missed or found in part, with low probabilities."""
    if (own := sureness_at(usual))[1] >= _SURE_ENOUGH:
        return usual
    merits = {usual: max(_MORE_MERIT * math.prod(own), _LEAST_SURE_AREA)}
    for scale in (_rounded(usual * factor) for factor in factors):
        if side * scale >= _LEAST_SIDE:
            area, share = sureness_at(scale)
            # From afar, a gland or a cluster looks somewhat like one nucleus.
            merits[scale] = area * share * (scale > usual or share >= _LEAST_SURE_WHEN_SHRUNK)
    return max(merits, key=merits.__getitem__)


def _by_objects(scale: float, low: float, high: float, areas_at: Areas, largest: float) -> float:
    """Objects that are too large may be found in part, so their size is measured again."""
    start = scale
    for _ in range(_ROUNDS):
        if not len(areas := areas_at(scale)):
            return start
        diameter = typical_diameter(areas) * scale
        if diameter < low:
            return _rounded(min(scale * 1.4 * low / diameter, largest))
        if diameter <= high:
            break
        scale = _rounded(scale * 0.75 * high / diameter)
    return scale


def _by_grain(pixels: np.ndarray, usual: float, wanted: float) -> float:
    """Fine texture makes a first estimate too small, so it is repeated on the resized image."""
    factor = 1.0
    for number in range(_ROUNDS + 1):
        ratio = wanted / grain(pixels, factor)
        if not _exceeds(ratio, _CLOSE_GRAIN if number else _SAME_GRAIN):
            break
        factor = float(np.clip(factor * ratio, *_LIMITS))
    return usual * factor


def _rounded(scale: float) -> float:
    return float(f"{np.clip(scale, *_LIMITS):.2g}")


def _exceeds(ratio: float, factor: float) -> bool:
    return not 1 / factor <= ratio <= factor
