"""The files of Nikon's, Zeiss's and Leica's microscopes, and the slides that OpenSlide reads."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from oncoseg.imaging import InputError
from oncoseg.imaging.formats.micrographs.stacks import Stack
from oncoseg.imaging.geometry import Box

_WAVELENGTHS = "\u03bb\u039b"  # Leica's axes of emission and excitation.
_LEICA_TILES = "MN"


def _side_by_side(channels: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.atleast_3d(own) for own in channels], axis=2)


def _names(names: Sequence[str], samples: int) -> list[str]:
    """A colour camera's only channel is a picture."""
    if samples == 1:
        return [*names]
    return [f"{name} {n + 1}" for name in names for n in range(samples)] if names[1:] else []


def _refuse_other_axes(path: Path, sizes: dict[str, int], known: str) -> None:
    if others := [axis for axis in sizes if axis not in known]:
        raise InputError(
            f"{path} has the axis {others[0]}, which is not time, depth, position or channel. "
            "Process it in its own program first."
        )


class _Nd2(Stack):
    def __init__(self, file: Any, position: int) -> None:
        self.file, sizes = file, file.sizes
        self.shapes, samples = [(sizes["X"], sizes["Y"])], sizes.get("S", 1)
        self.time_count, self.depth = sizes.get("T", 1), sizes.get("Z", 1)
        self.bytes_a_pixel = file.dtype.itemsize * sizes.get("C", 1) * samples
        self.position, channels = position, file.metadata.channels
        self.channels = _names([own.channel.name for own in channels], samples)
        if all(channels[0].volume.axesCalibrated[:2]):
            self.pixel_size_um = tuple(channels[0].volume.axesCalibration[:2])
        loops = (loop.parameters.points for loop in file.experiment if loop.type == "XYPosLoop")
        self.name = next((points[position].name or "" for points in loops), "")

    def seconds(self) -> Sequence[float]:
        frames = (self.file.frame_metadata(self._frame(t, 0)) for t in range(self.time_count))
        return [frame.channels[0].time.relativeTimeMs / 1000 for frame in frames]

    def plane(self, time: int, z: int, level: int, box: Box) -> np.ndarray:
        pixels = self.file.read_frame(self._frame(time, z))
        channels = pixels if "C" in self.file.sizes else [pixels]
        pixels = _side_by_side([own[box[::-1]] for own in channels])
        return pixels[..., ::-1] if self.file.is_rgb and not self.channels else pixels  # From BGR.

    def _frame(self, time: int, z: int) -> int:
        wanted = {"P": self.position, "T": time, "Z": z}
        loops = {axis: size for axis, size in self.file.sizes.items() if axis in wanted}
        return int(np.ravel_multi_index([wanted[axis] for axis in loops], [*loops.values()]))


@contextmanager
def open_nd2(path: Path) -> Iterator[Sequence[Stack]]:
    import nd2

    with nd2.ND2File(path) as file:
        _refuse_other_axes(path, dict(file.sizes), "PTZCYXS")
        yield [_Nd2(file, position) for position in range(file.sizes.get("P", 1))]


class _Czi(Stack):
    def __init__(self, scene: Any) -> None:
        self.scene, sizes = scene, scene.sizes
        self.name, self.shapes = scene.name, [(sizes["X"], sizes["Y"])]
        self.time_count, self.depth = sizes.get("T", 1), sizes.get("Z", 1)
        self.count, samples = sizes.get("C", 1), min(sizes.get("S", 1), 3)
        self.bytes_a_pixel = scene.dtype.itemsize * self.count * samples
        names = [*scene.channels]
        self.channels = _names(names if len(names) == self.count else [""] * self.count, samples)
        self.pixel_size_um, self.is_tiled = scene.mpp, scene.is_pyramid

    def seconds(self) -> Sequence[float]:
        return self.scene.coords.get("T", ())

    def plane(self, time: int, z: int, level: int, box: Box) -> np.ndarray:
        (across, down), (left, top, *_) = box, self.scene.bbox
        size = (across.stop - across.start, down.stop - down.start)
        roi = (left + across.start, top + down.start, *size)
        starts, channels = dict(zip(self.scene.dims, self.scene.start, strict=True)), []
        for channel in range(self.count):
            wanted = {"T": time, "Z": z, "C": channel}
            at = {axis: starts[axis] + index for axis, index in wanted.items() if axis in starts}
            pixels = self.scene(roi=roi, **at).asarray()
            channels.append(pixels.reshape(*size[::-1], -1)[..., :3])
        return _side_by_side(channels)


