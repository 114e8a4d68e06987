"""Scans and masks in one axis order, whatever order their files have.

In memory the axes run towards the patient's left, back and head. Getting there only permutes and
flips, so no voxel changes, and a scan gives the same result however it was stored.
"""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform
from nibabel import orientations

from oncoseg.transforms.errors import InputError
from oncoseg.transforms.geometry import affine_of, bounding_box, overlap_of, voxels_of
from oncoseg.transforms.scan_files import read_volume

AIR_HU = -1000
_LPS = orientations.axcodes2ornt("LPS")
_GRID_TOLERANCE_VOXELS = 0.1


def read_scan(path: str | Path) -> MetaTensor:
    """Read a scan as (1, x, y, z): int16 if that holds its values exactly, else float32."""
    return as_scan(*read_volume(Path(path)), str(path))


def as_scan(stored: np.ndarray, stored_affine: np.ndarray, name: str) -> MetaTensor:
    to_lps = orientations.ornt_transform(orientations.io_orientation(stored_affine), _LPS)
    voxels = np.asfortranarray(_narrow(orientations.apply_orientation(stored, to_lps)))
    affine = stored_affine @ orientations.inv_ornt_aff(to_lps, stored.shape)
    meta = {
        "affine": torch.as_tensor(affine),
        "original_affine": stored_affine,
        "filename_or_obj": name,
    }
    return MetaTensor(torch.from_numpy(voxels)[None], meta=meta)


def read_mask(path: str | Path, scan: MetaTensor) -> MetaTensor:
    """Read a mask onto the grid of `scan`. It may be cropped, or stored in another orientation."""
    mask = read_scan(path)
    voxels = voxels_of(mask)
    if voxels.dtype != np.int16 or voxels.min() < 0:
        raise InputError(
            f"{path} is not a mask: its values are not all whole numbers from 0 to 32767. "
            "Check that the scan and the mask are not swapped."
        )
    index_map = np.linalg.solve(affine_of(scan), affine_of(mask))
    corner = np.round(index_map[:3, 3]).astype(int)
    drift = np.abs(index_map[:3, :3] - np.eye(3)) @ voxels.shape + np.abs(index_map[:3, 3] - corner)
    if drift.max() > _GRID_TOLERANCE_VOXELS:
        raise _foreign(path, scan, "its voxels have another size, direction or position")
    if voxels.shape != scan.shape[1:] or corner.any():
        shared = overlap_of(corner.tolist(), voxels.shape, scan.shape[1:])
        if shared is None or np.count_nonzero(voxels[shared[1]]) < np.count_nonzero(voxels):
            raise _foreign(path, scan, "it reaches outside the scan")
        placed = np.zeros(scan.shape[1:], np.int16, order="F")
        placed[shared[0]] = voxels[shared[1]]
        voxels = placed
    return MetaTensor(
        torch.from_numpy(voxels)[None], meta={**scan.meta, "filename_or_obj": str(path)}
    )


def mask_values(mask: torch.Tensor) -> list[int]:
    """The non-zero values that a mask holds."""
    voxels = voxels_of(mask)
    box = bounding_box(voxels)
    if box is None:
        return []
    return (np.flatnonzero(np.bincount(voxels[box].ravel("K"))[1:]) + 1).tolist()


def as_stored(image: MetaTensor) -> tuple[np.ndarray, np.ndarray]:
    """Undo the reordering: the voxels and affine that a file on the input's own grid has."""
    stored_affine = image.meta["original_affine"]
    from_lps = orientations.ornt_transform(_LPS, orientations.io_orientation(stored_affine))
    return orientations.apply_orientation(voxels_of(image), from_lps), stored_affine


def is_stored_head_first(image: torch.Tensor) -> bool:
    """Whether the file's slices run from the head to the feet, against the order in memory."""
    if not isinstance(image, MetaTensor) or "original_affine" not in image.meta:
        return False
    stored = np.asarray(image.meta["original_affine"])
    return "I" in orientations.aff2axcodes(stored)


class LoadScand(MapTransform):
    """Read `image_key`, and `label_key` if present, as (1, x, y, z) MetaTensors on one grid."""

    def __init__(self, image_key: str = "image", label_key: str = "label") -> None:
        super().__init__((image_key, label_key), allow_missing_keys=True)

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        image_key, label_key = self.keys
        result[image_key] = read_scan(data[image_key])
        if label_key in data:
            result[label_key] = read_mask(data[label_key], result[image_key])
        return result


def _narrow(voxels: np.ndarray) -> np.ndarray:
    if np.can_cast(voxels.dtype, np.int16):
        return voxels.astype(np.int16, copy=False)
    floats = np.nan_to_num(voxels.astype(np.float32), copy=False, nan=AIR_HU)
    whole = floats.clip(-32768, 32767).astype(np.int16)
    return whole if np.array_equal(whole, floats) else floats


def _foreign(path: str | Path, scan: MetaTensor, cause: str) -> InputError:
    return InputError(
        f"{path} does not belong to {scan.meta['filename_or_obj']}: {cause}. "
        "Pair the scan with its own mask, or export the mask on the scan's grid."
    )
