"""Pyramidal slides of any size, in which one piece of tissue lies at many places."""

import math
from collections.abc import Collection
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile
from PIL import Image

TILE = 1024  # The side of a piece, and of the slide's tiles.
PIXEL_UM = 0.25
_GLASS = 245


def real_piece(data: Path) -> np.ndarray:
    """Four H&E tiles of one patient, in a margin of glass."""
    tiles = [np.array(Image.open(file)) for file in sorted(data.glob("tnbc/*01/images/*"))[:4]]
    tissue = np.vstack([np.hstack(tiles[:2]), np.hstack(tiles[2:])])[:896, :896]
    return np.pad(tissue, ((64, 64), (64, 64), (0, 0)), constant_values=_GLASS)


def in_an_ellipse(shape: tuple[int, int], share: float) -> set[tuple[int, int]]:
    """The places of a section that covers that share of a slide."""
    counts = np.divide(shape, TILE)
    places = np.argwhere(np.ones(counts.astype(int)))
    distances = np.linalg.norm((places + 0.5) / counts - 0.5, axis=1)
    return {(x, y) for x, y in places[distances**2 * math.pi < share].tolist()}


def write_slide(
    path: Path,
    piece: np.ndarray,
    shape: tuple[int, int],
    places: Collection[tuple[int, int]],
) -> None:
    """`places` are columns and rows of tiles. The levels are 1, 4 and 16 times as coarse."""
    path.parent.mkdir(parents=True, exist_ok=True)
    size = {f"PhysicalSize{axis}": PIXEL_UM for axis in "XY"}
    grid = [*np.ndindex(math.ceil(shape[1] / TILE), math.ceil(shape[0] / TILE))]
    with tifffile.TiffWriter(path, bigtiff=True, ome=True) as file:
        for step in (1, 4, 16):
            own = cv2.resize(piece, (TILE // step,) * 2, interpolation=cv2.INTER_AREA)
            blank, tissue = map(imagecodecs.zlib_encode, (np.full_like(own, _GLASS), own))
            file.write(
                (tissue if (x, y) in places else blank for y, x in grid),
                shape=(shape[1] // step, shape[0] // step, *piece.shape[2:]),
                dtype=piece.dtype,
                tile=own.shape[:2],
                compression="deflate",
                **({"subifds": 2, "metadata": size} if step == 1 else {"subfiletype": 1}),
            )
