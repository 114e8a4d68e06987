"""Scores over many cases: their tables, their intervals, and pictures of the worst."""

import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from oncoseg.imaging import ImageSource, Row
from oncoseg.imaging.geometry import voxel_ml
from oncoseg.imaging.label_mapping import LabelMapping
from oncoseg.imaging.labels import Labels, label_each, select
from oncoseg.imaging.segmentation import Segmentation, WhiteMeaning
from oncoseg.pipeline.cohort.cases import Case, each_case
from oncoseg.pipeline.cohort.fingerprints import read_case
from oncoseg.pipeline.config.task import Task
from oncoseg.pipeline.evaluation import metrics
from oncoseg.pipeline.evaluation.intervals import AMOUNT, MIN_PATIENTS, SHARE, describe
from oncoseg.pipeline.evaluation.metrics import BOTH_EMPTY, COUNTS, METRICS, OBJECT_METRICS
from oncoseg.pipeline.evaluation.volumes import VOLUMES, volume_agreement, volume_differences
from oncoseg.pipeline.reports.figures import MAX_FIGURES, Figure, draw_case
from oncoseg.pipeline.runtime import ranks
from oncoseg.pipeline.runtime.storage import write_json
from oncoseg.pipeline.runtime.tables import write_csv

_AMOUNTS = ("hd95", "count_error")
_RANKING = threading.Lock()


