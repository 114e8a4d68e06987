"""Which file is each case's prediction."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from oncoseg.imaging import ImageSource, InputError, Segmentation
from oncoseg.imaging.formats.dicom.index import Series
from oncoseg.imaging.formats.interface import Formats
from oncoseg.imaging.formats.planes import WHOLE_FILE
from oncoseg.imaging.label_mapping import LabelMapping
from oncoseg.pipeline.cohort.cases import Case
from oncoseg.pipeline.cohort.files import list_files
from oncoseg.pipeline.cohort.names import NamedFile
from oncoseg.pipeline.cohort.records import load_records, record_beside
from oncoseg.pipeline.cohort.versions import Versions, ending_of, with_siblings
from oncoseg.pipeline.config.task import Task
from oncoseg.pipeline.inference.outputs import OUTDATED, source_of
from oncoseg.pipeline.runtime.progress import listing
from oncoseg.pipeline.runtime.tables import read_table


def find_predictions(
    folder: Path, task: Task, cases: Sequence[Case], dataset_dir: Path
) -> dict[str, Versions]:
    """Pair by case name. A case's own image and mask never count as its prediction."""
    own = {path.resolve() for case in cases for path in (case.image, case.label) if path}
    is_dataset = folder.resolve() == dataset_dir.resolve()
    by_name: dict[str, list[Path]] = defaultdict(list)
    for file in list_files(folder, task.formats.suffixes).files:
        is_other = file.path.resolve() not in own and (file.is_label or not file.series)
        if is_other or (is_dataset and file.is_label):
            for name in {*file.names(), "/".join((*file.folders, file.stem.removesuffix("_seg")))}:
                by_name[name].append(file.path)

    recorded = {record.source: record.case for record in load_records(folder)}
    table = folder / "cases.csv"
    rows = read_table(table, ("case",), True) if recorded and table.is_file() else []
    outdated = {row["case"] for row in rows if row.get("status") == OUTDATED}
    found, missing = {}, []
    splits = {case.split for case in cases}
    for case in cases:
        name = recorded.get(source_of(case), case.name)
        paths = by_name.get(name, [])
        for frame in (case.frame._replace(bounds=()), WHOLE_FILE):
            if case.frame.suffix and not paths:  # A mask of the whole slide, or of the whole file.
                name = recorded.get(
                    f"{case.image.resolve()}{frame.suffix}", case.file_name + frame.suffix
                )
                paths = by_name.get(name, [])
        # Segmenting test/ alone drops it from clashing names.
        if not (paths or case.frame.suffix or isinstance(case.part, Series)) and len(splits) == 1:
            name = NamedFile.of(case.image, dataset_dir, task.formats.suffixes).short_name
            paths = by_name.get(name, [])
        if name in outdated:
            raise InputError(f"{table} has {name} as outdated. Segment it again.")
        if len(paths) > 1 and not {*paths} <= {*with_siblings(paths[0])}:
            raise InputError(
                f"{case.name} has several predictions: {listing([str(path) for path in paths])}. "
                "Keep one."
            )
        if paths:
            found[case.name] = Versions.of(paths, task.formats)
        else:
            missing.append(case.name)
    if missing:
        raise InputError(
            f"{folder} has no mask for {len(missing)} of {len(cases)} cases: "
            f"{listing(missing, 50)}. Segment them, or choose the cases with --split."
        )
    return found


def is_own_output(case: Case, prediction: Segmentation) -> bool:
    """Whether the true mask came from the model that is scored, or from an ancestor of it."""
    if not (case.maker.model and prediction.maker.model and prediction.file):
        return False
    record = record_beside(prediction.file, ending_of(prediction.file) or "")
    return not (record and record.lineage) or case.maker.model in record.lineage


def read_prediction(
    formats: Formats[Any], versions: Versions, image: ImageSource, mapping: LabelMapping
) -> Segmentation:
    return versions.read(lambda path: _read(formats, path, image, mapping), formats)


def _read(
    formats: Formats[Any], path: Path, image: ImageSource, mapping: LabelMapping
) -> Segmentation:
    """By name if it has the labels' names, else by value."""
    segments = formats.named_segments(path)
    mapping = replace(mapping, ignored=())
    if mapping.labels and any(mapping.by_name().values_of(segments)):
        return formats.read_mask(path, image, mapping.by_name())
    has_values = all(segment.value for segment in segments)
    if not has_values or not (mapping.is_chosen or len(mapping.labels) == 1):
        held = listing([segment.name for segment in segments]) or "only values"
        raise InputError(
            f"{path} holds {held}, which cannot be matched with the true masks. "
            "Say which go together, as in --labels tumour=GTV+1,node=LN+2."
        )
    return formats.read_mask(path, image, LabelMapping(mapping.labels))
