"""The commands and a trained model, with Python values for options."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, overload

import numpy as np
import SimpleITK as sitk
from monai.utils import ensure_tuple

from oncoseg.bundles import BUNDLES, bundle_names
from oncoseg.imaging import ImageSource, InputError, Row
from oncoseg.imaging.formats.planes import Frame, choose_planes
from oncoseg.imaging.labels import Labels
from oncoseg.pipeline.cohort.marks import as_mark
from oncoseg.pipeline.config.config import BUILTIN, Config, builtin_model
from oncoseg.pipeline.config.options import parse_option
from oncoseg.pipeline.config.parsers import as_text
from oncoseg.pipeline.config.settings import ModelSettings, PlaneSettings, TrainSettings
from oncoseg.pipeline.inference.model import TrainedModel
from oncoseg.pipeline.inference.regions import read_region
from oncoseg.pipeline.launcher import execute
from oncoseg.pipeline.runtime.process import borrowed_settings
from oncoseg.pipeline.runtime.progress import say
from oncoseg.pipeline.runtime.storage import read_json

TaskName = Literal["ct3d", "lesion", "nuclei", "colorectal", "spheroid"]
PathLike = str | os.PathLike[str]
Engine = Literal["auto", "openvino", "torch", "plain"]


@dataclass(frozen=True)
class Segmentation:
    """Arrays are (z, y, x) as SimpleITK has them, or (y, x), on the input's own grid."""

    mask: np.ndarray
    instances: np.ndarray | None  # In 2D, each object's number.
    measurements: list[dict[str, Any]]
    flags: list[str]  # Why the mask may be wrong.
    agreement: float | None = None  # With the mask of a turned and smaller copy, from 0 to 1.


class Model:
    """What `train` and `load` return."""

    def __init__(self, path: Path, device: str | None, engine: Engine, trust_code: bool) -> None:
        self.path = path.absolute()
        settings = ModelSettings(run_dir=path, device=device, engine=engine, trust_code=trust_code)
        with borrowed_settings():
            self._model = TrainedModel(settings)
        self._source = {"run_dir": self.path, "trust_code": trust_code}
        self._options = self._source | {"device": device, "engine": engine}
        self.task: str = self._model.task.name
        self.labels: Labels = self._model.labels
        for notice in self._model.notices:
            say(notice)

    def __repr__(self) -> str:
        return f"<{self.task} model of {', '.join(self.labels)}: {self.path}>"

    @borrowed_settings()
    def open(
        self,
        image: PathLike | np.ndarray | sitk.Image,
        spacing: Sequence[float] | None = None,
        *,
        channel: int | str | None = None,
        plane: int | Literal["max"] | None = None,
        time: int | None = None,
        position: int | None = None,
    ) -> ImageSource:
        """Read an image once, to `segment` it several times."""
        model, given = self._model, _as_texts({"channel": channel, "plane": plane})
        chosen = PlaneSettings(**{name: parse_option(name, text) for name, text in given.items()})
        choice = chosen.choice(model.run.planes)
        if isinstance(image, np.ndarray | sitk.Image):
            return model.task.formats.from_memory(image, spacing, choice.get("channel"))
        choice |= {"frame": Frame(position, time)} if position or time else {}
        return model.predictor.load(choose_planes(Path(image), choice) or Path(image))

    @borrowed_settings()
    def segment(
        self,
        image: PathLike | np.ndarray | sitk.Image | ImageSource,
        spacing: Sequence[float] | None = None,
        *,
        channel: int | str | None = None,
        plane: int | Literal["max"] | None = None,
        time: int | None = None,
        position: int | None = None,
        threshold: float | None = None,
        scale: float | None = None,
        region: PathLike | None = None,
        marks: Sequence[Any] | Mapping[str, Any] = (),
    ) -> Segmentation:
        """Segment a file or an image in memory, and write nothing.

        Args:
            image: an array is (z, y, x) in HU, or (y, x), or (y, x, channel).
            spacing: of an array, as (x, y, z) in mm, which CT needs, or as (x, y) in µm.
            marks: for `lesion`, each a point or a pair of points in LPS mm. A mapping names them.
        """
        model, formats = self._model, self._model.task.formats
        if not isinstance(loaded := image, ImageSource):
            loaded = self.open(
                loaded, spacing, channel=channel, plane=plane, time=time, position=position
            )
        if len(marks) and not model.task.takes_marks:
            raise InputError(f"marks are for a model of lesion, not of {self.task}.")
        named = marks.items() if isinstance(marks, Mapping) else (("", own) for own in marks)
        given = (as_mark(_points(own), name, f"The mark {own}") for name, own in named)
        loaded = replace(loaded, marks=tuple(given))
        inside = read_region(Path(region), loaded, model.task) if region else None
        scale = scale and parse_option("scale", str(scale))
        result = model.segment(loaded, threshold=threshold, scale=scale, region=inside)
        if result.flags:
            say(f"Flagged, so the mask may be wrong: {'; '.join(result.flags)}.")
        mask, numbers = result.segmentation.mask, result.segmentation.instance_map()
        instances = None if numbers is None else numbers.T
        return Segmentation(
            formats.as_array(mask), instances, result.objects, result.flags, result.agreement
        )

    def segment_files(
        self, source: PathLike, output_dir: PathLike = "predictions", **options: Any
    ) -> list[dict[str, Any]]:
        """Do what `inference.json` does, and return the rows of `cases.csv`."""
        places = {"input": source, "output_dir": output_dir}
        return _run(self.task, "inference", self._options | places | options)

    def evaluate(
        self, dataset_dir: PathLike, output_dir: PathLike = "evaluation", **options: Any
    ) -> dict[str, Any]:
        """Segment and score a labelled data set, and return the content of `summary.json`."""
        places = {"dataset_dir": dataset_dir, "output_dir": output_dir}
        return _run(self.task, "evaluate", self._options | places | options)

    def export(self, output: PathLike) -> Path:
        return _run(self.task, "export", self._source | {"output": output})


