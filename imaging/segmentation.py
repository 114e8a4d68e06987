"""One image's segmentation, whatever file it is kept in."""

from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from monai.data import MetaTensor

from oncoseg.imaging.checksums import USER, Maker, checksum_of_parts
from oncoseg.imaging.geometry import bounding_box, voxels_of, with_meta_of
from oncoseg.imaging.label_mapping import LabelMapping
from oncoseg.imaging.labels import Labels, select
from oncoseg.imaging.objects import label_components
from oncoseg.imaging.run_lengths import RunLengthLabels

IGNORED = -1  # In a mask: nobody has judged this voxel.
WHITE = 255
WhiteMeaning = Literal["label", "ignored"] | None


@dataclass(frozen=True)
class Segmentation:
    mask: MetaTensor  # The labels' values on the image's grid.
    instances: np.ndarray | RunLengthLabels | None = None  # Numbers touching objects, from 1.
    instance_ids: np.ndarray | None = None  # Their numbers in files, where a correction left gaps.
    maker: Maker = USER
    file: Path | None = None
    notes: tuple[str, ...] = ()  # What reading had to assume.
    white: WhiteMeaning = None

    @property
    def voxels(self) -> np.ndarray:
        return voxels_of(self.mask)

    @property
    def ignored(self) -> np.ndarray | None:
        voxels = self.voxels
        return voxels == IGNORED if voxels.dtype.kind == "i" and voxels.min() < 0 else None

    def values(self) -> list[int]:
        """The labels' values that it holds."""
        if (box := bounding_box(self.voxels)) is None:
            return []
        return (np.flatnonzero(np.bincount(self.voxels[box].ravel("K").clip(0))[1:]) + 1).tolist()

    def with_voxels(self, voxels: np.ndarray) -> Segmentation:
        return replace(self, mask=with_meta_of(self.mask, torch.from_numpy(voxels)[None]))

    def union_of(self, labels: Labels) -> Segmentation:
        """With all the `labels` as one."""
        values = [value for merged in labels.values() for value in merged] or [1]
        return self.with_voxels(select(self.voxels, values))

    def instance_map(self, rows: slice = slice(None)) -> np.ndarray | None:
        if isinstance(self.instances, RunLengthLabels):
            return self.instances.paint(rows).T
        return None if self.instances is None else self.instances[:, rows]

    def run_lengths(self) -> RunLengthLabels:
        numbers = label_components(self.voxels > 0)[0] if self.instances is None else self.instances
        return numbers if isinstance(numbers, RunLengthLabels) else RunLengthLabels.of(numbers.T)

    def object_values(self, runs: RunLengthLabels) -> np.ndarray:
        """The label's value of each object of `runs`."""
        values = np.zeros(runs.count, int)
        values[runs.number - 1] = self.voxels[runs.x, runs.y]
        return values

    def fingerprint(self, with_objects: bool) -> str:
        """The same in every format, and however the objects are numbered."""
        box = bounding_box(self.voxels.T) or (slice(0, 0),)
        sizes = [side.start for side in box]
        if with_objects:
            sizes += sorted(self.run_lengths().sizes().tolist())
        planes = (plane.astype(np.int16) for plane in self.voxels.T[box])
        return checksum_of_parts(chain([np.array(sizes, np.int64)], planes))


def mark_ignored(
    values: np.ndarray, mapping: LabelMapping, white_is_value: bool = False
) -> WhiteMeaning:
    """Change signed `values` in place. 255 alone is the label 1, and beside others is ignored."""
    for value in mapping.ignored:
        if not mapping.wants(value):
            values[values == value] = IGNORED
    if white_is_value or mapping.wants(WHITE) or values.max(initial=0) != WHITE:
        return None
    is_white = values == WHITE
    is_alone = np.count_nonzero(is_white) == np.count_nonzero(values > 0)
    values[is_white] = 1 if is_alone else IGNORED
    return "label" if is_alone else "ignored"
