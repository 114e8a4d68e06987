"""A slide's mask as a pyramidal OME-TIFF, written a row of tiles at a time."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from isal import isal_zlib

from oncoseg.imaging.checksums import Maker, checksum_of_parts, maker_in
from oncoseg.imaging.geometry import Shape

SUFFIX = ".ome.tif"
_TILE = 512


def write_pyramid(
    path: Path,
    paint: Callable[[np.ndarray, np.ndarray], np.ndarray | None],
    shape: Shape,
    kind: np.dtype,
    pixel_size_um: Any,
    maker: Maker,
) -> None:
    """`paint` gives the pixels at some y and x of the finest level, or None if all are 0."""
    blank = isal_zlib.compress(np.zeros((_TILE, _TILE), kind).data, 1)

    def tiles(width: int, height: int) -> Iterator[bytes]:
        x = (np.arange(width) + 0.5) * shape[0] / width
        y = (np.arange(height) + 0.5) * shape[1] / height
        for top in range(0, height, _TILE):
            band = paint(y[top : top + _TILE], x)
            for left in range(0, width, _TILE):
                if band is None or not (part := band[:, left : left + _TILE]).any():
                    yield blank
                else:
                    tile = np.pad(part.astype(kind), [(0, _TILE - side) for side in part.shape])
                    yield isal_zlib.compress(tile.data, 1)

    count = max(math.ceil(math.log2(max(shape) / _TILE)), 0)
    sizes = zip(("PhysicalSizeX", "PhysicalSizeY"), pixel_size_um or (), strict=False)
    first: Any = {"subifds": count, "metadata": {"axes": "YX", **dict(sizes)}}
    with tifffile.TiffWriter(path, bigtiff=True, ome=True) as file:
        for level in range(count + 1):
            width, height = (math.ceil(side / 2**level) for side in shape)
            own = {"subfiletype": 1, "metadata": None} if level else first
            layout: Any = {"shape": (height, width), "dtype": kind, "tile": (_TILE, _TILE)}
            file.write(tiles(width, height), compression="deflate", **layout, **own)
    with tifffile.TiffFile(path, mode="r+") as written:
        written.pages.first.tags["Software"].overwrite(maker.mark(_checksum(written)))


def made_by(path: Path) -> Maker | None:
    """None unless this module wrote the file, and nobody has changed it."""
    try:
        with tifffile.TiffFile(path) as file:
            return maker_in(file.pages.first.software, lambda: _checksum(file))
    except ValueError, OSError, IndexError:
        return None


def _checksum(file: tifffile.TiffFile) -> str:
    page = file.pages.first
    tiles: Any = file.filehandle.read_segments(
        page.dataoffsets, page.databytecounts, buffersize=2**24
    )
    return checksum_of_parts(tile or b"" for tile, _ in tiles)
