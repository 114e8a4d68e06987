"""Which mask values make up each label."""

import json
from collections.abc import Iterable

import numpy as np
import torch

from oncoseg.transforms.geometry import like, reverse_axes, voxels_of

Labels = dict[str, list[int]]


def parse_labels(text: str) -> Labels:
    """Read `1,2`, `tumour=1,node=2`, `lesion=1+2`, or the same as a JSON list or object."""
    if text.lstrip().startswith("{"):
        pairs = [(name, np.ravel(values).tolist()) for name, values in json.loads(text).items()]
    else:
        parts = (part.rpartition("=") for part in text.strip("[] ").split(","))
        pairs = [(name.strip() or spec.strip(), spec.split("+")) for name, _, spec in parts]
    labels = {name: [int(value) for value in values] for name, values in pairs}
    used = [value for values in labels.values() for value in values]
    if len(labels) < len(pairs) or len(set(used)) < len(used) or min(used) < 1:
        raise ValueError("a name or value is repeated, or a value is below 1")
    return labels


def label_each(values: Iterable[int]) -> Labels:
    return {str(value): [value] for value in sorted(set(values))}


def select(voxels: np.ndarray, values: list[int]) -> np.ndarray:
    """Where `voxels` has one of `values`. Unlike `np.isin`, this keeps the memory order."""
    chosen = voxels == values[0]
    for value in values[1:]:
        chosen |= voxels == value
    return chosen


def label_channels(mask: torch.Tensor, labels: Labels) -> torch.Tensor:
    """A boolean channel for each label."""
    channels = np.stack([select(voxels_of(mask), values).T for values in labels.values()])
    return like(mask, reverse_axes(torch.from_numpy(channels)))


def union_of(mask: torch.Tensor, labels: Labels) -> torch.Tensor:
    """One boolean channel for all the labels."""
    values = [value for merged in labels.values() for value in merged] or [1]
    return like(mask, torch.from_numpy(select(voxels_of(mask), values))[None])
