"""The network as ONNX, checked against PyTorch."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from oncoseg.networks.tracing import example_input, input_layout, traces_for_any_size
from oncoseg.transforms.errors import InputError

_OPSET = 19


@torch.no_grad()
def write_onnx(network: nn.Module, path: Path, inferer: Mapping[str, Any]) -> str:
    """Return the sizes that the file takes, in words."""
    _, multiples = input_layout(network)
    if traces_for_any_size(network):
        example = example_input(network)
        other = torch.cat([example_input(network, (3, 4, 1))] * 2)
        axes = dict(enumerate(["batch", "", *"xyz"[: len(multiples)]]))
        del axes[1]
        sizes = f"any batch, and sides that are multiples of {', '.join(map(str, multiples))}"
    else:
        example = example_input(network, np.floor_divide(inferer["roi_size"], multiples).tolist())
        other, axes = example.flip(-1), {}
        sizes = f"only the shape {tuple(example.shape)}, which its encoder's graph is bound to"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Traced like the other engines. The newer exporter would also store this machine's paths.
        torch.onnx.export(
            network,
            (example,),
            path,
            input_names=["image"],
            output_names=["logits"],
            dynamic_axes={"image": axes, "logits": axes},
            opset_version=_OPSET,
            dynamo=False,
        )
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    (logits,) = session.run(None, {"image": other.numpy()})
    wanted = network(other).numpy()
    if logits.shape != wanted.shape or np.isclose(logits, wanted, 1e-2, 1e-2).mean() < 0.999:
        raise InputError("The network gives other logits in ONNX, so no bundle was written.")
    return sizes
