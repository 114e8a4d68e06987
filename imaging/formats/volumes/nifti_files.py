"""NIfTI-1 and -2. SimpleITK reads no NIfTI-2, and pads a truncated file."""

from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip

from oncoseg.imaging.formats.limits import require_within_limits
from oncoseg.imaging.formats.volumes import volume
from oncoseg.imaging.formats.volumes.volume import Volume
from oncoseg.imaging.geometry import LPS_TO_RAS

_UNIT_MM = {"meter": 1000.0, "micron": 0.001}


def open_nifti(path: Path) -> Volume:
    nifti: Any = nibabel.load(path, mmap=False)
    header, stored = nifti.header, nifti.dataobj
    require_within_limits(path, nifti.shape, stored.dtype.itemsize)
    shape = volume.three_sides(path, (*nifti.shape, len(stored.dtype) or 1))

    def read() -> np.ndarray:
        with igzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            stream.read(stored.offset)
            voxels = volume.read_array(stream, shape, stored.dtype)
            volume.read_to_end(stream)
        return volume.rescaled(voxels, stored.slope, stored.inter)

    to_mm = np.diag([*[_UNIT_MM.get(header.get_xyzt_units()[0], 1.0)] * 3, 1.0])
    first, *others = (to_mm @ affine for affine in _affines(header))
    is_placed = bool(header["sform_code"] or header["qform_code"])
    mark = header["descrip"].item().decode(errors="replace")
    return Volume(shape, first, read, has_position=is_placed, mark=mark, other_affines=others)


def _affines(header: Any) -> list[np.ndarray]:
    """ITK's reading first, since masks are drawn and viewed in its programs. Then nibabel's."""
    if not (header["sform_code"] or header["qform_code"]):
        sizes = np.where(header["pixdim"][1:4] > 0, header["pixdim"][1:4], 1)
        return [LPS_TO_RAS @ np.diag([*sizes, 1.0]), header.get_base_affine()]
    best = header.get_best_affine()
    if not header["qform_code"] or not header["sform_code"]:
        return [best]
    qform = header.get_qform()
    is_best_first = header["sform_code"] == 1 or np.allclose(best, qform, atol=1e-3)
    return [best, qform] if is_best_first else [qform, best]


def write_nifti(path: Path, voxels: np.ndarray, affine: np.ndarray, mark: str) -> None:
    nifti = nibabel.Nifti1Image(voxels, affine)
    nifti.header.set_xyzt_units("mm")
    nifti.header["descrip"] = mark
    nifti.to_filename(path)
