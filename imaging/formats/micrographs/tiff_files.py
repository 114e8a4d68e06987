"""TIFF, with the planes, channels and pixel sizes of OME, ImageJ and Aperio."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import PHOTOMETRIC

from oncoseg.imaging import InputError
from oncoseg.imaging.formats.limits import require_within_limits
from oncoseg.imaging.formats.micrographs.ome import Ome, OmeImage
from oncoseg.imaging.formats.micrographs.stacks import Stack
from oncoseg.imaging.formats.micrographs.stored import Stored, split_alpha
from oncoseg.imaging.formats.planes import Planes
from oncoseg.imaging.geometry import Box, whole_box
from oncoseg.imaging.units import UNIT_SECONDS, UNIT_UM

_PRINT_RESOLUTION_UM = 15  # Coarser plain resolution tags, such as 300 dpi, describe paper.
_COLOURS = (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
_GREYS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE)
_SIDE_PICTURES = {"label", "macro", "thumbnail", "overview"}
_ONE_FILE: dict[str, Any] = {"is_mmstack": False, "is_ndtiff": False}
_MAX_SAMPLES = 16
_BYTES_AT_ONCE = 2**25


class _Tiff(Stack):
    """Plain pages, and series of one size outside OME, count as depth."""

    def __init__(
        self, file: tifffile.TiffFile, series: Sequence[Any], image: OmeImage | None
    ) -> None:
        self.file, self.series, self.image = file, series, image
        main, page = series[0], series[0].keyframe
        sizes = _sizes(main)
        self.shapes = [(own["X"], own["Y"]) for own in map(_sizes, main.levels)]
        self.time_count, count = sizes.get("T", 1), sizes.get("C", 1) * sizes.get("S", 1)
        self.depths = [n for axis, n in _axes(main) if axis not in "TYXCS"]
        self.depth = math.prod(self.depths) * len(series)
        self.bytes_a_pixel = main.dtype.itemsize * count
        self.name, self.pixel_size_um = main.name, _pixel_size_um(file, page, image)
        self.orientation = int(page.tags.valueof("Orientation", 1))
        self.is_tiled = page.is_tiled
        named = image.channels if image else (file.imagej_metadata or {}).get("Labels", ())
        is_named = len(named) == count and (image or "C" in sizes)
        self.channels = named if is_named else [""] * count * ("C" in sizes)
        self._arrays: dict[tuple[int, int], Any] = {}

    def seconds(self) -> Sequence[float]:
        if self.image:
            return self.image.seconds
        given = self.file.imagej_metadata or {}
        step = given.get("finterval", 0) * UNIT_SECONDS.get(given.get("tunit", "s"), 0)
        return [step * time for time in range(self.time_count)]

    def plane(self, time: int, z: int, level: int, box: Box) -> np.ndarray:
        number, *indices = map(int, np.unravel_index(z, (len(self.series), *self.depths)))
        series, depths = self.series[number].levels[level], iter(indices)
        axes, is_whole = [axis for axis, _ in _axes(series)], box == whole_box(self.shapes[level])
        kept = {"T": time, "X": box[0], "Y": box[1], "C": slice(None), "S": slice(None)}
        where = tuple(kept[axis] if axis in kept else next(depths) for axis in axes)
        if is_whole and self.time_count == math.prod(self.depths) == 1:
            pixels = _whole(series).asarray(buffersize=_BYTES_AT_ONCE)[where]
        else:
            pixels = self._array(number, level)[where]
        order = np.argsort(["YXCS".find(axis) for axis in axes if axis in "YXCS"], stable=True)
        pixels = pixels.transpose(order)
        return pixels.reshape(*pixels.shape[:2], -1)

    def stored(self, pixels: np.ndarray, chosen: Planes) -> Stored:
        page, alpha, palette = self.series[0].keyframe, None, None
        is_decoded = page.photometric != PHOTOMETRIC.YCBCR or page.compression in (6, 7, 33003)
        if page.photometric not in (*_COLOURS, *_GREYS) or not is_decoded:
            raise InputError(f"{chosen.path} is in {page.photometric.name} colour. Save it as RGB.")
        if "C" not in self.series[0].axes:
            if page.extrasamples:
                pixels, alpha = split_alpha(pixels, chosen)
            if page.photometric == PHOTOMETRIC.PALETTE:
                table = page.colormap.T
                palette = (table >> 8 if table.max() > 255 else table).astype(np.uint8)
        if page.photometric == PHOTOMETRIC.MINISWHITE and not self.file.is_imagej:
            pixels = ~pixels if pixels.dtype == bool else 2**page.bitspersample - 1 - pixels
        return (
            super()
            .stored(pixels, chosen)
            ._replace(palette=palette, alpha=alpha, orientation=self.orientation)
            ._replace(is_from_imagej=self.file.is_imagej)
        )

    def _array(self, number: int, level: int) -> Any:
        """It decodes only the tiles or strips that a slice of it needs."""
        import zarr

        if (number, level) not in self._arrays:
            series = _whole(self.series[number].levels[level])
            page = series.keyframe
            require_within_limits(self.file.filehandle.path, page.chunks, page.dtype.itemsize)
            is_picture = page.photometric in _COLOURS and page.dtype == np.uint8
            store = series.aszarr(level=0, fillvalue=255 * is_picture)
            self._arrays[number, level] = zarr.open_array(store, mode="r")
        return self._arrays[number, level]


@contextmanager
def open_tiff(path: Path) -> Iterator[Sequence[Stack]]:
    with _open(path) as (file, images):
        own = _specimens(file)
        if not file.is_ome:  # Smaller pages are thumbnails.
            main = max(own, key=lambda series: _sizes(series)["X"] * _sizes(series)["Y"])
            same = [series for series in own if series.shape == main.shape]
            yield [_Tiff(file, same, images[0] if images else None)]
            return
        images = images if len(images) == len(file.series) else images[:1] * len(file.series)
        described = zip_longest(file.series, images)
        yield [_Tiff(file, [series], image) for series, image in described if series in own]


@contextmanager
def _open(path: Path) -> Iterator[tuple[tifffile.TiffFile, list[OmeImage]]]:
    """This file alone, whatever others its header names."""
    with tifffile.TiffFile(path, **_ONE_FILE) as file:
        ome = Ome(file.ome_metadata, path.name) if file.ome_metadata else None
        if not ome or (ome.has_whole_images and not ome.is_linked):
            yield file, ome.images if ome else []
            return
    layout: Any = {"omexml": ome.own_xml()} if ome.has_whole_images else {"is_ome": False}
    with tifffile.TiffFile(path, **_ONE_FILE, **layout) as file:
        yield file, ome.images


def _specimens(file: tifffile.TiffFile) -> list[Any]:
    """The series that are no picture of a slide's label or outline."""
    own = [s for s in file.series if s.name.lower().removesuffix(" image") not in _SIDE_PICTURES]
    return own or [*file.series]


