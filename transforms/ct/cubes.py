"""What the lesion network sees: a cube that grows with the mark, so that all sizes look alike."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from oncoseg.imaging.geometry import read_window
from oncoseg.imaging.resampling import resample
from oncoseg.transforms.sampling import interpolate, voxel_offsets

FIRST_GUESS_MM = 40.0  # The diameter of a lesion that is known by a click alone.
_DIAMETER_LIMITS_MM = (4.0, 300.0)
_SPAN = np.array([2.0, 2.0, 3.0])  # In diameters. Many lesions are longest from head to foot.
_WINDOWS = ((-140, 160), (-1000, 400))
_CONTRAST_HU = 120


class Cube(NamedTuple):
    """In mm along the scan's axes."""

    centre: np.ndarray
    axes: np.ndarray  # From the centre to the middles of three faces, as columns.

    @classmethod
    def around(cls, centre: np.ndarray, diameter: float, direction: Any = (1, 0, 0)) -> Cube:
        """Its first axis has the `direction`, and its last is as near the scan's as can be."""
        first = np.divide(direction, np.linalg.norm(direction))
        second = np.cross((0, 0, 1) if abs(first[2]) < 0.9 else (1, 0, 0), first)
        second /= np.linalg.norm(second)
        turn = np.c_[first, second, np.cross(first, second)]
        return cls(centre, turn * _SPAN * np.clip(diameter, *_DIAMETER_LIMITS_MM) / 2)

    @classmethod
    def of(cls, mark: np.ndarray) -> Cube:
        if len(mark) == 1:
            return cls.around(mark[0], FIRST_GUESS_MM)
        line = mark[1] - mark[0]
        return cls.around(mark.mean(axis=0), float(np.linalg.norm(line)), line)

    def steps(self, size: Sequence[int]) -> np.ndarray:
        """From one of its voxels to the next."""
        return self.axes * 2 / size

    def places(self, indices: np.ndarray, size: Sequence[int]) -> np.ndarray:
        return self.centre + (indices - (np.array(size) - 1) / 2) @ self.steps(size).T

    def indices(self, places: np.ndarray, size: Sequence[int]) -> np.ndarray:
        offsets = np.linalg.solve(self.steps(size), (places - self.centre).T).T
        return offsets + (np.array(size) - 1) / 2

    def window(self, spacing: np.ndarray, start: Any, stop: Any) -> tuple[list[int], list[int]]:
        """The corner and the size of what it covers of the voxels from `start` to `stop`."""
        centre, reach = self.centre / spacing, np.abs(self.axes).sum(axis=1) / spacing
        low = np.clip(np.floor(centre - reach), start, stop - 1).astype(int)
        high = np.clip(np.ceil(centre + reach) + 1, low + 1, stop).astype(int)
        return low.tolist(), (high - low).tolist()

    def cut(
        self, window: torch.Tensor, corner: Sequence[int], spacing: np.ndarray, size: Sequence[int]
    ) -> torch.Tensor:
        """Past the `window`, its last voxels repeat."""
        extent, steps = np.array(window.shape[1:]), self.steps(size)
        coarsening = np.linalg.norm(steps, axis=0).min() / spacing
        shape = np.where(coarsening > 1.5, np.ceil(extent / coarsening), extent).astype(int)
        to_window = np.c_[steps / spacing[:, None], self.centre / spacing - corner + 0.5]
        return interpolate(resample(window, shape.tolist()), to_window / extent[:, None], size)

    def view(
        self, scan: Any, spacing: np.ndarray, mark: np.ndarray, size: Sequence[int]
    ) -> torch.Tensor:
        corner, extent = self.window(spacing, 0, np.array(scan.shape[1:]))
        hu = self.cut(read_window(scan, corner, extent), corner, spacing, size)
        return self.channels(hu, mark)

    def channels(self, hu: torch.Tensor, mark: np.ndarray) -> torch.Tensor:
        """Two windows, the contrast to the mark, the mark, the distance from it, and the size."""
        size = tuple(hu.shape[1:])
        offsets = voxel_offsets(size, hu.device)[:3]
        ends = torch.from_numpy(self.indices(mark[[0, -1]], size) - (np.array(size) - 1) / 2)
        start, line = ends[0].to(hu)[:, None], (ends[1] - ends[0]).to(hu)[:, None]
        share = ((offsets - start) * line).sum(0) / line.square().sum().clamp(min=1e-6)
        to_mark = (offsets - start - line * share.clamp(0, 1)).square().sum(0).view_as(hu)
        to_middle = (offsets - start - line / 2).square().sum(0).sqrt().view_as(hu)
        is_inner = (to_mark < 1.5) & (to_middle < max(0.35 * float(line.norm()), 1.3))
        usual = hu[is_inner].median() if is_inner.any() else hu.median()
        windows = [(2 * hu - low - high) / (high - low) for low, high in _WINDOWS]
        scale = np.log(np.linalg.norm(self.axes[:, 0]) / FIRST_GUESS_MM) / 2
        clipped = torch.cat([*windows, (hu - usual) / _CONTRAST_HU]).clamp(-1, 1)
        places = [2 * torch.exp(-to_mark / 2), 1 - 3 * to_middle / size[0]]
        return torch.cat([clipped, *places, torch.full_like(hu, scale)])
