"""What the paper records of each patient, and how it groups and filters them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from monai.data import MetaTensor

from oncoseg.pipeline.cohort.cases import SPLITS, Case
from oncoseg.pipeline.labels import Labels, label_channels
from oncoseg.pipeline.storage import Row
from oncoseg.pipeline.task import Description
from oncoseg.transforms.errors import InputError
from oncoseg.transforms.geometry import like, plain, spacing_of, voxel_ml, voxels_of
from oncoseg.transforms.objects import find_objects
from oncoseg.transforms.slices import mask_slice_range

PAPER_SLICES = 96
PAPER_THICKNESS_MM = 3.0
GROUPS = ("all <= 96", "all > 96", "straddling", "no mask")


def slice_group(masked: tuple[int, int] | None) -> str:
    if masked is None:
        return "no mask"
    if masked[1] <= PAPER_SLICES:
        return "all <= 96"
    return "all > 96" if masked[0] > PAPER_SLICES else "straddling"


def describe(image: MetaTensor, mask: MetaTensor, labels: Labels) -> Description:
    lesions: list[Row] = []
    masked = None
    if labels:
        channels = plain(label_channels(mask, labels)).numpy()
        for name, channel in zip(labels, channels, strict=True):
            for found in find_objects(channel):
                hu = voxels_of(image)[found.box].T[found.inside.T]
                volume = hu.size * voxel_ml(image)
                lesions.append({"label": name, "volume_ml": volume, "hu": float(np.median(hu))})
        either = np.logical_or.reduce(channels, keepdims=True) if len(labels) > 1 else channels
        masked = mask_slice_range(like(mask, plain(either)))
    pixel, _, thickness = spacing_of(image)
    columns = {
        "slices": image.shape[-1],
        "thickness_mm": round(thickness, 3),
        "pixel_mm": round(pixel, 3),
        "first_mask_slice": masked and masked[0],
        "last_mask_slice": masked and masked[1],
        "slice_group": slice_group(masked),
        "lesions": len(lesions),
        "volume_ml": round(sum(lesion["volume_ml"] for lesion in lesions), 3),
    }
    return Description(columns, lesions)


def count_groups(cases: Sequence[Case]) -> list[Row]:
    """Cases by the slices that their mask lies in, then by thickness."""
    counts = Counter(
        (
            GROUPS.index(case.columns["slice_group"]),
            round(case.columns["thickness_mm"], 1),
            case.split,
        )
        for case in cases
        if case.columns
    )
    return [
        {
            "mask slices": GROUPS[group],
            "thickness_mm": thickness,
            **{split: counts[group, thickness, split] for split in SPLITS},
        }
        for group, thickness in sorted({key[:2] for key in counts})
    ]


def filter_training(cases: Sequence[Case], recipe: Mapping[str, Any]) -> list[Row]:
    if recipe["patient_filter"] == "off":
        return []
    limit = recipe["max_slice_index"] or PAPER_SLICES
    filters: dict[str, Callable[[Row], bool]] = {
        f"every mask slice <= {limit}": lambda row: (row["last_mask_slice"] or 0) <= limit,
        "3 mm slices": lambda row: abs(row["thickness_mm"] - PAPER_THICKNESS_MM) < 0.05,
        f"at least {limit} slices": lambda row: row["slices"] >= limit,
    }
    counts = [{"filter": "none", "patients": len({case.patient for case in cases})}]
    for name, passes in filters.items():
        for case in cases:
            case.left_out = "" if passes(case.columns) else f"the paper's filter: {name}"
        cases = [case for case in cases if not case.left_out]
        counts.append({"filter": name, "patients": len({case.patient for case in cases})})
        if not cases:
            raise InputError(
                f"The paper's filter '{name}' leaves no training patient. "
                "Add --patient_filter off to keep everyone."
            )
    return counts
