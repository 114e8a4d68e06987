"""`train.json`: start a run, resume it, or say that it is finished."""

import math
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from oncoseg.imaging import InputError
from oncoseg.pipeline.config.config import Config
from oncoseg.pipeline.config.settings import TrainSettings
from oncoseg.pipeline.model.run_folder import STATE, WEIGHTS, is_run, load_run
from oncoseg.pipeline.reports.page import show_report
from oncoseg.pipeline.runtime import devices
from oncoseg.pipeline.runtime.output_folders import locked, require_no_foreign_results
from oncoseg.pipeline.runtime.progress import duration, say
from oncoseg.pipeline.training.budget import Budget
from oncoseg.pipeline.training.dry_run import PLAN, dry_run
from oncoseg.pipeline.training.fitting import Fitting
from oncoseg.pipeline.training.loop import Progress, load_progress
from oncoseg.pipeline.training.preparation import set_up

_RESULTS = (WEIGHTS, "metrics.csv", "summary.json", "history.csv", "cases.csv")

_STEPS_WORTH_A_FORECAST = 30  # A forecast takes three.


def train(config: Config) -> Path:
    """Return the run folder, or that of a dry run's plan."""
    settings = config.settings(TrainSettings)
    name = config.task.name + "-demo" * (not settings.dataset_dir)
    folder = settings.run_dir or Path("runs", name)
    budget, device = Budget.of(settings, config.started), devices.pick_device(settings.device)
    config.recipe()
    _require_usable_folders(folder, settings.dataset_dir)
    with locked(folder):
        progress, state = (Progress(), None) if settings.is_dry else load_progress(folder)
        budget.resume(progress.seconds, progress.budget_minutes)
        setup = set_up(config, folder, budget, device)
        if setup.run.is_finished and not _has_grown(budget, progress):
            further = "A larger --max_minutes or --max_epochs trains it further."
            further = "It stopped early." if progress.stopped_early else further
            say(f"This run is finished. {further}")
            show_report(folder)
            return folder
        for setting, choice in setup.run.plan.items():
            say(f"  {setting} = {choice['value']}")
        fitting = Fitting(config, folder, setup, budget, device)
        with closing(fitting.prepared):
            if settings.is_dry:
                folder = folder / "dry_run" if is_run(folder) else folder
                dry_run(fitting, folder, settings.find_lr)
            else:
                _fit(fitting, progress, state)
    return folder


def _fit(fitting: Fitting, progress: Progress, state: dict[str, object] | None) -> None:
    budget, folder = fitting.budget, fitting.folder
    preparing, _ = fitting.estimate_cost()
    budget.make_room_for(budget.spent + preparing + fitting.testing_seconds())
    batches = fitting.prepare()
    loop = fitting.loop(batches, progress)
    if batches.listed:
        samples = "cuboids" if len(batches.cutter.size) == 3 else "images"
        say(f"{len(batches.listed)} training {samples}, {batches.steps_per_epoch} steps an epoch.")
    where = devices.describe_device(fitting.device)
    if budget.minutes is not None:
        say(f"Training on {where}. {duration(budget.left)} of the budget are left.")
    elif (budget.epochs or 0) * batches.steps_per_epoch < _STEPS_WORTH_A_FORECAST:
        say(f"Training on {where}.")
    elif budget.epochs is not None:
        epoch = fitting.time_step(batches) * batches.steps_per_epoch + loop.validation_cost()
        epochs = max(budget.epochs - len(progress.history), 0)
        say(f"Training on {where}. {epochs} epochs will take about {duration(epochs * epoch)}.")
    if state:
        say(f"Resuming after step {progress.step}.")
        loop.restore(state)

    fitting.run = replace(fitting.run.untuned(), is_finished=False)
    (folder / PLAN).unlink(missing_ok=True)  # A dry run's, perhaps of other options.
    fitting.cohort.write(folder)
    loop.save()
    fitting.run.save(folder)
    loop.run()
    fitting.tune_and_test(progress)
    loop.save()
    replace(fitting.run, is_finished=True).save(folder)


def _has_grown(budget: Budget, progress: Progress) -> bool:
    """Whether a finished run has more to spend than it was given."""
    if progress.stopped_early or (budget.epochs or math.inf) <= len(progress.history):
        return False
    if budget.minutes is None:
        return True
    if progress.budget_minutes is None:
        return budget.is_given and budget.left > 0
    stopped_by_epochs = progress.budget_epochs == len(progress.history)
    return budget.minutes > progress.budget_minutes or (stopped_by_epochs and budget.is_given)


def _require_usable_folders(folder: Path, dataset_dir: Path | None) -> None:
    if dataset_dir and not dataset_dir.is_dir():
        raise InputError(f"--dataset_dir {dataset_dir} is not a folder. Check the path.")
    if folder.is_file() or (is_run(folder) and load_run(folder).weights_sha256):
        raise InputError(f"--run_dir {folder} cannot be trained in. Give it as --init_from.")
    existing = [name for name in _RESULTS if (folder / name).exists()]
    if existing and not is_run(folder):
        raise InputError(
            f"--run_dir {folder} is not a run, but holds {existing[0]}, which training would "
            "overwrite. Choose another folder."
        )
    if not is_run(folder):
        require_no_foreign_results(folder)
    if WEIGHTS in existing and not (folder / STATE).exists():
        raise InputError(
            f"{folder} has no {STATE}, so it cannot resume. Train on in another --run_dir, "
            f"with --init_from {folder}."
        )
