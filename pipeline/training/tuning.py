"""What is chosen on validation data once the weights are fixed."""

import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from oncoseg.imaging import Row, Segmentation
from oncoseg.imaging.geometry import bounding_box, read_window, scale_box, strip_meta
from oncoseg.pipeline.cohort.cases import Case
from oncoseg.pipeline.cohort.prepared import PreparedCases
from oncoseg.pipeline.config.components import main_part
from oncoseg.pipeline.evaluation.metrics import dice
from oncoseg.pipeline.inference.agreement import agreement, least_agreement
from oncoseg.pipeline.inference.engines import choose_engine
from oncoseg.pipeline.inference.predictor import Predictor
from oncoseg.pipeline.inference.quantisation import recording_ranges
from oncoseg.pipeline.model.spec import ModelSpec
from oncoseg.pipeline.runtime.devices import int8_weight_bits
from oncoseg.pipeline.training.sampling import build_cutter
from oncoseg.pipeline.training.validation import (
    count_wrong_lesions,
    label_masks,
    load_whole,
    score_mask,
)
from oncoseg.transforms.base import Data

# A handful of cases favour some setting by chance, so leaving a default has to earn this much Dice.
_WORTH_A_CHANGE = 0.003
_WRONG_LESION = 0.01  # What one costs. Dice alone hardly sees a hundred specks.
_INT8_DICE_LOSS = 0.005
# Masks must agree to 0.99 on unseen cases too, which needs a margin on these.
_INT8_MEAN_AGREEMENT, _INT8_LOW_AGREEMENT = 0.995, 0.99
_MIN_CASES_FOR_RANGES, _VOXELS_FOR_RANGES = 4, 2**19
_CPU = torch.device("cpu")


def combinations(run: ModelSpec, part: str) -> list[dict[str, Any]]:
    """The recipe's own arguments, which are no change at all, then each mix of the candidates."""
    candidates = (run.recipe["tuning"] or {}).get(part) or {}
    own = {name: value for name, value in main_part(run.recipe[part]).items() if name in candidates}
    points = itertools.product(*candidates.values())
    mixes = (dict(zip(candidates, point, strict=True)) for point in points)
    return [own, *(mix for mix in mixes if mix != own)]


