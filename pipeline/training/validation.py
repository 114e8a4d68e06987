"""Scores of whole prepared cases, each on its own grid."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from oncoseg.imaging import Row, Segmentation
from oncoseg.imaging.geometry import strip_meta, voxels_of, with_meta_of
from oncoseg.imaging.labels import Labels
from oncoseg.imaging.resampling import onto_grid
from oncoseg.pipeline.cohort.cases import Case
from oncoseg.pipeline.cohort.prepared import PreparedCases
from oncoseg.pipeline.evaluation.metrics import dice, overlaps_of
from oncoseg.pipeline.inference.predictor import Predictor
from oncoseg.pipeline.runtime import devices, ranks
from oncoseg.pipeline.training.losses import with_ignored
from oncoseg.transforms.base import Data


def load_whole(prepared: PreparedCases, case: Case) -> Data:
    """What `Predictor.prepare` would give, with `truth` as a channel for each label."""
    data = prepared[case]
    data |= {k: data[k].read() for k in ("image", "truth", "numbers", "ignored") if k in data}
    image = with_meta_of(data["image"], strip_meta(data["image"]).float())
    return {**data, "image": image, "scan": data["truth"]}


def label_masks(
    data: Data, mask: Segmentation, labels: Labels
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The true and the predicted voxels of each label."""
    truths = strip_meta(data["truth"]).numpy().view(bool)
    voxels = mask.voxels * (voxels_of(data["ignored"]) == 0) if "ignored" in data else mask.voxels
    return [(truth, voxels == own[0]) for truth, own in zip(truths, labels.values(), strict=True)]


def score_mask(data: Data, mask: Segmentation, labels: Labels, by_object: bool) -> Row:
    """`val_dice`, and `val_mean_ap` if asked. Their mean chooses the weights and the settings."""
    pairs = label_masks(data, mask, labels)
    scores = {"val_dice": np.mean([dice(*pair) for pair in pairs])}
    if by_object:
        numbers = voxels_of(data["numbers"]) if "numbers" in data else None
        masks = (Segmentation(data["truth"], numbers), mask)
        scores["val_mean_ap"] = np.mean([overlaps_of(own, masks).mean_ap() for own in pairs])
    return scores


def count_wrong_lesions(data: Data, mask: Segmentation, labels: Labels) -> float:
    """The missed and the false ones, for each label on average."""
    counts = (overlaps_of(pair).detection() for pair in label_masks(data, mask, labels))
    return float(np.mean([total - found + false for total, found, false in counts]))


@dataclass
class Validator:
    """Scores cases, in whichever process it is sent to. A `loss` adds `val_loss`."""

    model: Mapping[str, Any]
    network: nn.Module
    device: torch.device
    prepared: PreparedCases
    by_object: bool
    loss: nn.Module | None

    def __getstate__(self) -> Row:
        return vars(self) | {"network": copy.deepcopy(self.network).cpu()}

    def __call__(self, cases: Sequence[Case]) -> list[Row]:
        predictor = Predictor(self.model, self.network, devices.own_device(self.device), "torch")
        rows = []
        for case in cases:
            data = predictor.predict(load_whole(self.prepared, case))
            mask = predictor.mask(data)
            rows.append(score_mask(data, mask, self.prepared.labels, self.by_object))
            if self.loss:
                logits = strip_meta(data["pred"])[: len(self.prepared.labels)]
                truth = strip_meta(onto_grid(data["truth"], data["pred"]))
                if "ignored" in data:
                    share = strip_meta(onto_grid(data["ignored"], data["pred"]))
                    truth = with_ignored(truth, share)
                rows[-1]["val_loss"] = self.loss(logits[None], truth[None]).item()
        return rows

    def means(self, cases: Sequence[Case]) -> Row:
        rows = ranks.share(self, cases)
        return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}
