"""The one pass over the test split. It reads the user's own files, just as inference does."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from oncoseg.imaging import ImageSource, Row, Segmentation
from oncoseg.imaging.geometry import strip_meta
from oncoseg.imaging.label_mapping import LabelMapping
from oncoseg.imaging.labels import label_channels
from oncoseg.imaging.marks import marks_of
from oncoseg.pipeline.cohort.cases import Case
from oncoseg.pipeline.cohort.selection import Cohort
from oncoseg.pipeline.config import components
from oncoseg.pipeline.config.chains import apply
from oncoseg.pipeline.config.task import Task
from oncoseg.pipeline.evaluation.metrics import dice
from oncoseg.pipeline.evaluation.scoreboard import Scoreboard, score_on_all_ranks
from oncoseg.pipeline.inference.predictor import Predictor
from oncoseg.pipeline.model.run_folder import load_network
from oncoseg.pipeline.model.spec import ModelSpec
from oncoseg.pipeline.runtime import devices


def score_test_split(
    task: Task, folder: Path, run: ModelSpec, cohort: Cohort, device: torch.device
) -> tuple[Scoreboard, Row]:
    """Return the scores, and what else belongs in `summary.json`."""
    work = partial(_score, task, folder, run, cohort.mapping, device)
    board, by_cuboid = score_on_all_ranks(work, cohort.split("test"))
    extra: Row = {
        "split": "test",
        "generated_data": run.generated,
        "left_out": len(cohort.left_out),
    }
    if reviewed := sum(bool(case.maker.model) for case in cohort.split("test")):
        extra["model_labelled"] = reviewed
    if by_cuboid:
        extra["dice_by_cuboid"] = {"mean": fmean(by_cuboid), "n": len(by_cuboid)}
    return board, extra


def _score(
    task: Task,
    folder: Path,
    run: ModelSpec,
    mapping: LabelMapping,
    device: torch.device,
    cases: Sequence[Case],
) -> tuple[Scoreboard, list[float]]:
    network, device = load_network(folder, run), devices.own_device(device)
    predictor = Predictor(run.model(), network, device, run.own_engine, run.int8_ranges)
    cuboids, selection = components.build([*map(run.recipe.get, ("cuboids", "selection"))])
    by_cuboid: list[float] = []

    def predict(case: Case, image: ImageSource, truth: Segmentation) -> Segmentation:
        if task.takes_marks:
            image = replace(image, marks=marks_of(truth.union_of(run.labels).mask))
        result = predictor.at_own_scale(run.recipe, predictor.as_loaded(image, case.source))[1]
        if hasattr(cuboids, "corners"):
            masks = (label_channels(each.mask, run.labels) for each in (truth, result))
            pair = apply(selection, dict(zip(("label", "image"), masks, strict=True)))
            by_cuboid.extend(_dice_by_cuboid(cuboids, pair))
        return result

    (board := Scoreboard(task)).score(cases, mapping, run.labels, predict)
    return board, by_cuboid


def _dice_by_cuboid(cuboids: Any, pair: dict[str, torch.Tensor]) -> list[float]:
    """Over the cuboids that the training rule picks, cut from the whole case's masks."""
    truth, mask = (strip_meta(pair[key]).numpy() for key in ("label", "image"))
    boxes = ((slice(None), *cuboids.box(corner)) for corner in cuboids.corners(pair))
    return [dice(truth[box], mask[box]) for box in boxes]