@dataclass
class Tuner:
    """Gives `run` its `tuned` and `int8_ranges`. At the `deadline`, it takes no more cases."""

    run: ModelSpec
    network: nn.Module
    device: torch.device
    prepared: PreparedCases
    cases: Sequence[Case]
    deadline: float
    by_object: bool = False

    def tune(self) -> list[Row]:
        """Return the choices, with the evidence for each."""
        # It is checked after training on a GPU too, for the laptops that the model will run on.
        tries_int8 = self.run.recipe["int8"] and choose_engine("auto", _CPU) == "openvino"
        choices = self._choose_settings(self._share_of_the_rest(1 / (2 + tries_int8)))
        choices.append(self._calibrate(self._share_of_the_rest(1 / (1 + 2 * tries_int8))))
        return [*choices, self._try_int8()] if tries_int8 else choices

    def _share_of_the_rest(self, share: float) -> float:
        """The deadline of one stage, which must leave time for the others."""
        return (now := time.time()) + share * (self.deadline - now)

    def _choose_settings(self, deadline: float) -> list[Row]:
        inferers, filters = (combinations(self.run, part) for part in ("inferer", "postprocessing"))
        if len(inferers) * len(filters) == 1:
            return []
        predictor = self._predictor
        scores: list[list[float]] = []
        for case in self.cases:
            whole = load_whole(self.prepared, case)
            scores.append([])
            for inferer in inferers:
                data = predictor.with_arguments("inferer", inferer).predict(whole)
                for settings in filters:
                    mask = predictor.with_arguments("postprocessing", settings).mask(data)
                    scores[-1].append(self._merit(data, mask))
            if time.time() > deadline:
                break
        options = list(itertools.product(inferers, filters))
        means = np.mean(scores, axis=0)
        changes = [_count_changes(options[0], option) for option in options]
        best = int(np.argmax(means - _WORTH_A_CHANGE * np.array(changes)))
        inferer, settings = options[best]
        self.run = replace(self.run, tuned={"inferer": inferer, "postprocessing": settings})
        measure = "The mean of Dice and mean AP" if self.by_object else "Dice"
        if self._counts_lesions:
            measure += f", less {_WRONG_LESION} for each missed or false lesion,"
        why = f"{measure} is {means[best]:.3f} on {len(scores)} cases, and {means[0]:.3f} untuned."
        return [{"setting": n, "value": v, "reason": why} for n, v in (inferer | settings).items()]

    @property
    def _counts_lesions(self) -> bool:
        return len(self.cases[0].fingerprint.shape) == 3

    def _merit(self, data: Data, mask: Segmentation) -> float:
        labels = self.run.labels
        wrong = count_wrong_lesions(data, mask, labels) if self._counts_lesions else 0
        scores = score_mask(data, mask, labels, self.by_object)
        return float(np.mean([*scores.values()])) - _WRONG_LESION * wrong

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self.run.model(), self.network, self.device, self.run.own_engine)

    def _tuned_predictor(self) -> Predictor:
        predictor = self._predictor
        for name, arguments in self.run.tuned.items():
            predictor = predictor.with_arguments(name, arguments)
        return predictor

    def _calibrate(self, deadline: float) -> Row:
        predictor, agreements, dices = self._tuned_predictor(), [], []
        for case in self.cases:
            data = predictor.predict(load_whole(self.prepared, case))
            agreements.append(agreement(predictor, data))
            dices.append(score_mask(data, predictor.mask(data), self.run.labels, False)["val_dice"])
            if time.time() > deadline:
                break
        self.run = replace(self.run, least_agreement=least_agreement(agreements, dices))
        reason = f"Nearly all good masks of {len(dices)} cases reach it. Others are flagged."
        return {"setting": "least_agreement", "value": self.run.least_agreement, "reason": reason}

    def _try_int8(self) -> Row:
        row = {"setting": "int8", "value": False}
        if time.time() > self.deadline:
            return row | {"reason": "The budget left no time to check it."}
        exact, ranges = self._tuned_predictor(), self._ranges()
        quick = Predictor(self.run.model(), self.network, _CPU, int8_ranges=ranges)
        losses, agreements = [], []
        for case in self.cases:
            whole = load_whole(self.prepared, case)
            masks = (predictor.mask(predictor.predict(whole)) for predictor in (exact, quick))
            pairs = (label_masks(whole, mask, self.run.labels) for mask in masks)
            for (truth, before), (_, after) in zip(*pairs, strict=True):
                losses.append(dice(truth, before) - dice(truth, after))
                agreements.append(dice(before, after))
            if time.time() > self.deadline:
                break
        loss, mean = np.mean(losses), np.mean(agreements)
        low = np.percentile(agreements, 10, method="lower")
        agrees = mean >= _INT8_MEAN_AGREEMENT and low >= _INT8_LOW_AGREEMENT
        if loss < _INT8_DICE_LOSS and agrees:
            self.run = replace(self.run, int8_ranges=ranges, int8_weight_bits=int8_weight_bits())
        return row | {
            "value": self.run.int8_ranges is not None,
            "reason": f"Dice changes by {-loss:+.4f}. The masks agree to Dice {mean:.4f} on "
            f"average, and to {low:.4f} in nine cases of ten.",
        }

    def _ranges(self) -> dict[str, list[float]]:
        """Measured on cuboids, where the whole of each case would take as long as testing."""
        cuboids = build_cutter(self.run.recipe)
        count = max(_MIN_CASES_FOR_RANGES, _VOXELS_FOR_RANGES // math.prod(cuboids.size))
        with recording_ranges(self.network) as ranges, torch.no_grad():
            for case in self.cases[:count]:
                whole = load_whole(self.prepared, case)
                self.network(_around_truth(whole, cuboids.size)[None])
        return ranges


def _around_truth(whole: Data, size: Sequence[int]) -> torch.Tensor:
    image, truth = strip_meta(whole["image"]), strip_meta(whole["truth"]).numpy().max(axis=0)
    box = bounding_box(truth) or tuple(slice(0, length) for length in truth.shape)
    box = scale_box(box, truth.shape, image.shape[1:])
    corner = [(at.start + at.stop - side) // 2 for at, side in zip(box, size, strict=True)]
    return read_window(image, corner, size)


def _count_changes(default: Sequence[Row], option: Sequence[Row]) -> int:
    pairs = zip(default, option, strict=True)
    return sum(own.get(name) != value for own, other in pairs for name, value in other.items())
