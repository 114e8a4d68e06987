"""Images as (channel, x, y) MetaTensors, measured in pixels."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from monai.data import MetaTensor

from oncoseg.imaging import ImageSource
from oncoseg.imaging.formats.micrographs.image_files import read_pixels
from oncoseg.imaging.formats.micrographs.stored import COLOURS, Stored
from oncoseg.imaging.formats.planes import WHOLE_FILE, Frame, Planes
from oncoseg.imaging.geometry import from_pixels

_MAX_BYTES_COPIED = 2**28


@dataclass(frozen=True)
class Micrograph(ImageSource):
    plane: int | str | None = None  # Of a stack. Its mask may be a stack too.
    orientation: int = 1
    frame: Frame = WHOLE_FILE
    whole_shape: tuple[int, ...] = ()  # Of the slide that it is a part of.
    channels: np.ndarray | None = None  # (y, x, channel): all that its file has.
    channel_names: tuple[str, ...] = ()
    stain: str | None = None  # If the user has said, or it is known from the whole slide.
    white: float | None = None  # The largest value that its camera gives, if the slide shows it.

    @property
    def colours(self) -> np.ndarray | None:
        return self.channels if self.channel_names == COLOURS else None


def read_image(source: str | Path | Planes) -> Micrograph:
    return as_image(read_pixels(Planes.of(source)), Planes.of(source))


def as_image(stored: Stored, chosen: Planes, is_grey: bool | None = None) -> Micrograph:
    """One channel if it is grey, else three, with the file's own values."""
    pixels, name = stored.values(), str(chosen.path)
    if pixels.dtype.kind == "f":
        pixels = np.nan_to_num(pixels.astype(np.float32), copy=False, posinf=0, neginf=0)
    channels, names = stored.channels, stored.channel_names
    is_picture = pixels.shape[2] == 3 and names in ((), COLOURS)
    if is_grey is None:
        pixels = grey_if_it_is(pixels)
    pixels = _compact(pixels[..., :1] if is_grey else pixels)
    if is_picture:
        channels, names = (pixels, COLOURS) if pixels.shape[2] == 3 else (None, ())
    tensor = MetaTensor(from_pixels(pixels))
    tensor.meta["filename_or_obj"] = name
    count = 2 if stored.channel_count == 2 and len(tensor) == 3 else len(tensor)
    size = (chosen.pixel_size_um,) * 2 if chosen.pixel_size_um else stored.pixel_size_um
    origin = (chosen.plane, stored.orientation, chosen.frame, stored.whole_shape)
    return Micrograph(tensor, name, (), size, count, *origin, channels, names, chosen.stain)


def grey_if_it_is(pixels: np.ndarray) -> np.ndarray:
    parts = (pixels[start::16].T for start in range(16))  # Colour shows in the first.
    is_grey = all((first == other).all() for first, *others in parts for other in others)
    return pixels[..., :1] if is_grey else pixels


def _compact(pixels: np.ndarray) -> np.ndarray:
    """A slide that has only lost its alpha is not worth a copy."""
    is_slide = pixels.nbytes > _MAX_BYTES_COPIED and min(pixels.strides) > 0
    return pixels if is_slide and pixels.shape[2] == 3 else np.require(pixels, None, ["C", "W"])
