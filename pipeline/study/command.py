"""`study.json`: train the candidates, rank them on validation cases, then score the test split."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from oncoseg.imaging import InputError, Row
from oncoseg.pipeline.cohort.cases import Case, updated
from oncoseg.pipeline.cohort.selection import Cohort, select_cohort
from oncoseg.pipeline.cohort.splits import deal_folds, write_splits
from oncoseg.pipeline.config.config import Config
from oncoseg.pipeline.config.options import OPTIONS
from oncoseg.pipeline.config.parsers import as_text
from oncoseg.pipeline.config.settings import ModelSettings, StudySettings
from oncoseg.pipeline.evaluation.scoreboard import Scoreboard
from oncoseg.pipeline.inference.model import TrainedModel
from oncoseg.pipeline.model.run_folder import FOLD, WEIGHTS
from oncoseg.pipeline.reports.page import show_report
from oncoseg.pipeline.runtime.output_folders import locked, require_free_for_results
from oncoseg.pipeline.runtime.progress import say
from oncoseg.pipeline.runtime.storage import digest, file_digest, read_json, write_json
from oncoseg.pipeline.runtime.tables import read_table
from oncoseg.pipeline.study import isolation, results
from oncoseg.pipeline.study.candidates import Texts, folder_name, list_candidates
from oncoseg.pipeline.study.results import Outcome
from oncoseg.pipeline.study.scoring import score_folder, score_model
from oncoseg.pipeline.synthetic.generation import GENERATED_MARKER

_GENERATED_CASES = 15
_MINUTES, _GENERATED_MINUTES = 15, 2
_CASES_SHOWN = 6
_UNTUNED = "untuned"


def study(config: Config) -> list[Row]:
    """Return the ranking."""
    task, settings = config.task, config.settings(StudySettings)
    is_demo = settings.training.dataset_dir is None
    folder = settings.output_dir or Path("studies", task.name + "-demo" * is_demo)
    root = settings.training.dataset_dir or folder / "generated"
    training, candidates = Config([config.folder / "train.json"]), list_candidates(config, settings)
    require_free_for_results(folder, ("metrics.csv", "cases.csv"))
    with locked(folder):
        shared = _shared_options(config, training, folder)
        if is_demo:
            say("No --dataset_dir was given: comparing on generated data, for demonstration only.")
            task.generate(root, _GENERATED_CASES)
        # The filters of a preset are for its own training cases, not for the split.
        selecting = training.with_options({n: shared[n] for n in shared if n != "patient_filter"})
        cohort = select_cohort(selecting, root, kept_splits=folder / "splits.csv")
        say(cohort.summary())
        work = _Study(training, settings, folder, cohort, shared)
        attempts = {name: partial(work.train, name, own) for name, own in candidates.items()}
        attempts |= {n: partial(work.take_in, root, own) for n, own in settings.outside.items()}
        outcomes, failures = _attempt_each(attempts)
        limits = [f"{shared[n]} {n[4:]}" for n in ("max_minutes", "max_epochs") if n in shared]
        facts = {"Budget of each run": " and ".join(limits), "Folds": len(work.folds)}
        generated = (root / GENERATED_MARKER).exists()
        ranking = results.conclude(folder, task, cohort, outcomes, failures, facts, generated)
    show_report(folder)
    return ranking


def _attempt_each(
    attempts: Mapping[str, Callable[[], Outcome]],
) -> tuple[dict[str, Outcome], list[Row]]:
    outcomes, failures = {}, []
    for number, (name, attempt) in enumerate(attempts.items(), start=1):
        say(f"\nCandidate {number} of {len(attempts)}: {name}")
        try:
            outcomes[name] = attempt()
        except InputError as error:
            say(f"{name} failed, and the study goes on: {error}")
            failures.append({"candidate": name, "reason": str(error)})
    if not outcomes:
        raise InputError("Every candidate failed, for the reasons above.")
    return outcomes, failures


def _shared_options(config: Config, training: Config, folder: Path) -> Texts:
    """All that the user gave of `train.json`'s options."""
    given = {name: config.option(name) for name in config.content if name in OPTIONS}
    given = {name: value for name, value in given.items() if value is not None} | config.overrides
    shared = {key: value for key, value in given.items() if key.split("::")[0] in training.content}
    is_demo = "dataset_dir" not in shared
    defaults: Row = {"cache_dir": folder / "cache"}
    if "max_epochs" not in shared:
        defaults["max_minutes"] = _GENERATED_MINUTES if is_demo else _MINUTES
    if is_demo:
        defaults |= {"dataset_dir": folder / "generated", "pretrained": False}
    return {name: as_text(value) for name, value in (defaults | shared).items()}


