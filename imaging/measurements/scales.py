"""How large the things in a micrograph are, which shows its magnification."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from oncoseg.imaging.geometry import Box, box_around, box_between

SAMPLE_SIDE = 1536
_SMALLEST_OCTAVE = 40


def typical_diameter(areas: Sequence[int] | np.ndarray) -> float:
    """Of the object that the median marked pixel belongs to, so that specks do not count."""
    middle = np.quantile(areas, 0.5, weights=areas, method="inverted_cdf")
    return math.sqrt(middle * 4 / math.pi)


def sample_box(pixels: np.ndarray, side: int = SAMPLE_SIDE) -> Box:
    """The (x, y) box of a (y, x, channel) image that has the most texture, and so least glass."""
    shape, step = np.array(pixels.shape[1::-1]), max(side // 32, 1)
    if shape.prod() <= side**2:
        return box_between(shape * 0, shape)
    coarse = pixels[::step, ::step, 0].astype(np.float32)
    texture = cv2.blur(np.abs(cv2.Laplacian(coarse, -1)), (32, 32), borderType=cv2.BORDER_CONSTANT)
    centre = np.multiply(cv2.minMaxLoc(texture)[3], step)
    return box_around(centre, side, shape)


def grain(pixels: np.ndarray, scale: float = 1.0) -> float:
    """The radius of the dark spots in stained tissue, which are its nuclei, after resizing.

    It is the peak of a blob detector in scale space. Haematoxylin absorbs red, and eosin does not.
    """
    across, down = sample_box(pixels, min(round(384 / scale), SAMPLE_SIDE))
    red = pixels[down, across, 0]
    size = [max(round(side * scale), 8) for side in red.shape[::-1]]
    red = cv2.resize(red.astype(np.float32), size, interpolation=cv2.INTER_AREA).clip(0)
    density, sigmas, strengths = -np.log(red / (red.max() or 1) + 1 / 16), [], []
    for octave in range(5):
        for sigma in (1.0, 1.41) if octave else (0.7, 1.0, 1.41):
            smooth = cv2.GaussianBlur(density, (0, 0), math.sqrt(sigma**2 - 0.2 * bool(octave)))
            xx, yy = (cv2.Sobel(smooth, -1, *order, ksize=1) for order in ((2, 0), (0, 2)))
            stretch = np.hypot((xx - yy) / 2, cv2.Sobel(smooth, -1, 1, 1) / 4)
            spots = (-(xx + yy + stretch)[3:-3, 3:-3] * sigma**2).clip(0)
            sigmas.append(sigma * 2**octave)
            strengths.append(np.cbrt(np.mean(spots * spots * spots)) + 1e-4)
        if min(density.shape) < 2 * _SMALLEST_OCTAVE:
            break
        density = cv2.resize(density, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    weights = np.multiply(strengths, np.power(sigmas, -0.35))  # Glands are dark spots, too.
    return float(np.exp(np.average(np.log(sigmas), weights=(weights / weights.max()) ** 8)))
