"""Lesions that a reader has marked: their training samples, and their masks."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np
import torch
from monai.transforms import Randomizable
from scipy.spatial.transform import Rotation

from oncoseg.imaging import AERATED_HU, marks
from oncoseg.imaging.geometry import affine_of, box_between, read_window, spacing_of, with_meta_of
from oncoseg.imaging.objects import label_components
from oncoseg.transforms.base import Data, Transform
from oncoseg.transforms.ct.cubes import Cube
from oncoseg.transforms.thresholding import Thresholdd

MARKS = "marks"  # In the data: the `Mark` of each lesion to segment.
_CLICKS = 32
_FIRST_LOOK_SHARE = 0.35
_MOST_OVERLAP = 0.02  # Of a pasted lesion, with the place that it came from.


class FindMarksd(Transform):
    """Number the lesions in `key`, and add their `lines` and `clicks`, in mm."""

    key: str = "label"
    _: KW_ONLY
    readings: int = 1  # Lines for each lesion, whose ends follow one another in `lines`.

    def __call__(self, data: Data) -> Data:
        label = data[self.key]
        spacing, lesions = np.array(spacing_of(label)), [*marks.markable(label)]
        numbers = np.zeros(label.shape[1:], np.float32, order="F")
        for number, lesion in enumerate(lesions, start=1):
            numbers[lesion.box][lesion.inside] = number
        found = {
            "lines": [
                marks.longest_lines(own, spacing, self.readings).reshape(-1, 3) for own in lesions
            ],
            "clicks": [marks.click_places(lesion, spacing, _CLICKS) for lesion in lesions],
            "spacing": spacing,
        }
        arrays: Data = {name: torch.from_numpy(np.array(own)) for name, own in found.items()}
        return data | arrays | {self.key: with_meta_of(label, torch.from_numpy(numbers)[None])}


class RandMarkedCubed(Randomizable, Transform):
    """Mark one lesion as a reader might, and cut its cube. The label is that lesion alone."""

    key: str = "image"
    _: KW_ONLY
    label_key: str = "label"
    size: Sequence[int] = (32, 32, 32)
    error: float = marks.READERS_ERROR  # At each end of a line, as a share of its length.
    click_share: float = 0.3
    zoom: float = 0.0  # The largest change of scale, as a logarithm.
    shift_hu: float = 0.0  # The standard deviation of an offset, and the largest one of noise.
    # The chance that the scan is cut short first. A crop's edges must not give a lesion's away.
    off_centre: float = 0.0
    roll: float = 0.0  # The largest turn about the line, in radians.
    shear: float = 0.0
    paste: float = 0.0  # The chance that the lesion is moved to another place in its scan.

    def __call__(self, data: Data) -> Data:
        random, spacing = np.random.default_rng(self.R.randint(2**31)), data["spacing"].numpy()
        lines = data["lines"].unflatten(1, (-1, 2)).numpy()
        lengths = np.linalg.norm(lines[:, 0, 1] - lines[:, 0, 0], axis=1)
        index = random.choice(len(lines), p=lengths / lengths.sum())
        line = random.choice(lines[index])
        if random.random() < self.click_share:
            mark = random.choice(data["clicks"][index].numpy(), 1)
            cube = self._around_click(mark, line, random)
        else:
            cube = Cube.of(mark := marks.misdrawn(line, self.error, random))
        cube = self._distorted(cube, random)

        shape, middle = np.array(data[self.key].shape[1:]), mark.mean(axis=0) / spacing
        reach = lengths[index] * random.uniform(0.5, 1.5, (2, 3)) / spacing + 1
        reach[random.random((2, 3)) >= self.off_centre / 2] = np.inf
        start, stop = (middle - reach[0]).clip(0, shape - 1), (middle + reach[1]).clip(1, shape)
        hu, label = self._cut(data, index, cube, np.floor(start), np.ceil(stop))
        if random.random() < self.paste:
            share = label[:1].clamp(min=0)
            elsewhere = cube._replace(centre=random.uniform(0, shape - 1) * spacing)
            other, taken = self._cut(data, index, self._distorted(elsewhere, random), 0, shape)
            if (share * taken[:1]).sum() < _MOST_OVERLAP * share.sum():
                # A loose mask holds some lung, which would show as a rim in denser tissue.
                hu = other.lerp(torch.where(hu < AERATED_HU, hu.maximum(other), hu), share)
        noise = random.normal(random.normal(), random.random(), hu.shape) * self.shift_hu
        image = cube.channels(hu + torch.from_numpy(noise).to(hu), mark)
        return data | {self.key: image, self.label_key: label}

    def _distorted(self, cube: Cube, random: np.random.Generator) -> Cube:
        """Its first axis keeps the line's direction."""
        scales = random.choice((-1, 1), 3) * np.exp(random.uniform(-self.zoom, self.zoom, 3))
        shear = np.eye(3) + np.triu(random.uniform(-self.shear, self.shear, (3, 3)), 1)
        line = cube.axes[:, 0] / np.linalg.norm(cube.axes[:, 0])
        turn = Rotation.from_rotvec(line * random.uniform(-self.roll, self.roll)).as_matrix()
        return cube._replace(axes=turn @ cube.axes @ shear * scales)

    def _cut(
        self, data: Data, index: int, cube: Cube, start: Any, stop: Any
    ) -> tuple[torch.Tensor, ...]:
        spacing = data["spacing"].numpy()
        corner, extent = cube.window(spacing, start, stop)
        hu, numbers = (read_window(data[key], corner, extent) for key in (self.key, self.label_key))
        both = torch.cat([hu, numbers[:1] == index + 1, numbers[1:]])
        return cube.cut(both, corner, spacing, self.size).tensor_split([1])

    @staticmethod
    def _around_click(click: np.ndarray, line: np.ndarray, random: np.random.Generator) -> Cube:
        """The first look knows no size. Later ones know it roughly, from the mask before."""
        if random.random() < _FIRST_LOOK_SHARE:
            return Cube.of(click)
        length, angle = float(np.linalg.norm(line[1] - line[0])), random.uniform(0, np.pi)
        centre = click[0] + (line.mean(axis=0) - click[0]) * random.random()
        diameter = length * np.exp(random.normal(0, 0.4))
        return Cube.around(centre, diameter, (np.cos(angle), np.sin(angle), 0))


class LogitsToLesionsd(Thresholdd):
    """One lesion for each mark. The logits in `key` cover only a box of the scan."""

    def __call__(self, data: Data) -> Data:
        logits, grid = data[self.key], data[self.grid_key]
        corner = np.linalg.solve(affine_of(grid), affine_of(logits))[:3, 3].round().astype(int)
        ((_, above, value),) = self.marked(logits.as_tensor().numpy())
        numbers, spacing = label_components(above)[0], np.array(spacing_of(grid))
        middles = (mark.places(logits).mean(axis=0) / spacing for mark in data[MARKS])
        kept = {marks.marked_lesion(numbers, middle, spacing) for middle in middles} - {0}
        inside = np.isin(numbers.T, [*kept]).T
        mask = np.zeros(grid.shape[1:], np.min_scalar_type(value), order="F")
        np.putmask(mask[box_between(corner, corner + above.shape)].T, inside.T, value)
        return {**data, self.key: with_meta_of(grid, torch.from_numpy(mask)[None])}
