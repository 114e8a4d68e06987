"""Many inputs through one model: their files, their tables and their report."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from oncoseg.pipeline import hardware
from oncoseg.pipeline.cohort.cases import Case
from oncoseg.pipeline.cohort.names import PROBABILITIES
from oncoseg.pipeline.inference.growth import growth_table, read_times
from oncoseg.pipeline.inference.model import Segmented, TrainedModel
from oncoseg.pipeline.progress import say, track
from oncoseg.pipeline.reports.figures import MOST_FIGURES, Figure, draw_case
from oncoseg.pipeline.reports.page import write_report
from oncoseg.pipeline.run_folder import REPORT, require_free_for_results
from oncoseg.pipeline.storage import Row, atomic, write_csv, write_text
from oncoseg.transforms.errors import InputError

_FLAGS_SHOWN = 10


@dataclass
class _Outcome:
    row: Row
    measurements: list[Row] = field(default_factory=list)
    figure: Figure | None = None
    is_unfamiliar: bool = False


@dataclass
class Batch:
    model: TrainedModel
    output_dir: Path
    output_format: str | None = None
    save_probabilities: bool = False
    pixel_size_um: float | None = None
    flagged: list[Row] = field(default_factory=list)  # The cases that are unlike the training data.

    def mask_path(self, case: Case) -> Path:
        suffixes = self.model.task.output_suffixes
        suffix = suffixes[self.output_format or next(iter(suffixes))]
        return self.output_dir / f"{case.name}_seg{suffix}"

    def run(self, cases: Sequence[Case]) -> list[Row]:
        """Return the rows of `cases.csv`. If any input fails, the rest finish first."""
        require_free_for_results(self.output_dir, ("metrics.csv", "cohort.csv"))
        times, time_unit = read_times(cases)
        for notice in self.model.notices:
            say(notice)
        started = time.time()
        work = hardware.side_by_side(self._process, enumerate(cases))
        outcomes = list(track(work, "Segmenting", len(cases)))
        seconds = time.time() - started

        origin = {"trained_on": "generated data"} if self.model.run.generated else {}
        rows = [outcome.row | origin for outcome in outcomes]
        self.flagged = [outcome.row for outcome in outcomes if outcome.is_unfamiliar]
        self._report(outcomes, rows, self._write_growth(rows, times, time_unit))
        for row in self.flagged[:_FLAGS_SHOWN]:
            say(f"Flagged {row['case']}: {row['flags']}.")
        if self.flagged:
            say(self.flag_notice(len(rows)))
        failures = [row["message"] for row in rows if row["status"] == "failed"]
        say(f"Segmented {len(rows) - len(failures)} of {len(rows)} in {seconds:.1f} s.")
        say(f"Report: {os.path.abspath(self.output_dir / REPORT)}")
        if failures:
            heading = [f"{len(failures)} inputs failed."] if len(failures) > 1 else []
            raise InputError("\n  ".join(heading + failures))
        return rows

    def flag_notice(self, total: int) -> str:
        return (
            f"{len(self.flagged)} of {total} inputs are unlike the training data, so their masks "
            "may be wrong. The flags in cases.csv say how."
        )

    def _process(self, numbered: tuple[int, Case]) -> _Outcome:
        number, case = numbered
        try:
            return self._segment(case, draw=number < MOST_FIGURES)
        except InputError as error:
            return _Outcome({"case": case.name, "status": "failed", "message": str(error)})

    def _segment(self, case: Case, draw: bool) -> _Outcome:
        task = self.model.task
        object_files = [self.output_dir / f"{case.name}{ending}" for ending in task.object_endings]
        for path in (self.mask_path(case), *object_files):
            if path.exists() and not task.is_unedited(path):
                raise InputError(
                    f"{path} was edited, or is not from oncoseg, so it was kept. "
                    "Move it away, or choose another --output_dir."
                )
        image = self.model.segmenter.load(case.image)["image"]
        if self.pixel_size_um:
            image.meta["pixel_size_um"] = (self.pixel_size_um,) * 2
        result = self.model.segment(image, self.save_probabilities)
        self._write(case, result, object_files)

        identity, objects = {"case": case.name, **case.attributes}, result.objects
        sizes = {
            column: sum(found[column] for found in objects)
            for column in task.size_columns
            if "_um" not in column or image.meta.get("pixel_size_um")
        }
        flags = "; ".join(result.flags + ([] if objects else ["nothing found"]))
        return _Outcome(
            {**identity, "status": "ok", "objects": len(objects), **sizes, "flags": flags},
            [identity | found for found in objects],
            draw_case(case.name, image, prediction=result.mask) if draw else None,
            bool(result.flags),
        )

    def _write(self, case: Case, result: Segmented, object_files: Sequence[Path]) -> None:
        task, labels, target = self.model.task, self.model.labels, self.mask_path(case)
        suffix = task.probability_suffix or target.name.rpartition("_seg")[2]
        with ExitStack() as files:
            task.write(files.enter_context(atomic(target)), result.mask)
            for values, image in zip(labels.values(), result.probabilities, strict=False):
                which = f"_{values[0]}" if len(labels) > 1 else ""
                path = self.output_dir / f"{case.name}{PROBABILITIES}{which}{suffix}"
                task.write(files.enter_context(atomic(path)), image)
            partials = [files.enter_context(atomic(path)) for path in object_files]
            task.write_objects(partials, result.mask, result.objects)

    def _write_growth(self, rows: list[Row], times: dict[str, float], unit: str) -> str | None:
        """Write `growth.csv`, and return its curves."""
        table = growth_table(rows, times, ("objects", *self.model.task.size_columns))
        if not table:
            return None
        from oncoseg.pipeline.reports.curves import draw_growth  # Others are spared matplotlib.

        write_csv(self.output_dir / "growth.csv", table)
        curves = draw_growth(table, [*table[0]][-1], unit)
        write_text(self.output_dir / "growth.svg", curves)
        return curves

    def _report(self, outcomes: Sequence[_Outcome], rows: list[Row], growth: str | None) -> None:
        model, task, folder = self.model, self.model.task, self.output_dir
        measurements = [row for outcome in outcomes for row in outcome.measurements]
        columns = ("case", "status", "objects", task.size_columns[0], "flags", "message")
        write_csv(folder / "cases.csv", rows, columns)
        write_csv(folder / "measurements.csv", measurements, ("case", *task.measurement_columns))
        write_report(
            folder / REPORT,
            "inference.html",
            task.words,
            growth=growth,
            notices=model.notices + ([self.flag_notice(len(rows))] if self.flagged else []),
            facts={
                "Threshold": model.recipe["postprocessing"].get("threshold"),
                "Engine": model.segmenter.engine + (", int8" if model.segmenter.is_int8 else ""),
                "Device": hardware.describe_device(model.device),
            },
            cases=rows,
            measurements=measurements,
            figures=[outcome.figure for outcome in outcomes if outcome.figure],
        )
