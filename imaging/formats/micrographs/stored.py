"""An image as its file holds it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oncoseg.imaging import InputError
from oncoseg.imaging.formats.planes import Planes

COLOURS = ("red", "green", "blue")
_SMOOTH_STEP = 12
_SHARE_OF_PLAIN_ALPHA = 0.9


class Stored(NamedTuple):
    pixels: np.ndarray  # (y, x, channel)
    channel_count: int  # Two are padded to three.
    palette: np.ndarray | None = None  # If there is one, the pixels are its indices.
    alpha: np.ndarray | None = None
    orientation: int = 1  # As EXIF and TIFF number the eight.
    pixel_size_um: tuple[float, float] | None = None
    is_from_imagej: bool = False
    channels: np.ndarray | None = None  # All that the file has, whichever was chosen.
    channel_names: tuple[str, ...] = ()
    whole_shape: tuple[int, ...] = ()  # Of the file's image, if this is a part of it.

    def values(self) -> np.ndarray:
        """A palette that only shows measured values is left aside. One of a picture is applied."""
        if self.palette is None or self._has_display_table():
            return self.pixels
        return self.palette[self.pixels[..., 0]]

    def _has_display_table(self) -> bool:
        assert self.palette is not None
        table = self.palette[1:-1].astype(int)  # Its ends may mark what is out of range.
        if len(table) < 254:
            return False
        if self.is_from_imagej:  # Only its conversion of RGB makes a picture, whose colours jump.
            return bool(np.median(np.abs(np.diff(table, axis=0)).max(axis=1)) <= _SMOOTH_STEP)
        is_smooth = np.abs(np.diff(table, axis=0)).max() <= _SMOOTH_STEP
        return bool(is_smooth and table[0].sum() < table[-1].sum())

    def upright(self) -> Stored:
        is_turned = self.orientation in (5, 6, 7, 8)

        def turn(array: np.ndarray) -> np.ndarray:
            array = array.swapaxes(0, 1) if is_turned else array
            down = -1 if self.orientation in (3, 4, 7, 8) else 1
            return array[::down, :: -1 if self.orientation in (2, 3, 6, 7) else 1]

        size = self.pixel_size_um
        return self._replace(
            pixels=turn(self.pixels),
            alpha=None if self.alpha is None else turn(self.alpha),
            channels=None if self.channels is None else turn(self.channels),
            pixel_size_um=(size[1], size[0]) if size and is_turned else size,
        )


def split_alpha(pixels: np.ndarray, chosen: Planes) -> tuple[np.ndarray, np.ndarray | None]:
    """Programs call any extra sample alpha. It is one only if it is mostly opaque or clear."""
    if pixels.shape[2] not in (2, 4) or chosen.channel == str(pixels.shape[2]):
        return pixels, None
    sample = pixels[:: len(pixels) // 256 + 1, :, -1]
    opaque = np.iinfo(sample.dtype).max if sample.dtype.kind in "ui" else 1
    extremes = np.mean((sample == opaque) | (sample == 0))
    is_alpha = not np.ptp(sample) or (extremes > _SHARE_OF_PLAIN_ALPHA and sample.max() == opaque)
    return (pixels[..., :-1], pixels[..., -1]) if is_alpha else (pixels, None)


def choose_channel(pixels: np.ndarray, chosen: Planes, names: Sequence[str] = ()) -> Stored:
    """Unless one is chosen, up to three are taken as red, green and blue."""
    count = pixels.shape[2]
    given = [*([name.strip() for name in names] or (COLOURS if count == 3 else ())), *[""] * count][
        :count
    ]
    keys = [name.lower() for name in given]
    numbers = [str(number) for number in range(1, count + 1)]
    known = {key: index for own in (keys, numbers) for index, key in enumerate(own) if key}
    wanted = (chosen.channel or "").lower()
    if count > 1 and wanted in known:
        stored = Stored(pixels[..., known[wanted], None], 1)
    elif count == 1 or (wanted in ("", "all") and count <= 3):
        stored = Stored(np.pad(pixels, ((0, 0), (0, 0), (0, 1))) if count == 2 else pixels, count)
    elif wanted == "all":
        stored = Stored(pixels.mean(axis=2, keepdims=True, dtype=np.float32), 1)
    else:
        raise InputError(
            f"{chosen.path} holds {count} channels. Choose one with --channel: "
            f"{', '.join([f'1 to {count}', *filter(None, given)])}."
        )
    if given == [""]:
        return stored
    unique = (
        name if name and keys.count(name.lower()) == 1 else f"{name} {number}".strip()
        for name, number in zip(given, numbers, strict=True)
    )
    return stored._replace(channels=pixels, channel_names=tuple(unique))
