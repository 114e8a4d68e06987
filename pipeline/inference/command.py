"""`inference.json`: masks, measurements and a report for a file or a folder tree."""

import os
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oncoseg.pipeline import components, hardware
from oncoseg.pipeline.cohort.cases import Case, listing
from oncoseg.pipeline.cohort.layouts import MANIFEST, from_manifest
from oncoseg.pipeline.cohort.names import PROBABILITIES, NamedFile, case_names, list_files
from oncoseg.pipeline.inference.growth import growth_table, read_times
from oncoseg.pipeline.inference.segmenter import Segmenter
from oncoseg.pipeline.labels import Labels
from oncoseg.pipeline.progress import say, track
from oncoseg.pipeline.reports.figures import MOST_FIGURES, Figure, draw_case
from oncoseg.pipeline.reports.page import write_report
from oncoseg.pipeline.request import Request
from oncoseg.pipeline.run_folder import (
    REPORT,
    load_network,
    load_run,
    require_free_for_results,
    require_known_code,
)
from oncoseg.pipeline.storage import Row, atomic, read_csv, write_csv, write_text
from oncoseg.pipeline.task import Task
from oncoseg.transforms.errors import InputError


@dataclass
class _Outcome:
    row: Row
    measurements: list[Row] = field(default_factory=list)
    figure: Figure | None = None


@dataclass
class _Batch:
    task: Task
    segmenter: Segmenter
    labels: Labels
    output_dir: Path
    suffix: str
    save_probabilities: bool
    pixel_size_um: float | None

    def process(self, numbered: tuple[int, Case]) -> _Outcome:
        number, case = numbered
        try:
            return self._segment(case, draw=number < MOST_FIGURES)
        except InputError as error:
            return _Outcome({"case": case.name, "status": "failed", "message": str(error)})

    def _segment(self, case: Case, draw: bool) -> _Outcome:
        endings = (f"_seg{self.suffix}", *self.task.object_endings)
        target, *object_files = (self.output_dir / f"{case.name}{ending}" for ending in endings)
        for path in (target, *object_files):
            if path.exists() and not self.task.is_unedited(path):
                raise InputError(
                    f"{path} was edited, or is not from oncoseg, so it was kept. "
                    "Move it away, or choose another --output_dir."
                )
        predicted = self.segmenter.predict(self.segmenter.read(case.image))
        del predicted["image"]
        scan, mask = predicted["scan"], self.segmenter.mask(predicted)
        if self.pixel_size_um:
            scan.meta["pixel_size_um"] = (self.pixel_size_um,) * 2
        results: dict[Path, Any] = {target: mask}
        if self.save_probabilities:
            suffix = self.task.probability_suffix or self.suffix
            probabilities = self.segmenter.probabilities(predicted, len(self.labels))
            for values, result in zip(self.labels.values(), probabilities, strict=True):
                which = f"_{values[0]}" if len(self.labels) > 1 else ""
                results[self.output_dir / f"{case.name}{PROBABILITIES}{which}{suffix}"] = result
        del predicted
        objects = self.task.measure(scan, mask, self.labels)
        with ExitStack() as files:
            for path, result in results.items():
                self.task.write(files.enter_context(atomic(path)), result)
            partials = [files.enter_context(atomic(path)) for path in object_files]
            self.task.write_objects(partials, mask, objects)

        identity = {"case": case.name, **case.attributes}
        sizes = {
            column: sum(found[column] for found in objects)
            for column in self.task.size_columns
            if "_um" not in column or scan.meta.get("pixel_size_um")
        }
        flags = "" if objects else "nothing found"
        row = {**identity, "status": "ok", "objects": len(objects), **sizes, "flags": flags}
        objects = [identity | found for found in objects]
        figure = draw_case(case.name, scan, prediction=mask) if draw else None
        return _Outcome(row, objects, figure)


