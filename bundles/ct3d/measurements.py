"""Each lesion's size, place and density."""

import numpy as np
from monai.data import MetaTensor
from scipy import ndimage

from oncoseg.pipeline.labels import Labels, select
from oncoseg.pipeline.storage import Row
from oncoseg.transforms.geometry import affine_of, bounding_box, voxel_ml, voxels_of
from oncoseg.transforms.objects import find_objects
from oncoseg.transforms.scan_files import LPS_TO_RAS

_CENTRE = ("centre_x_mm", "centre_y_mm", "centre_z_mm")
COLUMNS = ("lesion", "label", "volume_ml", "longest_axial_diameter_mm", *_CENTRE, "mean_hu")
_ANGLES = np.radians(np.arange(0, 180, 2))  # The diameter is then within 0.02 %.
_DIRECTIONS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)])


def measure_lesions(image: MetaTensor, mask: MetaTensor, labels: Labels) -> list[Row]:
    """Largest first. The centre is in LPS, as DICOM and ITK give positions."""
    box = bounding_box(voxels_of(mask))
    if box is None:
        return []
    to_lps = LPS_TO_RAS @ affine_of(image)
    corner = np.array([side.start for side in box])
    rows = []
    for name, values in labels.items():
        for found in find_objects(select(voxels_of(mask)[box], values)):
            centre = to_lps @ [*(corner + found.corner + _centre(found.inside)), 1]
            hu = voxels_of(image)[box][found.box].T[found.inside.T]
            rows.append(
                {
                    "label": name,
                    "volume_ml": hu.size * voxel_ml(image),
                    "longest_axial_diameter_mm": longest_axial_diameter(
                        found.inside, to_lps[:3, :2]
                    ),
                    **dict(zip(_CENTRE, centre[:3].tolist(), strict=True)),
                    "mean_hu": float(hu.mean(dtype=np.float64)),
                }
            )
    rows.sort(key=lambda row: -row["volume_ml"])
    return [{"lesion": number, **row} for number, row in enumerate(rows, start=1)]


def longest_axial_diameter(inside: np.ndarray, axes_mm: np.ndarray) -> float:
    """The widest of the slices' outlines, which pass through the middles of the voxels' edges."""
    slices, rows = np.nonzero(inside.any(axis=0).T)
    first = inside.argmax(axis=0)[rows, slices]
    last = len(inside) - 1 - inside[::-1].argmax(axis=0)[rows, slices]
    steps = np.linalg.qr(axes_mm).R.T @ _DIRECTIONS  # How far a voxel goes in each direction.
    ends = np.stack([np.c_[first, rows] @ steps, np.c_[last, rows] @ steps])
    starts = np.flatnonzero(np.diff(slices, prepend=-1))
    widths = np.maximum.reduceat(ends.max(0), starts) - np.minimum.reduceat(ends.min(0), starts)
    return float((widths + np.abs(steps).max(axis=0)).max())


def _centre(inside: np.ndarray) -> list[float]:
    profiles = (inside.sum(axis=others) for others in ((1, 2), (0, 2), (0, 1)))
    return [ndimage.center_of_mass(profile)[0] for profile in profiles]