def load(
    path: PathLike,
    *,
    task: TaskName | None = None,
    device: str | None = None,
    engine: Engine = "auto",
    trust_code: bool = False,
) -> Model:
    """Open a run folder, an exported bundle or a `task`'s `builtin` model, and run no code."""
    if path == BUILTIN:
        if task not in bundle_names():
            raise InputError(f"Say whose built-in model, as in load({BUILTIN!r}, task='spheroid').")
        path = builtin_model(task)
    model = Model(Path(path).expanduser(), device, engine, trust_code)
    if task not in (None, model.task):
        raise InputError(f"{path} is a model of {model.task}, not of {task}.")
    return model


@overload
def train(
    task: TaskName, dataset_dir: PathLike | None = ..., *, dry_run: Literal[True], **options: Any
) -> Row: ...
@overload
def train(task: TaskName, dataset_dir: PathLike | None = ..., **options: Any) -> Model: ...
def train(task: TaskName, dataset_dir: PathLike | None = None, **options: Any) -> Model | Row:
    """Do what `train.json` does. A dry run returns the content of its `plan.json`."""
    config = _config(task, "train", {"dataset_dir": dataset_dir} | options)
    folder, settings = execute("train", config), config.settings(TrainSettings)
    if settings.is_dry:
        return read_json(folder / "plan.json")
    return load(folder, device=settings.device, trust_code=True)


def evaluate(
    task: TaskName,
    predictions: PathLike,
    dataset_dir: PathLike,
    output_dir: PathLike = "evaluation",
    **options: Any,
) -> dict[str, Any]:
    """Score a folder of masks from any program, and return the content of `summary.json`."""
    places = {"predictions": predictions, "dataset_dir": dataset_dir, "output_dir": output_dir}
    return _run(task, "evaluate", places | options)


def measure(
    task: TaskName, dataset_dir: PathLike, output_dir: PathLike = "measurements", **options: Any
) -> list[dict[str, Any]]:
    """Do what `measure.json` does, and return the rows of `cases.csv`."""
    return _run(task, "measure", {"dataset_dir": dataset_dir, "output_dir": output_dir} | options)


def _run(task: str, command: str, options: Row) -> Any:
    return execute(command, _config(task, command, options))


def _config(task: str, command: str, options: Row) -> Config:
    """`config_file` may name a copy of the bundle's config, or a list of configs to merge."""
    if not (files := options.pop("config_file", None)) and task not in bundle_names():
        raise InputError(f"There is no task {task!r}. Choose from {', '.join(bundle_names())}.")
    files = ensure_tuple(files or BUNDLES / task / f"{command}.json")
    config = Config([*map(Path, files)])
    if config.task.name != task:
        raise InputError(f"{files[0]} is a config of {config.task.name}, not of {task}.")
    return config.with_options(_as_texts(options))


def _as_texts(options: Row) -> dict[str, str]:
    """Values become text again, so that they pass the very checks of the command line."""
    return {name: as_text(value) for name, value in options.items() if value is not None}


def _points(mark: Any) -> list[Any]:
    """Six numbers in a row are two points."""
    numbers = np.ravel(mark).tolist()
    return [numbers[start : start + 3] for start in range(0, len(numbers), 3)]