class Scoreboard:
    """Scores cases, and keeps none of their voxels. It draws the worst, and the `shown` ones."""

    def __init__(
        self, task: Task, most_figures: int = MAX_FIGURES, shown: Collection[str] = ()
    ) -> None:
        self.task, self._most_figures, self._shown = task, most_figures, shown
        self.pictures: dict[str, str] = {}
        self.true_values: set[int] = set()
        self.predicted_values: set[int] = set()
        self.whites: dict[Path | None, WhiteMeaning] = {}
        self.metrics = (*METRICS, *OBJECT_METRICS) if task.formats.counts_objects else METRICS
        self._counts = {name: name.replace("objects", task.words.count_key) for name in COUNTS}
        self._volumes = VOLUMES if task.measurements.are_lesions else ()
        self._scores: list[tuple[Case, dict[str, Row]]] = []
        self._objects: list[Row] = []
        self._worst: list[tuple[float, Figure]] = []

    def score(
        self,
        cases: Sequence[Case],
        mapping: LabelMapping,
        labels: Labels,
        predict: Callable[[Case, ImageSource, Segmentation], Segmentation | str],
    ) -> list[Case]:
        """`predict` may give a reason to leave a case out. With no `labels`, each value is one."""

        def score_one(case: Case) -> Case:
            case, image, truth = read_case(case, self.task, mapping)
            self.whites[truth.file] = truth.white
            if isinstance(mask := predict(case, image, truth), str):
                return replace(case, left_out=mask)
            in_truth, in_mask = truth.values(), mask.values()
            self.true_values.update(in_truth)
            self.predicted_values.update(in_mask)
            self.add(case, image, truth, mask, labels or label_each(in_truth + in_mask))
            return case

        return list(each_case(score_one, cases, self.task, "Scoring"))

    def add(
        self,
        case: Case,
        image: ImageSource,
        truth: Segmentation,
        mask: Segmentation,
        labels: Labels,
    ) -> None:
        scores, ignored = {}, truth.ignored
        if ignored is not None:
            mask = mask.with_voxels(mask.voxels * ~ignored)
        for name, values in labels.items():
            true, predicted = (select(each.voxels, values) for each in (truth, mask))
            overlaps = metrics.overlaps_of((true, predicted), (truth, mask))
            scores[name] = metrics.score_masks(true, predicted, image.spacing, overlaps)
            if self._volumes:
                sizes = (
                    np.count_nonzero(own) * voxel_ml(image.tensor) for own in (true, predicted)
                )
                scores[name] |= zip(self._volumes, map(float, sizes), strict=True)
            if ignored is not None and not ignored.all():
                scores[name]["accuracy"] = 1 - (1 - scores[name]["accuracy"]) / (1 - ignored.mean())
            if self.task.formats.counts_objects:
                origin = {"case": case.name, **case.attributes, "label": name}
                self._objects.extend([origin | row for row in overlaps.each_true_object()])
        self._scores.append((case, scores))
        dice = float(np.mean([row["dice"] for row in scores.values()] or [1.0]))
        has_room = len(self._worst) < self._most_figures
        if not (
            case.name in self._shown or has_room or (self._worst and dice <= self._worst[-1][0])
        ):
            return
        figure = draw_case(case.name, image, truth.union_of(labels), mask.union_of(labels))
        if case.name in self._shown:
            self.pictures[case.name] = figure.planes.get("Overlay") or figure.planes["Axial"]
        self._keep_worst([(dice, figure)])

    def absorb(self, other: Scoreboard) -> None:
        self.pictures |= other.pictures
        self.true_values |= other.true_values
        self.predicted_values |= other.predicted_values
        self.whites |= other.whites
        self._scores += other._scores
        self._objects += other._objects
        self._keep_worst(other._worst)

    def _keep_worst(self, figures: Iterable[tuple[float, Figure]]) -> None:
        with _RANKING:
            ranked = sorted([*self._worst, *figures], key=lambda own: (own[0], own[1].name))
            self._worst = ranked[: self._most_figures]

    def rows(self, label_names: Collection[str]) -> list[Row]:
        """Of `metrics.csv`, by case name."""
        return [
            self._row(case, [own.get(name, BOTH_EMPTY) for name in label_names])
            for case, own in sorted(self._scores, key=lambda item: item[0].name)
        ]

    def write(self, folder: Path, label_names: Iterable[str], extra: Row) -> dict[str, Any]:
        """Write the tables and `summary.json`, and return what the report shows of them.

        People send the summary on, so it names no case, patient or class.
        """
        scores = sorted(self._scores, key=lambda item: item[0].name)
        by_label = {
            name: [self._row(case, [own.get(name, BOTH_EMPTY)], label=name) for case, own in scores]
            for name in label_names
        }
        rows = self.rows([*by_label])
        summary = self.summarise(rows) | extra
        write_csv(folder / "metrics.csv", rows)
        if len(by_label) > 1:
            summary["labels"] = {name: self.summarise(own) for name, own in by_label.items()}
            write_csv(folder / "metrics_by_label.csv", [*chain(*by_label.values())])
        if by_class := self._by_class(rows):
            write_csv(folder / "metrics_by_class.csv", by_class)
        if self.task.formats.counts_objects:
            objects = sorted(self._objects, key=lambda row: row["case"])
            write_csv(folder / "metrics_by_object.csv", objects, ("case",))
        write_json(folder / "summary.json", summary)
        shown = ("class", "cases", *self.metrics)
        by_name = {row["case"]: row for row in rows}
        figures = sorted((own for _, own in self._worst), key=lambda f: by_name[f.name]["dice"])
        return {
            "summary": summary,
            "metrics": self.metrics,
            "by_class": [{key: row[key] for key in shown} for row in by_class],
            "scores": sorted(rows, key=lambda row: row["dice"]),
            "scores_by_case": by_name,
            "figures": figures,
            "bland_altman": _draw_volumes(rows, summary),
        }

    def headline(self, summary: Row) -> str:
        words = self.task.words
        dice, counts = summary["dice"], summary[words.count_key]
        false = counts[f"false_positives_per_{words.image}"]["mean"]
        mean_ap = f" Mean AP {summary['mean_ap']['mean']:.3f}." if "mean_ap" in summary else ""
        interval = f"no interval below {MIN_PATIENTS} {words.patients}"
        if dice["ci95"]:
            interval = "95 % interval {:.3f} to {:.3f}".format(*dice["ci95"])
        return (
            f"Dice {dice['mean']:.3f} ({interval}, {dice['n']} cases).{mean_ap} "
            f"Found {counts['found']} of {counts['total']} {words.objects}, "
            f"with {false:.1f} false positives per {words.image}."
        )

    def _row(self, case: Case, scores: Sequence[Row], **columns: str) -> Row:
        """The mean of a case's `scores`, which are one for each label."""
        means = {name: float(np.mean([own[name] for own in scores])) for name in self.metrics}
        totals = {key: sum(own[name] for own in scores) for name, key in self._counts.items()}
        totals |= {name: sum(own.get(name, 0.0) for own in scores) for name in self._volumes}
        identity = {"case": case.name, "patient": "", **case.attributes, **columns}
        identity["patient"] = case.patient
        return identity | means | totals

    def summarise(self, rows: Sequence[Row]) -> Row:
        patients, words = [row["patient"] for row in rows], self.task.words
        total, found, false = ([row[key] for row in rows] for key in self._counts.values())
        limits = {name: AMOUNT if name in _AMOUNTS else SHARE for name in self.metrics}
        scores = {n: describe([row[n] for row in rows], patients, limits[n]) for n in limits}
        counts: Row = {"total": sum(total), "found": sum(found)}
        counts["sensitivity"] = sum(found) / sum(total) if sum(total) else None
        counts[f"false_positives_per_{words.image}"] = describe(false, patients, AMOUNT)
        volumes = {"volumes": volume_agreement(rows)} if self._volumes else {}
        return scores | {words.count_key: counts} | volumes

    def _by_class(self, rows: Sequence[Row]) -> list[Row]:
        table = []
        for name in sorted({row["class"] for row in rows if "class" in row}):
            own = self.summarise([row for row in rows if row.get("class") == name])
            means = {metric: own[metric]["mean"] for metric in self.metrics}
            table.append(row := {"class": name, "cases": own["dice"]["n"], **means})
            for metric in self.metrics:
                row[f"{metric}_low"], row[f"{metric}_high"] = own[metric]["ci95"] or (None, None)
        return table


def score_on_all_ranks[Result](
    work: Callable[[Sequence[Case]], tuple[Scoreboard, list[Result]]], cases: Sequence[Case]
) -> tuple[Scoreboard, list[Result]]:
    """Each process does `work` on its share of the cases."""
    shares = [cases[rank :: ranks.count()] for rank in range(ranks.count())]
    (board, results), *others = ranks.share(partial(_on_each, work), shares)
    for other, own in others:
        board.absorb(other)
        results += own
    return board, results


def _on_each(work: Callable[[Any], Any], shares: Sequence[Any]) -> list[Any]:
    return [*map(work, shares)]


def _draw_volumes(rows: Sequence[Row], summary: Row) -> str | None:
    if not summary.get("volumes", {}).get("difference_ml", {}).get("limits"):
        return None
    from oncoseg.pipeline.reports.curves import draw_bland_altman  # Others are spared matplotlib.

    return draw_bland_altman(volume_differences(rows), summary["volumes"])
