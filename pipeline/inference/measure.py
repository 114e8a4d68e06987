"""`measure.json`: the tables, the report and the formats of inference, for masks from anywhere."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from oncoseg.imaging import InputError, Row
from oncoseg.imaging.label_mapping import LabelMapping
from oncoseg.imaging.labels import label_each
from oncoseg.imaging.segmentation import WhiteMeaning
from oncoseg.pipeline.cohort.cases import Case, each_case, used
from oncoseg.pipeline.cohort.fingerprints import read_case
from oncoseg.pipeline.cohort.frames import is_slide
from oncoseg.pipeline.cohort.label_mappings import settle_mapping, with_one_meaning_of_white
from oncoseg.pipeline.cohort.layouts import find_cases
from oncoseg.pipeline.config.config import Config
from oncoseg.pipeline.config.settings import MeasureSettings
from oncoseg.pipeline.config.task import Task
from oncoseg.pipeline.inference.job import InferenceJob
from oncoseg.pipeline.inference.outputs import Outputs
from oncoseg.pipeline.inference.segmenters import GivenMasks


def measure(config: Config) -> list[Row]:
    task, settings = config.task, config.settings(MeasureSettings)
    if settings.outputs.output_dir.resolve() == settings.dataset_dir.resolve():
        raise InputError("--output_dir would give each image a second mask. Choose another folder.")
    choice = settings.planes.choice({})
    cases = [case.with_planes(choice) for case in find_cases(settings.dataset_dir, task)]
    mapping, values = settle_mapping(cases, task, settings.labels), set()
    if not task.formats.has_instances:  # What a value means, such as 255, depends on all the masks.
        found = [
            *filter(None, each_case(partial(_values, task, mapping), used(cases), task, "Reading"))
        ]
        mapping = with_one_meaning_of_white({file: white for file, white, _ in found}, mapping)
        values = {value for *_, own in found for value in own}
    given = GivenMasks(task, mapping.labels or label_each(values or {1}), mapping)
    return InferenceJob(Outputs(given, settings.outputs, keeps_corrections=False), cases).run()


def _values(
    task: Task, mapping: LabelMapping, case: Case
) -> tuple[Path | None, WhiteMeaning, list[int]] | None:
    """A case that cannot be read fails alone, later."""
    with suppress(InputError):
        if not is_slide(case, task):
            truth = read_case(case, task, mapping)[2]
            return truth.file, truth.white, truth.values()
    return None
