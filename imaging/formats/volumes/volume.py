"""What every format's reader returns, and the unpacking that they share."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from oncoseg.imaging import InputError
from oncoseg.imaging.label_mapping import Segment

AIR_HU = -1000
_BYTES_AT_ONCE = 2**22
_MAX_SPARE_BYTES = 2**20


class Volume(NamedTuple):
    """A file whose header has been read."""

    shape: tuple[int, ...]
    affine: np.ndarray  # From (i, j, k) to RAS millimetres.
    read: Callable[[], np.ndarray]
    has_position: bool = True
    has_spacing: bool = True
    segments: Sequence[Segment] = ()
    mark: str | None = None
    other_affines: Sequence[np.ndarray] = ()  # Where other programs take the voxels to lie.
    notes: Sequence[str] = ()  # What reading had to assume.


def three_sides(name: object, shape: Sequence[int]) -> tuple[int, ...]:
    """Without any trailing axes of length one."""
    sides = tuple(map(int, shape))
    if len(sides) < 3 or math.prod(sides[3:]) != 1 or min(sides) < 1:
        raise InputError(
            f"{name} has the shape {sides}, not one value for each voxel of a 3D volume. "
            "Export a single 3D volume or label map."
        )
    return sides[:3]


def read_array(stream: IO[bytes], shape: Sequence[int], dtype: np.dtype[Any]) -> np.ndarray:
    """The first axis is the fastest. Memory is only touched as data arrives."""
    content = np.empty(math.prod(shape) * dtype.itemsize, np.uint8)
    for start in range(0, content.size, _BYTES_AT_ONCE):
        part = content[start : start + _BYTES_AT_ONCE]
        if stream.readinto(part.data) < part.size:  # type: ignore[attr-defined]
            raise EOFError("it ends early")
    return content.view(dtype).reshape(shape, order="F")


def read_to_end(stream: IO[bytes], most: int = _MAX_SPARE_BYTES) -> bytes:
    """Only its end checks a compressed stream. ITK and nibabel stop short, and pass on damage."""
    rest = stream.read(most + 1)
    if len(rest) > most:
        raise ValueError("it holds more data than its header says")
    return rest


def stack_narrowly(planes: Iterable[np.ndarray], shape: Sequence[int]) -> np.ndarray:
    """(j, i) planes as int16 if that holds them exactly, else float32, with no second copy."""
    voxels = np.empty(shape, np.int16, order="F")
    for index, plane in enumerate(planes):
        if voxels.dtype == np.int16 and (plane != plane.clip(-32768, 32767).round()).any():
            voxels = voxels.astype(np.float32)
        voxels.T[index] = plane
    return voxels


def rescaled(voxels: np.ndarray, slope: float, intercept: float) -> np.ndarray:
    if (slope, intercept) == (1, 0):
        return voxels
    result = np.empty(voxels.shape, np.float32, order="F")
    for stored, scaled in zip(voxels.T, result.T, strict=True):
        scaled[:] = stored * np.float64(slope) + intercept
    return result
