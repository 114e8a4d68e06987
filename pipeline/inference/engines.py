"""What runs a trained network. Each engine takes float32, and returns it on the same device."""

import copy
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from oncoseg.imaging import InputError
from oncoseg.networks import Cascade
from oncoseg.networks.tracing import input_layout
from oncoseg.pipeline.inference import openvino_engine
from oncoseg.pipeline.runtime import devices
from oncoseg.pipeline.runtime.threads import images_at_once

Forward = Callable[[torch.Tensor], torch.Tensor]
Ranges = Mapping[str, list[float]]
_FOLDABLE = ((nn.Conv2d, nn.BatchNorm2d), (nn.Conv3d, nn.BatchNorm3d))


class Engine(nn.Module):
    """Stands in for one stage of a network. Up to `streams` threads run it at once."""

    def __init__(self, stage: nn.Module, run: Forward, name: str, streams: int = 1) -> None:
        super().__init__()
        self.run, self.name, self.streams = run, name, streams
        if hasattr(stage, "size_multiple"):
            self.size_multiple = stage.size_multiple

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        return self.run(windows)


def choose_engine(name: str, device: torch.device) -> str:
    usable = device.type == "cpu" and openvino_engine.is_available()
    if name == "openvino" and not usable:
        raise InputError("--engine openvino needs --device cpu on an x86 CPU. Leave it out.")
    if name == "auto":
        return "openvino" if usable else "torch"
    return name


def accelerate(
    network: nn.Module, engine: str, device: torch.device, int8_ranges: Ranges | None = None
) -> nn.Module:
    """A copy of `network` whose stages run on `engine`."""
    network = copy.deepcopy(network).cpu().eval()
    if engine != "plain":
        fold_batch_norm(network)

    def convert(stage: nn.Module, prefix: str) -> Engine:
        known = (int8_ranges or {}).items()
        ranges = {name.removeprefix(prefix): own for name, own in known if name.startswith(prefix)}
        # 2D windows are too small to keep several cores busy, and 3D ones too large to hold twice.
        streams = images_at_once() if len(input_layout(stage)[1]) == 2 else 1
        if engine == "openvino" and (run := openvino_engine.compile_stage(stage, ranges, streams)):
            return Engine(stage, run, engine, streams)
        name = "plain" if engine == "plain" else "torch"
        return Engine(stage, _on_torch(stage, device, tuned=engine != "plain"), name)

    if not isinstance(network, Cascade):
        return convert(network, "")
    network.coarse = convert(network.coarse, "coarse.")
    network.fine = convert(network.fine, "fine.")
    return network


def fold_batch_norm(network: nn.Module) -> None:
    sequences: Any = [part for part in network.modules() if isinstance(part, nn.Sequential)]
    for layers in sequences:
        for index, pair in enumerate(pairwise([*layers])):
            if (*map(type, pair),) in _FOLDABLE:  # A subclass of timm's holds the activation too.
                layers[index], layers[index + 1] = fuse_conv_bn_eval(*pair), nn.Identity()


class _OneDNNConv3d(nn.Conv3d):
    """For a single small volume, PyTorch would choose a kernel that is several times slower."""

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        is_mixed = torch.is_autocast_enabled("cpu")
        kind = torch.get_autocast_dtype("cpu") if is_mixed else features.dtype
        bias = None if self.bias is None else self.bias.to(kind)
        geometry: Any = (self.padding, self.stride, self.dilation, self.groups)
        return torch.mkldnn_convolution(features.to(kind), self.weight.to(kind), bias, *geometry)


def _on_torch(stage: nn.Module, device: torch.device, tuned: bool) -> Forward:
    if device.type == "cpu" and torch.backends.mkldnn.is_available():
        for layer in stage.modules():
            is_padded_simply = type(layer) is nn.Conv3d and not isinstance(layer.padding, str)
            if is_padded_simply and layer.padding_mode == "zeros":
                layer.__class__ = _OneDNNConv3d
    if not tuned:
        stage.to(device)
        return lambda windows: stage(windows.to(device)).to(windows.device)
    devices.channels_last(stage, device)

    def run(windows: torch.Tensor) -> torch.Tensor:
        with devices.mixed_precision(device):
            return stage(windows.to(device)).float().to(windows.device)

    return run
