"""Run programs as a user would, and time them from outside."""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from oncoseg.bundles import BUNDLES
from oncoseg.pipeline.runtime import devices
from oncoseg.pipeline.runtime.storage import read_json, write_json

Figures = dict[str, Any]
# A process inherits its parent's peak memory, so a small one starts the command.
_MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(); print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class Finished(NamedTuple):
    seconds: float
    peak_gb: float
    output: str

    @property
    def last_number(self) -> float:
        lines = self.output.splitlines()
        return next(float(line) for line in reversed(lines) if line.replace(".", "", 1).isdigit())


def run(*arguments: object, environment: Mapping[str, str] | None = None) -> Finished:
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-S", "-c", _MEASURE, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**os.environ, **(environment or {})},
        check=False,
    )
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, arguments))} failed:\n{done.stdout[-3000:]}")
    output, _, peak_kb = done.stdout.rstrip().rpartition("\n")
    return Finished(time.perf_counter() - started, int(peak_kb) / 2**20, output)


def arguments(config: str, task: str, **options: object) -> list[object]:
    """What follows `python -m`."""
    flags = [text for name, value in options.items() for text in (f"--{name}", value)]
    return ["monai.bundle", "run", "--config_file", BUNDLES / task / f"{config}.json", *flags]


def bundle(config: str, task: str = "ct3d", **options: object) -> Finished:
    return run(sys.executable, "-m", *arguments(config, task, **options))


def train(run_dir: Path, task: str = "ct3d", **options: object) -> Figures:
    """What the run cost. One that an earlier part trained is kept."""
    record = run_dir.with_name(f"{run_dir.name}.json")
    if not record.exists():
        shutil.rmtree(run_dir, ignore_errors=True)
        finished = bundle("train", task, run_dir=run_dir, **options)
        write_json(record, {"minutes": finished.seconds / 60, "peak_gb": finished.peak_gb})
    return read_json(record)


def score(predictions: Path, dataset: Path, task: str = "ct3d") -> Figures:
    folder = predictions.with_name(f"{predictions.name}-scores")
    bundle("evaluate", task, predictions=predictions, dataset_dir=dataset, output_dir=folder)
    return read_json(folder / "summary.json")


def segment_and_score(
    run_dir: Path, dataset: Path, predictions: Path, **options: object
) -> Figures:
    bundle("inference", run_dir=run_dir, input=dataset, output_dir=predictions, **options)
    return score(predictions, dataset)


def make_parser(doc: str, parts: Sequence[str], data_help: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=doc.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--data", type=Path, required=True, help=data_help)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=15 if devices.has_bfloat16() else 45)
    return parser


def run_parts(benchmark: object, options: argparse.Namespace, parts: Sequence[str]) -> None:
    if unknown := set(options.parts) - set(parts):
        raise SystemExit(f"There is no part {', '.join(unknown)}. Choose from {', '.join(parts)}.")
    file = options.work / "results.json"
    for part in options.parts or parts:
        figures = getattr(benchmark, part)()
        print(part, figures, flush=True)
        machine = {"machine": devices.describe_device(torch.device("cpu"))}
        write_json(file, (read_json(file) if file.exists() else {}) | machine | {part: figures})
