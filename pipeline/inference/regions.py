"""Where to look: a mask for each scan, such as that of its lungs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from oncoseg.imaging import ImageSource, InputError, Segmentation
from oncoseg.imaging.geometry import bounding_box
from oncoseg.imaging.label_mapping import LabelMapping
from oncoseg.imaging.objects import find_objects
from oncoseg.pipeline.cohort.cases import Case, updated, used
from oncoseg.pipeline.cohort.files import list_files
from oncoseg.pipeline.config.task import Task
from oncoseg.pipeline.runtime.progress import listing
from oncoseg.transforms.ct.body import fill_slices


def with_regions(cases: Sequence[Case], source: Path, task: Task) -> list[Case]:
    """One file is every case's. A folder has one for each, under its case name."""
    if not source.exists():
        raise InputError(f"--region {source} does not exist. Check the path.")
    by_name: dict[str, set[Path]] = defaultdict(set)
    images = {case.image.resolve() for case in cases if not case.name.endswith("_region")}
    for file in list_files(source, task.formats.suffixes).files if source.is_dir() else ():
        is_mask = file.is_label or not file.series
        for name in file.names() if is_mask and file.path.resolve() not in images else ():
            by_name[name.removesuffix("_region")].add(file.path)
    masks = {path.resolve() for paths in (*by_name.values(), [source]) for path in paths}
    cases = [case for case in cases if case.image.resolve() not in masks]
    if not source.is_dir():
        return [replace(case, region=source) for case in cases]
    if unpaired := [case.name for case in used(cases) if len(by_name[case.name]) != 1]:
        raise InputError(
            f"--region {source} has no mask, or several, for {listing(unpaired)}. Give each case "
            f"one, named like {unpaired[0]}_region.nrrd."
        )
    return updated(cases, (replace(case, region=min(by_name[case.name])) for case in used(cases)))


def read_region(path: Path, image: ImageSource, task: Task) -> np.ndarray:
    inside = task.formats.read_mask(path, image, LabelMapping()).voxels != 0
    if not inside.any():
        raise InputError(f"--region {path} marks nothing, so nothing could be found. Check it.")
    return inside


def within(result: Segmentation, region: np.ndarray) -> Segmentation:
    """The lesions that reach into the region or touch it, each whole.

    A mask of the lungs often leaves the tumour out, as a hole or a dent, so none is cut by it.
    """
    voxels, region = result.voxels.copy(order="K"), region.copy(order="K")
    if extent := bounding_box(region):
        region[extent] = fill_slices(region[extent])
    for value in result.values():
        for found in find_objects(voxels == value):
            box, inside = found.with_margin(1, voxels.shape)
            if not (ndimage.maximum_filter(inside, 3) & region[box]).any():
                voxels[found.box][found.inside] = 0
    return result.with_voxels(voxels)
