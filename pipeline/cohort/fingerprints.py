"""Read each case once: check it, know it by its content, and describe it."""

import hashlib
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from oncoseg.imaging import VERSION, ImageSource, InputError, Row
from oncoseg.imaging.formats.scans import is_stored_head_first
from oncoseg.imaging.geometry import bounding_box, strip_meta
from oncoseg.imaging.label_mapping import LabelMapping
from oncoseg.imaging.labels import label_each
from oncoseg.imaging.measurements.interface import Fingerprint, Measurements
from oncoseg.imaging.measurements.out_of_distribution import ImageStatistic
from oncoseg.imaging.segmentation import IGNORED, Segmentation
from oncoseg.pipeline.cohort.cases import Case, each_case, updated
from oncoseg.pipeline.cohort.label_mappings import with_one_meaning_of_white
from oncoseg.pipeline.cohort.stamps import stamp_of
from oncoseg.pipeline.cohort.versions import Versions, with_siblings
from oncoseg.pipeline.config.task import Task
from oncoseg.pipeline.runtime.storage import digest, read_with_crc, write_with_crc

_CASES_BEFORE_FORECAST = 8
_ROWS_AT_ONCE = 64


def read_case(
    case: Case, task: Task, mapping: LabelMapping
) -> tuple[Case, ImageSource, Segmentation]:
    """The image and its true mask, and the case with what they show of it."""
    assert case.masks
    image = task.formats.read_image(case.source)
    truth = read_truth(case, image, task, mapping)
    notes = [*dict.fromkeys(image.notes + truth.notes)]
    if truth.white == "ignored":
        notes.append("255 beside other values is ignored (--labels can ask for it)")
    if truth.maker.model:
        notes.append("its mask is model-labelled, and was reviewed")
    kind = task.measurements.classify(image)
    attributes = ({"class": kind} if kind else {}) | case.attributes
    masks = Versions((), {truth.file or case.masks.file: truth.maker})
    return replace(case, masks=masks, notes=(*notes,), attributes=attributes), image, truth


def read_truth(case: Case, image: ImageSource, task: Task, mapping: LabelMapping) -> Segmentation:
    assert case.masks
    truth = case.masks.read(lambda path: task.formats.read_mask(path, image, mapping), task.formats)
    if task.parts_objects:
        _refuse_inverted(truth)
    return truth


def fingerprint_cases(
    cases: Sequence[Case],
    task: Task,
    mapping: LabelMapping,
    on_forecast: Callable[[float], None] | None = None,
    cache: Path | None = None,
) -> tuple[list[Case], LabelMapping]:
    """Read each case that has a mask. `on_forecast` hears early how many seconds that takes.

    What the `cache` folder knows of unchanged files is not read again.
    """
    stored = cache and read_with_crc(_known_in(cache, task, mapping))
    known, fresh = json.loads(bytes(stored)) if stored else {}, {}

    def examine(case: Case) -> Case:
        assert case.masks
        is_plain = (
            cache and len(case.masks.edits) == 1 and not (case.masks.settled or case.masks.record)
        )
        stamp = stamp_of(case, with_siblings(case.masks.file)) if is_plain else None
        key = stamp and digest([stamp, case.attributes])
        if key in known:
            return _recalled(case, **known[key])
        case, image, truth = read_case(case, task, mapping)
        found = _fingerprint(image, truth, task.measurements, mapping)
        case = replace(case, fingerprint=replace(found, slide_digest=case.fingerprint.slide_digest))
        if key:
            fresh[key] = {
                "notes": case.notes,
                "attributes": case.attributes,
                **vars(case.fingerprint),
            }
        return case

    paired, read, started = [case for case in cases if case.label], [], time.time()
    for case in each_case(examine, paired, task, "Reading"):
        read.append(case)
        if on_forecast and len(read) == _CASES_BEFORE_FORECAST:
            on_forecast((time.time() - started) / len(read) * len(paired))
    if cache and fresh:
        # A run resumes with the labels that it has found.
        labels = mapping.labels or label_each(v for case in read for v in case.fingerprint.values)
        for file in {
            _known_in(cache, task, own) for own in (mapping, replace(mapping, labels=labels))
        }:
            write_with_crc(file, json.dumps(known | fresh).encode())
    settled = with_one_meaning_of_white({c.label: c.fingerprint.white for c in read}, mapping)
    if settled != mapping:
        return fingerprint_cases(cases, task, settled, cache=cache)
    return updated(cases, read), mapping


def image_digest(image: ImageSource) -> str:
    return _content_digest(strip_meta(image.tensor).numpy())


def _known_in(cache: Path, task: Task, mapping: LabelMapping) -> Path:
    return cache / f"{digest([VERSION, task.name, vars(mapping)])}.fingerprints"


def _recalled(case: Case, notes: list[str], attributes: Row, **fields: Any) -> Case:
    fields["statistics"] = {
        name: ImageStatistic(*own) for name, own in fields["statistics"].items()
    }
    fields |= {name: tuple(fields[name]) for name in ("shape", "spacing")}
    return replace(case, notes=(*notes,), attributes=attributes, fingerprint=Fingerprint(**fields))


def _fingerprint(
    image: ImageSource, truth: Segmentation, measurements: Measurements, mapping: LabelMapping
) -> Fingerprint:
    measurements.require_usable(image)
    values, numbers, ignored = truth.values(), truth.instance_map(), truth.ignored
    content = truth.voxels if numbers is None else numbers
    if numbers is not None and ignored is not None:
        content = np.where(ignored, IGNORED, numbers)
    columns, objects = measurements.describe(image, truth, mapping.labels or label_each(values))
    return Fingerprint(
        of_image := image_digest(image),
        digest([of_image, image.spacing, _content_digest(content[None])]),
        image.shape,
        image.spacing,
        values,
        columns,
        objects,
        measurements.statistics(image),
        is_stored_head_first(image.tensor),
        ignored is not None,
        truth.white,
    )


def _refuse_inverted(truth: Segmentation) -> None:
    inside = truth.voxels
    border = np.concatenate([inside[0], inside[-1], inside[:, 0], inside[:, -1]]) > 0
    is_suspect = border.mean() > 0.5 and not inside.all()
    if is_suspect and truth.run_lengths().sizes().max() > inside.size / 2:
        raise InputError(
            f"{truth.file} seems to mark the background: one object covers most of the image and "
            "its edge. Invert it, so that the background is 0."
        )


def _content_digest(channels: np.ndarray) -> str:
    if len(channels) > 1:
        return digest([_content_digest(channel[None]) for channel in channels])
    voxels = channels[0]
    box = bounding_box(voxels)  # Little is left of a mask.
    content = hashlib.sha256()
    rows = voxels[box].T if box else ()
    for start in range(0, len(rows), _ROWS_AT_ONCE):  # A slide leaves no room for a copy.
        content.update(np.ascontiguousarray(rows[start : start + _ROWS_AT_ONCE]).data)
    return digest([content.hexdigest(), voxels.shape, box and [side.start for side in box]])
