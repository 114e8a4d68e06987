"""The default 3D U-Net: about a tenth of the published one's work for each voxel."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from oncoseg.networks.blocks import Residual, as_triple, convolution_block
from oncoseg.networks.cascade import Cascade
from oncoseg.networks.torchscript import Traceable
from oncoseg.networks.windows import HUWindows, LocalContrast

_SOFT_TISSUE = ((-140, 160),)
_RARE_LOGIT = -3.0


def level_strides(spacing: Sequence[float], levels: int) -> list[tuple[int, int, int]]:
    """Halve each axis at each level, but thick slices only once the other axes have caught up."""
    strides = []
    for _ in range(levels - 1):
        stride = as_triple([2 if size < 1.9 * min(spacing) else 1 for size in spacing])
        spacing = [size * step for size, step in zip(spacing, stride, strict=True)]
        strides.append(stride)
    return strides


class LeanUNet(Traceable):
    """A single convolution at the top level, strided and residual ones below, and added skips.

    Args:
        out_channels: the number of labels. The output is their logits.
        channels: the filters at each level.
        spacing: of the input's voxels.
        windows: in HU. Each becomes an input channel.
        hu_range: what 0 and 1 in the input stand for.
        contrast_mm: if above 0, each window's contrast over this width is a channel too.
    """

    in_channels = 1

    def __init__(
        self,
        *,
        out_channels: int = 1,
        channels: Sequence[int] = (16, 32, 64, 96),
        spacing: Sequence[float] = (1, 1, 1),
        windows: Sequence[Sequence[float]] = _SOFT_TISSUE,
        hu_range: Sequence[float] = (-1000, 5000),
        contrast_mm: float = 0,
    ) -> None:
        super().__init__()
        strides = level_strides(spacing, len(channels))
        steps = list(zip(pairwise(channels), strides, strict=True))
        self.size_multiple = tuple(math.prod(own[axis] for own in strides) for axis in range(3))
        # An axis that a level does not halve is already coarse, and gets no convolution there.
        kernels = [[2 * step - 1 for step in stride] for stride in strides]
        self.windows: nn.Module = HUWindows(windows, hu_range)
        self.contrast = LocalContrast(contrast_mm, spacing) if contrast_mm else nn.Identity()
        self.stem = convolution_block(len(windows) * (2 if contrast_mm else 1), channels[0])
        self.down = nn.ModuleList(
            nn.Sequential(convolution_block(high, low, kernel=kernel, stride=stride), Residual(low))
            for ((high, low), stride), kernel in zip(steps, kernels, strict=True)
        )
        self.up = nn.ModuleList(
            nn.ConvTranspose3d(low, high, stride, stride) for (high, low), stride in steps[::-1]
        )
        merges = [
            convolution_block(high, high, kernel=kernel)
            for high, kernel in zip(channels[1:-1], kernels[1:], strict=True)
        ]
        self.merge = nn.ModuleList([*merges[::-1], nn.ReLU(inplace=True)][: len(steps)])
        self.head = nn.Conv3d(channels[0], out_channels, 1)
        assert self.head.bias is not None
        nn.init.constant_(self.head.bias, _RARE_LOGIT)

    def forward(self, scaled: torch.Tensor) -> torch.Tensor:
        levels = [self.stem(self.contrast(self.windows(scaled)))]
        for down in self.down:
            levels.append(down(levels[-1]))
        features = levels.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            features = merge(up(features) + levels.pop())
        return self.head(features)


class MarkedUNet(LeanUNet):
    """Takes the cube of a marked lesion, whose channels hold the windows already.

    With a `faint_gain`, it also sees the contrast to the mark that many times as strongly. A
    sarcoma may be only 15 HU darker than muscle.
    """

    in_channels = 6

    def __init__(
        self, *, channels: Sequence[int] = (16, 32, 64, 96), faint_gain: float = 0
    ) -> None:
        super().__init__(channels=channels)
        self.windows, self.faint_gain = nn.Identity(), faint_gain
        self.stem = convolution_block(self.in_channels + (faint_gain > 0), channels[0])

    def forward(self, scaled: torch.Tensor) -> torch.Tensor:
        if self.faint_gain:
            scaled = torch.cat([scaled, (scaled[:, 2:3] * self.faint_gain).tanh()], 1)
        return super().forward(scaled)


def lean_unet(
    *,
    out_channels: int,
    channels: Sequence[int],
    spacing: Sequence[float],
    windows: Sequence[Sequence[float]],
    hu_range: Sequence[float],
    contrast_mm: float = 0,
    coarse_pooling: Sequence[int] = (1, 1, 1),
    candidate_threshold: float = 0.1,
) -> LeanUNet | Cascade:
    """One `LeanUNet`, or a cascade of two if `coarse_pooling` is above 1 on any axis."""

    def stage(levels: Sequence[int], pooling: Sequence[int]) -> LeanUNet:
        sizes = [size * factor for size, factor in zip(spacing, pooling, strict=True)]
        tissue: Any = {"windows": windows, "hu_range": hu_range, "contrast_mm": contrast_mm}
        return LeanUNet(out_channels=out_channels, channels=levels, spacing=sizes, **tissue)

    fine = stage(channels, (1, 1, 1))
    if max(coarse_pooling) == 1:
        return fine
    gate: Any = {"pooling": coarse_pooling, "candidate_threshold": candidate_threshold}
    return Cascade(stage(channels[:-1], coarse_pooling), fine, out_channels=out_channels, **gate)
