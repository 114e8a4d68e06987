"""One command's work on a run: prepare, train, tune, test and report."""

import time
from collections.abc import Sequence
from pathlib import Path

import torch

from oncoseg.imaging import InputError, Row
from oncoseg.pipeline.cohort.cases import Case
from oncoseg.pipeline.cohort.prepared import PreparedCases
from oncoseg.pipeline.config.chains import blaming
from oncoseg.pipeline.config.config import Config
from oncoseg.pipeline.config.settings import TrainSettings
from oncoseg.pipeline.model.run_folder import build_network, load_network
from oncoseg.pipeline.model.spec import ModelSpec
from oncoseg.pipeline.reports.curves import draw_curves
from oncoseg.pipeline.reports.page import show_report, write_report
from oncoseg.pipeline.runtime import devices
from oncoseg.pipeline.runtime.progress import duration, say
from oncoseg.pipeline.training.budget import VALIDATION_SHARE, Budget
from oncoseg.pipeline.training.forecast import Forecast, time_step, voxel_count
from oncoseg.pipeline.training.handlers import Handlers
from oncoseg.pipeline.training.learner import Learner
from oncoseg.pipeline.training.loop import Loop, Progress
from oncoseg.pipeline.training.parts import others_in
from oncoseg.pipeline.training.preparation import Setup
from oncoseg.pipeline.training.pretrained import find_weights
from oncoseg.pipeline.training.sampling import PatchSampler, build_cutter
from oncoseg.pipeline.training.scoring import score_test_split
from oncoseg.pipeline.training.tuning import Tuner, combinations
from oncoseg.pipeline.training.validation import Validator

_MIN_VALIDATIONS = 4


