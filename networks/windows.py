"""What the lean U-Net sees of a scan: its HU windows, and their local contrast."""

from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional

_CONTRAST_GAIN = 4


class HUWindows(nn.Module):
    """A channel from -1 to 1 for each window.

    It runs in float32: bfloat16 would hold the scaled soft tissue in steps of 6 HU.
    """

    gain: torch.Tensor
    offset: torch.Tensor

    def __init__(self, windows: Sequence[Sequence[float]], hu_range: Sequence[float]) -> None:
        super().__init__()
        if any(len(window) != 2 or window[0] >= window[1] for window in windows):
            raise ValueError(f"windows is {windows}. Each needs a low and a high value")
        scaled = (torch.tensor(windows) - hu_range[0]) / (hu_range[1] - hu_range[0])
        low, high = scaled.T.reshape(2, -1, 1, 1, 1)
        self.register_buffer("gain", 2 / (high - low), persistent=False)
        self.register_buffer("offset", -(high + low) / (high - low), persistent=False)

    def forward(self, scaled: torch.Tensor) -> torch.Tensor:
        return (scaled * self.gain + self.offset).clamp(-1, 1)


class LocalContrast(nn.Module):
    """Adds a channel for each: its difference from the mean of the `width_mm` around it.

    Next to air and bone, a lesion of 20 HU is so faint that training is slow to find it unaided.
    """

    def __init__(self, width_mm: float, spacing: Sequence[float]) -> None:
        super().__init__()
        self.reach = tuple(max(round(width_mm / size / 2), 1) for size in spacing)

    def forward(self, windowed: torch.Tensor) -> torch.Tensor:
        mean = functional.pad(windowed, [r for r in self.reach[::-1] for _ in "lr"], "replicate")
        for axis, reach in enumerate(self.reach, start=2):
            mean = _smooth(mean, axis, reach)
        return torch.cat([windowed, ((windowed - mean) * _CONTRAST_GAIN).clamp(-1, 1)], dim=1)


def _smooth(values: torch.Tensor, axis: int, reach: int) -> torch.Tensor:
    """Average three taps at growing distances, which is several times quicker than `avg_pool3d`."""
    step = 1
    while reach:
        gap = min(step, reach)
        taps = (slice(None, -2 * gap), slice(gap, -gap), slice(2 * gap, None))
        left, middle, right = (values[(slice(None),) * axis + (tap,)] for tap in taps)
        values = (left + middle + right) / 3
        reach, step = reach - gap, step * 3
    return values
