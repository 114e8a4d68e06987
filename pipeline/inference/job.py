"""Many inputs through one model. They join the earlier batches in its output folder."""

import bisect
import errno
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from oncoseg.imaging import InputError, Row
from oncoseg.imaging.formats.planes import choose_planes
from oncoseg.imaging.marks import Mark
from oncoseg.pipeline.cohort.cases import Case, each_case, used
from oncoseg.pipeline.cohort.files import one_image
from oncoseg.pipeline.cohort.records import Record, load_record, load_records
from oncoseg.pipeline.inference.experiments import group_columns
from oncoseg.pipeline.inference.folder_tables import FolderTables, Outcome
from oncoseg.pipeline.inference.growth import times_of
from oncoseg.pipeline.inference.naming import with_own_names
from oncoseg.pipeline.inference.outputs import CORRECTED, FAILED, OK, OUTDATED, SKIPPED, Outputs
from oncoseg.pipeline.inference.slide_outputs import update_slide
from oncoseg.pipeline.reports.figures import MAX_FIGURES
from oncoseg.pipeline.reports.page import show_report
from oncoseg.pipeline.runtime import ranks
from oncoseg.pipeline.runtime.output_folders import locked, require_free_for_results
from oncoseg.pipeline.runtime.progress import listing, say

_FLAGS_SHOWN = 10


@dataclass
class InferenceJob:
    outputs: Outputs
    cases: Sequence[Case]  # Once it has run, with the names that their files have.
    faults: Sequence[str] = ()  # Of inputs that belong to no case.
    flagged: Sequence[Row] = ()  # The cases whose masks may be wrong.

    def run(self) -> list[Row]:
        """Return the rows of `cases.csv`. If any input fails, the rest finish first."""
        segmenter, folder = self.outputs.segmenter, self.outputs.folder
        require_free_for_results(folder, ("metrics.csv", "cohort.csv"))
        times_of({c.name: c.attributes for c in self.cases if not c.frame.time})
        for notice in segmenter.notices:
            say(notice)
        with locked(folder, is_deep=True):
            started = time.time()
            earlier = {r.case: (r.source, Outcome.of(r)) for r in load_records(folder)}
            tables = FolderTables(self.outputs, [outcome for _, outcome in earlier.values()])
            carried = {name for case in self.cases for name in case.attributes}
            group_columns([*carried], self.outputs.settings.group_by)
            sources = {name: source for name, (source, _) in earlier.items()}
            self.cases = with_own_names(self._as_stated(), sources, self.outputs)
            outcomes = ranks.share(partial(_update_each, self.outputs), self.cases)
            seconds = time.time() - started
            others = sorted(earlier.keys() - {case.name for case in self.cases})
            kept = [*filter(None, map(self._revisit, others))]
            tables.follow_courses(kept, outcomes)
            self.flagged = [outcome.row for outcome in outcomes if outcome.is_unfamiliar]
            notices = [self.flag_notice(len(used(self.cases)))] if self.flagged else []
            rows = tables.write(kept, outcomes, [*notices, *self.faults])
        self._sum_up(outcomes, kept, seconds)
        messages = (each.row.get("message") for each in outcomes if each.row["status"] != SKIPPED)
        if failures := [*self.faults, *filter(None, messages)]:
            heading = [f"{len(failures)} inputs failed."] if len(failures) > 1 else []
            raise InputError("\n  ".join(heading + failures))
        return rows

    def flag_notice(self, total: int) -> str:
        return (
            f"{len(self.flagged)} of {total} inputs are flagged, so their masks may be wrong. "
            "cases.csv gives the reasons."
        )

    def _as_stated(self) -> list[Case]:
        """The options go with each case, so that a later batch's do not apply to it."""
        settings = self.outputs.settings
        stated = {"pixel_size_um": settings.pixel_size_um, "stain": settings.stain}
        stated = {name: own for name, own in stated.items() if own not in (None, "auto")}
        return [case.with_planes(stated) for case in self.cases]

    def _revisit(self, name: str) -> Outcome | None:
        """An earlier batch's case. Its corrections are followed, but nothing else is done again."""
        outputs, segmenter = self.outputs, self.outputs.segmenter
        record = load_record(outputs.folder, name)
        assert record
        source, found = record.path, outputs.checksums(name)
        if record.row["status"] in (FAILED, SKIPPED):
            return Outcome.of(record) if source.exists(follow_symlinks=False) else None
        if not found:
            return None
        if not found.items() <= record.files.items():
            if record.is_slide or (record.region and not Path(record.region).is_file()):
                return _outdated(record, "Its files were changed.")
            with suppress(InputError):
                series = one_image(source, source.parent, segmenter.task.formats.suffixes).series
                planes = record.planes and replace(record.planes, path=source)
                part = series or planes or choose_planes(source, segmenter.planes)
                marks = tuple(Mark((*map(tuple, points),), own) for points, own in record.marks)
                case = Case(name, source, attributes=record.attributes, part=part, marks=marks)
                case = replace(case, region=Path(record.region)) if record.region else case
                return Outcome.of(outputs.update(case, lambda _: bool(record.figure), False)[0])
            return _outdated(record, "Its files were changed.")
        is_current = record.row["status"] == CORRECTED or segmenter.weights_checksum in record.key
        return Outcome.of(record) if is_current else _outdated(record, "Another model made it.")

    def _sum_up(self, outcomes: Sequence[Outcome], kept: Sequence[Outcome], seconds: float) -> None:
        def named(status: str, among: Sequence[Outcome] = outcomes) -> list[str]:
            return [each.row["case"] for each in among if each.row["status"] == status]

        total = len(outcomes) - len(named(SKIPPED))
        for row in self.flagged[:_FLAGS_SHOWN]:
            say(f"Flagged {row['case']}: {row['flags']}.")
        if self.flagged:
            say(self.flag_notice(total))
        if named(SKIPPED):
            say(f"Skipped, for the reasons in cases.csv: {listing(named(SKIPPED), 3)}")
        if named(CORRECTED):
            say(f"Kept as corrected, in every format: {listing(named(CORRECTED))}")
        if outdated := named(OUTDATED, kept):
            say(f"Outdated, from earlier batches: {listing(outdated, 3)}")
        earlier = sum(each.was_up_to_date and each.row["status"] == OK for each in outcomes)
        others = f" {earlier} were up to date." if earlier else ""
        verb = "Segmented" if self.outputs.segmenter.name else "Measured"
        say(f"{verb} {len(named(OK)) - earlier} of {total} in {seconds:.1f} s.{others}")
        show_report(self.outputs.folder)


