"""The content of `recipe.json`. Later releases must open what `docs/run-folder.md` describes."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, with_config

from oncoseg.imaging.checksums import UNKNOWN_MODEL
from oncoseg.imaging.label_mapping import LabelMapping
from oncoseg.pipeline.config.components import with_arguments
from oncoseg.pipeline.model.stored_recipe import Origin, PlaneChoice, PlannedValue, Tunable
from oncoseg.pipeline.runtime.devices import int8_weight_bits
from oncoseg.pipeline.runtime.output_folders import RECIPE
from oncoseg.pipeline.runtime.storage import digest, file_digest, write_json

FORMAT_VERSION = 1
_UNCALIBRATED_AGREEMENT = 0.8
_INFERENCE_IDS = ("task", "loading", "preprocessing", "network_def", "inferer", "postprocessing")
_Range = Annotated[list[float], Field(min_length=2, max_length=2)]


@with_config(ConfigDict(extra="forbid", strict=True))
@dataclass(frozen=True)
class ModelSpec:
    recipe: dict[str, Any]  # The config with every reference resolved, and components as data.
    labels: Annotated[dict[str, Annotated[list[int], Field(min_length=1)]], Field(min_length=1)]
    generated: bool
    seed: int
    plan: dict[str, PlannedValue]
    origin: Origin  # What must be the same for training to resume.
    seen_in_training: list[str]  # Digests of the images that these weights have learnt from.
    tuned: dict[Tunable, dict[str, Any]] = field(default_factory=dict)  # On validation data.
    int8_ranges: dict[str, _Range] | None = None  # Set where int8 passed on validation data.
    int8_weight_bits: int = 8  # What it passed with.
    is_finished: bool = False
    profile: dict[str, _Range] = field(default_factory=dict)  # The training images' statistics.
    weights_sha256: str | None = None  # In an export, whose weights never change.
    segments: dict[str, int] = field(default_factory=dict)  # The value of each chosen by name.
    planes: PlaneChoice = field(default_factory=PlaneChoice)  # What it was trained on.
    least_agreement: float | None = None  # From validation data. A mask with less is flagged.
    ancestors: list[str] = field(default_factory=list)  # The runs that it was fine-tuned from.
    folds: Annotated[int, Field(ge=1)] = (
        1  # In an export: itself, and those in its `fold_N` folders.
    )

    @property
    def identity(self) -> str:
        """What its masks are marked with. Training on, exporting or another fold keeps it."""
        return digest([self.seen_in_training, self.origin["options"]])[:12]

    @property
    def mapping(self) -> LabelMapping:
        return LabelMapping(self.labels, self.segments)

    @property
    def flagged_below(self) -> float:
        """The agreement that a mask must reach."""
        return self.least_agreement or _UNCALIBRATED_AGREEMENT

    @property
    def own_engine(self) -> str:
        """For tuning and testing. With no int8 to check, compiling takes longer than it saves."""
        return "auto" if self.recipe["int8"] else "torch"

    def untuned(self) -> ModelSpec:
        """Without what was chosen on validation data for the present weights."""
        return replace(self, tuned={}, int8_ranges=None, least_agreement=None)

    def usable_int8_ranges(self) -> dict[str, list[float]] | None:
        """None on a CPU that would need coarser weights than were validated."""
        return self.int8_ranges if int8_weight_bits() >= self.int8_weight_bits else None

    def model(self) -> dict[str, Any]:
        """What inference needs of the recipe, with the tuned arguments."""
        model = {name: self.recipe[name] for name in _INFERENCE_IDS}
        return model | {name: with_arguments(model[name], own) for name, own in self.tuned.items()}

    def sealed(self, weights: Path) -> ModelSpec:
        """As it is shipped: bound to its weights, and with nothing to resume from."""
        origin: Origin = {"options": self.origin["options"]}
        return replace(self, origin=origin, weights_sha256=file_digest(weights))

    def save(self, folder: Path) -> None:
        write_json(folder / RECIPE, {"format_version": FORMAT_VERSION, **asdict(self)})


def lineage_of(run: ModelSpec | None) -> list[str]:
    """The makers whose masks may not score `run`. One that is not known might be any of them."""
    return [*dict.fromkeys([UNKNOWN_MODEL, *run.ancestors, run.identity])] if run else []