def segment(request: Request) -> None:
    task, run_dir, output_dir = (
        request.task,
        request.option("run_dir"),
        request.option("output_dir"),
    )
    cases = _find_inputs(request.required("input"), task)
    times, time_unit = read_times(cases)
    require_free_for_results(output_dir, ("metrics.csv", "cohort.csv"))
    run = load_run(run_dir)
    model = run.model()
    if not request.option("trust_code"):
        require_known_code(run_dir, model)
    changes = request.recipe()
    for name in ("inferer", "postprocessing"):
        model[name] = model[name] | changes[name]
    if request.option("threshold") is not None:
        model["postprocessing"] = model["postprocessing"] | {
            "threshold": request.option("threshold")
        }
    if components.build(model["task"]).name != task.name:
        raise InputError(f"{run_dir} is not a run of {task.name}. Use its own bundle's config.")
    device = hardware.pick_device(request.option("device"))
    network = load_network(run_dir, model["network_def"])
    segmenter = Segmenter(
        model, network, device, request.option("engine"), run.usable_int8_ranges()
    )
    notices = [task.words.generated_notice] if run.generated else []
    if not run.is_finished:
        notices.append("This run has not finished training. Its best weights so far were used.")
    for notice in notices:
        say(notice)

    suffix = task.output_suffixes[
        request.option("output_format") or next(iter(task.output_suffixes))
    ]
    batch = _Batch(
        task,
        segmenter,
        run.labels,
        output_dir,
        suffix,
        request.option("save_probabilities"),
        request.option("pixel_size_um"),
    )
    started = time.time()
    work = hardware.side_by_side(batch.process, enumerate(cases))
    outcomes = list(track(work, "Segmenting", len(cases)))
    seconds = time.time() - started

    origin = {"trained_on": "generated data"} if run.generated else {}
    rows = [outcome.row | origin for outcome in outcomes]
    measurements = [row for outcome in outcomes for row in outcome.measurements]
    columns = ("case", "status", "objects", task.size_columns[0], "flags", "message")
    write_csv(output_dir / "cases.csv", rows, columns)
    write_csv(output_dir / "measurements.csv", measurements, ("case", *task.measurement_columns))
    write_report(
        output_dir / REPORT,
        "inference.html",
        task.words,
        growth=_write_growth(output_dir, task, rows, times, time_unit),
        notices=notices,
        facts={
            "Threshold": model["postprocessing"].get("threshold"),
            "Engine": segmenter.engine + (", int8" if segmenter.is_int8 else ""),
            "Device": hardware.describe_device(device),
        },
        cases=rows,
        measurements=measurements,
        figures=[outcome.figure for outcome in outcomes if outcome.figure],
    )
    failures = [row["message"] for row in rows if row["status"] == "failed"]
    say(f"Segmented {len(rows) - len(failures)} of {len(rows)} in {seconds:.1f} s.")
    say(f"Report: {os.path.abspath(output_dir / REPORT)}")
    if failures:
        heading = [f"{len(failures)} inputs failed."] if len(failures) > 1 else []
        raise InputError("\n  ".join(heading + failures))


def _write_growth(
    folder: Path, task: Task, rows: list[Row], times: dict[str, float], time_unit: str
) -> str | None:
    """Write `growth.csv`, and return its curves."""
    table = growth_table(rows, times, ("objects", *task.size_columns))
    if not table:
        return None
    from oncoseg.pipeline.reports.curves import draw_growth  # Other runs are spared matplotlib.

    write_csv(folder / "growth.csv", table)
    curves = draw_growth(table, [*table[0]][-1], time_unit)
    write_text(folder / "growth.svg", curves)
    return curves


def _find_inputs(source: Path, task: Task) -> list[Case]:
    kinds = ", ".join(task.suffixes)
    listed: list[Case] = []
    if source.suffix.lower() == ".csv" and source.is_file():
        files, listed = from_manifest(source, task.suffixes, ("image",))
        if not files:
            raise InputError(f"--input {source} lists no image. Give a row for each.")
    elif source.is_dir():
        listed = _timed_cases(source / MANIFEST, task)
        files = list_files(source, task.suffixes)
        if masks := [file.path.name for file in files if file.is_label]:
            say(f"Skipped as masks, by their names: {listing(masks, 3)}")
        files = [file for file in files if not file.is_label]
        if not files:
            raise InputError(f"--input {source} holds no image. It looks for {kinds}.")
    elif not source.is_file():
        raise InputError(f"--input {source} does not exist. Check the path.")
    elif not source.name.lower().endswith(task.suffixes):
        raise InputError(f"--input {source} is not in a format that is read. Use {kinds}.")
    else:
        files = [NamedFile.of(source, source.parent, task.suffixes)]
    attributes = {case.image.resolve(): case.attributes for case in listed}
    return [
        Case(name, file.path, attributes=attributes.get(file.path.resolve(), {}) if listed else {})
        for name, file in zip(case_names(files), files, strict=True)
    ]


def _timed_cases(manifest: Path, task: Task) -> list[Case]:
    """A folder's manifest matters to inference only for its wells and times."""
    rows = read_csv(manifest, ()) if manifest.is_file() else []
    if not (rows and {"well", "time"} <= rows[0].keys()):
        return []
    return from_manifest(manifest, task.suffixes, ("image",))[1]
