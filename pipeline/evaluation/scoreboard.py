"""Scores over many cases: their tables, their intervals, and pictures of the worst."""

import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor

from oncoseg.pipeline.cohort.cases import Case
from oncoseg.pipeline.evaluation.metrics import BOTH_EMPTY, COUNTS, METRICS, score_labels
from oncoseg.pipeline.labels import Labels, select
from oncoseg.pipeline.reports.figures import MOST_FIGURES, Figure, draw_case
from oncoseg.pipeline.storage import Row, write_csv, write_json
from oncoseg.pipeline.task import Task
from oncoseg.transforms.geometry import spacing_of, voxels_of

_RESAMPLES = 2000


def describe(values: Sequence[float], patients: Sequence[str]) -> Row:
    """The mean, with a 95 % bootstrap interval that resamples whole patients."""
    _, owner = np.unique(patients, return_inverse=True)
    sums, counts = np.bincount(owner, values), np.bincount(owner)
    random = np.random.default_rng(0)
    draws = (random.integers(len(sums), size=len(sums)) for _ in range(_RESAMPLES))
    means = [sums[draw].sum() / counts[draw].sum() for draw in draws]
    return {
        "mean": float(np.mean(values)),
        "sd": float(np.std(values, ddof=1)) if len(values) > 1 else 0.0,
        "ci95": np.percentile(means, [2.5, 97.5]).tolist(),
        "n": len(values),
    }


def summarise(rows: Sequence[Row]) -> Row:
    patients = [row["patient"] for row in rows]
    summary: Row = {name: describe([row[name] for row in rows], patients) for name in METRICS}
    lesions, found = (sum(row[name] for row in rows) for name in ("lesions", "lesions_found"))
    summary["lesions"] = {
        "total": lesions,
        "found": found,
        "sensitivity": found / lesions if lesions else None,
        "false_positives_per_scan": describe([row["false_positives"] for row in rows], patients),
    }
    return summary


class Scoreboard:
    """Collects cases from any thread, and keeps none of their voxels."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self._scores: list[tuple[Case, dict[str, Row]]] = []
        self._worst: list[tuple[float, Figure]] = []
        self._lock = threading.Lock()

    def add(
        self, case: Case, image: MetaTensor, truth: torch.Tensor, mask: torch.Tensor, labels: Labels
    ) -> None:
        scores = score_labels(voxels_of(truth), voxels_of(mask), spacing_of(image), labels)
        self._scores.append((case, scores))
        dice = float(np.mean([row["dice"] for row in scores.values()] or [1.0]))
        if len(self._worst) == MOST_FIGURES and dice > self._worst[-1][0]:
            return
        values = [value for merged in labels.values() for value in merged] or [1]
        truth, mask = (torch.from_numpy(select(voxels_of(m), values))[None] for m in (truth, mask))
        figure = draw_case(self.task, case.name, image, truth, mask)
        with self._lock:
            ranked = sorted(
                [*self._worst, (dice, figure)], key=lambda item: (item[0], item[1].name)
            )
            self._worst = ranked[:MOST_FIGURES]

    def write(self, folder: Path, label_names: Iterable[str], extra: Row) -> dict[str, Any]:
        """Write `metrics.csv` and `summary.json`, and return what the report shows of them."""
        names = list(label_names)
        scores = sorted(self._scores, key=lambda item: item[0].name)
        by_label = {
            name: [
                {"case": case.name, "patient": case.patient, "label": name}
                | own.get(name, BOTH_EMPTY)
                for case, own in scores
            ]
            for name in names
        }
        rows = [_over_labels(same_case) for same_case in zip(*by_label.values(), strict=True)]
        summary = summarise(rows) | extra
        write_csv(folder / "metrics.csv", rows)
        if len(names) > 1:
            summary["labels"] = {name: summarise(own) for name, own in by_label.items()}
            write_csv(
                folder / "metrics_by_label.csv", [row for own in by_label.values() for row in own]
            )
        write_json(folder / "summary.json", summary)
        by_name = {row["case"]: row for row in rows}
        figures = sorted(
            (figure for _, figure in self._worst), key=lambda f: by_name[f.name]["dice"]
        )
        return {
            "summary": summary,
            "metrics": METRICS,
            "scores": sorted(rows, key=lambda row: row["dice"]),
            "scores_by_case": by_name,
            "figures": figures,
        }


def headline(summary: Row) -> str:
    dice, lesions = summary["dice"], summary["lesions"]
    return (
        f"Dice {dice['mean']:.3f} (95 % interval {dice['ci95'][0]:.3f} to {dice['ci95'][1]:.3f}, "
        f"{dice['n']} cases). Found {lesions['found']} of {lesions['total']} lesions, with "
        f"{lesions['false_positives_per_scan']['mean']:.1f} false positives a scan."
    )


def _over_labels(rows: Sequence[Row]) -> Row:
    means = {name: float(np.mean([row[name] for row in rows])) for name in METRICS}
    totals = {name: sum(row[name] for row in rows) for name in COUNTS}
    return {"case": rows[0]["case"], "patient": rows[0]["patient"], **means, **totals}
