"""Logits for the lesions that a reader has marked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from oncoseg.imaging import BACKGROUND_LOGIT, InputError
from oncoseg.imaging.geometry import box_between, filled, shift_map, spacing_of, with_meta_of
from oncoseg.imaging.marks import marked_lesion, marks_of
from oncoseg.imaging.objects import label_components
from oncoseg.transforms.base import Data
from oncoseg.transforms.ct.cubes import Cube
from oncoseg.transforms.ct.marked_lesions import MARKS
from oncoseg.transforms.sampling import interpolate

AGREEMENT = "agreement"  # In the data, where the inferer has checked its own logits.
FLAGS = "flags"  # Likewise: why its mask may be wrong.
_CUT_OFF = "a lesion may go on past what the model sees around its mark"
_SECOND_VIEW = -1.15  # Mirrored on every axis, and wider.
_POSSIBLE_LOGIT = -2.0
_SETTLED = 0.15  # The change of a click's diameter, as a logarithm, that ends the search.


@dataclass(kw_only=True)
class MarkInferer:
    """Averages two views of each lesion. A click is looked at until its size settles."""

    size: Sequence[int]
    looks: int = 4  # At most, for a click.

    def __call__(self, data: Data, network: Any) -> Data:
        """Add `pred`, on a box of the image. A case with a `truth` is marked from that."""
        image = data["image"]
        marks = marks_of(data["truth"]) if "truth" in data else data.get(MARKS)
        if not (marks or "truth" in data):
            raise InputError("This model segments marked lesions. Give a line or a click.")
        spacing, shape = np.array(spacing_of(image)), np.array(image.shape[1:])
        parts, agreements, is_cut = [], [], False
        for places in (mark.places(image) for mark in marks or ()):
            cube = self._find_cube(image, spacing, places, network)
            cubes = [cube, cube._replace(axes=cube.axes * _SECOND_VIEW)]
            views = network(torch.stack([c.view(image, spacing, places, self.size) for c in cubes]))
            is_cut |= self._reaches_a_face(cubes[1], views[1].cpu(), spacing * (shape - 1))
            start, stop = self._extent(cubes, views.cpu(), spacing, shape)
            first, second = (
                self._on_scan(*pair, spacing, start, stop)
                for pair in zip(cubes, views, strict=True)
            )
            total = int((first > 0).sum() + (second > 0).sum())
            agreements.append(2 * int(((first > 0) & (second > 0)).sum()) / total if total else 0.0)
            parts.append((start, stop, ((first + second) / 2).cpu()))
        low = np.min([part[0] for part in parts] or [shape * 0], axis=0)
        high = np.max([part[1] for part in parts] or [low + 1], axis=0)
        logits = filled(1, (high - low).tolist(), BACKGROUND_LOGIT)
        for start, stop, own in parts:
            logits[:, *box_between(start - low, stop - low)].clamp_(min=own)
        pred = with_meta_of(image, logits, shift_map(low.tolist()))
        checks: Data = {AGREEMENT: min(agreements, default=1.0), FLAGS: [_CUT_OFF] * is_cut}
        return data | {"pred": pred, MARKS: marks} | checks

    def _find_cube(self, image: Any, spacing: np.ndarray, mark: np.ndarray, network: Any) -> Cube:
        cube = Cube.of(mark)
        for _ in range((self.looks - 1) * (len(mark) == 1)):
            logits = network(cube.view(image, spacing, mark, self.size)[None])[0, 0].cpu().numpy()
            numbers, before = label_components(logits > 0)[0], np.linalg.norm(cube.axes[:, 0])
            own = marked_lesion(numbers, cube.indices(mark, self.size)[0], np.ones(3))
            places = cube.places(np.argwhere(numbers == own), self.size) if own else mark
            voxel = np.linalg.norm(cube.steps(self.size)[:, 0])
            diameter = np.ptp(places[:, :2], axis=0).max() + voxel * (1 if own else 4)
            cube = Cube.around((places.mean(axis=0) * 3 + mark[0]) / 4, 1.1 * diameter)
            if abs(np.log(np.linalg.norm(cube.axes[:, 0]) / before)) < _SETTLED:
                break
        return cube

    def _reaches_a_face(self, cube: Cube, view: torch.Tensor, extent_mm: np.ndarray) -> bool:
        """Of the cube, with the scan going on behind it."""
        inside = np.argwhere(view[0].numpy() > 0)
        places = cube.places(inside[(inside % np.subtract(self.size, 1) == 0).any(1)], self.size)
        return bool(((places > 0) & (places < extent_mm)).all(axis=1).any())

    def _extent(
        self, cubes: Sequence[Cube], views: torch.Tensor, spacing: np.ndarray, shape: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The box of the scan in which a view sees something."""
        possible = (np.argwhere(view[0].numpy() > _POSSIBLE_LOGIT) for view in views)
        places = (cube.places(own, self.size) for cube, own in zip(cubes, possible, strict=True))
        indices = np.vstack([cubes[0].centre, *places]) / spacing
        margin = np.abs(cubes[0].steps(self.size)).max(axis=1) / spacing
        start = np.floor(indices.min(axis=0) - margin).clip(0, shape - 1).astype(int)
        return start, np.ceil(indices.max(axis=0) + margin + 1).clip(start + 1, shape).astype(int)

    def _on_scan(
        self, cube: Cube, view: torch.Tensor, spacing: np.ndarray, start: np.ndarray, stop: Any
    ) -> torch.Tensor:
        """Past the cube there is no lesion."""
        padded = torch.nn.functional.pad(view, (1,) * 6, value=BACKGROUND_LOGIT)
        centre = cube.indices((start + stop - 1)[None] / 2 * spacing, self.size)[0] + 1.5
        to_view = np.c_[np.linalg.solve(cube.steps(self.size), np.diag(spacing)), centre]
        shares = to_view / np.add(self.size, 2)[:, None]
        return interpolate(padded, shares, (stop - start).tolist())
