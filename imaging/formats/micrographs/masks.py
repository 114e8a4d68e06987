"""A 2D mask of any kind as classes on its image's grid, with the numbers of its objects."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from oncoseg.imaging import InputError
from oncoseg.imaging.formats.micrographs import numbering
from oncoseg.imaging.formats.micrographs.frames import mask_planes
from oncoseg.imaging.formats.micrographs.image_files import IMAGE_SUFFIXES
from oncoseg.imaging.formats.micrographs.images import Micrograph
from oncoseg.imaging.formats.micrographs.mask_values import (
    INSTANCES,
    census,
    is_on_or_off,
    read_plane,
    read_values,
)
from oncoseg.imaging.formats.micrographs.outline_files import OUTLINE_SUFFIXES, draw_outlines
from oncoseg.imaging.geometry import from_pixels, with_meta_of
from oncoseg.imaging.label_mapping import LabelMapping
from oncoseg.imaging.objects import label_components
from oncoseg.imaging.segmentation import IGNORED, WHITE, Segmentation, WhiteMeaning, mark_ignored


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
    elif mask_planes(path, image).frame.box and not _is_slide_result(path):
        values, numbers, white = _read_block(path, image, mapping, instances)
        classes = values if numbers is None else np.where(values < 0, IGNORED, numbers > 0)
    else:
        values = read_values(path, image, instances, notes)
        if _is_result(path) and is_on_or_off(values) and not mapping.wants(WHITE):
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


def _read_block(
    path: Path, image: Micrograph, mapping: LabelMapping, instances: bool
) -> tuple[np.ndarray, np.ndarray | None, WhiteMeaning]:
    """Of a slide. What a value means depends on the whole mask, not on this block."""
    known, commonest = census(path, image, instances)
    meanings = known.copy()
    white = mark_ignored(meanings, mapping, instances and _counts_up_to_white(path, known))
    if instances and known[0] > 0 and len(known) > 1:  # A pixel classifier counts classes from 1.
        meanings[commonest] = 0
    values = meanings[np.searchsorted(known, read_values(path, image, instances, []))]
    if not instances:
        return values, None, white
    if is_on_or_off(meanings):
        return values, label_components(values > 0)[0], white
    return values, numbering.part_pieces(values.clip(0)), white


def _is_slide_result(path: Path) -> bool:
    """oncoseg's own files of a slide, whose values mean the same in every block."""
    return path.stem.endswith("_seg.ome") or bool(_numbers_beside(path))


def _is_result(path: Path) -> bool:
    return path.stem.endswith(("_seg", "_seg.ome", INSTANCES, "_outlines", "_rois"))


def _counts_up_to_white(path: Path, values: np.ndarray) -> bool:
    """Whether 255 is one more object: they are many, or their greys are spread out."""
    if values.max() != WHITE or path.stem.endswith(INSTANCES):
        return True
    others = np.flatnonzero(np.bincount(values.ravel())[1:WHITE]) + 1
    return bool(others.size and others[-1] > min(2 * others.size, 200))


def _numbers_beside(path: Path) -> Path | None:
    beside = path.with_name(f"{path.stem.removesuffix('_seg')}{INSTANCES}.tif")
    return beside if path.stem.endswith("_seg") and beside.is_file() else None


def _objects(path: Path, image: Micrograph, values: np.ndarray) -> np.ndarray:
    if beside := _numbers_beside(path):
        return numbering.carry_over(read_values(beside, image, True, []), values > 0)
    if values.min() > 0 and not is_on_or_off(values):  # A pixel classifier counts classes from 1.
        values = values * (values != numbering.on_most_of_border(values))
    if path.stem.endswith(INSTANCES):
        return numbering.part_pieces(values)
    if is_on_or_off(values):
        return label_components(values > 0)[0]
    return numbering.part_pieces(values) if numbering.reuses_numbers(values) else values


def _stack(folder: Path, image: Micrograph, notes: list[str]) -> np.ndarray:
    files = (path for path in sorted(folder.iterdir()) if not path.name.startswith("."))
    numbers = np.zeros(image.shape[::-1], np.int32)
    for number, file in enumerate(f for f in files if f.name.lower().endswith(IMAGE_SUFFIXES)):
        plane = read_plane(file, image, True, notes)
        plane = plane.max(axis=2) if plane.shape[2] > 1 else plane[..., 0]
        np.putmask(numbers, plane > plane.max() // 2, number + 1)
    return numbers
