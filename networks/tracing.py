"""Networks as traced graphs, for OpenVINO, ONNX and TorchScript."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

DEFAULT_MULTIPLE = 16


def input_layout(network: nn.Module) -> tuple[int, tuple[int, ...]]:
    """The channels that `network` takes, and what must divide each side."""
    first: Any = next(m for m in network.modules() if isinstance(m, nn.Conv2d | nn.Conv3d))
    multiples = getattr(network, "size_multiple", (DEFAULT_MULTIPLE,) * len(first.kernel_size))
    return getattr(network, "in_channels", first.in_channels), tuple(multiples)


def example_input(network: nn.Module, factors: Sequence[int] = (2, 2, 2)) -> torch.Tensor:
    """Each side is its factor times the least that it may be. The values span a CT's windows."""
    channels, multiples = input_layout(network)
    sides = [multiple * factor for multiple, factor in zip(multiples, factors, strict=False)]
    return torch.rand(1, channels, *sides, generator=torch.Generator().manual_seed(0)) * 0.3


@torch.no_grad()
def trace(network: nn.Module, example: torch.Tensor) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.jit.trace(network, example, check_trace=False)


@torch.no_grad()
def traces_for_any_size(network: nn.Module) -> bool:
    """MobileViT's graph, for one, holds only for the size that it was traced at."""
    traced, other = trace(network, example_input(network)), example_input(network, (3, 4, 1))
    try:
        with torch.jit.optimized_execution(False):
            return torch.allclose(traced(other), network(other), 1e-3, 1e-3)
    except RuntimeError:
        return False


class Traceable(nn.Module):
    """Lets `torch.jit.script`, and so MONAI's `ckpt_export`, take a network as its trace."""

    def __prepare_scriptable__(self) -> nn.Module:
        if not traces_for_any_size(self.eval()):
            raise ValueError("This network has no graph for every size. Trace it at one.")
        return nn.Sequential(trace(self, example_input(self)))
