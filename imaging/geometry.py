"""Boxes and grids. Arrays are (channel, x, y, z), and affines map indices to RAS millimetres."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor

Box = tuple[slice, ...]
Shape = Sequence[int]
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
GRID_TOLERANCE = 0.1  # In voxels. Positions are stored as rounded text.


def affine_of(image: MetaTensor) -> np.ndarray:
    return image.meta["affine"].numpy()  # The property builds a default each time.


def spacing_of(image: MetaTensor) -> tuple[float, ...]:
    """Voxel sizes, rounded so that every file format gives the same ones."""
    axes = affine_of(image)[:3, : image.ndim - 1]
    return tuple(round(float(size), 5) for size in np.linalg.norm(axes, axis=0))


def voxel_ml(image: MetaTensor) -> float:
    return abs(float(np.linalg.det(affine_of(image)[:3, :3]))) / 1000


def voxels_of(image: torch.Tensor) -> np.ndarray:
    """The first channel as a NumPy view."""
    return strip_meta(image).numpy()[0]


def strip_meta(array: Any) -> torch.Tensor:
    """Drop the metadata, whose upkeep costs more than many of the operations themselves."""
    return array.as_tensor() if isinstance(array, MetaTensor) else torch.as_tensor(array)


def with_meta_of(reference: Any, array: torch.Tensor, index_map: np.ndarray | None = None) -> Any:
    """Give `array` the metadata of `reference`. `index_map` takes new indices to the old ones."""
    if not isinstance(reference, MetaTensor):
        return array
    affine = affine_of(reference) if index_map is None else affine_of(reference) @ index_map
    return MetaTensor(array, meta={**reference.meta, "affine": torch.as_tensor(affine)})


def shift_map(corner: Sequence[float]) -> np.ndarray:
    """The index map of a crop that starts at `corner`."""
    matrix = np.eye(4)
    matrix[: len(corner), 3] = corner
    return matrix


def scale_map(shape: Shape, new_shape: Shape) -> np.ndarray:
    """The index map of another grid with the same extent."""
    steps = np.divide(shape, new_shape)
    matrix = shift_map(((steps - 1) / 2).tolist())
    matrix[range(len(steps)), range(len(steps))] = steps
    return matrix


def box_between(start: np.ndarray, stop: np.ndarray) -> Box:
    return tuple(map(slice, start.tolist(), stop.tolist(), strict=True))


def box_around(centre: np.ndarray, side: Any, shape: Any) -> Box:
    """Moved, and if need be cut, to lie within an array of that `shape`."""
    start = np.minimum(centre - side // 2, np.subtract(shape, side)).clip(0).astype(int)
    return box_between(start, np.minimum(start + side, shape).astype(int))


def whole_box(shape: Shape) -> Box:
    return tuple(slice(0, side) for side in shape)


def bounding_box(mask: np.ndarray) -> Box | None:
    """The smallest box around the non-zero voxels, or None if there are none."""
    box = [slice(None)] * mask.ndim
    # The axis with the longest stride goes first: its pass is the only one over the whole array.
    for axis in np.argsort(mask.strides)[::-1]:
        others = tuple(other for other in range(mask.ndim) if other != axis)
        occupied = np.flatnonzero(mask[tuple(box)].any(axis=others))
        if not occupied.size:
            return None
        box[axis] = slice(int(occupied[0]), int(occupied[-1]) + 1)
    return tuple(box)


def grow_box(box: Box, margin: int, shape: Shape) -> Box:
    return tuple(
        slice(max(side.start - margin, 0), min(side.stop + margin, size))
        for side, size in zip(box, shape, strict=True)
    )


def scale_box(box: Box, shape: Shape, new_shape: Shape) -> Box:
    """The box that covers `box` on another grid of the same extent."""
    return tuple(
        slice(side.start * new // old, -(-side.stop * new // old))
        for side, old, new in zip(box, shape, new_shape, strict=True)
    )


def overlap_of(corner: Shape, size: Shape, shape: Shape) -> tuple[Box, Box] | None:
    """Where a window meets an array: as a box in the array, and as a box in the window."""
    start = np.maximum(corner, 0)
    stop = np.minimum(np.add(corner, size), shape)
    if (stop <= start).any():
        return None
    return box_between(start, stop), box_between(start - corner, stop - corner)


def reverse_axes(array: torch.Tensor) -> torch.Tensor:
    """Between (channel, x, y, z) and (channel, z, y, x), the order in which scans lie in memory."""
    return array.permute(0, *range(array.ndim - 1, 0, -1))


def filled(
    channels: int, shape: Shape, value: float, device: torch.device | None = None
) -> torch.Tensor:
    return reverse_axes(torch.full((channels, *shape[::-1]), value, device=device))


def read_window(source: Any, corner: Shape, size: Shape) -> torch.Tensor:
    """Read a window as float32, with zeros outside. From HDF5 this reads nothing but the window."""
    source = strip_meta(source) if isinstance(source, torch.Tensor) else source
    window = filled(source.shape[0], size, 0.0, getattr(source, "device", None))
    if shared := overlap_of(corner, size, source.shape[1:]):
        window[:, *shared[1]] = torch.as_tensor(source[:, *shared[0]])
    return window


def pixels_of(image: torch.Tensor) -> np.ndarray:
    """A 2D image as a (y, x, channel) NumPy view."""
    return strip_meta(image).numpy().T


def from_pixels(pixels: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.atleast_3d(pixels).T)
