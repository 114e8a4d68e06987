"""Run programs as a user would, and time them from outside."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from oncoseg.bundles.cli import BUNDLES
from oncoseg.pipeline.storage import read_json


class Finished(NamedTuple):
    seconds: float
    peak_gb: float
    output: str


def run(*arguments: object, environment: Mapping[str, str] | None = None) -> Finished:
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(
            [str(argument) for argument in arguments],
            stdout=log,
            stderr=subprocess.STDOUT,
            env={**os.environ, **(environment or {})},
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, status
        log.seek(0)
        output = log.read()
    if status:
        raise SystemExit(f"{' '.join(map(str, arguments))} failed:\n{output[-3000:]}")
    return Finished(seconds, usage.ru_maxrss / 2**20, output)


def bundle(config: str, **options: object) -> Finished:
    flags = [text for name, value in options.items() for text in (f"--{name}", value)]
    file = BUNDLES / "ct3d" / f"{config}.json"
    return run(sys.executable, "-m", "monai.bundle", "run", "--config_file", file, *flags)


def score(predictions: Path, dataset: Path, **options: object) -> dict[str, Any]:
    folder = predictions.with_name(f"{predictions.name}-scores")
    bundle("evaluate", predictions=predictions, dataset_dir=dataset, output_dir=folder, **options)
    return read_json(folder / "summary.json")


def segment_and_score(run_dir: Path, dataset: Path, predictions: Path) -> dict[str, Any]:
    bundle("inference", run_dir=run_dir, input=dataset, output_dir=predictions)
    return score(predictions, dataset)
