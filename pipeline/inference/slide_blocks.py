"""A slide's blocks, each segmented once and kept on disk, so that a killed run goes on."""

import io
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from oncoseg.imaging.labels import Labels
from oncoseg.imaging.measurements.intensities import mean_intensities
from oncoseg.imaging.measurements.survey import Survey
from oncoseg.imaging.run_lengths import RunLengthLabels
from oncoseg.networks.tracing import DEFAULT_MULTIPLE
from oncoseg.pipeline.config.task import Blocks
from oncoseg.pipeline.inference.seams import Piece, Seams, cut_piece
from oncoseg.pipeline.inference.segmenters import SlidePlan
from oncoseg.pipeline.inference.tiling import tiles_of
from oncoseg.pipeline.runtime.process import release_freed_memory
from oncoseg.pipeline.runtime.progress import track
from oncoseg.pipeline.runtime.storage import read_with_crc, write_with_crc
from oncoseg.pipeline.runtime.threads import threaded_map

_BLOCKS_CHECKED = 3


class SlideBlocks:
    """A piece's sums are its pixels of each label, and then its `intensities` times its area."""

    def __init__(self, survey: Survey, plan: SlidePlan, labels: Labels, folder: Path) -> None:
        self.survey, self.plan, self.labels, self.folder = survey, plan, labels, folder
        shape = survey.slide.stack.shapes[plan.level]
        blocks = plan.blocks or Blocks(np.add(shape, DEFAULT_MULTIPLE).tolist(), (0, 0))
        layout = tiles_of(shape, *blocks, [DEFAULT_MULTIPLE] * 2)
        self.seams, self.step = Seams(layout, shape), survey.slide.step(plan.level)
        self.first = [
            index
            for index, tile in enumerate(layout)
            if not plan.skips_glass or survey.shows_something(tile.kept, plan.level)
        ]
        places = (np.arange(_BLOCKS_CHECKED) + 0.5) / _BLOCKS_CHECKED * len(self.first)
        self._checked = {self.first[int(at)] for at in places if self.first}
        self.agreements: dict[int, float] = {}
        self.intensities: list[str] = []

    def segment(self, title: str) -> list[int]:
        """Those with tissue, and then any that their objects go on into. Return which."""
        followed: dict[int, set[int]] = {}
        entries: dict[int, list[np.ndarray]] = {index: [] for index in self.first}
        region, is_whole = self.survey.region, set(() if self.survey.region else self.first)
        while entries:
            todo, entries = entries, defaultdict(list)
            pieces = track(threaded_map(self._piece, todo), title, len(todo))
            for index, piece in zip(todo, pieces, strict=True):
                wanted = {n for own in todo[index] for n in piece.numbers_at(*own).tolist()}
                if index not in followed and not todo[index]:
                    number, y, x, length = piece.runs[:, np.isin(piece.runs[0], piece.rim[0])]
                    places = np.c_[x + length / 2, y + 0.5] * self.step
                    wanted = {*(number[region.holds(places)] if region else number).tolist()}
                wanted -= followed.setdefault(index, set())
                followed[index] |= wanted
                rim = piece.rim[1:3, np.isin(piece.rim[0], [*wanted])]
                targets = self.seams.tile_at(*rim)
                for target in {*targets.tolist()} - is_whole:
                    entries[target].append(rim[:, targets == target])
        release_freed_memory()
        return sorted(followed)

    def objects(
        self, indices: list[int], title: str
    ) -> Iterator[tuple[RunLengthLabels, np.ndarray]]:
        """Whole, in batches, with their sums."""
        pieces = ((index, self._piece(index)) for index in track(indices, title, len(indices)))
        for runs, sums in self.seams.joined(pieces):
            if region := self.survey.region:
                is_inside = region.holds(runs.centres() * self.step)
                runs, sums = runs.only(is_inside), sums[is_inside]
            if runs.count:
                yield runs, sums

    def _piece(self, index: int) -> Piece:
        if not (content := read_with_crc(file := self.folder / str(index))):
            write_with_crc(file, content := self._segment(index))
        stored = np.load(io.BytesIO(content))
        self.intensities = stored["intensities"].tolist() or self.intensities
        self.agreements.update((index, score) for score in stored["agreement"].tolist())
        return Piece(stored["runs"].astype(np.int64), stored["rim"], stored["sums"])

    def _segment(self, index: int) -> memoryview:
        plan, tile, shape = self.plan, self.seams.tiles[index], self.seams.shape
        seen = tuple(slice(s.start, min(s.stop, n)) for s, n in zip(tile.seen, shape, strict=True))
        block = replace(self.survey.slide.read(seen, plan.level), stain=plan.sample.stain)
        result, score = plan.segment(block, index in self._checked)
        numbers = result.instance_map()
        assert numbers is not None
        runs, piece = cut_piece(numbers, tile)
        means = mean_intensities(block, runs) if runs.count else {}
        values = result.object_values(runs)
        shares = [values == own[0] for own in self.labels.values()]
        np.savez(
            content := io.BytesIO(),
            runs=piece.runs.astype(np.int32),
            rim=piece.rim,
            sums=(np.array([*shares, *means.values()], float) * runs.sizes()).T,
            intensities=np.array([*means], str),
            agreement=[] if score is None else [score],
        )
        return content.getbuffer()
