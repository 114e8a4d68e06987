"""Between outlines and pixels. A pixel's centre has whole coordinates."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from oncoseg.imaging.geometry import Box, Shape, box_between

DECIMALS = 2  # Of a pixel. Points are stored as rounded text.


class Region(NamedTuple):
    """Areas of an image, in pixels from its top left corner. Each is a list of rings."""

    areas: Sequence[Sequence[np.ndarray]]
    holes: Sequence[Sequence[np.ndarray]] = ()

    def holds(self, points: np.ndarray) -> np.ndarray:
        from skimage.measure import points_in_poly

        inside = np.zeros(len(points), bool)
        for rings, is_area in self._in_order():
            corners = np.vstack(rings)
            near = np.flatnonzero(((points >= corners.min(0)) & (points <= corners.max(0))).all(1))
            if len(near):
                counts = np.sum([points_in_poly(points[near], ring) for ring in rings], axis=0)
                inside[near[counts % 2 == 1]] = is_area
        return inside

    def draw(self, shape: Shape, corner: ArrayLike = 0, step: ArrayLike = 1) -> np.ndarray:
        """On an (x, y) grid that starts at `corner`, and whose pixels are `step` wide."""
        drawn = np.zeros(shape, bool, order="F")
        for rings, is_area in self._in_order():
            box, inside = fill([np.subtract(ring, corner) / step - 0.5 for ring in rings], shape)
            drawn[box][inside] = is_area
        return drawn

    def _in_order(self) -> list[tuple[Sequence[np.ndarray], bool]]:
        return [(own, True) for own in self.areas] + [(own, False) for own in self.holes]


def crossings(ring: np.ndarray) -> np.ndarray:
    """The (x, y) of each place where the ring crosses a row of centres."""
    (x, y), (next_x, next_y) = ring.T, np.roll(ring, -1, axis=0).T
    first, last = np.ceil(np.sort([y, next_y], axis=0)).astype(int)
    edges = np.repeat(np.arange(len(x)), last - first)
    rows = first[edges] + np.arange(len(edges)) - np.searchsorted(edges, edges)
    shares = (rows - y[edges]) / (next_y - y)[edges]
    return np.column_stack([(x[edges] + shares * (next_x - x)[edges]).round(DECIMALS), rows])


def fill(rings: Sequence[np.ndarray], shape: Sequence[int]) -> tuple[Box, np.ndarray]:
    """The (x, y) pixels within an odd number of the rings, and their box in an image of `shape`."""
    points = np.vstack(rings)
    low = np.clip(np.floor(points.min(axis=0)), 0, shape).astype(int)
    high = np.clip(np.ceil(points.max(axis=0)) + 1, low, shape).astype(int)
    (width, height), met = high - low, np.vstack([crossings(ring - low) for ring in rings])
    x, y = np.ceil(met[(met[:, 1] >= 0) & (met[:, 1] < height)]).astype(int).T
    toggles = np.zeros((width + 1, height), bool)
    np.logical_xor.at(toggles, (x.clip(0, width), y), True)
    return box_between(low, high), np.logical_xor.accumulate(toggles)[:-1]


def with_keyholes(plane: np.ndarray) -> Iterator[np.ndarray]:
    """An (x, y) ring for each piece of a (y, x) mask. It goes in and out again to each hole.

    Programs disagree on whether a ring within another is a hole, but all leave these open.
    """
    from skimage.measure import find_contours

    numbers = ndimage.label(plane)[0]
    for number, box in enumerate(ndimage.find_objects(numbers), start=1):
        rings = [ring[1:] for ring in find_contours(np.pad(numbers[box] == number, 1), 0.5)]
        outline, *holes = sorted(rings, key=lambda ring: ring[:, 0].min())
        for hole in holes:  # From the top down, so that each channel meets only what is joined.
            top = int(hole[:, 0].argmin())
            y, x = hole[top] + 0.25  # Between two columns of centres, straight up to an edge.
            following = np.roll(outline, -1, axis=0)
            crosses = (outline[:, 1] < x) != (following[:, 1] < x)
            shares = (x - outline[crosses, 1]) / (following - outline)[crosses, 1]
            heights = outline[crosses, 0] + shares * (following - outline)[crosses, 0]
            nearest = int(np.where(heights < y, heights, -np.inf).argmax())
            edge, end = np.flatnonzero(crosses)[nearest] + 1, (heights[nearest], x)
            hole = np.roll(hole, -top, axis=0)
            hole = np.roll(hole, -1, axis=0) if hole[1, 1] > hole[0, 1] else hole
            side = hole[-1] + (hole[0] - hole[-1]) * (x - hole[-1, 1]) / (hole[0, 1] - hole[-1, 1])
            outline = np.vstack([outline[:edge], end, side, hole, side, end, outline[edge:]])
        yield outline[:, ::-1] - 1 + (box[1].start, box[0].start)
