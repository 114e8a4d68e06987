"""A stained image's tissue, and the amount of each stain (Ruifrok and Johnston, 2001)."""

import math

import cv2
import numpy as np

# Optical densities in red, green and blue. A pair has QuPath's defaults, so its amounts compare.
# Which pair an image has cannot be told safely from its colours.
_HAEMATOXYLIN, _DAB = (0.651, 0.701, 0.290), (0.269, 0.568, 0.778)
STAINS = {
    "all": {"haematoxylin": _HAEMATOXYLIN, "eosin": (0.070, 0.991, 0.110), "dab": _DAB},
    "he": {"haematoxylin": _HAEMATOXYLIN, "eosin": (0.216, 0.801, 0.558)},
    "dab": {"haematoxylin": _HAEMATOXYLIN, "dab": _DAB},
    "none": {},
}
_DARK_FIELD = 0.3
_DIMMEST_GLASS, _LEAST_ABSORBED, _UNSCANNED = 215, 0.08, 0.05
_SAMPLES_A_SIDE, _OVERVIEW_SIDE = 128, 4096
_LARGEST_GAP_UM = 30


def is_stained(pixels: np.ndarray, step: int | None = None) -> bool:
    """Whether it is in colour, and its middle is not a dark field in any channel."""
    if pixels.shape[2] < 3:
        return False
    step, (height, width) = step or _step(pixels), pixels.shape[:2]
    middle = pixels[
        height // 4 : height - height // 4 : step, width // 4 : width - width // 4 : step
    ]
    usual, bright = np.percentile(middle.reshape(-1, 3), (75, 99.5), axis=0)
    return bool((usual > _DARK_FIELD * bright.max()).sum() > 1)


def find_stain(colours: np.ndarray | None) -> str:
    has_stains = colours is not None and colours.dtype.kind == "u" and is_stained(colours)
    return "all" if has_stains else "none"


def stain_amounts(pixels: np.ndarray, stain: str, white: float) -> np.ndarray:
    """The optical density of each of those `STAINS`, for rows of red, green and blue."""
    densities = np.log10(np.float32(white) / np.maximum(pixels, 1, dtype=np.float32))
    return densities @ np.linalg.pinv([*STAINS[stain].values()]).astype(np.float32)


def white_of(colours: np.ndarray) -> float:
    """A 12-bit camera's values are stored in 16 bits."""
    if colours.dtype == np.uint8:
        return 255
    return 2 ** max(math.ceil(math.log2(float(colours.max()) + 1)), 8) - 1


def tissue_map(colours: np.ndarray, pixel_um: float | None) -> np.ndarray:
    """Where a small (y, x, 3) picture is darker than its glass. Narrow gaps count as tissue."""
    sample = colours[:: _step(colours), :: _step(colours)].reshape(-1, 3)
    glass = np.percentile(sample, 99, axis=0).clip(_DIMMEST_GLASS / 255 * white_of(colours))
    is_glass = cv2.inRange(colours, glass * (1 - _LEAST_ABSORBED), np.full(3, 2.0**16))
    is_black = cv2.inRange(colours, np.zeros(3), glass * _UNSCANNED)
    gap = np.ones((2 * round(_LARGEST_GAP_UM / 2 / (pixel_um or math.inf)) + 1,) * 2, np.uint8)
    return (
        cv2.morphologyEx(cv2.bitwise_not(cv2.bitwise_or(is_glass, is_black)), cv2.MORPH_CLOSE, gap)
        > 0
    )


def overview_shape(shape: tuple[int, ...], least_step: float = 1) -> list[int]:
    step = max(max(shape) / _OVERVIEW_SIDE, least_step, 1)
    return [max(round(side / step), 1) for side in shape]


def shrunk(pixels: np.ndarray, shape: list[int]) -> np.ndarray:
    """To an (x, y) `shape`, by averaging."""
    pixels = pixels if pixels.dtype in (np.uint8, np.uint16) else pixels.astype(np.float32)
    return np.atleast_3d(cv2.resize(pixels, shape, interpolation=cv2.INTER_AREA))


def _step(pixels: np.ndarray) -> int:
    return max(pixels.shape[:2]) // _SAMPLES_A_SIDE + 1
