"""A slide's files in an output folder."""

import shutil
from contextlib import ExitStack
from statistics import fmean

from oncoseg.imaging.checksums import USER
from oncoseg.imaging.formats.micrograph_formats import MicrographFormats
from oncoseg.imaging.formats.micrographs import pyramids
from oncoseg.imaging.formats.micrographs.slides import Slide
from oncoseg.imaging.measurements.intensities import density
from oncoseg.imaging.measurements.survey import Survey
from oncoseg.pipeline.cohort.cases import Case
from oncoseg.pipeline.cohort.records import Record, load_record, rows_file
from oncoseg.pipeline.inference.outputs import Checks, Outputs
from oncoseg.pipeline.inference.regions import read_drawn_region
from oncoseg.pipeline.inference.result_files import in_the_way
from oncoseg.pipeline.inference.slide_blocks import SlideBlocks
from oncoseg.pipeline.inference.slide_results import SlideResults
from oncoseg.pipeline.reports.figures import Figure
from oncoseg.pipeline.runtime.output_folders import RECORDS
from oncoseg.pipeline.runtime.storage import atomic, digest

_OUTLINES, _MASK = "_outlines.geojson", f"_seg{pyramids.SUFFIX}"


def update_slide(outputs: Outputs, case: Case, slide: Slide) -> tuple[Record, bool]:
    """The case's record, and whether it was up to date."""
    segmenter, folder = outputs.segmenter, outputs.folder

    survey = Survey.of(slide, read_drawn_region(case.region, slide.shape) if case.region else None)
    # An overview does not show every change, and a slide is too large to read for a checksum.
    state = (slide.chosen.channel, slide.chosen.plane, slide.file_states())
    key = outputs.key(case, survey.checksum, slide.pixel_size_um, *state)
    before, found = load_record(folder, case.name), outputs.checksums(case.name)
    table = rows_file(folder, case.name)
    if table.is_file() and (
        kept := outputs.up_to_date(case, before, key, found, (_OUTLINES, _MASK))
    ):
        return kept, True
    _require_no_edits(outputs, case, before, found)

    plan = segmenter.plan_slide(case, survey)

    work = folder / RECORDS / "slides" / digest(case.name)
    for other in {*work.glob("*")} - {own := work / digest(key)}:
        shutil.rmtree(other)
    blocks = SlideBlocks(survey, plan, segmenter.labels, own)
    indices, formats = blocks.segment(f"Segmenting {case.name}"), segmenter.task.formats
    assert isinstance(formats, MicrographFormats)
    results = SlideResults(blocks, segmenter.task.measurements)
    with ExitStack() as files:
        paths = (outputs.path(case.name, _OUTLINES), outputs.path(case.name, _MASK), table)
        outlines, mask, rows = (files.enter_context(atomic(path)) for path in paths)
        with rows.open("w", encoding="utf-8") as lines:
            objects = results.objects(indices, lines, f"Writing {case.name}")
            formats.write_outlines(outlines, objects, plan.maker)
        results.write_mask(mask)
        # That may have taken an hour.
        _require_no_edits(outputs, case, before, found := outputs.checksums(case.name))
        for ending in found.keys() - {_OUTLINES, _MASK}:
            outputs.set_aside(case.name, ending)

    score = round(fmean(blocks.agreements.values()), 3) if blocks.agreements else None
    checks = Checks(plan.doubts_at(1.0 if score is None else score), score, plan.scale)
    amounts = density(results.count, survey.tissue, slide.shape, slide.pixel_size_um)
    record = Record(
        key,
        outputs.checksums(case.name),
        outputs.row(results.count, results.totals, amounts, checks, slide.pixel_size_um),
        [results.first_row] * bool(results.count),
        bool(checks.flags),
        vars(Figure(case.name, results.pictures(), [])),
        maker=plan.maker,
        lineage=[*segmenter.lineage],
        is_slide=True,
    )
    record = outputs.save(record, case)
    shutil.rmtree(work, ignore_errors=True)
    return record, False


def _require_no_edits(
    outputs: Outputs, case: Case, before: Record | None, found: dict[str, str]
) -> None:
    for ending in () if outputs.is_untouched(before, found) else found:
        path = outputs.path(case.name, ending)
        if outputs.segmenter.task.formats.made_by(path) in (None, USER):
            raise in_the_way(path, "Move it beside its slide to measure it with measure.json")