def _outdated(record: Record, cause: str) -> Outcome:
    row = record.row | {"status": OUTDATED, "message": f"{cause} Give its input again."}
    return Outcome.of(replace(record, row=row))


def _update_each(outputs: Outputs, cases: Sequence[Case]) -> list[Outcome]:
    lowest: list[float] = []

    def draw(agreement: float | None) -> bool:
        """Only a case that is among the least sure so far can appear in the report."""
        if len(lowest) >= MAX_FIGURES and (
            agreement is None or agreement >= lowest[MAX_FIGURES - 1]
        ):
            return False
        bisect.insort(lowest, 1.0 if agreement is None else agreement)
        return True

    def update(case: Case, takes_slides: bool = False) -> Outcome | None:
        if case.left_out:
            return Outcome.of(outputs.give_up(case, SKIPPED, case.left_out))
        try:
            with outputs.open_slide(case) as slide:
                if slide:
                    return Outcome.of(*update_slide(outputs, case, slide)) if takes_slides else None
            return Outcome.of(*outputs.update(case, draw))
        except Exception as error:
            if isinstance(error, OSError) and error.errno != errno.ENAMETOOLONG:
                raise  # Of writing, which the other cases would meet too.
            cause = f"{case.image} cannot be segmented ({type(error).__name__}: {error})."
            message = str(error) if isinstance(error, InputError) else cause
            return Outcome.of(outputs.give_up(case, FAILED, message))

    # A slide has threads of its own, and Ctrl+C must be able to stop it.
    quick = [*each_case(update, cases, outputs.segmenter.task, "Segmenting")]
    outcomes = (own or update(case, True) for own, case in zip(quick, cases, strict=True))
    return [*filter(None, outcomes)]
