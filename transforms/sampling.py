"""What random cuboids and random patches share: one cut that turns, mirrors and scales."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import lru_cache

import numpy as np
import torch
from monai.transforms import Randomizable
from torch.nn import functional

from oncoseg.imaging.geometry import read_window, reverse_axes, shift_map, with_meta_of
from oncoseg.imaging.resampling import resample
from oncoseg.transforms.base import Data, Keys, Transform

_BEND_KNOTS = 4


class RandSampled(Randomizable, Transform):
    """Only the voxels needed are read, so the arrays may be on disk.

    Turning before the cut leaves no empty corners, and costs one interpolation.
    """

    keys: Keys = ("image", "label")
    _: KW_ONLY
    size: Sequence[int] = ()
    flip: bool = False
    zoom: float = 0.0  # The largest change of scale, as a logarithm.
    bend: float = 0.0  # The largest elastic shift, as a share of the sample's size.
    # The chance of a free turn and zoom. Other samples are only mirrored, and turned by right
    # angles, so that the network also meets noise that no interpolation has smoothed.
    warp_share: float = 1.0
    outside = "zeros"  # What lies past the image's edges.

    def __call__(self, data: Data) -> Data:
        start, stop = self._field_of_view(np.array(data[self.keys[0]].shape[1:]))
        is_warped = self.R.random() < self.warp_share
        axes, half = self._axes(is_warped), (np.array(self.size) - 1) / 2
        reach, is_on_grid = np.abs(axes) @ half, np.array_equal(axes, axes.round())
        centre = self._centre(data, start, stop, reach, is_on_grid)
        if is_on_grid:
            centre = np.round(centre - reach) + reach
        bend = self.bend * is_warped * np.array(self.size)
        low = np.clip(np.floor(centre - reach - bend), start, stop - 1).astype(int)
        extent = np.clip(np.ceil(centre + reach + bend) + 1, low + 1, stop).astype(int) - low
        windows = [read_window(data[key], low.tolist(), extent.tolist()) for key in self.keys]
        source = reverse_axes(torch.cat([reverse_axes(window) for window in windows]))
        to_share = np.c_[axes, centre - low + 0.5] / extent[:, None]
        shifts = self._bends(bend * 2 / extent, source.device) if bend.any() else None
        mode = "nearest" if is_on_grid and shifts is None else "bilinear"
        sample = interpolate(source, to_share, self.size, mode, self.outside, shifts)
        index_map = shift_map(centre - axes @ half)
        index_map[: len(axes), : len(axes)] = axes
        parts = zip(self.keys, sample.split([len(window) for window in windows]), strict=True)
        cut: Data = {key: with_meta_of(data[key], part, index_map) for key, part in parts}
        return {**data, **cut, "centre": centre.tolist()}

    def _axes(self, is_warped: bool) -> np.ndarray:
        """The step in the image's indices along each of the sample's axes, as columns."""
        count = len(self.size)
        signs = self.R.choice((-1, 1), count) if self.flip else np.ones(count)
        if is_warped:
            return self._warp() * signs
        swaps = self._may_swap_axes() and self.R.random() < 0.5
        return np.eye(count)[[1, 0, 2][:count] if swaps else slice(None)] * signs

    def _field_of_view(self, shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return shape * 0, shape

    def _bends(self, most: np.ndarray, device: torch.device) -> torch.Tensor:
        """A smooth field of shifts, of up to `most` on each axis."""
        knots = self.R.uniform(-1, 1, (len(most), *[_BEND_KNOTS] * len(most)))
        return resample(torch.from_numpy((knots.T * most).T).to(device), self.size)

    def _may_swap_axes(self) -> bool:
        raise NotImplementedError

    def _warp(self) -> np.ndarray:
        raise NotImplementedError

    def _centre(
        self, data: Data, start: np.ndarray, stop: np.ndarray, reach: np.ndarray, is_on_grid: bool
    ) -> np.ndarray:
        raise NotImplementedError


def interpolate(
    source: torch.Tensor,
    to_share: np.ndarray,
    size: Sequence[int],
    mode: str = "bilinear",
    outside: str = "border",
    shifts: torch.Tensor | None = None,
) -> torch.Tensor:
    """`to_share` takes an offset from the result's centre to a share of the source's extent."""
    # grid_sample takes positions from -1 to 1, and the array's last axis first.
    to_grid = 2 * to_share
    to_grid[:, -1] -= 1
    grid = torch.from_numpy(to_grid).to(source) @ voxel_offsets((*size,), source.device)
    grid = grid.unflatten(1, (*size,))
    if shifts is not None:
        grid += shifts
    grid = grid.movedim(0, -1)[None]
    return functional.grid_sample(reverse_axes(source)[None], grid, mode, outside, False)[0]


@lru_cache(maxsize=4)
def voxel_offsets(size: tuple[int, ...], device: torch.device) -> torch.Tensor:
    """A column for each voxel: its place from the sample's centre, and a 1."""
    ranges = (torch.arange(side, device=device) - (side - 1) / 2 for side in size)
    axes = torch.meshgrid(*ranges, indexing="ij")
    return torch.stack([*axes, torch.ones_like(axes[0])]).flatten(1)
