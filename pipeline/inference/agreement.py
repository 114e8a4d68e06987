"""A check of a mask that needs no truth: whether a turned and smaller copy gives the same one."""

from collections.abc import Sequence

import numpy as np
import torch
from monai.data import MetaTensor

from oncoseg.imaging.geometry import (
    Box,
    box_around,
    box_between,
    shift_map,
    strip_meta,
    with_meta_of,
)
from oncoseg.imaging.objects import find_objects
from oncoseg.imaging.resampling import resample, resampled
from oncoseg.pipeline.config.components import main_part
from oncoseg.pipeline.inference.marks import AGREEMENT
from oncoseg.pipeline.inference.predictor import Predictor
from oncoseg.transforms.base import Data

_FACTORS = {2: 0.7, 3: 0.8}  # By the axes. The networks learn that much change of scale.
_SIDES = {2: 512, 3: 80}  # Of a window, on the working grid.
_WINDOWS = 2
_GOOD_DICE, _MOST_FLAGGED, _MARGIN, _OUTLYING = 0.8, 0.07, 0.1, 0.1
_LIMITS = (0.5, 0.93)


def agreement(predictor: Predictor, predicted: Data) -> float:
    """Dice between the two, in a few windows around the largest objects."""
    if AGREEMENT in predicted:
        return predicted[AGREEMENT]
    image, logits = (strip_meta(predicted[key]) for key in ("image", "pred"))
    marked = (logits.numpy() > 0).any(0)
    # Without the cores. Parting objects is slow, and hardly changes what they cover.
    labels = slice(len(main_part(predictor.model["postprocessing"]).get("values", logits)))
    pairs = []
    for box in _windows(marked):
        window = with_meta_of(predicted["image"], image[:, *box], shift_map([s.start for s in box]))
        both = (logits[:, *box], _predict_copy(predictor, window))
        grid: Data = {"image": window, "scan": window}
        masks = (predictor.mask(grid | {"pred": with_meta_of(window, own[labels])}) for own in both)
        first, second = (mask.voxels for mask in masks)
        # Shrinking blurs the copy, so a filter may drop its only lesion whole.
        if marked.ndim == 3:
            second = np.where((second == 0) & (both[1].numpy() > 0).any(0), first, second)
        pairs.append([first.ravel("F"), second.ravel("F")])
    first, second = np.hstack(pairs)
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return 2 * int(np.count_nonzero((first == second) & (first > 0))) / total if total else 1.0


def least_agreement(agreements: Sequence[float], dices: Sequence[float]) -> float:
    """What nearly all good masks of the validation cases reach. A few cases get a wider margin."""
    good = np.array(agreements)[np.array(dices) >= min(_GOOD_DICE, float(np.quantile(dices, 0.75)))]
    good = good[good >= np.median(good) - _OUTLYING]  # Among a dozen, one would set the limit.
    least = np.quantile(good, _MOST_FLAGGED) - _MARGIN / len(good)
    return round(float(np.clip(least, *_LIMITS)), 3)


def _predict_copy(predictor: Predictor, window: MetaTensor) -> torch.Tensor:
    shape = window.shape[1:]
    smaller = resampled(window, [max(round(side * _FACTORS[len(shape)]), 1) for side in shape])
    turned = with_meta_of(smaller, strip_meta(smaller).flip(1, 2))
    return resample(strip_meta(predictor.predict({"image": turned})["pred"]).flip(1, 2), shape)


def _windows(marked: np.ndarray) -> list[Box]:
    shape, side = np.array(marked.shape), _SIDES[marked.ndim]
    if marked.size <= _WINDOWS * side**marked.ndim:
        return [box_between(shape * 0, shape)]
    step = 2 if marked.ndim == 2 else 1
    found = find_objects(marked[(slice(None, None, step),) * marked.ndim], largest=20)
    places = [(np.multiply(own.corner, step), np.multiply(own.inside.shape, step)) for own in found]
    boxes: list[Box] = []
    for corner, extent in places or [(shape // 2, shape * 0)]:
        size, centre = (
            np.minimum(np.clip(1.5 * extent, side, 2 * side), shape),
            corner + extent // 2,
        )
        if not any(
            all(s.start <= at < s.stop for s, at in zip(box, centre, strict=True)) for box in boxes
        ):
            boxes.append(box_around(centre, size.astype(int), shape))
    return boxes[:_WINDOWS]
