"""int8 for OpenVINO, which reads PyTorch's fake quantisation as the real thing.

All that a run stores is the range of each convolution's input.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

from oncoseg.pipeline.hardware import int8_weight_bits

_CONVOLUTIONS = (nn.Conv2d, nn.Conv3d, nn.ConvTranspose2d, nn.ConvTranspose3d)
# Layers on the raw image or next to the logits cost little, and lose the most in int8.
_FEWEST_CHANNELS = 8


class _Quantised(nn.Module):
    def __init__(self, convolution: Any, low: float, high: float) -> None:
        super().__init__()
        self.convolution = convolution
        self.scale = max(high - low, 1e-6) / 255
        self.zero_point = round(-low / self.scale)
        self.axis = 1 if convolution.transposed else 0
        largest = convolution.weight.detach().abs().movedim(self.axis, 0).flatten(1).amax(1)
        self.weight_scales = largest.clamp(min=1e-8) / (2 ** (int8_weight_bits() - 1) - 1)
        self.weight_zeros = torch.zeros(len(largest), dtype=torch.int32)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        layer = self.convolution
        features = torch.fake_quantize_per_tensor_affine(
            features, self.scale, self.zero_point, 0, 255
        )
        weight = torch.fake_quantize_per_channel_affine(
            layer.weight, self.weight_scales, self.weight_zeros, self.axis, -127, 127
        )
        return torch.convolution(
            features, weight, layer.bias, layer.stride, layer.padding, layer.dilation,
            layer.transposed, layer.output_padding, layer.groups,
        )  # fmt: skip


def quantise(stage: nn.Module, ranges: Mapping[str, list[float]]) -> None:
    """Replace, in place, each convolution that has a range."""
    for name, (low, high) in ranges.items():
        stage.set_submodule(name, _Quantised(stage.get_submodule(name), low, high))


@contextmanager
def recording_ranges(network: nn.Module) -> Iterator[dict[str, list[float]]]:
    """Yield the ranges, which widen as `network` runs."""
    ranges: dict[str, list[float]] = {}

    def record(name: str, _: nn.Module, inputs: tuple[torch.Tensor]) -> None:
        low, high = ranges.get(name, (0.0, 0.0))
        ranges[name] = [min(low, inputs[0].amin().item()), max(high, inputs[0].amax().item())]

    hooks = [
        module.register_forward_pre_hook(partial(record, name))
        for name, module in network.named_modules()
        if isinstance(module, _CONVOLUTIONS)
        and type(module) in _CONVOLUTIONS  # A subclass may pad in its own way.
        and min(module.in_channels, module.out_channels) >= _FEWEST_CHANNELS
    ]
    try:
        yield ranges
    finally:
        for hook in hooks:
            hook.remove()
