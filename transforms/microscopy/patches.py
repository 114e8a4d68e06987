"""What a training step sees of an image: a random patch, or the whole of it."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from oncoseg.imaging.geometry import box_between
from oncoseg.transforms.base import Data
from oncoseg.transforms.sampling import RandSampled

_INSET = 0.4  # Of the patch's size: how near the image's edge its centre may come.


class RandPatchd(RandSampled):
    """Cut one patch, turned, mirrored and scaled. Past its edges, the image is reflected."""

    _: KW_ONLY
    size: Sequence[int] = (128, 128)
    degrees: float = 0.0  # The largest turn. From 90 up, patches also turn by right angles.
    stretch: float = 0.0  # Like `zoom`, for each axis on its own.
    tries: int = 1  # For a place whose middle holds an object of the last key.
    outside = "reflection"

    def _centre(
        self, data: Data, start: np.ndarray, stop: np.ndarray, reach: np.ndarray, is_on_grid: bool
    ) -> np.ndarray:
        inset = np.minimum(np.multiply(self.size, _INSET), stop / 2)
        for left in reversed(range(max(self.tries, 1))):
            centre = self.R.uniform(inset, stop - inset) - 0.5
            low, high = (centre - reach / 2).clip(0), np.ceil(centre + reach / 2)
            middle = box_between(low.astype(int), high.astype(int))
            if not left or (data[self.keys[-1]][:1, *middle] > 0).any():
                break
        return centre

    def _may_swap_axes(self) -> bool:
        return self.degrees >= 90

    def _warp(self) -> np.ndarray:
        angle = math.radians(self.R.uniform(-1, 1) * self.degrees)
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        scales = self.R.uniform(-1, 1) * self.zoom + self.R.uniform(-1, 1, 2) * self.stretch
        return turn * np.exp(scales)


class WholeImaged(RandPatchd):
    """Each image once an epoch, about its middle. Resize the images to `size` first."""

    def corners(self, data: Data) -> list[tuple[int, int]]:
        return [(0, 0)]

    def cut(self, data: Data, corner: Sequence[int]) -> Data:
        return self(data)

    def _centre(self, data: Data, start: np.ndarray, stop: np.ndarray, *_: Any) -> np.ndarray:
        return (stop - 1) / 2
