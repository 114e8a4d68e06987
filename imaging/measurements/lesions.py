"""Each lesion's size, place and density.

All lesions are measured at once, from their runs of voxels along x, because an early or ill-suited
model can mark tens of thousands of specks.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from oncoseg.imaging import ImageSource, Row, Segmentation
from oncoseg.imaging.formats.scans import is_stored_head_first
from oncoseg.imaging.geometry import (
    LPS_TO_RAS,
    affine_of,
    bounding_box,
    shift_map,
    voxel_ml,
    voxels_of,
)
from oncoseg.imaging.labels import Labels, select
from oncoseg.imaging.marks import Mark
from oncoseg.imaging.measurements.interface import Description, Measurements
from oncoseg.imaging.measurements.scan_statistics import require_hounsfield_units, scan_statistics
from oncoseg.imaging.objects import find_objects, label_components
from oncoseg.imaging.run_lengths import RunLengthLabels

_CENTRE = ("centre_x_mm", "centre_y_mm", "centre_z_mm")
COLUMNS = (
    "lesion",
    "label",
    "volume_ml",
    "longest_axial_diameter_mm",
    *_CENTRE,
    "mean_hu",
    "sd_hu",
    "short_axis_mm",
)
PAPER_SLICES = 96
_SLACK_MM = 5
_ANGLES = np.radians(np.arange(0, 180, 2))  # The diameter is then within 0.02 %.
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)])


def measure_lesions(scan: ImageSource, result: Segmentation, labels: Labels) -> list[Row]:
    """Largest first. The centre is in LPS, as DICOM and ITK give positions."""
    if (box := bounding_box(result.voxels)) is None:
        return []
    to_lps = LPS_TO_RAS @ affine_of(scan.tensor) @ shift_map([side.start for side in box])
    names, tables, hu = [], [], scan.voxels[box]
    for name, values in labels.items():
        runs = RunLengthLabels.of(label_components(select(result.voxels[box], values))[0].T)
        if not runs.count:
            continue
        (z, y), sizes = np.divmod(runs.y, hu.shape[1]), runs.sizes() * voxel_ml(scan.tensor)
        middles = (runs.x + (runs.length - 1) / 2, y, z, np.ones(1))
        centres = (to_lps @ [*map(runs.means, middles)])[:3]
        longest, short = _axial_diameters(runs, y, z, to_lps[:3, :2])
        mean, square = runs.mean_values(hu.T[..., None], lambda own: own ** np.r_[1.0, 2]).T
        spread = np.sqrt(np.maximum(square - mean**2, 0))
        tables.append(np.c_[sizes, longest, *centres, mean, spread, short])
        names += [name] * len(sizes)
    table = np.vstack([np.zeros((0, len(COLUMNS) - 2)), *tables])
    return [
        dict(zip(COLUMNS, (number, names[index], *table[index].tolist()), strict=True))
        for number, index in enumerate(np.argsort(-table[:, 0], stable=True), start=1)
    ]


def name_lesions(lesions: Sequence[Row], marks: Sequence[Mark]) -> list[str]:
    """Give each lesion the `name` of its mark. Return what is amiss."""
    flags, owners = [], defaultdict(list)
    for mark in marks:
        middle = np.mean(mark.points, axis=0)
        # From each lesion's centre, in its own diameters.
        distances = [
            math.dist(middle, [row[n] for n in _CENTRE]) / (row[COLUMNS[3]] + _SLACK_MM)
            for row in lesions
        ]
        if distances and min(distances) < 1:
            owners[int(np.argmin(distances))].append(mark)
        else:
            flags.append(f"no lesion was found at {mark.name or 'one of the marks'}")
    for index, row in enumerate(lesions if marks else ()):
        row["name"] = " + ".join(dict.fromkeys(mark.name for mark in owners[index] if mark.name))
        if len(owners[index]) > 1:
            flags.append(f"{len(owners[index])} marks share lesion {row['lesion']}")
    return flags


def _axial_diameters(
    runs: RunLengthLabels, y: np.ndarray, z: np.ndarray, axes_mm: np.ndarray
) -> np.ndarray:
    """The greatest width of any slice's outline, and that outline's width at right angles to it.

    Outlines pass through the middles of the voxels' edges.
    """
    slices = np.flatnonzero(np.diff(runs.number, prepend=0) | np.diff(z, prepend=-1))
    best, last = np.zeros((2, len(slices))), runs.x + runs.length - 1

    def width(per_x: float, per_y: float) -> np.ndarray:
        (low, high), across = (runs.x, last) if per_x >= 0 else (last, runs.x), y * per_y
        span = np.maximum.reduceat(high * per_x + across, slices)
        span -= np.minimum.reduceat(low * per_x + across, slices)
        return span + max(abs(per_x), abs(per_y))

    steps = (np.linalg.qr(axes_mm).R.T @ _DIRECTIONS).T
    for first, second in zip(*np.split(steps, 2), strict=True):
        one, other = width(*first), width(*second)
        pair = np.array([np.maximum(one, other), np.minimum(one, other)])
        best = np.where(pair[0] > best[0], pair, best)
    lesions = runs.number[slices]
    widest_last = np.lexsort((best[1], best[0], lesions))
    return best[:, widest_last[np.flatnonzero(np.diff(lesions, append=0))]]


def describe_scan(scan: ImageSource, truth: Segmentation, labels: Labels) -> Description:
    """With what the breast CT paper records of each patient."""
    lesions: list[Row] = []
    for name, values in labels.items():
        for found in find_objects(select(truth.voxels, values)):
            hu = scan.voxels[found.box].T[found.inside.T]
            volume = hu.size * voxel_ml(scan.tensor)
            lesions.append({"label": name, "volume_ml": volume, "hu": float(np.median(hu))})
    masked = mask_slice_range(truth.union_of(labels).mask) if labels else None
    columns = {
        "slices": scan.shape[2],
        "thickness_mm": round(scan.spacing[2], 3),
        "pixel_mm": round(scan.spacing[0], 3),
        "first_mask_slice": masked and masked[0],
        "last_mask_slice": masked and masked[1],
        "slice_group": slice_group(masked),
        "lesions": len(lesions),
        "volume_ml": round(sum(lesion["volume_ml"] for lesion in lesions), 3),
    }
    return Description(columns, lesions)


def mask_slice_range(mask: torch.Tensor) -> tuple[int, int] | None:
    """The numbers of the first and the last slice with a mask, or None if it is empty."""
    box = bounding_box(voxels_of(mask))
    if box is None:
        return None
    start, stop = box[-1].start, box[-1].stop
    if is_stored_head_first(mask):
        start, stop = mask.shape[-1] - stop, mask.shape[-1] - start
    return start + 1, stop


def slice_group(masked: tuple[int, int] | None) -> str:
    if masked is None:
        return "no mask"
    if masked[1] <= PAPER_SLICES:
        return "all <= 96"
    return "all > 96" if masked[0] > PAPER_SLICES else "straddling"


LESIONS = Measurements(
    COLUMNS,
    ("volume_ml",),
    measure_lesions,
    describe_scan,
    scan_statistics,
    require_hounsfield_units,
    are_lesions=True,
)
