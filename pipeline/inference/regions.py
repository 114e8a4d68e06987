"""Where to look: a mask of a scan, such as that of its lungs, or outlines on a 2D image."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from oncoseg.imaging import ImageSource, InputError, Segmentation
from oncoseg.imaging.formats.micrographs import outline_files
from oncoseg.imaging.formats.polygons import Region
from oncoseg.imaging.geometry import Shape, bounding_box
from oncoseg.imaging.label_mapping import LabelMapping
from oncoseg.imaging.measurements.stains import overview_shape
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
    is_drawn = task.formats.counts_objects
    by_name: dict[str, set[Path]] = defaultdict(set)
    images = {case.image.resolve() for case in cases if not case.name.endswith("_region")}
    for file in list_files(source, task.formats.suffixes).files if source.is_dir() else ():
        is_mask = file.is_outlines if is_drawn else file.is_label or not file.series
        for name in file.names() if is_mask and file.path.resolve() not in images else ():
            by_name[name.removesuffix("_region")].add(file.path)
    masks = {path.resolve() for paths in (*by_name.values(), [source]) for path in paths}
    cases = [case for case in cases if case.image.resolve() not in masks]
    if not source.is_dir():
        return [replace(case, region=source) for case in cases]
    paths = {case.name: by_name[case.name] or by_name[case.file_name] for case in used(cases)}
    if unpaired := [name for name, own in paths.items() if len(own) != 1]:
        raise InputError(
            f"--region {source} has no mask, or several, for {listing(unpaired)}. Give each case "
            f"one, named like {unpaired[0]}_region{'.geojson' if is_drawn else '.nrrd'}."
        )
    return updated(cases, (replace(case, region=min(paths[case.name])) for case in used(cases)))


def read_drawn_region(path: Path, shape: Shape) -> Region:
    if path.suffix.lower() not in outline_files.OUTLINE_SUFFIXES:
        raise InputError(f"--region {path} holds no outlines. Export it from QuPath as GeoJSON.")
    region, small = outline_files.read_region(path), overview_shape((*shape,))
    if not region.draw(small, step=np.divide(shape, small)).any():
        raise InputError(f"--region {path} has no annotation within its image. Check it.")
    return region


def read_region(path: Path, image: ImageSource, task: Task) -> np.ndarray | Region:
    if task.formats.counts_objects:
        return read_drawn_region(path, image.shape)
    inside = task.formats.read_mask(path, image, LabelMapping()).voxels != 0
    if not inside.any():
        raise InputError(f"--region {path} marks nothing, so nothing could be found. Check it.")
    return inside


def within(result: Segmentation, region: np.ndarray | Region) -> Segmentation:
    """The lesions that reach into a mask or touch it, or the objects centred in outlines.

    A mask of the lungs often leaves the tumour out, as a hole or a dent, so none is cut by it.
    """
    if isinstance(region, Region):
        runs = result.run_lengths()
        runs = runs.only(region.holds(runs.centres()))
        return replace(result.with_voxels(result.voxels * (runs.paint().T > 0)), instances=runs)
    voxels, region = result.voxels.copy(order="K"), region.copy(order="K")
    if extent := bounding_box(region):
        region[extent] = fill_slices(region[extent])
    for value in result.values():
        for found in find_objects(voxels == value):
            box, inside = found.with_margin(1, voxels.shape)
            if not (ndimage.maximum_filter(inside, 3) & region[box]).any():
                voxels[found.box][found.inside] = 0
    return result.with_voxels(voxels)
