"""Numbered objects as runs of pixels along x. A slide has far fewer runs than pixels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise, starmap

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

_PIXELS_AT_ONCE = 2**20


@dataclass(frozen=True)
class RunLengthLabels:
    """Sorted by number, then y, then x. Numbers count from 1, without gaps."""

    number: np.ndarray
    y: np.ndarray
    x: np.ndarray
    length: np.ndarray
    shape: tuple[int, ...]  # (y, x)

    @classmethod
    def of(cls, numbers: np.ndarray) -> RunLengthLabels:
        """From a (y, x) array, or a (z, y, x) one, whose slices follow each other along y."""
        rows, parts = numbers.reshape(-1, numbers.shape[-1]), []
        for top in range(0, len(rows), step := _PIXELS_AT_ONCE // rows.shape[1] + 1):
            flat = np.pad(rows[top : top + step], ((0, 0), (1, 1))).ravel()
            changes = np.flatnonzero(flat[1:] != flat[:-1]) + 1
            is_object = flat[changes[:-1]] > 0
            starts, lengths = changes[:-1][is_object], np.diff(changes)[is_object]
            y, x = np.divmod(starts - 1, rows.shape[1] + 2)
            parts.append(np.array([flat[starts], y + top, x, lengths], np.int32))
        columns = np.hstack(parts)
        number, y, x, length = columns.take(np.argsort(columns[0], stable=True), axis=1)
        return cls(number, y, x, length, rows.shape)

    @property
    def count(self) -> int:
        return int(self.number[-1]) if len(self.number) else 0

    def sizes(self) -> np.ndarray:
        return np.bincount(self.number - 1, self.length).astype(int)

    def means(self, of_runs: np.ndarray) -> np.ndarray:
        """Each object's mean of a value that every run has, weighted by the runs' lengths."""
        return np.bincount(self.number - 1, of_runs * self.length) / self.sizes()

    def mean_values(self, image: np.ndarray, power: int = 1) -> np.ndarray:
        """Each object's sum over the channels, for a mean pixel. `image` is (z, y, x, channel)."""
        order, sums = np.argsort(self.y, stable=True), np.zeros(len(self.y))
        z, y = np.divmod(self.y[order], image.shape[1])
        bounds = np.flatnonzero(np.diff(np.cumsum(self.length[order]) // _PIXELS_AT_ONCE)) + 1
        for part in starmap(slice, pairwise([0, *bounds, None])):
            x, length = self.x[order[part]], self.length[order[part]]
            firsts = np.cumsum(length) - length
            columns = np.arange(length.sum()) + (x - firsts).repeat(length)
            values = image[z[part].repeat(length), y[part].repeat(length), columns]
            values = values if power == 1 else values.astype(float) ** power
            sums[order[part]] = np.add.reduceat(values, firsts, dtype=float).sum(axis=1)
        return self.means(sums / self.length)

    def places(self, down: int = 0, right: int | np.ndarray = 0) -> np.ndarray:
        """The runs' starts as rising integers, with a gap between rows and between objects."""
        rows = self.number.astype(np.int64) * (self.shape[0] + 2) + self.y + down
        return rows * (self.shape[1] + 2) + self.x + right

    def batches(self, size: int) -> Iterator[RunLengthLabels]:
        """Of whole objects, and about `size` runs each."""
        starts = np.unique(np.searchsorted(self.number, self.number[::size]))
        for part in starmap(slice, pairwise([*starts, None])):
            yield self._taken(part)

    def pieces(self) -> tuple[RunLengthLabels, np.ndarray]:
        """Numbered anew, so that pixels which share an edge are one. With each piece's object."""
        starts, count = self.places(), len(self.y)
        first = np.searchsorted(starts + self.length, self.places(1), "right")
        below = np.searchsorted(starts, self.places(1, self.length)) - first
        upper = np.repeat(np.arange(count), below)
        lower = first[upper] + np.arange(len(upper)) - np.searchsorted(upper, upper)
        links = coo_array((np.ones(len(upper), bool), (upper, lower)), shape=(count, count))
        piece = connected_components(links, directed=False)[1]
        order = np.argsort(piece, stable=True)
        runs = replace(self._taken(order), number=piece[order] + 1)
        return runs, self.number[np.unique(piece, return_index=True)[1]]

    def _taken(self, at: slice | np.ndarray) -> RunLengthLabels:
        return RunLengthLabels(self.number[at], self.y[at], self.x[at], self.length[at], self.shape)

    def paint(self, rows: slice = slice(None)) -> np.ndarray:
        """Back to a (y, x) array."""
        (top, bottom, _), width = rows.indices(self.shape[0]), self.shape[1]
        within = (self.y >= top) & (self.y < bottom)
        starts = (self.y[within] - top).astype(np.int64) * width + self.x[within]
        steps = np.zeros((bottom - top) * width + 1, np.int32)
        steps[starts] = self.number[within]
        steps[starts + self.length[within]] -= self.number[within]
        return np.cumsum(steps, out=steps)[:-1].reshape(-1, width)
