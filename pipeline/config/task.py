"""What a bundle declares beside its configs. The pipeline knows a task only through this."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch

from oncoseg.imaging import Row
from oncoseg.imaging.formats.interface import Formats
from oncoseg.imaging.geometry import Shape
from oncoseg.imaging.measurements.interface import Fingerprint, Measurements


class Words(NamedTuple):
    """What the task's users call things. The defaults are those of microscopy."""

    objects: str
    image: str = "image"
    patients: str = "specimens"
    unit: str = "px"
    count_key: str = "objects"  # Names the objects in `summary.json` and `metrics.csv`.
    generated_notice: str = (
        "This model was trained on generated data, not on real images. It shows how oncoseg works, "
        "and must not be used on real ones."
    )


CT_WORDS = Words(
    *("lesions", "scan", "patients", "mm", "lesions"),
    "This model was trained on generated data, not on patients. It shows how oncoseg works, and "
    "must not be used on real scans.",
)


class Choice(NamedTuple):
    """One value of the plan."""

    value: Any
    reason: str


class Blocks(NamedTuple):
    size: Sequence[int]
    overlap: Sequence[int]


class Planner(Protocol):
    model_entries: tuple[str, ...]  # The recipe's entries that trained weights depend on.
    model_components: tuple[str, ...]  # Likewise, the components that fine-tuning keeps whole.

    def plan(
        self, cases: Sequence[Fingerprint], recipe: Row, device: torch.device, minutes: float | None
    ) -> dict[str, Choice]:
        """Choose a value for each entry that the recipe leaves null, from the training cases."""

    def blocks(self, shape: Shape, spacing: Sequence[float], recipe: Row) -> Blocks | None:
        """How to cut an image that is too large to segment at once."""


class Task:
    name: str
    words: Words
    formats: Formats[Any]
    measurements: Measurements
    planner: Planner
    generate: Callable[..., None]  # Takes a folder, and optionally a count and a seed.
    parts_objects = False  # Whether it learns to part touching objects, which validation scores.
    takes_marks = False  # Whether it segments only the lesions that a reader has marked.
    specimen_pattern: str | None = None  # Of file names, where folders are classes.
