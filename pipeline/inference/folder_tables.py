"""The tables and the report of an output folder, over all of its batches."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from oncoseg.imaging import InputError, Row
from oncoseg.pipeline.cohort.records import Record, load_record
from oncoseg.pipeline.inference.experiments import doubtful_wells, group_columns, growth_by_group
from oncoseg.pipeline.inference.follow_up import follow_up_tables
from oncoseg.pipeline.inference.growth import (
    by_well,
    growth_table,
    series_of,
    shared_cells,
    times_of,
)
from oncoseg.pipeline.inference.notes import UNPLACED, Notes
from oncoseg.pipeline.inference.outputs import Outputs
from oncoseg.pipeline.reports.figures import MAX_FIGURES, Figure
from oncoseg.pipeline.reports.page import MAX_ROWS, write_report
from oncoseg.pipeline.runtime.output_folders import RECORDS
from oncoseg.pipeline.runtime.progress import say
from oncoseg.pipeline.runtime.storage import atomic, read_json, write_json, write_text
from oncoseg.pipeline.runtime.tables import stream_csv, write_csv

_BY_GROUP = "growth_by_group.csv"
_FIRST_RELEASE_COLUMNS = {  # What a folder with no list of its own may hold.
    *("status", "objects", "flags", "message", "trained_on", "class", "well", "patient", "time"),
    *("area_um2", "equivalent_diameter_um", "perimeter_um"),
}


@dataclass
class Outcome:
    """Measurements stay on disk: those of 10,000 images would fill the memory."""

    row: Row
    attributes: dict[str, str]
    columns: Sequence[str]  # Of its measurements.
    figure: Figure | None
    is_unfamiliar: bool
    was_up_to_date: bool

    @classmethod
    def of(cls, record: Record, was_up_to_date: bool = False) -> Outcome:
        return cls(
            {"case": record.case, **record.attributes, **record.row},
            record.attributes,
            [*record.attributes, *record.measurements[0]] if record.measurements else (),
            Figure(**record.figure) if record.figure else None,
            record.is_unfamiliar and "objects" in record.row,
            was_up_to_date,
        )


class FolderTables:
    def __init__(self, outputs: Outputs, earlier: Sequence[Outcome]) -> None:
        """The user's notes are read first, so that a table that cannot be read costs no work."""
        self.folder, self.segmenter = (folder := outputs.folder), outputs.segmenter
        self.group_by = outputs.settings.group_by
        self._written = folder / RECORDS / "columns.json"
        tables = zip(("cases", "measurements"), self._own_columns(earlier), strict=True)
        self._notes = [Notes(folder / f"{name}.csv", own) for name, own in tables]

    def follow_courses(self, kept: Sequence[Outcome], new: Sequence[Outcome]) -> None:
        """Read the cases' times, and flag the wells that look wrong among them."""
        outcomes, measurements = [*kept, *new], self.segmenter.task.measurements
        self._times, self._unit = _times_of(outcomes, new)
        if measurements.are_lesions:
            return
        rows = [each.row for each in outcomes]
        doubts = doubtful_wells(rows, self._times, measurements.is_one_a_well)
        for each in outcomes:
            if own := doubts.get(each.row["case"]):
                each.row["flags"] = "; ".join(filter(None, [each.row["flags"], *own]))
                each.is_unfamiliar = True

    def write(
        self, kept: Sequence[Outcome], new: Sequence[Outcome], notices: list[str]
    ) -> list[Row]:
        segmenter, task, outcomes = self.segmenter, self.segmenter.task, [*kept, *new]
        of_cases, of_objects = self._notes
        first = ["case", "status", "objects", task.measurements.size_columns[0], "flags", "message"]
        columns = [*dict.fromkeys([*first, *(name for each in outcomes for name in each.row)])]
        measured = (name for outcome in outcomes for name in outcome.columns)
        names = [*dict.fromkeys(["case", *task.measurements.columns, *measured])]
        rows = [*of_cases.added_to((outcome.row for outcome in outcomes), columns)]
        measurements = of_objects.added_to(self._measurements(outcomes), names)
        shown = list(itertools.islice(measurements, MAX_ROWS))
        with atomic(self.folder / "measurements.csv") as table:  # It stays until notes are safe.
            stream_csv(table, itertools.chain(shown, measurements), [*names, *of_objects.columns])
            if unplaced := sum(notes.keep_unplaced() for notes in self._notes):
                say(f"{unplaced} notes belong to nothing in the tables now. {UNPLACED} has them.")
        by_doubt = sorted([*new, *kept], key=lambda each: _doubts_first(each.row))
        write_csv(self.folder / "cases.csv", rows, [*columns, *of_cases.columns])
        write_json(self._written, columns + names)  # Last, so that no note passes for ours.
        write_report(
            self.folder,
            "inference.html",
            task.words,
            **self._write_courses(outcomes),
            notices=[*segmenter.notices, *notices],
            facts=segmenter.facts(),
            cases=sorted(rows, key=_doubts_first),
            measurements=shown,
            object_count=sum(row.get("objects", 0) for row in rows),
            figures=[each.figure for each in by_doubt if each.figure][:MAX_FIGURES],
        )
        return rows

    def _own_columns(self, earlier: Sequence[Outcome]) -> tuple[Collection[str], Collection[str]]:
        """Those that oncoseg last wrote to the two tables. Each list starts with `case`."""
        if self._written.is_file():
            names = read_json(self._written)
            return names[: names.index("case", 1)], names[names.index("case", 1) :]
        measurements = self.segmenter.task.measurements
        own = {"case", *_FIRST_RELEASE_COLUMNS, *measurements.size_columns, *measurements.columns}
        return (
            own.union(*(each.row for each in earlier)),
            own.union(*(each.columns for each in earlier)),
        )

    def _write_courses(self, outcomes: Sequence[Outcome]) -> Row:
        """Write the tables of change over time, and return what the report shows of them."""
        times, measurements = self._times, self.segmenter.task.measurements
        carried = [*dict.fromkeys(name for each in outcomes for name in each.attributes)]
        rows = [outcome.row for outcome in outcomes]
        table = growth_table(rows, times, ("objects", *measurements.size_columns), carried)
        if not table:
            return {}
        from oncoseg.pipeline.reports.curves import draw_growth  # Others are spared matplotlib.

        size = [name for name in measurements.size_columns if name in table[0]][-1]
        columns = group_columns(carried, self.group_by)
        groups = growth_by_group(table, size, columns)
        write_csv(self.folder / "growth.csv", table)
        if columns or (self.folder / _BY_GROUP).exists():
            write_csv(self.folder / _BY_GROUP, groups)
        curves = draw_growth(groups, size, self._unit)
        write_text(self.folder / "growth.svg", curves)
        if not measurements.are_lesions:
            return {"growth": curves, "by_group": groups * bool(columns)}
        timed = [each for each in outcomes if each.row["case"] in times and "objects" in each.row]
        visits = {
            row["case"]: (series_of(row), times[row["case"]], row["time"])
            for row in (each.row for each in timed)
        }
        totals, named = follow_up_tables(visits, self._measurements(timed))
        lasting = {well: shared_cells(own, carried) for well, own in by_well(table).items()}
        for name, own in (("follow_up.csv", totals), ("follow_up_by_lesion.csv", named)):
            if own or (self.folder / name).exists():
                write_csv(
                    self.folder / name, [row | lasting[row["patient"]] for row in own], ("patient",)
                )
        has_names = len({row["name"] for row in named}) > 1
        return {"growth": totals and curves, "follow_up": totals, "by_lesion": named * has_names}

    def _measurements(self, outcomes: Sequence[Outcome]) -> Iterator[Row]:
        for outcome in outcomes:
            if outcome.columns:
                name = outcome.row["case"]
                if (record := load_record(self.folder, name)) is None:
                    raise InputError(f"{self.folder} lacks {name}. Every rank must share it.")
                yield from (
                    {"case": name, **outcome.attributes, **r} for r in record.rows(self.folder)
                )


def _times_of(outcomes: Sequence[Outcome], new: Sequence[Outcome]) -> tuple[dict[str, float], str]:
    for own, left_out in ((outcomes, "earlier batches"), (new, "this batch too")):
        try:
            return times_of({each.row["case"]: each.attributes for each in own})
        except InputError as error:
            say(f"The growth curves leave out {left_out}. {error}")
    return {}, ""


def _doubts_first(row: Row) -> tuple[bool, float]:
    return row["status"] != "failed", row.get("agreement", 1.0)
