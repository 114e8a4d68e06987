"""What this machine's CPU and GPU can do."""

import math
import platform
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import nn

from oncoseg.imaging import InputError
from oncoseg.pipeline.runtime import ranks
from oncoseg.pipeline.runtime.progress import say

_GPU_BYTES_A_VOXEL = 2048  # Several times what the published network takes.


def has_bfloat16() -> bool:
    """Without the instructions, bfloat16 is emulated and some 60 times slower than float32."""
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def int8_weight_bits() -> int:
    """Without VNNI, sums of two products are held in 16 bits, which 8-bit weights overflow."""
    capabilities = torch.cpu.get_capabilities()
    return 8 if capabilities.get("avx512_vnni") or capabilities.get("avx_vnni") else 7


def pick_device(name: str | None) -> torch.device:
    """The named device; by default CUDA, then MPS if 3D networks run on it, then the CPU."""
    if name in (None, "auto"):
        name = "cuda" if _cuda_runs() else "mps" if _mps_runs_3d() else "cpu"
    elif ranks.count() > 1 and ":" in str(name):
        raise InputError(f"--device {name} would put every process on one GPU. Give cuda.")
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except Exception as error:  # Each backend reports its absence in its own way.
        raise InputError(
            f"--device {name} is not available. Use cpu, cuda, cuda:N or mps."
        ) from error
    return probe.device  # With its index: a bare `cuda` is the first GPU in any other thread.


def own_device(first: torch.device) -> torch.device:
    """This process's, of the kind that the first process uses."""
    return pick_device(first.type) if ranks.rank() else first


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type != "cpu":
        return device.type
    name = torch.cpu.get_capabilities().get("cpu_name", platform.machine())
    return f"{name}, {torch.get_num_threads()} threads, {'' if has_bfloat16() else 'no '}bfloat16"


def half_precision(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that is fast on `device`, if any."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return torch.bfloat16 if device.type == "cpu" and has_bfloat16() else None


def mixed_precision(device: torch.device) -> AbstractContextManager[Any]:
    dtype = half_precision(device)
    return torch.autocast(device.type, dtype) if dtype else nullcontext()


def channels_last(network: nn.Module, device: torch.device) -> nn.Module:
    """Move `network` to `device`, in the memory layout that convolutions are fastest in."""
    network.to(device)
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
    for weight in network.parameters():
        if weight.ndim in layouts and device.type != "mps":
            weight.data = weight.data.to(memory_format=layouts[weight.ndim])
    return network


def voxels_in_a_batch(device: torch.device) -> int:
    """Of windows at inference: what fits in a CPU's cache, or in a GPU's memory."""
    if device.type != "cuda":
        return 2**17
    free = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    return min((free - torch.cuda.memory_allocated(device)) // _GPU_BYTES_A_VOXEL, 2**23)


def memory_for_steps(device: torch.device) -> float:
    """In bytes. A GPU's is scarce, and the cases take up to half of it."""
    return torch.cuda.mem_get_info(device)[0] * 0.45 if device.type == "cuda" else math.inf


def _cuda_runs() -> bool:
    """PyTorch finds any NVIDIA GPU, but has no code for the oldest and the newest."""
    if not torch.cuda.is_available():
        return False
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        say(f"PyTorch cannot use this GPU, so the CPU is used ({str(error).splitlines()[0]}).")
        return False
    return True


def _mps_runs_3d() -> bool:
    if not torch.backends.mps.is_available():
        return False
    layers = nn.Sequential(nn.Conv3d(1, 1, 1), nn.MaxPool3d(2), nn.ConvTranspose3d(1, 1, 2, 2))
    try:
        layers.to("mps")(torch.zeros(1, 1, 2, 2, 2, device="mps")).sum().backward()
    except RuntimeError:
        return False
    return True