def _axes(series: Any) -> list[tuple[str, int]]:
    """tifffile saves a (y, x, channel) array that is not RGB as many narrow pages."""
    is_narrow = series.axes == "QYX" and series.shape[2] <= _MAX_SAMPLES < min(series.shape[:2])
    return [*zip("YXS" if is_narrow else series.axes, series.shape, strict=True)]


def _sizes(series: Any) -> dict[str, int]:
    return dict(_axes(series))


def _whole(series: Any) -> Any:
    """tifffile fills what a cut file lacks with zeros."""
    length, count = series.parent.filehandle.size, math.prod(series.keyframe.chunked)
    for page in series.pages[:1] if series.dataoffset else series.pages:
        if page is None or np.add(page.dataoffsets, page.databytecounts).max() > length:
            raise EOFError("it ends early")
        if series.keyframe.is_tiled and len(page.dataoffsets) < count:
            raise EOFError("it lacks tiles")
    return series


def _pixel_size_um(file: tifffile.TiffFile, page: Any, image: OmeImage | None) -> Any:
    if image:
        x, y = image.pixel_size_um
    elif page.is_svs:
        fields = (field.partition("=") for field in page.description.split("|"))
        given = {key.strip(): value for key, _, value in fields}
        x = y = float(given.get("MPP", "0").replace(",", "."))
    else:
        named = (file.imagej_metadata or {}).get("unit")
        unit = UNIT_UM.get(named or {2: "inch", 3: "cm"}.get(page.resolutionunit, ""), 0)
        x, y = (unit / dots if dots else 0 for dots in page.resolution)
        if named in (None, "inch", "cm") and max(x, y) > _PRINT_RESOLUTION_UM:
            return None
    return (x, y) if x > 0 and y > 0 else None
