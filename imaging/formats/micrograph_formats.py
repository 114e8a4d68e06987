"""2D images and their masks: PNG, JPEG, TIFF, microscopes' files, GeoJSON and ImageJ's ROIs."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from monai.data import MetaTensor

from oncoseg.imaging import InputError, Row, Segmentation
from oncoseg.imaging.checksums import Maker
from oncoseg.imaging.formats.interface import Formats
from oncoseg.imaging.formats.micrographs import image_files, outline_files, outlines, pyramids
from oncoseg.imaging.formats.micrographs.frames import list_frames
from oncoseg.imaging.formats.micrographs.images import Micrograph, as_image, read_image
from oncoseg.imaging.formats.micrographs.mask_values import INSTANCES
from oncoseg.imaging.formats.micrographs.masks import read_image_mask
from oncoseg.imaging.formats.micrographs.stored import choose_channel, split_alpha
from oncoseg.imaging.formats.planes import Planes
from oncoseg.imaging.geometry import pixels_of
from oncoseg.imaging.label_mapping import LabelMapping, Segment
from oncoseg.imaging.labels import Labels
from oncoseg.imaging.segmentation import WHITE

_BYTES_A_PIXEL = 60


def is_white(labels: Labels) -> bool:
    """A mask of a single label is white, so that any viewer shows it."""
    return [own[0] for own in labels.values()] == [1]


class MicrographFormats(Formats[Micrograph]):
    """`noun` names an object in outlines, where QuPath takes it for a `qupath_type`."""

    suffixes = image_files.IMAGE_SUFFIXES
    counts_objects = True
    read_image = staticmethod(read_image)
    list_frames = staticmethod(list_frames)

    def __init__(self, noun: str, *, has_instances: bool, qupath_type: str = "annotation") -> None:
        self.noun, self.has_instances, self.qupath_type = noun, has_instances, qupath_type
        self.output_suffixes = {"png": (".png", ".tif")}
        numbered = [f"{INSTANCES}.tif"] * has_instances
        self.object_endings = ("_outlines.geojson", "_rois.zip", *numbered)

    def bytes_needed(self, source: Path | Planes) -> int:
        return _BYTES_A_PIXEL * image_files.count_pixels(Planes.of(source))

    def from_memory(
        self, image: Any, spacing: Sequence[float] | None, channel: str | None
    ) -> Micrograph:
        pixels = np.array(image if isinstance(image, np.ndarray) else sitk.GetArrayFromImage(image))
        is_picture = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= min(pixels.shape))
        if not is_picture or (spacing is not None and (len(spacing) != 2 or min(spacing) <= 0)):
            raise InputError(
                f"The image has the shape {pixels.shape} and the spacing {spacing}. Give (y, x) or "
                "(y, x, channel) pixels, and spacing=(x, y) in micrometres if you know it."
            )
        chosen = Planes(Path("The image"), channel)
        stored = choose_channel(split_alpha(np.atleast_3d(pixels), chosen)[0], chosen)
        size = None if spacing is None else (spacing[0], spacing[1])
        return as_image(stored._replace(pixel_size_um=size), chosen)

    def as_array(self, mask: MetaTensor) -> np.ndarray:
        return pixels_of(mask)[..., 0]

    def read_mask(self, path: Path, image: Micrograph, mapping: LabelMapping) -> Segmentation:
        return read_image_mask(path, image, mapping, instances=self.has_instances)

    def named_segments(self, path: Path) -> Sequence[Segment]:
        """Nuclei of any class are nuclei."""
        is_named = path.suffix.lower() in outline_files.OUTLINE_SUFFIXES and not self.has_instances
        return outline_files.named_segments(path) if is_named else ()

    def write(
        self, path: Path, values: MetaTensor, image: Micrograph, maker: Maker, labels: Labels
    ) -> None:
        pixels = self.as_array(values)
        image_files.write_pixels(path, pixels * WHITE if is_white(labels) else pixels, maker)

    def write_objects(
        self, paths: Sequence[Path], result: Segmentation, rows: Sequence[Row], labels: Labels
    ) -> None:
        runs, maker = result.run_lengths(), result.maker
        rings = outlines.trace(runs)
        groups = {name: v[0] for name, v in labels.items() if v[0] < 256 and labels != {name: [1]}}
        for path in paths:
            if path.suffix == ".geojson":
                self.write_outlines(path, zip(rings, rows, strict=True), maker)
            elif path.suffix == ".zip":
                outlines.write_rois(path, rings, rows, self.noun, groups, maker)
            else:
                image_files.write_numbers(path, runs, [row["object"] for row in rows], maker)

    def write_outlines(
        self, path: Path, objects: Iterable[tuple[outlines.Pieces, Row]], maker: Maker
    ) -> None:
        outlines.write_geojson(path, objects, self.noun, self.qupath_type, maker)

    def made_by(self, path: Path) -> Maker | None:
        if path.name.endswith(pyramids.SUFFIX) and (maker := pyramids.made_by(path)):
            return maker
        is_image = path.name.lower().endswith(self.suffixes)
        return (image_files if is_image else outlines).made_by(path)
