"""A file's values to network input: three channels of about 0 to 1."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, replace

import cv2
import numpy as np
import torch

from oncoseg.imaging import InputError
from oncoseg.imaging.geometry import affine_of, from_pixels, pixels_of, with_meta_of
from oncoseg.imaging.measurements.stains import is_stained
from oncoseg.transforms.base import Data, Keys, Transform
from oncoseg.transforms.microscopy.brightness import top_for_usual_objects
from oncoseg.transforms.microscopy.surroundings import FIELD, paint_over

WHOLE = "whole"  # In the data of a block: the whole slide, whose range all blocks share.
_SAMPLES_A_SIDE = 512
BRIGHTEST = 1.5  # What lies above the upper percentile keeps its texture.
_CLAHE_CELL = 64
_WHITE_SHARE = 0.35


class NormaliseImaged(Transform):
    """Map two percentiles to 0 and 1. By default all channels share them, so colours stay."""

    keys: Keys
    _: KW_ONLY
    percentiles: Sequence[float] = (0, 100)
    grey: bool = False  # Average the colours first, so that the stain or dye does not matter.
    # The least range, in steps between neighbours, or an empty field's noise would become objects.
    noise_spans: float = 0.0
    white_share: float = 0.0  # The least range, as a share of the upper value. Glass stays white.
    # Take the range from the specimen alone. Frames, field stops and scale bars become background,
    # and with `grey`, a few very bright objects do not dim the others.
    robust: bool = False
    # Give each colour of a stained image its own range, which removes a stain's or lamp's cast.
    # With `grey`, such an image keeps its colours, and only fluorescence becomes grey.
    balance: bool = False
    denoise: str = "off"  # Or `median` or `gaussian`, over 3 x 3 pixels.
    contrast: str = "off"  # Or `clahe` or `equalise`.

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(ends := self.percentiles) != 2 or not 0 <= ends[0] < ends[1] <= 100:
            raise InputError(f"percentiles is {ends}. Give a low and a high one: 1,99.")

    def __call__(self, data: Data) -> Data:
        if self.balance:
            whole = data[self.keys[0]] if data.get(WHOLE) is None else data[WHOLE]
            if not is_stained(pixels_of(whole), 4 * _step(pixels_of(whole))):
                return replace(self, balance=False)(data)
            if self.grey:
                return replace(self, grey=False, white_share=_WHITE_SHARE)(data)
        result = dict(data)
        for key in self.key_iterator(result):
            planes = self._planes(pixels_of(data[key]))
            whole = data.get(WHOLE)
            source, is_specimen = pixels_of(data[key] if whole is None else whole), None
            if self.robust:
                step = _step(source)
                corner = (0, 0) if whole is None else affine_of(data[key])[:2, 3].tolist()
                sample = self._planes(source[::step, ::step])
                is_specimen, box = paint_over(planes, sample, step, corner, self.white_share > 0)
                if box:
                    sides = zip(box[::-1], planes.shape[:0:-1], strict=True)
                    result[FIELD] = torch.tensor([(s.start / n, s.stop / n) for s, n in sides])
            colours = np.split(source, 3, axis=2) if self.balance else [source]
            low, span = np.array([self._range(own, is_specimen) for own in colours], np.float32).T
            planes -= low[:, None, None]
            planes *= 1 / span[:, None, None]
            for plane in np.clip(planes, 0, BRIGHTEST, out=planes):
                self._enhance(plane)
            image = from_pixels(np.moveaxis(planes, 0, 2))
            result[key] = with_meta_of(data[key], image.expand(3, -1, -1))
        return result

    def _planes(self, pixels: np.ndarray) -> np.ndarray:
        """A (channel, y, x) copy."""
        if self.grey and pixels.shape[2] == 3:
            red, green, blue = np.moveaxis(pixels, 2, 0)
            return (red.astype(np.float32, order="C") + green + blue)[None]
        return np.moveaxis(pixels, 2, 0).astype(np.float32, order="C")

    def _range(self, pixels: np.ndarray, is_specimen: np.ndarray | None) -> tuple[float, float]:
        if tuple(self.percentiles) == (0, 100):
            pixels = self._planes(pixels) if self.grey else pixels
            return float(pixels.min()), float(pixels.max()) - float(pixels.min()) or 1.0
        down, across = (side // _SAMPLES_A_SIDE + 2 for side in pixels.shape[:2])
        down, across = (down, across) if is_specimen is None else (_step(pixels),) * 2
        sample = values = self._planes(pixels[::down, ::across])
        steps = np.abs(np.diff(self._planes(pixels[:: 8 * down]), axis=2))
        if is_specimen is not None and not is_specimen.all():
            values = sample[:, is_specimen]
            steps = steps[:, is_specimen[::8].repeat(across, axis=1)[:, : steps.shape[2]]]
            sample = np.where(is_specimen, sample, values.min())
        ranked = np.sort(values, axis=None)  # Several times quicker than np.percentile.
        low, high = (float(ranked[round(p / 100 * (ranked.size - 1))]) for p in self.percentiles)
        noise = float(np.sort(steps, axis=None)[steps.size // 2]) if steps.size else 0.0
        if self.robust and self.grey:
            high = top_for_usual_objects(sample[0], ranked, (low, high), noise)
        low = min(low, high - self.white_share * abs(high))
        span = max(high - low, self.noise_spans * noise)
        return low, span or float(self._planes(pixels).max()) - low or 1.0

    def _enhance(self, plane: np.ndarray) -> None:
        if self.denoise == "median":
            plane[:] = cv2.medianBlur(plane, 3)
        elif self.denoise == "gaussian":
            plane[:] = cv2.GaussianBlur(plane, (3, 3), 0)
        if self.contrast != "off":
            levels = (plane.clip(0, 1) * 255).astype(np.uint8)
            cells = [max(side // _CLAHE_CELL, 1) for side in plane.shape[::-1]]
            is_local = self.contrast == "clahe"
            equalise = cv2.createCLAHE(2, cells).apply if is_local else cv2.equalizeHist
            plane[:] = equalise(levels) / 255


def _step(pixels: np.ndarray) -> int:
    return max(pixels.shape[:2]) // _SAMPLES_A_SIDE + 2
