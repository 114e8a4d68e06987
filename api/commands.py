"""The bundles' commands, with Python values for options."""

import os
from collections.abc import Mapping
from typing import Any, Literal

from oncoseg.bundles.cli import BUNDLES, bundle_names
from oncoseg.pipeline.launcher import execute
from oncoseg.pipeline.options import as_text
from oncoseg.pipeline.request import Request
from oncoseg.transforms.errors import InputError

TaskName = Literal["ct3d", "nuclei", "colorectal", "spheroid"]
PathLike = str | os.PathLike[str]


def run(task: str, command: str, options: Mapping[str, Any]) -> Any:
    """Values become text again, so that they pass the very checks of the command line."""
    if task not in bundle_names():
        raise InputError(f"There is no task {task!r}. Choose from {', '.join(bundle_names())}.")
    texts = {name: as_text(value) for name, value in options.items() if value is not None}
    return execute(command, Request([BUNDLES / task / f"{command}.json"]), texts)


def evaluate(
    task: TaskName,
    predictions: PathLike,
    dataset_dir: PathLike,
    output_dir: PathLike = "evaluation",
    **options: Any,
) -> dict[str, Any]:
    """Score a folder of masks from any program, and return the content of `summary.json`."""
    places = {"predictions": predictions, "dataset_dir": dataset_dir, "output_dir": output_dir}
    return run(task, "evaluate", places | options)
