"""`inference.json`: masks, measurements and a report for a file or a folder tree."""

from pathlib import Path

from oncoseg.pipeline.cohort.cases import Case, listing
from oncoseg.pipeline.cohort.layouts import MANIFEST, from_manifest
from oncoseg.pipeline.cohort.names import NamedFile, case_names, list_files
from oncoseg.pipeline.inference.batch import Batch
from oncoseg.pipeline.inference.model import TrainedModel
from oncoseg.pipeline.progress import say
from oncoseg.pipeline.request import Request
from oncoseg.pipeline.storage import Row, read_csv
from oncoseg.pipeline.task import Task
from oncoseg.transforms.errors import InputError


def segment(request: Request) -> list[Row]:
    cases = _find_inputs(request.required("input"), request.task)
    options = ("output_dir", "output_format", "save_probabilities", "pixel_size_um")
    return Batch(TrainedModel.of(request), *map(request.option, options)).run(cases)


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