@contextmanager
def open_czi(path: Path) -> Iterator[Sequence[Stack]]:
    import czifile

    with czifile.CziFile(path) as file:
        for scene in (scenes := [*file.scenes.values()]):
            _refuse_other_axes(path, scene.sizes, "TZCYXS")
        yield [*map(_Czi, scenes)]


class _Lif(Stack):
    def __init__(self, image: Any, tile: dict[str, int]) -> None:
        self.image, self.tile, sizes, places = image, tile, image.sizes, image.coords
        self.name = " ".join([image.path, *(str(index + 1) for index in tile.values())])
        self.shapes, samples = [(sizes["X"], sizes["Y"])], sizes.get("S", 1)
        self.time_count, self.depth = sizes.get("T", 1), sizes.get("Z", 1)
        self.spectrum = {axis: size for axis, size in sizes.items() if axis in f"C{_WAVELENGTHS}"}
        names = (self._names_along(axis) for axis in self.spectrum)
        self.channels = _names([*map(" ".join, itertools.product(*names))], samples)
        self.bytes_a_pixel = image.dtype.itemsize * max(len(self.channels), samples)
        if "X" in places and "Y" in places:
            x, y = (abs(float(places[axis][1] - places[axis][0])) * 1e6 for axis in "XY")
            self.pixel_size_um = (x, y)

    def seconds(self) -> Sequence[float]:
        return self.image.coords.get("T", ())

    def plane(self, time: int, z: int, level: int, box: Box) -> np.ndarray:
        at = {axis: index for axis, index in (("T", time), ("Z", z)) if axis in self.image.sizes}
        channels = (
            self.image.frame(**self.tile, **at, **dict(zip(self.spectrum, own, strict=True)))
            for own in np.ndindex(*self.spectrum.values())
        )
        return _side_by_side([*channels])[box[::-1]]

    def _names_along(self, axis: str) -> list[str]:
        if axis not in self.image.coords:
            return [str(number + 1) for number in range(self.image.sizes[axis])]
        own = self.image.coords[axis]
        return [*map(str, own)] if axis == "C" else [f"{metres * 1e9:.0f} nm" for metres in own]


@contextmanager
def open_lif(path: Path) -> Iterator[Sequence[Stack]]:
    """Each image of the project, and each tile of one, is a position."""
    import liffile

    with liffile.LifFile(path) as file:
        stacks = []
        for image in file.images:
            if "YX" in "".join(image.dims) and not image.is_flim:
                _refuse_other_axes(path, image.sizes, f"TZCYXS{_WAVELENGTHS}{_LEICA_TILES}")
                tiles = {axis: n for axis, n in image.sizes.items() if axis in _LEICA_TILES}
                indices = np.ndindex(*tiles.values())
                stacks += [_Lif(image, dict(zip(tiles, own, strict=True))) for own in indices]
        yield stacks


class _OpenSlide(Stack):
    is_tiled, bytes_a_pixel = True, 4

    def __init__(self, slide: Any) -> None:
        self.slide, self.shapes = slide, slide.level_dimensions
        x, y = (float(slide.properties.get(f"openslide.mpp-{axis}", 0)) for axis in "xy")
        self.pixel_size_um = (x, y) if x > 0 and y > 0 else None

    def plane(self, time: int, z: int, level: int, box: Box) -> np.ndarray:
        corner = [round(side.start * self.slide.level_downsamples[level]) for side in box]
        size = [side.stop - side.start for side in box]
        pixels = np.asarray(self.slide.read_region(corner, level, size))
        return pixels[..., :3] | ~pixels[..., 3:]  # What was not scanned is glass.


@contextmanager
def open_with_openslide(path: Path) -> Iterator[Sequence[Stack]]:
    import openslide

    with openslide.OpenSlide(path) as slide:
        yield [_OpenSlide(slide)]


OPENERS = {".nd2": open_nd2, ".czi": open_czi, ".lif": open_lif}
OPENERS |= dict.fromkeys((".ndpi", ".dcm"), open_with_openslide)
