"""Resampling from one grid to another.

Shrinking averages every voxel. MONAI's `Spacingd` samples a few of them, which at 4 mm keeps most
of a CT's noise, and it is far slower.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
import torch
from monai.data import MetaTensor
from scipy import ndimage

from oncoseg.imaging.geometry import (
    GRID_TOLERANCE,
    Box,
    Shape,
    affine_of,
    bounding_box,
    reverse_axes,
    scale_map,
    strip_meta,
    with_meta_of,
)

# A scan this close to the working spacing is left alone: augmentation scales by more.
_SPACING_TOLERANCE = 0.1
_BAND, _FEW_VOXELS = 32, 2**19


@lru_cache(maxsize=32)
def _axis_weights(old: int, new: int, device: torch.device) -> torch.Tensor:
    """The (new, old) matrix of a triangle filter as wide as the larger voxel."""
    step = old / new
    distance = (np.arange(new)[:, None] + 0.5) * step - (np.arange(old) + 0.5)
    weights = np.maximum(1 - np.abs(distance) / max(step, 1), 0)
    return torch.tensor(weights / weights.sum(axis=1, keepdims=True)).float().to(device)


def resample_box(
    voxels: torch.Tensor, box: Box, shape: Shape, new_box: Box, new_shape: Shape
) -> torch.Tensor:
    """Resample `voxels`, the `box` of a grid that is zero elsewhere, to `new_box` of another."""
    result = reverse_axes(voxels).float()
    for axis in range(len(shape)):
        if shape[axis] == new_shape[axis] and box[axis] == new_box[axis]:
            continue
        weights = _axis_weights(shape[axis], new_shape[axis], result.device)
        weights = weights[new_box[axis], box[axis]]
        position = len(shape) - axis
        before, after = result.shape[:position], result.shape[position + 1 :]
        lines = result.reshape(math.prod(before), -1, math.prod(after))
        result = _filtered(lines, weights).reshape(*before, -1, *after)
    return reverse_axes(result)


def _filtered(lines: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """Along the middle of three axes. Most weights are zero, so a CPU takes them in bands."""
    result = lines.new_empty(len(lines), len(weights), lines.shape[2])
    band = _BAND if lines.is_cpu and lines.numel() > _FEW_VOXELS else len(weights)
    for start in range(0, len(weights), band):
        own, used = weights[start : start + band], slice(None)
        if band < len(weights):
            (used,) = bounding_box(own.numpy().any(axis=0)) or (slice(0, 0),)
        if lines.shape[2] > 1:
            result[:, start : start + band] = own[:, used] @ lines[:, used]
        else:
            torch.mm(lines[:, used, 0], own[:, used].T, out=result[:, start : start + band, 0])
    return result


def resample(image: torch.Tensor, shape: Shape) -> torch.Tensor:
    """From (channel, ...) to (channel, *shape), as float32."""
    image, old = strip_meta(image), image.shape[1:]
    if len(shape) != 2 or tuple(shape) == old:
        whole, new_whole = (tuple(slice(0, size) for size in sizes) for sizes in (old, shape))
        return resample_box(image, whole, old, new_whole, shape)
    # Matrices would grow with the square of a slide's side.
    method = cv2.INTER_AREA if math.prod(shape) < math.prod(old) else cv2.INTER_LINEAR
    planes = (plane.T for plane in image.float().cpu().numpy())
    resized = [cv2.resize(plane, (shape[0], shape[1]), interpolation=method) for plane in planes]
    return torch.from_numpy(np.stack(resized)).transpose(1, 2)


def resampled(image: MetaTensor, shape: Shape) -> MetaTensor:
    return with_meta_of(image, resample(image, shape), scale_map(image.shape[1:], shape))


def has_same_extent(image: MetaTensor, other: MetaTensor) -> bool:
    """Whether the two grids cover the same space, with their axes in the same order."""
    drift = _index_map(other, image) - scale_map(image.shape[1:], other.shape[1:])
    reach = [*other.shape[1:], *[0] * (4 - other.ndim), 1]
    return bool((np.abs(drift) @ reach).max() <= GRID_TOLERANCE)


def onto_grid(image: MetaTensor, grid: MetaTensor, outside: float = 0.0) -> MetaTensor:
    """Resample `image` to the voxels of `grid`, wherever the two affines say that they lie."""
    shape = grid.shape[1:]
    if has_same_extent(image, grid):
        return with_meta_of(grid, resample(image, shape))
    axes = [*range(len(shape)), 3]
    index_map = _index_map(grid, image)[np.ix_(axes, axes)].round(6)

    def move(voxels: np.ndarray, order: int, mode: Any) -> np.ndarray:
        return ndimage.affine_transform(voxels, index_map, 0, shape, order=order, mode=mode)

    order = int((index_map % 1).any())
    moved = np.stack([move(each, order, "nearest") for each in strip_meta(image).float().numpy()])
    moved[:, move(np.ones(image.shape[1:], np.uint8), 0, "grid-constant") == 0] = outside
    return with_meta_of(grid, torch.from_numpy(moved))


def onto_extent(image: MetaTensor, grid: MetaTensor, outside: float = 0.0) -> MetaTensor:
    """Like `onto_grid`, but `image` keeps the size of its own voxels."""
    if has_same_extent(image, grid):
        return image
    steps = np.linalg.norm(_index_map(grid, image)[:3, : grid.ndim - 1], axis=0)
    shape = np.maximum(np.round(steps * grid.shape[1:]), 1).astype(int).tolist()
    blank = torch.zeros(1).expand(1, *shape)
    return onto_grid(image, with_meta_of(grid, blank, scale_map(grid.shape[1:], shape)), outside)


def _index_map(grid: MetaTensor, image: MetaTensor) -> np.ndarray:
    """From the indices of `grid` to those of `image`."""
    return np.linalg.solve(affine_of(image), affine_of(grid))


def working_shape(
    shape: Shape, spacing: Sequence[float], target: Sequence[float] | None
) -> tuple[int, ...]:
    if target is None:
        return tuple(shape)
    return tuple(
        size if abs(old / new - 1) <= _SPACING_TOLERANCE else max(round(size * old / new), 1)
        for size, old, new in zip(shape, spacing, target, strict=True)
    )
