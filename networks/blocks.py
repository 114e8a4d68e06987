"""Layers that the U-Nets share."""

from collections.abc import Sequence

import torch
from torch import nn


def convolution_block(
    inputs: int,
    outputs: int,
    *,
    kernel: Sequence[int] = (3, 3, 3),
    stride: Sequence[int] = (1, 1, 1),
    padded: bool = True,
) -> nn.Sequential:
    """Convolution, batch norm and ReLU."""
    x, y, z = kernel
    padding = ((x - 1) // 2, (y - 1) // 2, (z - 1) // 2) if padded else 0
    convolution = nn.Conv3d(inputs, outputs, (x, y, z), as_triple(stride), padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm3d(outputs), nn.ReLU(inplace=True))


class Residual(nn.Module):
    """Two convolutions that add to their input. They start at zero, to speed early steps."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = convolution_block(channels, channels)
        norm = nn.BatchNorm3d(channels)
        nn.init.zeros_(norm.weight)
        self.second = nn.Sequential(nn.Conv3d(channels, channels, 3, padding=1, bias=False), norm)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return torch.relu(features + self.second(self.first(features)))


def as_triple(values: Sequence[int]) -> tuple[int, int, int]:
    x, y, z = values
    return x, y, z