class _Study:
    def __init__(
        self, training: Config, settings: StudySettings, folder: Path, cohort: Cohort, shared: Texts
    ) -> None:
        self.task, self.config, self.folder = training.task, training.files[0], folder
        self.cohort, self.shared, count = cohort, shared, settings.folds
        self.folds = deal_folds(cohort.cases, count) if count > 1 else [cohort.split("val")]
        self.ranked = sorted((case for fold in self.folds for case in fold), key=lambda c: c.name)
        self.shown = [case.name for case in self.ranked[:: -(-len(self.ranked) // _CASES_SHOWN)]]
        self.device = settings.training.device
        self._require_same_study()
        cohort.write(folder)
        self.splits = [self._write_splits(number) for number in range(len(self.folds))]

    def train(self, name: str, options: Texts) -> Outcome:
        home, records = self.folder / "runs" / folder_name(name), []
        runs = [home / f"{FOLD}{n}" for n in range(len(self.folds))] if self.folds[1:] else [home]
        for run, fold, splits in zip(runs, self.folds, self.splits, strict=True):
            places = {"run_dir": str(run), "splits": str(splits)}
            peak_gb = isolation.train_apart(self.config, self.shared | options | places)
            records.append(self._validate(run, fold, peak_gb))
        histories = [read_table(run / "history.csv") for run in runs]
        return Outcome(
            rows=sorted((row for own in records for row in own["rows"]), key=lambda r: r["case"]),
            pictures=dict(chain(*(own["pictures"].items() for own in records))),
            test=lambda: self._test(home),
            history=histories[0],
            costs={
                "training_minutes": np.mean([float(own[-1]["minutes"]) for own in histories]),
                "steps": np.mean([int(own[-1]["steps"]) for own in histories]),
                "seconds_a_case": np.mean([own["seconds"] for own in records]),
                "training_gb": max(own["peak_gb"] for own in records),
                "model_mb": (runs[0] / WEIGHTS).stat().st_size / 1e6,
            },
        )

    def take_in(self, root: Path, masks: Path) -> Outcome:
        score = partial(score_folder, self.task, masks, root, self.cohort)
        scored = score(self.ranked, shown=self.shown)
        tested = self.cohort.split("test")
        return Outcome(scored["rows"], scored["pictures"], lambda: score(tested)["rows"])

    def _validate(self, run: Path, cases: Sequence[Case], peak_gb: float) -> Row:
        """Without what these cases tuned. It is kept with the run, for a study that resumes."""
        names = digest([[case.name, case.patient, case.attributes] for case in cases])
        file, key = run / "validation.json", [file_digest(run / WEIGHTS), names, _UNTUNED]
        if not (file.is_file() and read_json(file)["key"] == key):
            scored = score_model(self._open(run, is_tuned=False), self.cohort, cases, self.shown)
            write_json(file, {"key": key, "peak_gb": peak_gb, **scored})
        return read_json(file)

    def _test(self, home: Path) -> list[Row]:
        """A run has scored the test split already. Folds do it as an ensemble."""
        if self.folds[1:]:
            rows = score_model(self._open(home), self.cohort, self.cohort.split("test"))["rows"]
            write_json(home / "summary.json", Scoreboard(self.task).summarise(rows))  # For export.
            return rows
        return [*read_table(home / "metrics.csv")]

    def _open(self, run: Path, is_tuned: bool = True) -> TrainedModel:
        settings = ModelSettings(run_dir=run, device=self.device, trust_code=True)
        return TrainedModel(settings, {}, is_tuned)

    def _write_splits(self, number: int) -> Path:
        if not self.folds[1:]:
            return self.folder / "splits.csv"
        held_out = {case.patient for case in self.folds[number]}
        others = (case for case in self.cohort.cases if case.split != "test")
        dealt = (replace(c, split="val" if c.patient in held_out else "train") for c in others)
        file = self.folder / f"splits_{FOLD}{number}.csv"
        write_splits(file, updated(self.cohort.cases, dealt))
        return file

    def _require_same_study(self) -> None:
        file = self.folder / "study_data.json"
        identity = {"data": self.cohort.digest, "folds": len(self.folds)}
        if file.is_file() and read_json(file) != identity:
            raise InputError(
                f"{self.folder} holds a study of other data, splits or folds. Repeat its command "
                "to resume it, or choose another --output_dir."
            )
        write_json(file, identity)