class Fitting:
    def __init__(
        self, config: Config, folder: Path, setup: Setup, budget: Budget, device: torch.device
    ) -> None:
        self.task, self.folder, self.budget, self.device = config.task, folder, budget, device
        self.run, self.cohort = setup.run, setup.cohort
        self.validation_cases: Sequence[Case] = self.cohort.split("val")
        recipe, settings = self.run.recipe, config.settings(TrainSettings)
        torch.manual_seed(self.run.seed)
        if setup.parent and settings.init_from:
            self.network = load_network(settings.init_from, setup.parent)
        else:
            start = _pretrained(settings, self.run) if setup.is_new else {}
            self.network = build_network(recipe, **start)
        self.learner = Learner(self.network, recipe, device)
        self.handlers = Handlers()
        self.handlers.attach(config, self.run, folder, self.learner)
        self._require_fitting_cuboids(build_cutter(recipe).size)
        cache = settings.cache_for(folder)
        self.prepared = PreparedCases(cache, recipe, self.cohort.mapping, self.run.labels)

    def estimate_cost(self) -> tuple[float, int]:
        """Prepare and validate one case. Return the seconds and bytes that all will take."""
        first, to_prepare = self.validation_cases[:1], self._to_prepare()
        started = time.time()
        self.prepared.prepare(first)
        scale = voxel_count(to_prepare) / voxel_count(first)
        seconds = (time.time() - started) * scale
        self.forecast = Forecast(0, sum(weight.numel() for weight in self.network.parameters()))
        self._validate(first)
        if self.forecast.validation(first) < 1:  # Much of that was one-time set-up.
            self._validate(first)
        return seconds, round(self.prepared.path(first[0]).stat().st_size * scale)

    def prepare(self, cases: Sequence[Case] | None = None) -> PatchSampler:
        self.prepared.prepare(cases or self._to_prepare())
        training = cases or self.cohort.split("train")
        batches = PatchSampler(training, self.prepared, self.run.recipe, self.run.seed, self.device)
        if others_in(self.run.recipe, "cuboids", "patches", "augmentation", "network_def", "loss"):
            self.time_step(batches)  # A part that does not fit fails here, before a run is stored.
        return batches

    def time_step(self, batches: PatchSampler) -> float:
        with blaming(self.network):
            return time_step(self.network, self.run.recipe, self.device, batches[0])

    def testing_seconds(self) -> float:
        return self.forecast.testing(self.cohort.split("test"), self.run.own_engine != "torch")

    def loop(self, batches: PatchSampler, progress: Progress) -> Loop:
        progress.validation_cases = progress.validation_cases or self._affordable_cases()
        self.validation_cases = self.validation_cases[: progress.validation_cases]
        return Loop(
            self.folder,
            self.learner,
            batches,
            self.budget,
            progress,
            validate=lambda: self._validate(self.validation_cases),
            validation_cost=lambda: self.forecast.validation(self.validation_cases),
            reserve=lambda: self._tuning_seconds() + self.testing_seconds(),
            patience=self.run.recipe.get("patience"),
            handlers=self.handlers,
        )

    def tune_and_test(self, progress: Progress) -> None:
        """Tune the best weights, score the test split, and write the report."""
        network, cases = load_network(self.folder, self.run), self.validation_cases
        deadline = time.time() + self.budget.left - self.testing_seconds()
        by_object = self.task.parts_objects
        tuner = Tuner(self.run, network, self.device, self.prepared, cases, deadline, by_object)
        tuning = tuner.tune()
        run = self.run = tuner.run
        board, extra = score_test_split(self.task, self.folder, run, self.cohort, self.device)
        results = board.write(self.folder, run.labels, extra)
        validated = f"{len(self.validation_cases)} of {len(self.cohort.split('val'))} cases"
        write_report(
            self.folder,
            "training.html",
            self.task.words,
            notices=[self.task.words.generated_notice] if run.generated else [],
            facts=self.facts()
            | {
                "Training": f"{len(progress.history)} epochs, {progress.step} steps, "
                f"{duration(self.budget.spent)} in all",
                "Weights kept": f"Epoch {progress.best_epoch}, with validation Dice "
                f"{progress.best_dice:.3f} on {validated}",
            },
            curves=draw_curves(progress.history, progress.best_epoch),
            plan=self.plan_rows(),
            tuning=tuning,
            cohort=self.cohort,
            **results,
        )
        source = " on generated data" if run.generated else ""
        say(f"Test split{source}: {board.headline(results['summary'])}")
        show_report(self.folder)

    def facts(self) -> Row:
        labels = (f"{name} = {'+'.join(map(str, own))}" for name, own in self.run.labels.items())
        return {
            "Recipe": self.run.origin["options"]["preset"] or "default",
            **self._encoder_fact(),
            "Labels": ", ".join(labels),
            "Device": devices.describe_device(self.device),
        }

    def plan_rows(self) -> list[Row]:
        return [{"setting": name, **choice} for name, choice in self.run.plan.items()]

    def _encoder_fact(self) -> Row:
        encoder = self.run.recipe["network_def"].get("encoder")
        options = self.run.origin["options"]
        start = "ImageNet" if options.get("pretrained") else "random"
        start = "another run's" if options["init_from"] else start
        return {"Encoder": f"{encoder}, from {start} weights"} if encoder else {}

    def _to_prepare(self) -> list[Case]:
        return [*self.cohort.split("train"), *self.validation_cases]

    def _validate(self, cases: Sequence[Case]) -> Row:
        started = time.time()
        loss = self.learner.loss if self.run.recipe.get("patience") else None
        model = (self.run.model(), self.learner.ema_model, self.device)
        scores = Validator(*model, self.prepared, self.task.parts_objects, loss).means(cases)
        self.forecast.seconds_a_voxel = (time.time() - started) / voxel_count(cases)
        return scores

    def _affordable_cases(self) -> int:
        cases = self.validation_cases
        if self.budget.minutes is None:
            return len(cases)
        each = self.budget.minutes * 60 * VALIDATION_SHARE / 2 / _MIN_VALIDATIONS
        return min(max(int(len(cases) * each / self.forecast.validation(cases)), 1), len(cases))

    def _tuning_seconds(self) -> float:
        inferers, filters = (len(combinations(self.run, p)) for p in ("inferer", "postprocessing"))
        int8 = self.run.recipe["int8"]
        seconds = self.forecast.tuning(self.validation_cases, inferers, filters, int8)
        return min(seconds, (self.budget.minutes or seconds) * 60 * VALIDATION_SHARE / 2)

    def _require_fitting_cuboids(self, size: Sequence[int]) -> None:
        multiples = getattr(self.network, "size_multiple", (1,) * len(size))
        if any(side % multiple for side, multiple in zip(size, multiples, strict=True)):
            option = "cuboid_size" if len(size) == 3 else "patch_size"
            raise InputError(
                f"--{option} {','.join(map(str, size))} does not fit the network. "
                f"Give multiples of {','.join(map(str, multiples))}."
            )


def _pretrained(settings: TrainSettings, run: ModelSpec) -> dict[str, str | None]:
    """The network's argument for its encoder's first weights. The stored recipe never has it."""
    encoder = run.recipe["network_def"].get("encoder")
    if not (encoder and run.origin["options"].get("pretrained")):
        return {}
    return {"weights": find_weights(encoder, settings.pretrained or True)}
