"""Objects that the seams between blocks cut, joined as the blocks come."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from oncoseg.imaging.geometry import Shape
from oncoseg.imaging.run_lengths import RunLengthLabels
from oncoseg.pipeline.inference.tiling import Tile


class Piece(NamedTuple):
    """One block's objects, numbered from 1. Places count from the whole image's corner."""

    runs: np.ndarray  # Rows of number, y, x and length.
    # What the block saw of them just beyond its own pixels, in rows of number, y, x and crossing.
    rim: np.ndarray
    sums: np.ndarray  # A row for each object, of anything that adds up over its parts.

    def numbers_at(self, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """0 where there is no object."""
        number, own_y, own_x, length = self.runs
        if not len(number):
            return np.zeros(len(y), int)
        starts, places = own_y * 2**31 + own_x, y * 2**31 + x
        order = np.argsort(starts)
        under = order[np.searchsorted(starts[order], places, "right") - 1]
        return number[under] * ((starts[under] <= places) & (places < (starts + length)[under]))


def cut_piece(numbers: np.ndarray, tile: Tile) -> tuple[RunLengthLabels, Piece]:
    """From the (x, y) `numbers` of all that a tile has seen. The runs are in the tile's terms."""
    (across, down), (left, top) = tile.within, (side.start for side in tile.seen)
    own = RunLengthLabels.of(numbers[tile.within].T)
    kept, number = np.unique(own.number, return_inverse=True)
    y, x = own.y + down.start, own.x + across.start
    runs = RunLengthLabels(number.astype(np.int32) + 1, y, x, own.length, numbers.shape[::-1])
    renumbered = np.zeros(numbers.max(initial=0) + 1, int)
    renumbered[kept] = range(1, len(kept) + 1)
    rim, count = [np.zeros((4, 0), int)], 0
    for x_part, y_part in np.ndindex(3, 3):
        if (x_part, y_part) != (1, 1):
            sides = zip((x_part, y_part), tile.within, numbers.shape, strict=True)
            rim_x, rim_y = (axis.ravel() for axis in np.meshgrid(*(_beside(*own) for own in sides)))
            seen = renumbered[numbers[rim_x, rim_y]]
            crossing = count + np.cumsum(np.diff(seen, prepend=0) != 0)
            rim.append(np.array([seen, rim_y + top, rim_x + left, crossing])[:, seen > 0])
            count = crossing.max(initial=count)
    table = np.array([runs.number, y + top, x + left, own.length], np.int64)
    return runs, Piece(table, np.hstack(rim), np.zeros((len(kept), 0)))


@dataclass
class Seams:
    tiles: Sequence[Tile]  # As `tiles_of` lays them over an image of the `shape`.
    shape: Shape

    def __post_init__(self) -> None:
        self._starts = [np.unique([tile.kept[n].start for tile in self.tiles]) for n in (0, 1)]

    def tile_at(self, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        column, row = (
            np.searchsorted(s, at, "right") - 1 for s, at in zip(self._starts, (x, y), strict=True)
        )
        return column * len(self._starts[1]) + row

    def joined(
        self, pieces: Iterable[tuple[int, Piece]]
    ) -> Iterator[tuple[RunLengthLabels, np.ndarray]]:
        """Whole objects with their sums, as soon as no later tile can hold a part of them.

        The `pieces` come with the rising indices of their tiles.
        """
        waiting = None
        for index, piece in pieces:
            if len(piece.sums):
                piece = piece if waiting is None else self._linked(waiting, piece, index)
                number, y, x, length = piece.runs
                is_open = np.zeros(len(piece.sums), bool)
                is_open[number[self.tile_at(y + 1, x + length) > index] - 1] = True
                waiting = _only(piece, is_open)
                if not is_open.all():
                    yield self._finished(_only(piece, ~is_open))
        if waiting and len(waiting.sums):
            yield self._finished(waiting)

    def _linked(self, waiting: Piece, new: Piece, index: int) -> Piece:
        """Each crossing of a seam is joined to the object that lies under most of it."""
        count, crossings = len(waiting.sums), waiting.rim[3].max(initial=0)
        both = Piece(
            np.hstack([waiting.runs, new.runs + np.c_[[count, 0, 0, 0]]]),
            np.hstack([waiting.rim, new.rim + np.c_[[count, 0, 0, crossings]]]),
            np.vstack([waiting.sums, new.sums]),
        )
        is_due = self.tile_at(*both.rim[1:3]) <= index
        number, y, x, crossing = both.rim[:, is_due]
        under = both.numbers_at(y, x)
        votes = np.array([crossing, number, under])[:, under > 0]
        votes, counts = np.unique(votes, axis=1, return_counts=True)
        votes = votes[:, np.argsort(-counts, stable=True)]
        _, first, second = votes[:, np.unique(votes[0], return_index=True)[1]] - 1
        links = coo_array((np.ones(len(first)), (first, second)), shape=(len(both.sums),) * 2)
        total, whole = connected_components(links, directed=False)
        sums = np.zeros((total, both.sums.shape[1]))
        np.add.at(sums, whole, both.sums)
        runs, rim = both.runs, both.rim[:, ~is_due]
        runs[0], rim[0] = whole[runs[0] - 1] + 1, whole[rim[0] - 1] + 1
        return Piece(runs, rim, sums)

    def _finished(self, piece: Piece) -> tuple[RunLengthLabels, np.ndarray]:
        number, y, x, length = piece.runs[:, np.lexsort(piece.runs[2::-1])].astype(np.int32)
        goes_on = (np.diff(number) == 0) & (np.diff(y) == 0) & (np.diff(x) == length[:-1])
        starts = np.flatnonzero(np.r_[True, ~goes_on])
        lengths, shape = np.add.reduceat(length, starts, dtype=np.int32), (*self.shape[::-1],)
        return RunLengthLabels(number[starts], y[starts], x[starts], lengths, shape), piece.sums


def _beside(part: int, side: slice, length: int) -> np.ndarray:
    """The index before a side, those of it, or the one after it."""
    own = np.arange(*(side.start - 1, side.start, side.stop, side.stop + 1)[part : part + 2])
    return own[(own >= 0) & (own < length)]


def _only(piece: Piece, is_kept: np.ndarray) -> Piece:
    runs, rim = (table[:, is_kept[table[0] - 1]] for table in piece[:2])
    runs[0], rim[0] = (np.cumsum(is_kept)[table[0] - 1] for table in (runs, rim))
    return Piece(runs, rim, piece.sums[is_kept])
