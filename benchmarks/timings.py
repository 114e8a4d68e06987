"""Every command of the automatic bundles, and the Python API, on few and on many generated images.

python -m benchmarks.timings --runs RUNS --work WORK
"""

import argparse
import json
import shutil
import sys
from pathlib import Path

from benchmarks.commands import Figures, arguments, run
from oncoseg.bundles import BUNDLES
from oncoseg.pipeline.config.config import Config
from oncoseg.pipeline.runtime.storage import write_json, write_text

_FEW, _MANY = 5, {"ct3d": 50}
_BRIEF = {"max_epochs": 1, "steps_per_epoch": 20, "pretrained": False}
_TWO_CANDIDATES = '{"a": {"seed": 0}, "b": {"seed": 1}}'


def time_task(task: str, run_dir: Path, work: Path) -> Figures:
    figures: Figures = {}
    out = work / "out"
    for size, count in (("small", _FEW), ("large", _MANY.get(task, 300))):
        data = work / task / size
        Config([BUNDLES / task / "train.json"]).task.generate(data, count, seed=11)
        source = min(data.glob("*_image*")) if size == "small" else data
        labelled = {"dataset_dir": data, "output_dir": out / "scores"}
        commands = {
            "inference": {"run_dir": run_dir, "input": source, "output_dir": out / "masks"},
            "evaluate": {"predictions": data, **labelled},
            "measure": {"dataset_dir": data, "output_dir": out / "measured"},
            "train": {"dataset_dir": data, "run_dir": out / "run", **_BRIEF},
            "study": {
                **labelled,
                "output_dir": out / "study",
                "candidates": _TWO_CANDIDATES,
                **_BRIEF,
            },
        }
        if size == "small":
            commands["explain"] = {"run_dir": run_dir, "input": source, "output_dir": out / "maps"}
            commands["export"] = {"run_dir": run_dir, "output": out / "model.zip"}
            run(sys.executable, "-m", *arguments("inference", task, **commands["inference"]))
        shutil.rmtree(out, ignore_errors=True)  # The model is compiled and cached by now.
        lines = {name: arguments(name, task, **options) for name, options in commands.items()}
        for name, line in (lines | {"api": ["benchmarks.api_loop", run_dir, source]}).items():
            finished = run(sys.executable, "-m", "benchmarks.phases", *line)
            phases = json.loads(finished.output.strip().splitlines()[-1])
            figures[f"{name} {size}"] = {"seconds": round(finished.seconds, 1), **phases}
            print(task, name, size, figures[f"{name} {size}"], flush=True)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tasks", nargs="*", metavar="TASK")
    parser.add_argument("--runs", type=Path, required=True, help="holds a run named for each task")
    parser.add_argument("--work", type=Path, required=True)
    options = parser.parse_args()
    write_text(empty := options.work / "empty.json", '{"run": []}')
    line = (sys.executable, "-m", "monai.bundle", "run", "--config_file", empty)
    figures: Figures = {"empty_bundle_seconds": min(run(*line).seconds for _ in range(3))}
    print(figures)
    for task in options.tasks or sorted(file.parent.name for file in BUNDLES.glob("*/study.json")):
        figures[task] = time_task(task, options.runs / task, options.work)
    write_json(options.work / "results.json", figures)


if __name__ == "__main__":
    main()
