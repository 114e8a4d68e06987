"""Numbered objects as runs of pixels along x. A slide has far fewer runs than pixels."""

from collections.abc import Callable, Iterator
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

    def mean_values(
        self, image: np.ndarray, measure: Callable[[np.ndarray], np.ndarray] = lambda own: own
    ) -> np.ndarray:
        """A row for each object. `measure` takes pixels of the (z, y, x, channel) `image`."""
        order, sums = np.argsort(self.y, stable=True), []
        z, y = np.divmod(self.y[order], image.shape[1])
        bounds = np.flatnonzero(np.diff(np.cumsum(self.length[order]) // _PIXELS_AT_ONCE)) + 1
        for part in starmap(slice, pairwise([0, *bounds, None])):
            x, length = self.x[order[part]], self.length[order[part]]
            firsts = np.cumsum(length) - length
            columns = np.arange(length.sum()) + (x - firsts).repeat(length)
            values = measure(image[z[part].repeat(length), y[part].repeat(length), columns])
            sums.append(np.add.reduceat(values, firsts, dtype=float))
        own = self.number[order] - 1
        totals = [np.bincount(own, column) for column in np.vstack(sums).T]
        return (totals / self.sizes()).T

    def centres(self) -> np.ndarray:
        """(x, y), from the top left corner of the image."""
        return np.c_[self.means(self.x + self.length / 2), self.means(self.y + 0.5)]

    def only(self, is_kept: np.ndarray) -> RunLengthLabels:
        """Those objects, numbered anew."""
        kept = self._taken(is_kept[self.number - 1])
        return replace(kept, number=np.cumsum(is_kept, dtype=np.int32)[kept.number - 1])

    def sampled(self, rows: np.ndarray, columns: np.ndarray) -> RunLengthLabels:
        """On the grid of these rising `rows` and `columns`, to paint. They may repeat."""
        top, bottom = np.searchsorted(rows, (self.y, self.y + 1))
        left, right = np.searchsorted(columns, (self.x, self.x + self.length))
        run = np.repeat(np.arange(len(top)), (bottom - top) * (right > left))
        y = top[run] + np.arange(len(run)) - np.searchsorted(run, run)
        shape = (len(rows), len(columns))
        return RunLengthLabels(self.number[run], y, left[run], (right - left)[run], shape)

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
