"""Each lesion's size, place and density.

All lesions are measured at once, from their runs of voxels along x, because an early or ill-suited
model can mark tens of thousands of specks.
"""

from typing import NamedTuple

import numpy as np
from monai.data import MetaTensor

from oncoseg.pipeline.labels import Labels, select
from oncoseg.pipeline.storage import Row
from oncoseg.transforms.geometry import affine_of, bounding_box, shift_map, voxel_ml, voxels_of
from oncoseg.transforms.objects import number_objects
from oncoseg.transforms.scan_files import LPS_TO_RAS

_CENTRE = ("centre_x_mm", "centre_y_mm", "centre_z_mm")
COLUMNS = ("lesion", "label", "volume_ml", "longest_axial_diameter_mm", *_CENTRE, "mean_hu")
_ANGLES = np.radians(np.arange(0, 180, 2))  # The diameter is then within 0.02 %.
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)])


class _Runs(NamedTuple):
    """Sorted by lesion, then by slice."""

    lesion: np.ndarray
    first: np.ndarray
    last: np.ndarray
    y: np.ndarray
    z: np.ndarray


def measure_lesions(image: MetaTensor, mask: MetaTensor, labels: Labels) -> list[Row]:
    """Largest first. The centre is in LPS, as DICOM and ITK give positions."""
    rows: list[Row] = []
    box = bounding_box(voxels_of(mask))
    if box is None:
        return rows
    to_lps = LPS_TO_RAS @ affine_of(image) @ shift_map([side.start for side in box])
    for name, values in labels.items():
        inside = select(voxels_of(mask)[box], values)
        numbers, count = number_objects(inside)
        if not count:
            continue
        runs = _find_runs(inside, numbers)
        lengths = runs.last - runs.first + 1
        sizes = np.bincount(runs.lesion, lengths)
        middles = ((runs.first + runs.last) / 2, runs.y, runs.z, 1)
        centres = to_lps @ [np.bincount(runs.lesion, at * lengths) / sizes for at in middles]
        hu = np.bincount(numbers.T[inside.T], voxels_of(image)[box].T[inside.T])[1:] / sizes
        diameters = _longest_axial_diameters(runs, to_lps[:3, :2])
        table = np.column_stack([sizes * voxel_ml(image), diameters, *centres[:3], hu])
        rows += [dict(zip(COLUMNS[1:], (name, *row), strict=True)) for row in table.tolist()]
    rows.sort(key=lambda row: -row["volume_ml"])
    return [{"lesion": number, **row} for number, row in enumerate(rows, start=1)]


def _find_runs(inside: np.ndarray, numbers: np.ndarray) -> _Runs:
    edges = np.diff(inside.T, prepend=False, append=False)
    z, y, x = np.unravel_index(np.flatnonzero(edges), edges.shape)
    runs = (numbers[x[::2], y[::2], z[::2]] - 1, x[::2], x[1::2] - 1, y[::2], z[::2])
    order = np.argsort(runs[0], kind="stable")
    return _Runs(*(column[order] for column in runs))


def _longest_axial_diameters(runs: _Runs, axes_mm: np.ndarray) -> np.ndarray:
    """The widest of the slices' outlines, which pass through the middles of the voxels' edges."""
    slices = np.flatnonzero(np.diff(runs.lesion, prepend=-1) | np.diff(runs.z, prepend=-1))
    widest = np.zeros(len(slices))
    for per_x, per_y in (np.linalg.qr(axes_mm).R.T @ _DIRECTIONS).T:
        low, high = (runs.first, runs.last) if per_x >= 0 else (runs.last, runs.first)
        across = runs.y * per_y
        width = np.maximum.reduceat(high * per_x + across, slices)
        width -= np.minimum.reduceat(low * per_x + across, slices)
        widest = np.maximum(widest, width + max(abs(per_x), abs(per_y)))
    return np.maximum.reduceat(widest, np.flatnonzero(np.diff(runs.lesion[slices], prepend=-1)))
