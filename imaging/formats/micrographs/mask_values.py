"""The numbers that a mask's pixels stand for, however its program has stored them."""

import itertools
import threading
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from oncoseg.imaging import InputError
from oncoseg.imaging.formats.micrographs import numbering
from oncoseg.imaging.formats.micrographs.frames import mask_planes
from oncoseg.imaging.formats.micrographs.image_files import read_pixels
from oncoseg.imaging.formats.micrographs.images import Micrograph, grey_if_it_is
from oncoseg.imaging.geometry import box_between
from oncoseg.imaging.segmentation import WHITE

INSTANCES = "_instances"  # Ends the name of a file of numbered objects.
_TURNED = "the image's tag turns it, and its mask is taken to be upright"
_CENSUS_SIDE, _ONE_CENSUS = 2048, threading.Lock()
_CENSUSES: dict[Any, tuple[np.ndarray, int]] = {}  # Of the last mask.
_MAX_RINGING = 24  # How far JPEG and resizing move a flat black or white.


def read_plane(path: Path, image: Micrograph, instances: bool, notes: list[str]) -> np.ndarray:
    stored = read_pixels(chosen := mask_planes(path, image))
    pixels, alpha = stored.pixels, stored.alpha
    if stored.palette is not None:
        pixels = _with_black_first(pixels, stored.palette, instances)
    if alpha is not None and alpha.min() == 0 < alpha.max():  # Painted on a clear layer.
        painted = (alpha > alpha.max() // 2)[..., None]
        pixels = pixels * painted if (pixels * painted).any() else painted.astype(np.uint8)
    if image.orientation not in (1, stored.orientation):
        notes[:] = [_TURNED]
    own, wanted = pixels.shape[1::-1], image.shape
    if chosen.frame.box:
        own, wanted = stored.whole_shape, image.whole_shape
    if own != wanted:
        raise InputError(
            f"{path} is {own[0]} x {own[1]} pixels, but {image.name} is {wanted[0]} x {wanted[1]}. "
            "Pair the image with its own mask, at the same size."
        )
    return pixels if pixels.shape[2] == 1 else grey_if_it_is(pixels)


def _with_black_first(indices: np.ndarray, palette: np.ndarray, instances: bool) -> np.ndarray:
    """Black is the background, wherever a palette lists it, unless it only shows the objects."""
    used = np.unique(indices)
    black = [index for index in used.tolist() if not palette[index].any()]
    if len(black) != 1 or black[0] in (0, WHITE):  # ImageJ's inverting table shows 255 as black.
        return indices
    is_two_tone = len(used) == 2 and palette[used].min(axis=1).max() >= WHITE - _MAX_RINGING
    if not (numbering.on_most_of_border(indices[..., 0]) == black[0] if instances else is_two_tone):
        return indices
    return np.where(indices == black[0], 0, np.where(indices == 0, black[0], indices))


def read_values(path: Path, image: Micrograph, instances: bool, notes: list[str]) -> np.ndarray:
    """Black and white, even with grey edges, gives 0 and 255. Each colour is a value of its own."""
    pixels = read_plane(path, image, instances, notes)
    is_numbered, is_lossy = path.stem.endswith(INSTANCES), path.suffix.lower() in (".jpg", ".jpeg")
    if is_lossy or (not is_numbered and _is_black_and_white(pixels)):
        return (pixels.max(axis=2) > WHITE // 2).astype(np.int32) * WHITE
    if pixels.dtype.kind not in "ui" and (pixels % 1).any() or pixels.min() < 0:  # noqa: RUF021
        raise InputError(
            f"{path} is not a mask: its values are not all whole numbers from 0 up. "
            "Check that the image and the mask are not swapped."
        )
    values = pixels.astype(np.int64) @ 256 ** np.arange(pixels.shape[2])
    is_bright = values.max() == 2**16 - 1 or (pixels.shape[2] > 1 and values.max() >= WHITE)
    return (values > 0).astype(np.int32) if is_bright and is_on_or_off(values) else values


def _is_black_and_white(pixels: np.ndarray) -> bool:
    """Whether any greys only line the edges of white. Numbered objects fill areas with them."""
    if pixels.dtype != np.uint8 or pixels.shape[2] > 1 or pixels.max() < WHITE - _MAX_RINGING:
        return False
    plane = pixels[..., 0]
    grey = (plane > _MAX_RINGING) & (plane < WHITE - _MAX_RINGING)
    grey = grey if grey.any() else (plane > 0) & (plane <= _MAX_RINGING)
    if not grey.any():
        return True
    is_flat = ndimage.maximum_filter(plane, 3) == ndimage.minimum_filter(plane, 3)
    return bool(np.count_nonzero(is_flat & grey) < np.count_nonzero(grey) / 10)


def is_on_or_off(values: np.ndarray) -> bool:
    return bool(values.max() == values.min(initial=values.max(), where=values > 0))


def census(path: Path, image: Micrograph, instances: bool) -> tuple[np.ndarray, int]:
    """The values in all of a slide's mask, in rising order, and the place of the commonest."""
    key = (path, path.stat().st_mtime_ns, image.frame._replace(bounds=()), image.plane, instances)
    with _ONE_CENSUS:  # Each block of the slide asks.
        if key not in _CENSUSES:
            _CENSUSES.clear()
            _CENSUSES[key] = _count(path, image, instances)
        return _CENSUSES[key]


def _count(path: Path, image: Micrograph, instances: bool) -> tuple[np.ndarray, int]:
    areas: Counter[int] = Counter()
    for start in itertools.product(*(range(0, side, _CENSUS_SIDE) for side in image.whole_shape)):
        box = box_between(
            np.array(start), np.minimum(np.add(start, _CENSUS_SIDE), image.whole_shape)
        )
        block = replace(image, frame=image.frame.within(box))
        values = read_values(path, block, instances, []).ravel()
        starts = np.r_[0, np.flatnonzero(values[1:] != values[:-1]) + 1]
        own, inverse = np.unique(values[starts], return_inverse=True)
        sizes = np.bincount(inverse, np.diff(starts, append=len(values)))
        areas.update(dict(zip(own.tolist(), sizes.tolist(), strict=True)))
    known = sorted(areas)
    return np.array(known), known.index(areas.most_common(1)[0][0])
