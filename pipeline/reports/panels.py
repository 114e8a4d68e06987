"""A 2D image beside its masks: the four panels of the nuclei paper."""

import cv2
import numpy as np
import torch
from PIL import Image
from scipy import ndimage

from oncoseg.imaging import Segmentation
from oncoseg.imaging.geometry import strip_meta
from oncoseg.pipeline.reports.overlays import PREDICTION_COLOUR, TRUTH_COLOUR, as_data_uri

AGREEMENT_COLOURS = {  # In the order of 2 * truth + prediction.
    "True negative": (255, 255, 255),
    "False positive": (140, 50, 200),
    "False negative": (225, 30, 30),
    "True positive": (30, 170, 60),
}
_PIXELS = 400
_OUTLINES_SHOW_UP_TO = 1600  # In a larger image, a nucleus would be smaller than its outline.


def draw_panels(
    image: torch.Tensor, truth: Segmentation | None, prediction: Segmentation | None
) -> dict[str, str]:
    """Of a large image, an overview, and panels of the part with the most to see."""
    pixels = strip_meta(image).numpy().T
    both = {"Truth": (truth, TRUTH_COLOUR), "Prediction": (prediction, PREDICTION_COLOUR)}
    masks = {name: (mask, colour) for name, (mask, colour) in both.items() if mask}
    panels, box = {}, (slice(None), slice(None))
    if max(pixels.shape[:2]) > _OUTLINES_SHOW_UP_TO:
        whole = _view(pixels)
        for mask, colour in masks.values():
            inside = _fit(mask.voxels.T, whole.shape) > 0
            whole[inside] = whole[inside] // 2 + np.array(colour) // 2
        panels["Overview"] = as_data_uri(whole)
        box = _busiest_edge(next(iter(masks.values()))[0].voxels.T)
    picture = _view(pixels[box])
    if len(masks) == 2 or not panels:
        panels["Image"] = as_data_uri(picture)
    fitted = [_fit(_numbers(mask, *box), picture.shape) for mask, _ in masks.values()]
    for (name, (_, colour)), numbers in zip(masks.items(), fitted, strict=True):
        outlined = picture.copy()
        outlined[ndimage.maximum_filter(numbers, 2) != ndimage.minimum_filter(numbers, 2)] = colour
        panels[name] = as_data_uri(outlined)
    if len(fitted) == 2:
        colours = np.array([*AGREEMENT_COLOURS.values()], np.uint8)
        panels["Overlay"] = as_data_uri(colours[2 * (fitted[0] > 0) + (fitted[1] > 0)], "PNG")
    return panels


def draw_density(pixels: np.ndarray, density: np.ndarray, unit: str) -> dict[str, str]:
    """A slide, and the same with its (y, x) `density` of objects in colour."""
    slide, most = _view(pixels), float(density.max())
    fitted = _fit(density, slide.shape)
    shades = (fitted / (most or 1) * 255).astype(np.uint8)
    colours = cv2.applyColorMap(shades, cv2.COLORMAP_VIRIDIS)[..., ::-1]
    shown = np.where(fitted[..., None] > 0, colours, slide.mean(axis=2, keepdims=True))
    caption = f"Objects per {unit}, from few (purple) to {most:,.0f} (yellow)"
    return {"Slide": as_data_uri(slide), caption: as_data_uri(shown.astype(np.uint8))}


def _numbers(mask: Segmentation, rows: slice, columns: slice) -> np.ndarray:
    numbers = mask.instance_map(rows)
    return (mask.voxels[:, rows].astype(np.int16) if numbers is None else numbers)[columns].T


def _view(pixels: np.ndarray) -> np.ndarray:
    """8-bit colour keeps its own look. Anything else is stretched."""
    step = max(max(pixels.shape[:2]) // (2 * _PIXELS), 1)
    few = pixels[::step, ::step]
    if few.dtype != np.uint8 or few.shape[2] == 1:
        low, high = np.percentile(few[::2, ::2], [0.1, 99.9])
        few = (np.clip((few - low) / (high - low or 1), 0, 1) * 255).astype(np.uint8)
    size = np.maximum(np.array(few.shape[1::-1]) * _PIXELS // max(few.shape[:2]), 1).tolist()
    picture = Image.fromarray(few if few.shape[2] == 3 else few[..., 0])
    return np.array(picture.resize(size, Image.Resampling.BILINEAR).convert("RGB"))


def _fit(numbers: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for old, new in zip(numbers.shape, shape, strict=False)
    )
    return numbers[rows][:, columns]


def _busiest_edge(numbers: np.ndarray) -> tuple[slice, slice]:
    """A box of `_PIXELS` a side, where the outlines are densest."""
    step = _PIXELS // 25
    coarse = numbers[::step, ::step]
    edges = (coarse != np.roll(coarse, 1, axis=0)).astype(np.float32)
    density = ndimage.uniform_filter(edges, 25, mode="constant")
    peak = np.unravel_index(density.argmax(), density.shape)
    y, x = (max(int(at) * step - _PIXELS // 2, 0) for at in peak)
    return slice(y, y + _PIXELS), slice(x, x + _PIXELS)
