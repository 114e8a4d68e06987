"""NRRD, NIfTI and MetaImage files as they are stored: voxels in (i, j, k) order and an affine."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from oncoseg.imaging.checksums import NOBODY, Maker, checksum, maker_in
from oncoseg.imaging.errors import InputError, reading_file
from oncoseg.imaging.formats.volumes.itk_files import from_simpleitk, open_metaimage
from oncoseg.imaging.formats.volumes.nifti_files import open_nifti, write_nifti
from oncoseg.imaging.formats.volumes.nrrd_files import open_nrrd, write_nrrd
from oncoseg.imaging.formats.volumes.volume import AIR_HU, Volume
from oncoseg.imaging.label_mapping import SegmentInfo

_OPENERS = {
    **dict.fromkeys((".seg.nrrd", ".nrrd", ".seg.nhdr", ".nhdr"), open_nrrd),
    **dict.fromkeys((".nii.gz", ".nii"), open_nifti),
    **dict.fromkeys((".mha", ".mhd"), open_metaimage),
}
SCAN_SUFFIXES = tuple(_OPENERS)


def is_volume_file(path: Path) -> bool:
    return path.name.lower().endswith(SCAN_SUFFIXES)


def open_volume(path: Path) -> Volume:
    with reading_file(path):
        volume = _opener(path)(path)
    if not np.isfinite(volume.affine).all() or abs(np.linalg.det(volume.affine)) < 1e-12:
        raise InputError(f"{path} has no valid voxel size or direction. Export it again.")
    return volume._replace(read=reading_file(path)(volume.read))


def write_volume(
    path: Path,
    voxels: np.ndarray,
    affine: np.ndarray,
    segment_infos: Sequence[SegmentInfo] = (),
    maker: Maker = NOBODY,
) -> None:
    """Write compressed NRRD or NIfTI, with the mark that `made_by` looks for."""
    content = np.ascontiguousarray(voxels.T)
    if _opener(path) is open_nifti:
        write_nifti(path, content.T, affine, maker.mark(checksum(content)))
    else:
        write_nrrd(path, content.T, affine, segment_infos, maker.mark(checksum(content)))


def made_by(path: Path) -> Maker | None:
    """None unless `write_volume` wrote this file, and nobody has changed a voxel since."""
    try:
        volume = open_volume(path)
        return maker_in(volume.mark, lambda: checksum(volume.read().T))
    except InputError:
        return None


def _opener(path: Path) -> Callable[[Path], Volume]:
    return next(opener for end, opener in _OPENERS.items() if path.name.lower().endswith(end))
