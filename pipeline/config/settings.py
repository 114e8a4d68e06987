"""Each command's options as typed values. A field with no default is a required option."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oncoseg.imaging import Row
from oncoseg.imaging.labels import LabelChoice


@dataclass(frozen=True, kw_only=True)
class PlaneSettings:
    channel: str | None = None
    plane: int | str | None = None

    def choice(self, of_run: Mapping[str, Any]) -> Any:
        """The user's choice replaces the run's."""
        return {**of_run, **{name: value for name, value in vars(self).items() if value}}


@dataclass(frozen=True, kw_only=True)
class CohortSettings:
    planes: PlaneSettings = PlaneSettings()
    labels: LabelChoice | None = None
    splits: Path | None = None
    group_pattern: str | None = None
    reviewed: bool = False
    empty_masks: str = "skip"


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    run_dir: Path
    device: str | None = None
    engine: str = "auto"
    trust_code: bool = False
    threshold: float | None = None
    scale: float | None = None


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    cohort: CohortSettings
    dataset_dir: Path | None = None
    run_dir: Path | None = None
    cache_dir: Path | None = None
    preset: str | None = None
    max_minutes: float | None = None
    max_epochs: int | None = None
    seed: int = 0
    init_from: Path | None = None
    pretrained: bool | Path | None = None
    trust_code: bool = False
    device: str | None = None
    dry_run: bool = False
    find_lr: bool = False

    def cache_for(self, run_dir: Path) -> Path:
        return self.cache_dir or run_dir / "cache"

    @property
    def is_dry(self) -> bool:
        return self.dry_run or self.find_lr


@dataclass(frozen=True, kw_only=True)
class OutputSettings:
    output_dir: Path
    output_format: str | None = None
    save_probabilities: bool = False
    pixel_size_um: float | None = None
    stain: str = "auto"
    group_by: list[str] | None = None


@dataclass(frozen=True, kw_only=True)
class InferenceSettings:
    input: Path
    planes: PlaneSettings
    outputs: OutputSettings
    marks: Path | None = None
    region: Path | None = None


@dataclass(frozen=True, kw_only=True)
class MeasureSettings:
    dataset_dir: Path
    planes: PlaneSettings
    outputs: OutputSettings
    labels: LabelChoice | None = None


@dataclass(frozen=True, kw_only=True)
class EvaluateSettings:
    dataset_dir: Path
    cohort: CohortSettings
    output_dir: Path
    split: str = "all"
    predictions: Path | None = None
    marks: Path | None = None
    mark: str = "line"
    region: Path | None = None
    run_dir: Path | None = None


@dataclass(frozen=True, kw_only=True)
class ExportSettings:
    model: ModelSettings
    output: Path | None = None


@dataclass(frozen=True, kw_only=True)
class StudySettings:
    training: TrainSettings
    candidates: list[str] | Row
    output_dir: Path | None = None
    folds: int = 1
    grid: Row = field(default_factory=dict)
    outside: dict[str, Path] = field(default_factory=dict)
