"""Changes of colour and quality between stains, microscopes and cameras."""

from dataclasses import KW_ONLY

import cv2
import numpy as np
import torch
from monai.transforms import Randomizable

from oncoseg.imaging.geometry import box_between
from oncoseg.transforms.base import Data, Transform
from oncoseg.transforms.microscopy.dyes import (
    BRIGHT_FIELD_ABOVE,
    dyed,
    is_bright_field,
    restained,
    smooth_noise,
)
from oncoseg.transforms.microscopy.intensity import BRIGHTEST
from oncoseg.transforms.microscopy.pasting import DONOR, pasted

_NOISY_SHARE = 0.3


class RandStaind(Randomizable, Transform):
    """Recolour a normalised patch. From `blur` on, each argument is a chance."""

    key: str = "image"
    _: KW_ONLY
    label_key: str = "label"
    unchanged: float = 0.2  # The chance that it is left as it is.
    gamma: float = 0.0  # The largest change, as a logarithm.
    contrast: float = 0.0  # Likewise, for all channels together.
    colour: float = 0.0  # Likewise, for each channel on its own.
    stain: float = 0.0  # Likewise, for the strength of each stain in a colour patch.
    noise: float = 0.0  # The largest standard deviation.
    blur: float = 0.0
    grey: float = 0.0
    invert: float = 0.0  # Light and dark swap, as between fluorescence and bright field.
    haze: float = 0.0  # Cytoplasm and stroma are painted around the objects.
    paste: float = 0.0  # The objects of another patch are added, to the label too.
    dye: float = 0.0  # A fluorescence patch is turned into H&E.
    flare: float = 0.0  # Some objects are several times as bright as the rest.
    shade: float = 0.0  # A vignette.
    marks: float = 0.0  # A scale bar, or a line of a frame, on the background.

    def __call__(self, data: Data) -> Data:
        random = np.random.default_rng(self.R.randint(2**31))

        def share(channels: int = 1) -> np.ndarray:
            return random.random((channels, 1, 1), np.float32)

        def within(most: float, channels: int = 1) -> np.ndarray:
            return (2 * share(channels) - 1) * most

        if share() < self.unchanged:
            return dict(data)
        if self.paste and share() < self.paste and DONOR in data:
            keys = (self.key, self.label_key)
            patch, donor = ([np.asarray(own[key]) for key in keys] for own in (data, data[DONOR]))
            data = data | dict(
                zip(keys, map(torch.from_numpy, pasted(patch, donor, random)), strict=True)
            )
        image = np.maximum(np.asarray(data[self.key]), 1e-4) ** np.exp(within(self.gamma))
        objects = np.asarray(data[self.label_key][0]) if self.label_key in data else image[0] * 0
        if share() < self.grey:
            image[:] = image.mean(axis=0)
        is_colour = (
            bool(self.stain or self.dye) and np.ptp(image[:, ::8, ::8], axis=0).mean() > 0.01
        )
        if self.dye and share() < self.dye and not (is_colour or is_bright_field(image, objects)):
            image, is_colour = dyed(image[0], objects.clip(0), random), True
        if is_colour:
            image = restained(image, self.stain, random)
        if share() < self.haze and not is_colour:
            sign = -1 if image.mean() > BRIGHT_FIELD_ABOVE else 1
            image += sign * _haze(objects.clip(0), random) * (1 - share()[0] * objects.clip(0))
        if share() < self.flare and image.mean() < BRIGHT_FIELD_ABOVE and not is_colour:
            image = np.minimum(image * _flare(objects, random), BRIGHTEST)
        if self.shade and share() < self.shade:
            image *= _vignette(image.shape[1:], random)
        if self.marks and share() < self.marks:
            _draw_bar(image, objects, random)
        if share() < self.invert and not is_colour:
            image = 1 - image
        gain = np.exp(within(self.contrast) + within(self.colour, 3))
        image = (image - 0.5) * gain + 0.5 + within(self.contrast / 3) + within(self.colour / 2, 3)
        if share() < self.blur:
            sigma = random.uniform(0.5, 1.3)
            image = np.stack([cv2.GaussianBlur(plane, (0, 0), sigma) for plane in image])
        if self.noise and share() < _NOISY_SHARE:
            image += random.standard_normal(image.shape[1:], np.float32) * share() * self.noise
        return {**data, self.key: torch.from_numpy(image)}


def _haze(objects: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Soft glows, or cells with an edge."""
    near = cv2.blur(objects, (21, 21))
    far = smooth_noise(random, objects.shape, random.uniform(12, 50))
    if random.random() < 0.5:
        tissue = near * random.uniform(0, 0.6) + far.clip(0) * random.uniform(0, 0.3)
    else:
        cells = (4 * near + far - random.uniform(-0.5, 1)) * 8
        tissue = cells.clip(0, 1) * random.uniform(0.1, 0.4)
    grain = 1 + 0.25 * smooth_noise(random, objects.shape, random.uniform(2, 8))
    return (tissue * grain).clip(0, 0.5)


def _flare(objects: np.ndarray, random: np.random.Generator) -> np.ndarray:
    count, numbers = cv2.connectedComponents((objects > 0.5).view(np.uint8))
    gains = np.where(random.random(count) < 0.3, random.uniform(2, 10), 1).astype(np.float32)
    gains[0] = 1
    return cv2.GaussianBlur(gains.take(numbers.astype(int)), (0, 0), random.uniform(0.5, 1.2))


def _vignette(shape: tuple[int, ...], random: np.random.Generator) -> np.ndarray:
    """The patch may lie anywhere in the image."""
    x, y = np.ix_(*(np.linspace(-1, 1, n, dtype=np.float32) - random.uniform(-1, 1) for n in shape))
    distance = (x**2 + y**2) / (x**2 + y**2).max()
    return 1 - random.uniform(0.2, 1) * distance ** random.uniform(0.7, 2)


def _draw_bar(image: np.ndarray, objects: np.ndarray, random: np.random.Generator) -> None:
    sides = random.permutation([random.integers(1, 9), random.integers(15, 2 * len(objects))])
    starts = random.integers(objects.shape) - sides // 2
    box = box_between(starts.clip(0), starts + sides - sides // 4)
    if not objects[box].any():
        image[:, *box] = random.choice((0, BRIGHTEST))
