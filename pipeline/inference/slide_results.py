"""A slide's outlines, measurements, mask and pictures. Only a batch of objects is held at once."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TextIO

import numpy as np

from oncoseg.imaging import Row, Segmentation
from oncoseg.imaging.formats.micrograph_formats import is_white
from oncoseg.imaging.formats.micrographs import outlines
from oncoseg.imaging.formats.micrographs.pyramids import write_pyramid
from oncoseg.imaging.geometry import box_around, from_pixels, with_meta_of
from oncoseg.imaging.measurements.interface import Measurements
from oncoseg.imaging.measurements.objects import as_rows, shape_columns
from oncoseg.imaging.run_lengths import RunLengthLabels
from oncoseg.imaging.segmentation import WHITE
from oncoseg.pipeline.inference.slide_blocks import SlideBlocks
from oncoseg.pipeline.reports.panels import draw_density, draw_panels

_CELLS, _SMALLEST_CELL = 100, 128  # Of the density map: along the slide, and in pixels.
_VIEW_SIDE = 300
_VIEWS = {"dense": 1.0, "usual": 0.5, "sparse": 0.1}  # The share of the objects in sparser places.


class SlideResults:
    def __init__(self, blocks: SlideBlocks, measurements: Measurements) -> None:
        self.blocks, self.measurements, self.slide = blocks, measurements, blocks.survey.slide
        self.count, self.first_row = 0, Row()
        self.totals: Row = dict.fromkeys(measurements.size_columns, 0)
        self._cell = max(max(self.slide.shape) / _CELLS, _SMALLEST_CELL)
        self._counts = np.zeros(np.ceil(np.divide(self.slide.shape, self._cell)).astype(int))
        self._examples = np.zeros((*self._counts.shape, 2))  # An object's centre in each cell.
        self._bounds: list[tuple[int, ...]] = []  # Of each batch: top, bottom, left and right.

    def objects(
        self, indices: list[int], table: TextIO, title: str
    ) -> Iterator[tuple[outlines.Pieces, Row]]:
        """Each outline with its row. The rows also go to `table`, a batch to a line."""
        blocks, labels = self.blocks, self.blocks.labels
        with_volume = "volume_px" in self.measurements.columns
        for runs, sums in blocks.objects(indices, title):
            shares, means = np.split((sums.T / runs.sizes()), [len(labels)])
            columns = {
                "object": self.count + 1 + np.arange(runs.count),
                "label": np.array([*labels])[shares.argmax(axis=0)],
                **shape_columns(runs, self.slide.pixel_size_um, with_volume, blocks.step),
                **dict(zip(blocks.intensities, means, strict=True)),
            }
            table.write(json.dumps({name: own.tolist() for name, own in columns.items()}) + "\n")
            self._note(
                runs, np.array([own[0] for own in labels.values()])[shares.argmax(0)], columns
            )
            rows, traced = as_rows(columns), outlines.trace(runs)
            self.first_row = self.first_row or rows[0]
            if blocks.step != (1, 1):
                traced = [[[(r * blocks.step).round(2) for r in p] for p in own] for own in traced]
            yield from zip(traced, rows, strict=True)

    def write_mask(self, path: Path) -> None:
        labels, (across, down) = self.blocks.labels, self.blocks.step
        kind = np.min_scalar_type(max(own[0] for own in labels.values()))

        def paint(y: np.ndarray, x: np.ndarray) -> np.ndarray | None:
            band = None
            for runs, values in self._batches((y / down).astype(int), (x / across).astype(int)):
                band = np.zeros((len(y), len(x)), kind) if band is None else band
                left, right = runs.x.min(), (runs.x + runs.length).max()
                own = replace(runs, x=runs.x - left, shape=(len(y), right - left))
                drawn = replace(own, number=values[own.number - 1]).paint().astype(kind)
                band[:, left:right] |= drawn * WHITE if is_white(labels) else drawn
            return band

        maker = self.blocks.plan.maker
        write_pyramid(path, paint, self.slide.shape, kind, self.slide.pixel_size_um, maker)

    def pictures(self) -> dict[str, str]:
        """The slide, where its objects lie, and a few places as the model saw them."""
        size, counts = self.slide.pixel_size_um, self._counts
        area = self._cell**2 * (np.prod(size) if size else 1) / 1e6
        unit = "mm²" if size else "megapixel"
        pictures = draw_density(self.blocks.survey.overview, counts.T / area, unit)
        order = np.argsort(counts, axis=None, stable=True)
        below = np.cumsum(counts.ravel()[order])
        cells = {
            order[np.searchsorted(below, own * self.count)]: name for name, own in _VIEWS.items()
        }
        for cell, name in cells.items() if self.count else ():
            x, y = self._examples.reshape(-1, 2)[cell]
            pictures[f"A {name} place, at {x:.0f}, {y:.0f}"] = self._view(x, y)
        return pictures

    def _note(self, runs: RunLengthLabels, values: np.ndarray, columns: Row) -> None:
        with (self.blocks.folder / f"batch-{len(self._bounds)}").open("wb") as file:
            np.save(file, np.array([runs.number, runs.y, runs.x, runs.length]))
            np.save(file, values)
        self._bounds.append(
            (runs.y.min(), runs.y.max(), runs.x.min(), (runs.x + runs.length).max())
        )
        self.count += runs.count
        for name in self.totals.keys() & columns.keys():
            self.totals[name] += columns[name].sum().item()
        centres = np.c_[columns["centre_x_px"], columns["centre_y_px"]]
        np.add.at(self._counts, cells := (*(centres // self._cell).astype(int).T,), 1)
        self._examples[cells] = centres

    def _batches(
        self, y: np.ndarray, x: np.ndarray
    ) -> Iterator[tuple[RunLengthLabels, np.ndarray]]:
        """Those that show at these rows and columns, with the value of each object."""
        for index, (top, bottom, left, right) in enumerate(self._bounds):
            if top <= y[-1] and y[0] <= bottom and left <= x[-1] and x[0] < right:
                with (self.blocks.folder / f"batch-{index}").open("rb") as file:
                    (number, down, across, length), values = np.load(file), np.load(file)
                if len((runs := RunLengthLabels(number, down, across, length, ()).sampled(y, x)).y):
                    yield runs, values

    def _view(self, x: float, y: float) -> str:
        centre = np.divide((x, y), self.blocks.step).astype(int)
        box = box_around(centre, _VIEW_SIDE, self.blocks.seams.shape)
        image = self.slide.read(box, self.blocks.plan.level).tensor
        numbers: np.ndarray = np.zeros(image.shape[:0:-1], np.int32)
        for runs, _ in self._batches(*(np.r_[side] for side in box[::-1])):
            own = runs.paint()
            numbers = np.where(own > 0, own + numbers.max(), numbers)
        mask = Segmentation(with_meta_of(image, from_pixels(numbers > 0)), numbers.T)
        return draw_panels(image, None, mask)["Prediction"]
