"""Three planes through a point of interest, with the masks' outlines."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import ndimage

from oncoseg.imaging import AERATED_HU

TRUTH_COLOUR = (0, 200, 255)
PREDICTION_COLOUR = (255, 150, 0)
PLANES = {"Axial": 2, "Coronal": 1, "Sagittal": 0}
_PIXELS = 340
_BONE_ABOVE_HU = 250


def ct_window(hu: float) -> tuple[float, float]:
    """The lung, soft-tissue or bone window, for a lesion of this density."""
    if hu < AERATED_HU:
        return -1200, 200
    return (-160, 240) if hu < _BONE_ABOVE_HU else (-450, 1300)


def draw_plane(
    image: np.ndarray,
    outlines: Sequence[tuple[np.ndarray, tuple[int, int, int]]],
    spacing: Sequence[float],
    axis: int,
    index: int,
    grey_range: tuple[float, float],
) -> str:
    """One plane to scale, as radiologists view it, as a JPEG data URI."""
    extent = np.delete(np.multiply(image.shape, spacing), axis)
    width, height = np.maximum(np.round(extent / extent.max() * _PIXELS), 1).astype(int).tolist()

    def cut(volume: np.ndarray) -> np.ndarray:
        plane = volume[(slice(None),) * axis + (index,)].T
        return plane if axis == 2 else plane[::-1]  # The head goes at the top.

    def fit(plane: np.ndarray) -> np.ndarray:
        picture = Image.fromarray((plane * 255).astype(np.uint8))
        return np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR))

    low, high = grey_range
    grey = fit(np.clip((cut(image).astype(np.float32) - low) / (high - low), 0, 1))
    pixels = np.repeat(grey[..., None], 3, axis=2)
    for mask, colour in outlines:
        inside = fit(cut(mask) != 0) > 100
        pixels[ndimage.maximum_filter(inside, 3) & ~ndimage.minimum_filter(inside, 2)] = colour
    return as_data_uri(pixels)


def as_data_uri(pixels: np.ndarray, kind: str = "JPEG") -> str:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, quality=85, subsampling=0, compress_level=3)
    return f"data:image/{kind.lower()};base64,{base64.b64encode(file.getvalue()).decode()}"
