"""Patches in terms of their stains: recolouring H&E, and painting it. Arrays are (3, x, y)."""

import cv2
import numpy as np

BRIGHT_FIELD_ABOVE = 0.55
_BLACK = 0.12  # Normalising takes the darkest pixels to 0, but they let some light through.
# The optical densities of haematoxylin, eosin and DAB (Ruifrok and Johnston, 2001).
_STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]], np.float32).T


def is_bright_field(image: np.ndarray, objects: np.ndarray) -> bool:
    """Whether the objects are darker than the rest, or with none, whether the patch is bright."""
    grey, inside = image[:, ::2, ::2].mean(axis=0), objects[::2, ::2] > 0.5
    if inside.any() and not inside.all():
        return bool(grey[inside].mean() < grey[~inside].mean())
    return bool(grey.mean() > BRIGHT_FIELD_ABOVE)


def to_density(image: np.ndarray) -> np.ndarray:
    return -np.log(image.clip(0) * (1 - _BLACK) + _BLACK)


def to_light(density: np.ndarray) -> np.ndarray:
    return (np.exp(-density) - _BLACK) / (1 - _BLACK)


def restained(image: np.ndarray, most: float, random: np.random.Generator) -> np.ndarray:
    """Each stain gets another strength and hue. The darkest parts stay about as dark."""
    strengths = np.exp(random.uniform(-most, most, 3))
    hues = _STAINS + random.normal(0, most / 8, (3, 3))
    mixing = (hues * strengths / strengths[0] ** 0.6) @ np.linalg.inv(_STAINS)
    return to_light(np.einsum("cs,sxy->cxy", mixing.astype(np.float32), to_density(image)))


def dyed(signal: np.ndarray, objects: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Haematoxylin follows the signal, and eosin a stroma with fibres, cytoplasm and gaps."""
    shape = objects.shape
    level = (signal * objects).sum() / objects.sum() if objects.any() else 1
    nuclear = (signal / max(level, 0.05)).clip(0, 2) ** random.uniform(0.5, 1.2)
    hollow = cv2.GaussianBlur(cv2.erode(objects, np.ones((5, 5))), (0, 0), 1.2)
    chromatin = np.exp(smooth_noise(random, shape, 2) * random.uniform(0, 0.3))
    nuclear *= (1 - hollow * max(random.uniform(-0.5, 0.6), 0)) * chromatin
    side = max(shape)
    streaks = cv2.resize(smooth_noise(random, (side, side // 6 + 1), 2.5), (side, side))
    turn = cv2.getRotationMatrix2D((side / 2, side / 2), random.uniform(0, 180), 1)
    fibres = cv2.warpAffine(streaks, turn, shape[::-1], borderMode=cv2.BORDER_REFLECT)
    texture = fibres * random.uniform(0, 0.35) + smooth_noise(random, shape, 3) * 0.15
    gaps = smooth_noise(random, shape, random.uniform(6, 30)) + texture - random.uniform(0.3, 2)
    tissue = np.exp(texture + smooth_noise(random, shape, 25) * 0.25) * (1 - (3 * gaps).clip(0, 1))
    cytoplasm = cv2.blur(objects, (15, 15)) * random.uniform(0, 1) + random.uniform(0.05, 0.45)
    amounts = [
        nuclear * random.uniform(1, 2.2) + cytoplasm * tissue * (1 - objects),
        tissue * random.uniform(0.2, 1) * (1 - random.uniform(0.3, 0.9) * objects),
    ]
    balanced = _STAINS[:, :2] + np.float32(random.uniform(0, 0.35))  # As normalising leaves them.
    return to_light(np.einsum("cs,sxy->cxy", balanced, np.array(amounts, np.float32)))


def smooth_noise(random: np.random.Generator, shape: tuple[int, ...], grain: float) -> np.ndarray:
    """A field with a standard deviation near 1, and blobs of about `grain` pixels."""
    knots = random.standard_normal([int(side / grain) + 2 for side in shape], np.float32)
    return cv2.resize(knots, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)
