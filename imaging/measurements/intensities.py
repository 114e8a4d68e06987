"""What an image shows within its objects, and how much of it is tissue."""

import math
from typing import Any

import numpy as np

from oncoseg.imaging import Row
from oncoseg.imaging.formats.micrographs.images import Micrograph
from oncoseg.imaging.formats.polygons import Region
from oncoseg.imaging.geometry import Shape, pixels_of
from oncoseg.imaging.measurements import stains
from oncoseg.imaging.run_lengths import RunLengthLabels

_TISSUE_PIXEL_UM = 5


def mean_intensities(image: Micrograph, runs: RunLengthLabels) -> dict[str, np.ndarray]:
    """Columns with each object's mean: of the image, of each channel, and of each stain."""
    pixels, colours = pixels_of(image.tensor), image.colours
    names = [f"mean_intensity_{name}" for name in image.channel_names]
    stain = "none" if colours is None else image.stain or stains.find_stain(colours)
    columns = {}
    if colours is not None and stain != "none":
        names += [f"mean_{name}" for name in stains.STAINS[stain]]
        white = image.white or stains.white_of(colours)
        means = runs.mean_values(
            colours[None], lambda own: np.hstack([own, stains.stain_amounts(own, stain, white)])
        )
        columns = dict(zip(names, means.T, strict=True))
    elif image.channels is not None:
        columns = dict(zip(names, runs.mean_values(image.channels[None]).T, strict=True))
    is_known = colours is not None and pixels.shape[2] == 3
    own = np.array([*columns.values()][:3]) if is_known else runs.mean_values(pixels[None]).T
    return {"mean_intensity": own.sum(axis=0) / image.channel_count} | columns


def tissue_of(
    colours: np.ndarray | None, shape: Shape, pixel_size_um: Any, region: Region | None = None
) -> np.ndarray:
    """A small (y, x) map of an image of that `shape`. Unless it is stained, all is tissue."""
    pixel_um = math.sqrt(math.prod(pixel_size_um)) if pixel_size_um else None
    small = stains.overview_shape((*shape,), _TISSUE_PIXEL_UM / pixel_um if pixel_um else 1)
    steps = np.divide(shape, small)
    if colours is not None and stains.is_stained(colours):
        tissue = stains.tissue_map(stains.shrunk(colours, small), pixel_um and pixel_um * steps[0])
    else:
        tissue = np.ones(small[::-1], bool)
    return tissue & region.draw(small, step=steps).T if region else tissue


def density(count: int, tissue: np.ndarray, shape: Shape, pixel_size_um: Any) -> Row:
    """For `cases.csv`."""
    if not pixel_size_um:
        return {}
    area = float(tissue.mean()) * math.prod(shape) * math.prod(pixel_size_um) / 1e6
    return {"tissue_mm2": area, "objects_per_mm2": count / area if area else None}


def image_density(image: Micrograph, count: int, region: Region | None) -> Row:
    if not (size := image.pixel_size_um):
        return {}
    return density(count, tissue_of(image.colours, image.shape, size, region), image.shape, size)
