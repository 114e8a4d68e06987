"""MetaImage files, and images that are in SimpleITK already."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from isal import isal_zlib

from oncoseg.imaging.formats.limits import require_within_limits
from oncoseg.imaging.formats.volumes.volume import Volume, rescaled, three_sides
from oncoseg.imaging.geometry import LPS_TO_RAS

_BYTES_AT_ONCE = 2**14  # They unpack to 17 MB at most.
_ZLIB_OR_GZIP = 47


def from_simpleitk(image: sitk.Image, name: str) -> Volume:
    shape = _shape(name, image, image.GetNumberOfComponentsPerPixel())
    return Volume(shape, _affine(image), lambda: _voxels(image, shape))


def open_metaimage(path: Path) -> Volume:
    reader = sitk.ImageFileReader()
    reader.SetImageIO("MetaImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    bytes_each = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
    require_within_limits(path, reader.GetSize(), bytes_each)
    shape = _shape(path, reader, reader.GetNumberOfComponents())
    fields, offset = _read_fields(path)

    def read() -> np.ndarray:
        if fields.get("CompressedData", "").lower() == "true":
            source, size = fields["ElementDataFile"], math.prod(shape) * bytes_each
            is_attached = source.upper() == "LOCAL"
            _check_stream(path if is_attached else path.parent / source, offset * is_attached, size)
        slope, intercept = (  # ITK ignores them.
            float(fields.get(f"ElementToIntensityFunction{name}", default))
            for name, default in (("Slope", 1), ("Offset", 0))
        )
        return rescaled(_voxels(reader.Execute(), shape), slope, intercept)

    has_position = bool(fields.keys() & {"Offset", "Position", "Origin"})
    has_spacing = bool(fields.keys() & {"ElementSpacing", "ElementSize"})
    return Volume(shape, _affine(reader), read, has_position, has_spacing)


def _shape(name: object, image: Any, components: int) -> tuple[int, ...]:
    return three_sides(name, (*image.GetSize(), *[components] * (components > 1)))


def _voxels(image: sitk.Image, shape: tuple[int, ...]) -> np.ndarray:
    return sitk.GetArrayFromImage(image).reshape(shape[::-1]).T


def _affine(image: Any) -> np.ndarray:
    axes = np.reshape(image.GetDirection(), (image.GetDimension(), -1)) * image.GetSpacing()
    lps = np.eye(4)
    lps[:3, :3], lps[:3, 3] = axes[:3, :3], image.GetOrigin()[:3]
    return LPS_TO_RAS @ lps


def _read_fields(path: Path) -> tuple[dict[str, str], int]:
    """And where attached data starts. The format puts ElementDataFile last."""
    fields: dict[str, str] = {}
    with path.open("rb") as file:
        while "ElementDataFile" not in fields and (line := file.readline(2**16)):
            key, _, value = line.decode(errors="replace").partition("=")
            fields[key.strip()] = value.strip()
        return fields, file.tell()


def _check_stream(path: Path, offset: int, size: int) -> None:
    """ITK returns whatever it could unpack of a damaged one."""
    unpacker = isal_zlib.decompressobj(_ZLIB_OR_GZIP)
    with path.open("rb") as file:
        file.seek(offset)
        for part in iter(partial(file.read, _BYTES_AT_ONCE), b""):
            size -= len(unpacker.decompress(part))
            if size < 0 or unpacker.eof:
                break
    if size or not unpacker.eof:
        raise ValueError("its data is not of the size that its header says")
