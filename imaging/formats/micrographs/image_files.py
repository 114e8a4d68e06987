"""Image files as (y, x, channel) pixels."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

import imagecodecs
import numpy as np
import tifffile
from isal import isal_zlib
from PIL import ExifTags, Image, PngImagePlugin

from oncoseg.imaging import checksums
from oncoseg.imaging.checksums import CHECKSUM_KEY, NOBODY, Maker
from oncoseg.imaging.errors import InputError, reading_file
from oncoseg.imaging.formats.limits import MAX_PIXELS, require_within_limits
from oncoseg.imaging.formats.micrographs.microscopes import OPENERS
from oncoseg.imaging.formats.micrographs.stacks import Stack, chosen_stack
from oncoseg.imaging.formats.micrographs.stored import Stored, choose_channel
from oncoseg.imaging.formats.micrographs.tiff_files import open_tiff
from oncoseg.imaging.formats.planes import Planes
from oncoseg.imaging.run_lengths import RunLengthLabels

TIFF_SUFFIXES = (".ome.tiff", ".ome.tif", ".tiff", ".tif", ".svs")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", *TIFF_SUFFIXES, *OPENERS)
_PIXELS_AT_ONCE = 2**23
_QUICK_TIFF: dict[str, Any] = {
    "compression": "deflate",
    "compressionargs": {"level": 1},
    "maxworkers": 1,
    "metadata": None,
}

_PILLOWS_LIMIT = threading.Lock()


def read_pixels(chosen: Planes) -> Stored:
    """One channel or three, and upright."""
    if is_picture(chosen.path):
        with reading_file(chosen.path):
            return as_native(_picture_part(chosen) if chosen.frame.box else _read_picture(chosen))
    with reading_file(chosen.path), open_stacks(chosen.path) as stacks:
        return as_native(chosen_stack(stacks, chosen).read(chosen))


def open_stacks(path: Path) -> AbstractContextManager[Sequence[Stack]]:
    """A stack for each position, of any format but PNG and JPEG."""
    return open_tiff(path) if _is_tiff(path) else OPENERS[path.suffix.lower()](path)


def as_native(stored: Stored) -> Stored:
    pixels = stored.pixels.astype(np.uint8) if stored.pixels.dtype == bool else stored.pixels
    pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    return stored._replace(pixels=pixels).upright()


def count_pixels(chosen: Planes) -> int:
    if box := chosen.frame.box:
        return math.prod(side.stop - side.start for side in box)
    with reading_file(chosen.path):
        if is_picture(chosen.path):
            with _open_picture(chosen.path) as picture:
                return math.prod(picture.size)
        with open_stacks(chosen.path) as stacks:
            return math.prod(chosen_stack(stacks, chosen).shapes[0])


def is_picture(path: Path) -> bool:
    return not (_is_tiff(path) or path.suffix.lower() in OPENERS)


def write_pixels(path: Path, pixels: np.ndarray, maker: Maker = NOBODY) -> None:
    """Write grey or colour pixels, with the mark that `made_by` looks for."""
    pixels = np.ascontiguousarray(pixels)
    note = maker.mark(checksums.checksum(pixels))
    if _is_tiff(path):
        tifffile.imwrite(path, pixels, description=note, **_QUICK_TIFF)
    else:
        text = PngImagePlugin.PngInfo()
        text.add_text(CHECKSUM_KEY, note)
        Image.fromarray(pixels).save(path, "PNG", pnginfo=text, compress_level=1)


def write_numbers(path: Path, runs: RunLengthLabels, shown: Sequence[int], maker: Maker) -> None:
    """Like `write_pixels`, but a strip at a time. `shown` has the number to give each object."""
    kind = np.uint16 if max(shown, default=0) < 2**16 else np.uint32
    rows = _rows_at_once(runs.shape[1])
    runs = replace(runs, number=np.array([0, *shown], np.int32)[runs.number])

    def strips() -> Iterator[np.ndarray]:
        tops = range(0, runs.shape[0], rows)
        return (runs.paint(slice(top, top + rows)).astype(kind) for top in tops)

    tifffile.imwrite(
        path,
        (isal_zlib.compress(strip.data, 1) for strip in strips()),
        shape=runs.shape,
        dtype=kind,
        rowsperstrip=rows,
        description=maker.mark(checksums.checksum_of_parts(strips())),
        **_QUICK_TIFF,
    )


def made_by(path: Path) -> Maker | None:
    """None unless this module wrote the file, and nobody has changed a pixel since."""
    try:
        with reading_file(path):
            return checksums.maker_in(
                _read_mark(path), lambda: checksums.checksum(read_pixels(Planes(path)).pixels)
            )
    except InputError:
        return None


def _read_mark(path: Path) -> str | None:
    if _is_tiff(path):
        with tifffile.TiffFile(path) as file:
            return file.pages.first.description
    with _open_picture(path) as picture:
        return picture.info.get(CHECKSUM_KEY)


def _is_tiff(path: Path) -> bool:
    return path.name.lower().endswith(TIFF_SUFFIXES)


def _rows_at_once(width: int) -> int:
    return _PIXELS_AT_ONCE // width + 1


def _open_picture(path: Path) -> Any:
    """Pillow's own limit refuses ordinary slides. The user's program gets it back."""
    with _PILLOWS_LIMIT, patch.object(Image, "MAX_IMAGE_PIXELS", MAX_PIXELS):
        return Image.open(path, formats=("PNG", "JPEG"))


def _read_picture(chosen: Planes) -> Stored:
    with _open_picture(chosen.path) as picture:
        depth = len(picture.getbands()) * (2 if ";16" in str(picture.tile[0].args) else 1)
        require_within_limits(chosen.path, picture.size, depth, MAX_PIXELS)
        palette = None
        if picture.format == "PNG" and picture.mode in ("RGB", "RGBA", "LA"):
            # Pillow keeps only 8 bits, and needs three times the memory.
            pixels, exif = imagecodecs.png_decode(chosen.path.read_bytes()), Image.Exif()
            exif.load(picture.info.get("exif", b""))
        else:
            if picture.mode == "P":
                palette = np.reshape(picture.getpalette() or [], (-1, 3)).astype(np.uint8)
            pixels, exif = _copy_in_strips(picture), picture.getexif()
    # A PNG's last sample is always alpha, unless the user says otherwise.
    has_alpha = pixels.shape[2] in (2, 4) and chosen.channel != str(pixels.shape[2])
    colours, alpha = (pixels[..., :-1], pixels[..., -1]) if has_alpha else (pixels, None)
    orientation = exif.get(ExifTags.Base.Orientation, 1)
    return choose_channel(colours, chosen)._replace(
        palette=palette, alpha=alpha, orientation=orientation
    )


def _picture_part(chosen: Planes) -> Stored:
    """Of a slide's mask."""
    whole = _last_picture(chosen.path, chosen.path.stat().st_mtime_ns)
    box = (chosen.frame.box or ())[::-1]
    alpha = None if whole.alpha is None else whole.alpha[box]
    shape = whole.pixels.shape[1::-1]
    return Stored(whole.pixels[box], whole.channel_count, whole.palette, alpha, whole_shape=shape)


@lru_cache(maxsize=1)
def _last_picture(path: Path, _changed: int) -> Stored:
    return _read_picture(Planes(path)).upright()


def _copy_in_strips(picture: Image.Image) -> np.ndarray:
    """NumPy would make two whole copies on the way."""
    (width, height), pixels = picture.size, None
    for top in range(0, height, rows := _rows_at_once(width)):
        part = picture.crop((0, top, width, min(top + rows, height)))
        strip = np.atleast_3d(np.asarray(part.convert("RGB") if part.mode == "CMYK" else part))
        pixels = np.empty((height, *strip.shape[1:]), strip.dtype) if pixels is None else pixels
        pixels[top : top + rows] = strip
    assert pixels is not None
    return pixels
