"""Dice on whole prepared cases, each on its own grid."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from oncoseg.pipeline.cohort.cases import Case
from oncoseg.pipeline.cohort.prepared import PreparedCases
from oncoseg.pipeline.evaluation.metrics import dice
from oncoseg.pipeline.inference.segmenter import Data, Segmenter
from oncoseg.pipeline.storage import Row
from oncoseg.transforms.geometry import plain, voxels_of
from oncoseg.transforms.objects import with_numbers
from oncoseg.transforms.resampling import resample


def load_whole(prepared: PreparedCases, case: Case) -> Data:
    """What `Segmenter.prepare` would give, with `truth` as a channel for each label."""
    data = prepared[case]
    truth = data["truth"].read()
    if "numbers" in data:
        with_numbers(truth, voxels_of(data["numbers"].read()))
    return {**data, "image": data["image"].read().float(), "truth": truth, "scan": truth}


def label_masks(
    data: Data, mask: torch.Tensor, prepared: PreparedCases
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The true and the predicted voxels of each label."""
    truths = plain(data["truth"]).numpy().view(bool)
    pairs = zip(truths, prepared.labels.values(), strict=True)
    return [(truth, voxels_of(mask) == values[0]) for truth, values in pairs]


def validate(
    segmenter: Segmenter, prepared: PreparedCases, cases: Sequence[Case], loss: nn.Module | None
) -> Row:
    """`val_dice`, and `val_loss` if a `loss` is given."""
    scores, losses = [], []
    for case in cases:
        data = segmenter.predict(load_whole(prepared, case))
        scores += [dice(*pair) for pair in label_masks(data, segmenter.mask(data), prepared)]
        if loss:
            logits = plain(data["pred"])[: len(prepared.labels)]
            losses.append(
                loss(logits[None], resample(plain(data["truth"]), logits.shape[1:])[None])
            )
    return {"val_dice": float(np.mean(scores))} | (
        {"val_loss": float(np.mean(losses))} if loss else {}
    )
