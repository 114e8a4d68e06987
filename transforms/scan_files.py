"""NRRD, NIfTI and MetaImage files as they are stored: voxels in (i, j, k) order and an affine."""

from pathlib import Path

import nibabel
import nrrd
import numpy as np
import SimpleITK as sitk

from oncoseg.transforms.checksums import CHECKSUM_KEY, checksum
from oncoseg.transforms.errors import InputError, reading_file

NRRD_SUFFIXES = (".nrrd", ".nhdr")
NIFTI_SUFFIXES = (".nii.gz", ".nii")
SCAN_SUFFIXES = (".seg.nrrd", *NRRD_SUFFIXES, *NIFTI_SUFFIXES, ".mha", ".mhd")
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
_NRRD_SPACE_TO_RAS = {
    "right-anterior-superior": np.eye(4),
    "ras": np.eye(4),
    "left-anterior-superior": np.diag([-1.0, 1.0, 1.0, 1.0]),
    "las": np.diag([-1.0, 1.0, 1.0, 1.0]),
}
_NIFTI_UNIT_MM = {"meter": 1000.0, "micron": 0.001}


def read_volume(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the voxels and the affine, to RAS millimetres, of a 3D file."""
    with reading_file(path):
        voxels, affine = _read_by_format(path)
    if not np.isfinite(affine).all() or abs(np.linalg.det(affine)) < 1e-12:
        raise InputError(f"{path} has no valid voxel size or direction. Export it again.")
    return voxels, affine


def write_volume(path: Path, voxels: np.ndarray, affine: np.ndarray) -> None:
    """Write compressed NRRD or NIfTI, with a checksum that `is_unedited` looks for."""
    if path.name.lower().endswith(NIFTI_SUFFIXES):
        nifti = nibabel.Nifti1Image(voxels, affine)
        nifti.header.set_xyzt_units("mm")
        nifti.header["descrip"] = checksum(voxels.T)
        nifti.to_filename(path)
        return
    lps = LPS_TO_RAS @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    image = sitk.GetImageFromArray(voxels.T, isVector=False)
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    image.SetDirection((lps[:3, :3] / spacing).ravel().tolist())
    image.SetMetaData(CHECKSUM_KEY, checksum(voxels.T))
    sitk.WriteImage(image, str(path), useCompression=True, compressionLevel=1)


def is_unedited(path: Path) -> bool:
    """Whether `write_volume` wrote this file, and nobody has changed a voxel since."""
    try:
        voxels, _ = read_volume(path)
    except InputError:
        return False
    if path.name.lower().endswith(NIFTI_SUFFIXES):
        stored = _load_nifti(path).header["descrip"].item().decode(errors="replace")
    else:
        stored = nrrd.read_header(str(path)).get(CHECKSUM_KEY)
    return bool(stored == checksum(voxels.T))


def _read_by_format(path: Path) -> tuple[np.ndarray, np.ndarray]:
    name = path.name.lower()
    if name.endswith(NIFTI_SUFFIXES):  # SimpleITK reads no NIfTI-2, and pads a truncated file.
        return _read_nifti(path)
    if name.endswith(NRRD_SUFFIXES) and nrrd.read_header(str(path))["encoding"] in ("bzip2", "bz2"):
        return _read_bzip2_nrrd(path)
    image = sitk.ReadImage(
        str(path), imageIO="NrrdImageIO" if name.endswith(NRRD_SUFFIXES) else "MetaImageIO"
    )
    return from_simpleitk(image, path)


def from_simpleitk(image: sitk.Image, path: Path | str) -> tuple[np.ndarray, np.ndarray]:
    voxels = sitk.GetArrayFromImage(image).T
    _require_3d(path, voxels.shape, image.GetDimension() == voxels.ndim)
    lps = np.eye(4)
    lps[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    lps[:3, 3] = image.GetOrigin()
    return voxels, LPS_TO_RAS @ lps


def _load_nifti(path: Path) -> nibabel.Nifti1Image:
    nifti = nibabel.load(path, mmap=False)
    assert isinstance(nifti, nibabel.Nifti1Image)  # NIfTI-2 is a subclass.
    return nifti


def _read_nifti(path: Path) -> tuple[np.ndarray, np.ndarray]:
    nifti = nibabel.squeeze_image(_load_nifti(path))
    _require_3d(path, nifti.shape)
    unit = _NIFTI_UNIT_MM.get(nifti.header.get_xyzt_units()[0], 1.0)
    return np.asanyarray(nifti.dataobj), np.diag([unit, unit, unit, 1.0]) @ nifti.affine


def _read_bzip2_nrrd(path: Path) -> tuple[np.ndarray, np.ndarray]:
    voxels, header = nrrd.read(str(path))
    _require_3d(path, voxels.shape)
    affine = np.eye(4)
    axes = header.get("space directions", np.diag(header.get("spacings", np.ones(3))))
    affine[:3, :3] = np.transpose(axes)
    affine[:3, 3] = header.get("space origin", 0)
    return voxels, _NRRD_SPACE_TO_RAS.get(header.get("space", "").lower(), LPS_TO_RAS) @ affine


def _require_3d(path: Path | str, shape: tuple[int, ...], scalar: bool = True) -> None:
    if len(shape) != 3 or not scalar:
        raise InputError(
            f"{path} has the shape {shape}, not one value for each voxel of a 3D volume. "
            "Export a single 3D volume or label map."
        )
