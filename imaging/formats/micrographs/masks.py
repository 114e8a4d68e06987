"""A 2D mask of any kind as classes on its image's grid, with the numbers of its objects."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from oncoseg.imaging import InputError
from oncoseg.imaging.formats.micrographs import numbering
from oncoseg.imaging.formats.micrographs.frames import mask_planes
from oncoseg.imaging.formats.micrographs.image_files import IMAGE_SUFFIXES, read_pixels
from oncoseg.imaging.formats.micrographs.images import Micrograph, grey_if_it_is
from oncoseg.imaging.formats.micrographs.outline_files import OUTLINE_SUFFIXES, draw_outlines
from oncoseg.imaging.geometry import from_pixels, with_meta_of
from oncoseg.imaging.label_mapping import LabelMapping
from oncoseg.imaging.objects import label_components
from oncoseg.imaging.segmentation import IGNORED, WHITE, Segmentation, mark_ignored

INSTANCES = "_instances"  # Ends the name of a file of numbered objects.
_TURNED = "the image's tag turns it, and its mask is taken to be upright"
_MAX_RINGING = 24  # How far JPEG and resizing move a flat black or white.


def read_image_mask(
    path: str | Path, image: Micrograph, mapping: LabelMapping | None = None, *, instances: bool
) -> Segmentation:
    """A mask of classes. With `instances`, the file's values number the objects of one class.

    `path` may be a folder with a mask for each object, or a file of outlines.
    """
    path, mapping, white = Path(path), mapping or LabelMapping(), None
    numbers: np.ndarray | None
    notes: list[str] = []
    if path.is_dir():
        numbers = _stack(path, image, notes)
        classes, numbers = numbers > 0, numbers if instances else None
    elif path.suffix.lower() in OUTLINE_SUFFIXES:
        box, mapping_of_classes = (
            mask_planes(path, image, True).frame.box,
            None if instances else mapping,
        )
        shape = image.whole_shape if box else image.shape
        classes, numbers = draw_outlines(path, shape, mapping_of_classes, box)
        if _is_result(path):
            numbers = numbering.part_pieces(numbers)
    else:
        values = _read_values(path, image, instances, notes)
        if _is_result(path) and _is_on_or_off(values) and not mapping.wants(WHITE):
            values = values.clip(0, 1) if values.max() == WHITE else values
        else:
            white = mark_ignored(values, mapping, instances and _counts_up_to_white(path, values))
        numbers = _objects(path, image, values.clip(0)) if instances else None
        classes = values if numbers is None else np.where(values < 0, IGNORED, numbers > 0)
    if classes.max() > np.iinfo(np.int16).max:
        raise InputError(f"{path} holds the value {classes.max()}. Number classes from 1.")
    mask = with_meta_of(image.tensor, from_pixels(classes.astype(np.int16)))
    result = Segmentation(mask, file=path, notes=(*notes,), white=white)
    if numbers is None:
        return result
    numbers, ids = numbering.consecutive(numbers)
    return replace(result, instances=numbers.T, instance_ids=ids)


def _is_result(path: Path) -> bool:
    return path.stem.endswith(("_seg", "_seg.ome", INSTANCES, "_outlines", "_rois"))


def _is_on_or_off(values: np.ndarray) -> bool:
    return bool(values.max() == values.min(initial=values.max(), where=values > 0))


def _counts_up_to_white(path: Path, values: np.ndarray) -> bool:
    """Whether 255 is one more object: they are many, or their greys are spread out."""
    if values.max() != WHITE or path.stem.endswith(INSTANCES):
        return True
    others = np.flatnonzero(np.bincount(values.ravel())[1:WHITE]) + 1
    return bool(others.size and others[-1] > min(2 * others.size, 200))


def _objects(path: Path, image: Micrograph, values: np.ndarray) -> np.ndarray:
    beside = path.with_name(f"{path.stem.removesuffix('_seg')}{INSTANCES}.tif")
    if path.stem.endswith("_seg") and beside.is_file():
        return numbering.carry_over(_read_values(beside, image, True, []), values > 0)
    if values.min() > 0 and not _is_on_or_off(values):  # A pixel classifier counts classes from 1.
        values = values * (values != numbering.on_most_of_border(values))
    if path.stem.endswith(INSTANCES):
        return numbering.part_pieces(values)
    if _is_on_or_off(values):
        return label_components(values > 0)[0]
    return numbering.part_pieces(values) if numbering.reuses_numbers(values) else values


def _read_plane(path: Path, image: Micrograph, instances: bool, notes: list[str]) -> np.ndarray:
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


def _read_values(path: Path, image: Micrograph, instances: bool, notes: list[str]) -> np.ndarray:
    """Black and white, even with grey edges, gives 0 and 255. Each colour is a value of its own."""
    pixels = _read_plane(path, image, instances, notes)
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
    return (values > 0).astype(np.int32) if is_bright and _is_on_or_off(values) else values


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


def _stack(folder: Path, image: Micrograph, notes: list[str]) -> np.ndarray:
    files = (path for path in sorted(folder.iterdir()) if not path.name.startswith("."))
    numbers = np.zeros(image.shape[::-1], np.int32)
    for number, file in enumerate(f for f in files if f.name.lower().endswith(IMAGE_SUFFIXES)):
        plane = _read_plane(file, image, True, notes)
        plane = plane.max(axis=2) if plane.shape[2] > 1 else plane[..., 0]
        np.putmask(numbers, plane > plane.max() // 2, number + 1)
    return numbers
