"""`inference.json`: masks, measurements and a report for a file or a folder tree."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from itertools import chain
from pathlib import Path

from oncoseg.imaging import InputError, Row
from oncoseg.imaging.formats.dicom.index import Series, is_dicom
from oncoseg.pipeline.cohort.cases import Case, used
from oncoseg.pipeline.cohort.files import PROBABILITIES, Listing, list_files, one_image
from oncoseg.pipeline.cohort.frames import frames_of, with_frame
from oncoseg.pipeline.cohort.manifest import TABLE_SUFFIXES, find_manifest, from_manifest
from oncoseg.pipeline.cohort.marks import with_marks
from oncoseg.pipeline.cohort.names import NamedFile, case_names
from oncoseg.pipeline.cohort.pairing import pair
from oncoseg.pipeline.cohort.records import load_records
from oncoseg.pipeline.cohort.versions import ending_of
from oncoseg.pipeline.config.config import Config
from oncoseg.pipeline.config.settings import InferenceSettings
from oncoseg.pipeline.config.task import Task
from oncoseg.pipeline.inference.job import InferenceJob
from oncoseg.pipeline.inference.model import TrainedModel
from oncoseg.pipeline.inference.outputs import Outputs, source_of
from oncoseg.pipeline.inference.regions import with_regions
from oncoseg.pipeline.inference.segmenters import ModelSegmenter
from oncoseg.pipeline.runtime.progress import say
from oncoseg.pipeline.runtime.tables import MissingColumnsError

_NOBODY = re.compile(r"(?i)(anon\D*|unknown|removed|none|patient|id|x+)?[\W_0]*")
_LIKE_A_MASK = "named like a mask. If it is an image, list it in a manifest, or give it alone"


def segment(config: Config) -> list[Row]:
    settings = config.settings(InferenceSettings)
    cases = _find_inputs(settings.input, config.task, settings.outputs.output_dir)
    if settings.region:
        cases = with_regions(cases, settings.region, config.task)
    faults: list[str] = []
    if config.task.takes_marks:
        cases, faults = with_marks(cases, settings.marks, settings.input)
        # A scan that was marked for an earlier batch keeps that result.
        done = {own.source for own in load_records(settings.outputs.output_dir) if own.marks}
        cases = [case for case in cases if case.marks or source_of(case) not in done]
    model = TrainedModel.of(config)
    cases = [case.with_planes(settings.planes.choice(model.run.planes)) for case in cases]
    return InferenceJob(Outputs(ModelSegmenter(model), settings.outputs), cases, faults).run()


def _find_inputs(source: Path, task: Task, output_dir: Path) -> list[Case]:
    kinds = ", ".join(task.formats.suffixes)
    listed: list[Case] = []
    others: list[Case] = []
    if not source.exists():
        raise InputError(f"--input {source} does not exist. Check the path.")
    if source.is_dir():
        listed = _listed_in(source, task)
        found, images = list_files(source, task.formats.suffixes), {case.image for case in listed}
        files = [file for file in found.files if not file.is_label or file.path in images]
        others = _not_segmented(found, files, output_dir)
    elif source.suffix.lower() in TABLE_SUFFIXES:
        files, listed = from_manifest(source, task.formats.suffixes, ("image",))
    elif source.name.lower().endswith(task.formats.suffixes) or is_dicom(source):
        files = [one_image(source, source.parent, task.formats.suffixes)]
    else:
        raise InputError(f"--input {source} is not in a format that is read. Use {kinds}.")
    rows = {case.image.resolve(): case for case in listed}
    cases, has_times = [], any("time" in case.attributes for case in listed)
    files = [own for file in files for own in frames_of(file, task)]
    for name, file in zip(case_names(files), files, strict=True):
        row = rows.get(file.path.resolve()) if listed else None
        given = (row.attributes if row else {}) | ({} if has_times else _visit(file.series))
        skipped, part = file.series.skipped if file.series else "", row.part if row else None
        case = Case(name, file.path, left_out=skipped, attributes=given, part=file.series or part)
        cases.append(with_frame(case, file))
    cases += others
    if not used(cases):
        reasons = "".join(f" {case.source}: {case.left_out}." for case in cases[:3])
        raise InputError(f"--input {source} holds no image.{reasons} It looks for {kinds}.")
    return cases


def _visit(series: Series | None) -> dict[str, str]:
    """Anonymising may give everyone one ID, which must not make them one patient."""
    if series and series.is_scan and not _NOBODY.fullmatch(series.patient):
        with suppress(ValueError):
            return {"patient": series.patient, "time": date.fromisoformat(series.date).isoformat()}
    return {}


def _listed_in(folder: Path, task: Task) -> list[Case]:
    """A folder's manifest gives its images' wells, times, pixel sizes and other columns."""
    try:
        manifest = find_manifest(folder)
        return from_manifest(manifest, task.formats.suffixes, ("image",))[1] if manifest else []
    except MissingColumnsError as error:
        say(f"The manifest is not used: {error}")
        return []


def _not_segmented(found: Listing, images: Sequence[NamedFile], output_dir: Path) -> list[Case]:
    """What might be an image too. A mask that bears its image's name cannot be one."""
    known = {*images, *chain(*pair(found.files, by_folder_too=False).values())}
    unsure = (f for f in found.files if not (f in known or f.series or f.is_outlines))
    causes = dict.fromkeys(unsure, _LIKE_A_MASK) | found.unread
    return [
        Case("/".join((*file.folders, file.path.name)), file.path, left_out=cause)
        for file, cause in causes.items()
        if not file.path.resolve().is_relative_to(output_dir.resolve())
        or not (ending_of(file.path) or PROBABILITIES in file.stem)
    ]
