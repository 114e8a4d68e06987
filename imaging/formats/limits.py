"""The largest inputs that are read. Headers are held to them before any voxel is unpacked."""

import math

from oncoseg.imaging import InputError
from oncoseg.imaging.geometry import Shape

MAX_VOXELS = 1_500_000_000
MAX_PIXELS = 1_000_000_000
MAX_SLIDE_PIXELS = 250_000_000_000  # These are read a block at a time.
MAX_FRAMES = 100_000
MAX_BYTES = 4 * 2**30


def require_within_limits(
    name: object, shape: Shape, bytes_each: int, most: int = MAX_VOXELS
) -> None:
    count = math.prod(map(int, shape))
    if count > most or count * bytes_each > MAX_BYTES:
        raise InputError(
            f"{name} claims a size of {' x '.join(map(str, shape))}, and the limit is {most:,} "
            f"values in {MAX_BYTES // 2**30} GB. Export a region, or a lower resolution."
        )
