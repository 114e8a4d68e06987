"""What a bundle supplies beside its configs. The pipeline knows a task only through this."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import torch
from monai.data import MetaTensor

from oncoseg.pipeline.labels import Labels
from oncoseg.pipeline.options import Option
from oncoseg.pipeline.storage import Row

if TYPE_CHECKING:
    from oncoseg.pipeline.cohort.cases import Case


class Choice(NamedTuple):
    """One value of the plan."""

    value: Any
    reason: str


class Description(NamedTuple):
    columns: Row  # For cohort.csv.
    lesions: list[Row]  # For the plan.


class Task(Protocol):
    name: str
    suffixes: tuple[str, ...]
    options: Mapping[str, Option]
    output_suffixes: Mapping[str, str]
    measurement_columns: tuple[str, ...]
    size_column: str
    model_entries: tuple[str, ...]  # The recipe entries that trained weights depend on.

    def generate(self, folder: Path, count: int | None = None, seed: int = 0) -> None:
        """Write generated images with their masks."""

    def read_image(self, path: Path) -> MetaTensor: ...

    def read_mask(self, path: Path, image: MetaTensor) -> MetaTensor: ...

    def write(self, path: Path, result: MetaTensor) -> None:
        """Write a mask or probabilities on the grid of the file that they came from."""

    def is_unedited(self, path: Path) -> bool:
        """Whether `write` made this file, and nobody has changed it."""

    def describe(self, image: MetaTensor, mask: MetaTensor, labels: Labels) -> Description: ...

    def filter_training(self, cases: Sequence["Case"], recipe: Mapping[str, Any]) -> list[Row]:
        """Leave out training cases that the recipe does not want, and count what each step left."""

    def count_groups(self, cases: Sequence["Case"]) -> list[Row]:
        """A table that sums up the cohort."""

    def plan(
        self,
        cases: Sequence["Case"],
        recipe: Mapping[str, Any],
        device: torch.device,
        minutes: float | None,
    ) -> dict[str, Choice]:
        """Choose a value for each entry that the recipe leaves null, from the training cases."""

    def measure(self, image: MetaTensor, mask: MetaTensor, labels: Labels) -> list[Row]:
        """A row for each object."""

    def display_range(self, values: np.ndarray) -> tuple[float, float]:
        """The intensities to show as black and white, around an object with these `values`."""
