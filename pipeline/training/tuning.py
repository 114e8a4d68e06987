"""What is chosen on validation data once the weights are fixed."""

import itertools
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from oncoseg.pipeline import components
from oncoseg.pipeline.cohort.cases import Case
from oncoseg.pipeline.cohort.prepared import PreparedCases
from oncoseg.pipeline.evaluation.metrics import dice
from oncoseg.pipeline.hardware import int8_weight_bits
from oncoseg.pipeline.inference.engines import choose_engine
from oncoseg.pipeline.inference.quantisation import recording_ranges
from oncoseg.pipeline.inference.segmenter import Segmenter
from oncoseg.pipeline.run_folder import Run
from oncoseg.pipeline.storage import Row
from oncoseg.pipeline.training.batches import build_sampler
from oncoseg.pipeline.training.validation import label_masks, load_whole, score_mask
from oncoseg.transforms.geometry import bounding_box, plain, read_window, scale_box

# A handful of cases favour some setting by chance, so leaving a default has to earn this much Dice.
_WORTH_A_CHANGE = 0.003
_INT8_DICE_LOSS = 0.005
# Masks must agree to 0.99 on unseen cases too, which needs a margin on these.
_INT8_MEAN_AGREEMENT, _INT8_LOW_AGREEMENT = 0.995, 0.99
_FEWEST_CASES_FOR_RANGES, _VOXELS_FOR_RANGES = 4, 2**19
_CPU = torch.device("cpu")


def combinations(run: Run, part: str) -> list[dict[str, Any]]:
    """The recipe's own arguments, which are no change at all, then each mix of the candidates."""
    candidates = (run.recipe["tuning"] or {}).get(part) or {}
    own = {name: run.recipe[part][name] for name in candidates if name in run.recipe[part]}
    mixes = (
        dict(zip(candidates, mix, strict=True)) for mix in itertools.product(*candidates.values())
    )
    return [own, *(mix for mix in mixes if mix != own)]


class Tuner:
    """Sets a run's `tuned` and `int8_ranges`. Past `deadline`, it goes by the cases seen so far."""

    def __init__(
        self,
        run: Run,
        network: nn.Module,
        device: torch.device,
        prepared: PreparedCases,
        cases: Sequence[Case],
        deadline: float,
        by_object: bool = False,
    ) -> None:
        self.run = run
        self.network = network
        self.device = device
        self.prepared = prepared
        self.cases = cases
        self.deadline = deadline
        self.by_object = by_object

    def tune(self) -> list[Row]:
        """Return the choices, with the evidence for each."""
        choices = self._choose_settings()
        # It is checked after training on a GPU too, for the laptops that the model will run on.
        if self.run.recipe["int8"] and choose_engine("auto", _CPU) == "openvino":
            choices.append(self._try_int8())
        return choices

    def _choose_settings(self) -> list[Row]:
        inferers, filters = (combinations(self.run, part) for part in ("inferer", "postprocessing"))
        if len(inferers) * len(filters) == 1:
            return []
        model = self.run.model()
        segmenter = Segmenter(model, self.network, self.device)
        scores: list[list[float]] = []
        for case in self.cases:
            whole = load_whole(self.prepared, case)
            scores.append([])
            for inferer in inferers:
                segmenter.inferer = components.build(model["inferer"] | inferer)
                data = segmenter.predict(whole)
                for settings in filters:
                    segmenter.postprocessing = components.build(model["postprocessing"] | settings)
                    own = score_mask(data, segmenter.mask(data), self.prepared, self.by_object)
                    scores[-1].append(float(np.mean([*own.values()])))
            if time.time() > self.deadline:
                break
        options = list(itertools.product(inferers, filters))
        means = np.mean(scores, axis=0)
        changes = [_count_changes(options[0], option) for option in options]
        best = int(np.argmax(means - _WORTH_A_CHANGE * np.array(changes)))
        self.run.tuned = dict(zip(("inferer", "postprocessing"), options[best], strict=True))
        measure = "The mean of Dice and mean AP is" if self.by_object else "Dice"
        evidence = (
            f"{measure} {means[best]:.3f} on {len(scores)} cases, against {means[0]:.3f} untuned."
        )
        chosen = options[best][0] | options[best][1]
        return [
            {"setting": name, "value": value, "reason": evidence} for name, value in chosen.items()
        ]

    def _try_int8(self) -> Row:
        row = {"setting": "int8", "value": False}
        if time.time() > self.deadline:
            return row | {"reason": "The budget left no time to check it."}
        model = self.run.model()
        exact = Segmenter(model, self.network, self.device)
        ranges = self._ranges()
        quick = Segmenter(model, self.network, _CPU, int8_ranges=ranges)
        losses, agreements = [], []
        for case in self.cases:
            whole = load_whole(self.prepared, case)
            masks = (segmenter.mask(segmenter.predict(whole)) for segmenter in (exact, quick))
            pairs = (label_masks(whole, mask, self.prepared) for mask in masks)
            for (truth, before), (_, after) in zip(*pairs, strict=True):
                losses.append(dice(truth, before) - dice(truth, after))
                agreements.append(dice(before, after))
            if time.time() > self.deadline:
                break
        loss, agreement = np.mean(losses), np.mean(agreements)
        low = np.percentile(agreements, 10, method="lower")
        agrees = agreement >= _INT8_MEAN_AGREEMENT and low >= _INT8_LOW_AGREEMENT
        if loss < _INT8_DICE_LOSS and agrees:
            self.run.int8_ranges, self.run.int8_weight_bits = ranges, int8_weight_bits()
        return row | {
            "value": self.run.int8_ranges is not None,
            "reason": f"Dice changes by {-loss:+.4f}. The masks agree to Dice {agreement:.4f} on "
            f"average, and to {low:.4f} in nine cases of ten.",
        }

    def _ranges(self) -> dict[str, list[float]]:
        """Measured on cuboids, where the whole of each case would take as long as testing."""
        cuboids = build_sampler(self.run.recipe)
        count = max(_FEWEST_CASES_FOR_RANGES, _VOXELS_FOR_RANGES // math.prod(cuboids.size))
        with recording_ranges(self.network) as ranges, torch.no_grad():
            for case in self.cases[:count]:
                whole = load_whole(self.prepared, case)
                self.network(_around_truth(whole, cuboids.size)[None])
        return ranges


def _around_truth(whole: Mapping[str, Any], size: Sequence[int]) -> torch.Tensor:
    image, truth = plain(whole["image"]), plain(whole["truth"]).numpy().max(axis=0)
    box = bounding_box(truth) or tuple(slice(0, length) for length in truth.shape)
    box = scale_box(box, truth.shape, image.shape[1:])
    corner = [
        (side.start + side.stop - length) // 2 for side, length in zip(box, size, strict=True)
    ]
    return read_window(image, corner, size)


def _count_changes(default: Sequence[Row], option: Sequence[Row]) -> int:
    pairs = zip(default, option, strict=True)
    return sum(own.get(name) != value for own, other in pairs for name, value in other.items())
