"""PNG, JPEG and TIFF files as (y, x, channel) pixels."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, ImageOps, PngImagePlugin

from oncoseg.transforms.checksums import CHECKSUM_KEY, checksum
from oncoseg.transforms.errors import InputError, reading_file

TIFF_SUFFIXES = (".ome.tiff", ".ome.tif", ".tiff", ".tif", ".svs")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", *TIFF_SUFFIXES)
MOST_PIXELS = 10**9
_UNIT_UM = {"nm": 1e-3, "mm": 1e3, "cm": 1e4, "inch": 25400.0} | dict.fromkeys(
    ("um", "micron", "microns", "\u00b5m", "\u03bcm", "\\u00B5m"), 1.0
)
_PRINT_RESOLUTION_UM = 15  # Coarser plain resolution tags, such as 300 dpi, describe paper.

Image.MAX_IMAGE_PIXELS = MOST_PIXELS  # Pillow's own limit refuses ordinary slides.


class Stored(NamedTuple):
    pixels: np.ndarray
    palette: np.ndarray | None = None  # If there is one, the pixels are its indices.
    pixel_size_um: tuple[float, float] | None = None
    note: str | None = None


def read_pixels(path: Path) -> Stored:
    """One channel or three, upright, and without alpha."""
    with reading_file(path):
        stored = _read_tiff(path) if _is_tiff(path) else _read_picture(path)
    pixels = np.atleast_3d(stored.pixels)
    pixels = pixels.astype(np.uint8) if pixels.dtype == bool else pixels
    return stored._replace(pixels=pixels.astype(pixels.dtype.newbyteorder("="), copy=False))


def write_pixels(path: Path, pixels: np.ndarray) -> None:
    """Write grey or colour pixels, with a checksum that `is_unedited` looks for."""
    pixels, note = np.ascontiguousarray(pixels), checksum(pixels)
    if _is_tiff(path):
        quick: dict[str, Any] = {
            "compression": "deflate",
            "compressionargs": {"level": 1},
            "maxworkers": 1,
        }
        tifffile.imwrite(path, pixels, description=note, metadata=None, **quick)
    else:
        text = PngImagePlugin.PngInfo()
        text.add_text(CHECKSUM_KEY, note)
        Image.fromarray(pixels).save(path, "PNG", pnginfo=text, compress_level=1)


def is_unedited(path: Path) -> bool:
    """Whether `write_pixels` wrote this file, and nobody has changed a pixel since."""
    try:
        stored = read_pixels(path)
    except InputError:
        return False
    return stored.note == checksum(stored.pixels)


def _is_tiff(path: Path) -> bool:
    return path.name.lower().endswith(TIFF_SUFFIXES)


def _read_picture(path: Path) -> Stored:
    with Image.open(path, formats=("PNG", "JPEG")) as picture:
        _require_sensible_size(path, *picture.size)
        note = picture.info.get(CHECKSUM_KEY)
        if picture.mode in ("RGB", "RGBA") and ";16" in str(picture.tile[0].args):
            pixels = imagecodecs.png_decode(path.read_bytes())  # Pillow keeps only 8 bits.
            return Stored(pixels[..., : 3 if pixels.shape[2] > 2 else 1])
        ImageOps.exif_transpose(picture, in_place=True)
        if picture.mode == "P":
            palette = np.reshape(picture.getpalette() or [], (-1, 3)).astype(np.uint8)
            return Stored(np.array(picture), palette)
        mode = {"RGBA": "RGB", "CMYK": "RGB", "LA": "L"}.get(picture.mode)
        return Stored(np.array(picture.convert(mode) if mode else picture), note=note)


def _read_tiff(path: Path) -> Stored:
    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        page: Any = series.keyframe
        sizes = dict(zip(series.axes, series.shape, strict=True))
        _require_sensible_size(path, sizes["X"], sizes["Y"])
        others = {axis: size for axis, size in sizes.items() if axis not in "YX" and size > 1}
        if len(others) > 1 or set(others) - set("SC") or others.get("C", 1) > 3:
            raise InputError(
                f"{path} holds several planes ({series.axes} {series.shape}), "
                "not one grey or colour image. Save the plane or projection to segment on its own."
            )
        order = np.argsort(["YX".find(axis) % 3 for axis in series.axes], stable=True)
        pixels = series.asarray().transpose(order).reshape(sizes["Y"], sizes["X"], -1)
        palette = page.colormap.T if page.photometric == tifffile.PHOTOMETRIC.PALETTE else None
        if pixels.shape[2] == 2 and "C" in others:
            pixels = np.pad(pixels, ((0, 0), (0, 0), (0, 1)))
        pixels = pixels[..., : 3 if pixels.shape[2] > 2 else 1]
        if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and not file.is_imagej:
            palette = np.arange(2**page.bitspersample)[::-1, None].astype(np.uint16)
        return Stored(pixels, palette, _pixel_size_um(file, page), page.description)


def _pixel_size_um(file: tifffile.TiffFile, page: Any) -> tuple[float, float] | None:
    if file.is_ome:
        given = dict(re.findall(r'PhysicalSize([XY](?:Unit)?)="([^"]*)"', page.description)[::-1])
        x, y = (
            float(given.get(axis, 0)) * _UNIT_UM.get(given.get(f"{axis}Unit", "um"), 0)
            for axis in "XY"
        )
    elif aperio := re.search(r"\|MPP = ([\d.]+)", page.description):
        x = y = float(aperio[1])
    else:
        named = (file.imagej_metadata or {}).get("unit")
        unit = _UNIT_UM.get(named or {2: "inch", 3: "cm"}.get(page.resolutionunit, ""), 0)
        x, y = (unit / dots if dots else 0 for dots in page.resolution)
        if named in (None, "inch", "cm") and max(x, y) > _PRINT_RESOLUTION_UM:
            return None
    return (x, y) if x > 0 and y > 0 else None


def _require_sensible_size(path: Path, width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise InputError(
            f"{path} claims {width} x {height} pixels, and the limit is {MOST_PIXELS:,}. "
            "Export a region, or a lower resolution."
        )
