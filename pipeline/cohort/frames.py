"""Files that hold several cases: positions, time points, and a slide's labelled regions."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from oncoseg.imaging import InputError
from oncoseg.imaging.formats.micrographs import outline_files
from oncoseg.imaging.formats.micrographs.slides import open_slide
from oncoseg.imaging.formats.planes import Planes
from oncoseg.imaging.formats.polygons import Region
from oncoseg.imaging.geometry import Box, Shape
from oncoseg.imaging.measurements.interface import Fingerprint
from oncoseg.imaging.measurements.survey import Survey
from oncoseg.pipeline.cohort.cases import Case
from oncoseg.pipeline.cohort.names import NamedFile
from oncoseg.pipeline.config.task import Task
from oncoseg.pipeline.runtime.storage import digest

_LARGEST_SIDE = 4096


def frames_of(file: NamedFile, task: Task) -> list[NamedFile]:
    """One that cannot be read stays whole, and fails when it is read."""
    with suppress(InputError):
        if frames := task.formats.list_frames(file.path):
            return [
                replace(file, frame=f, frame_cells=(*own.items(),)) for f, own in frames.items()
            ]
    return [file]


def with_frame(case: Case, file: NamedFile) -> Case:
    """Unless a manifest names the well, each position of a time-lapse is one."""
    if not file.frame.suffix:
        return case
    own, given = dict(file.frame_cells), case.attributes
    if "time" in own and "time" in given:
        raise InputError(
            f"{file.path} holds its own time points, but the manifest gives it the time "
            f"{given['time']}. Leave that cell blank."
        )
    if "time" in own and "well" not in given:
        own["well"] = " ".join(
            filter(None, (case.name.removesuffix(file.frame.suffix), own.get("position")))
        )
    part = replace(
        Planes.of(case.part if isinstance(case.part, Planes) else file.path), frame=file.frame
    )
    return replace(case, part=part, attributes=given | own)


def is_slide(case: Case, task: Task) -> bool:
    if not task.formats.counts_objects:
        return False
    with open_slide(case.source) as slide:
        return slide is not None


def with_slides_in_parts(cases: Sequence[Case], task: Task) -> list[Case]:
    """Only the labelled regions of a slide can be learnt or scored. Each becomes a case or more."""
    return [
        part
        for case in cases
        for part in (_parts(case) if case.label and is_slide(case, task) else [case])
    ]


def slide_digest(survey: Survey) -> str:
    return digest(survey.checksum)


def _parts(case: Case) -> Iterator[Case]:
    assert case.label
    is_drawn = case.label.suffix.lower() in outline_files.OUTLINE_SUFFIXES
    if not (is_drawn and (region := outline_files.labelled_region(case.label)).areas):
        raise InputError(
            f"{case.image} is a slide, and {case.label} does not say which parts of it are fully "
            "labelled. In QuPath, draw those as annotations of the class Region*, and export them "
            "with the objects as GeoJSON."
        )
    with open_slide(case.source) as slide:
        assert slide
        boxes, chosen = _boxes(region, slide.shape), slide.chosen
        of_slide = Fingerprint(slide_digest=slide_digest(Survey.of(slide)))
    if not boxes:
        raise InputError(
            f"{case.label} has no Region* within {case.image}. Pair it with its own slide."
        )
    for box in boxes:
        frame = case.frame.within(box)
        name, part = case.file_name + frame.suffix, replace(chosen, frame=frame)
        yield replace(case, name=name, part=part, fingerprint=of_slide)


def _boxes(region: Region, shape: Shape) -> list[Box]:
    """They cover the region, and do not overlap, or an object would be scored twice."""
    bounds: list[np.ndarray] = []
    for corners in map(np.vstack, region.areas):
        own = np.clip([np.floor(corners.min(axis=0)), np.ceil(corners.max(axis=0))], 0, shape)
        while met := [b for b in bounds if ((b[0] < own[1]) & (own[0] < b[1])).all()]:
            bounds = [other for other in bounds if not any(other is each for each in met)]
            own = np.array([np.min([own, *met], axis=0)[0], np.max([own, *met], axis=0)[1]])
        bounds.append(own)
    boxes = []
    for own in bounds:
        cuts = (
            np.linspace(a, b, math.ceil((b - a) / _LARGEST_SIDE) + 1).astype(int).tolist()
            for a, b in own.T
        )
        for sides in itertools.product(*map(itertools.pairwise, cuts)):
            start, stop = np.array(sides).T
            if region.draw((stop - start).tolist(), start).any():
                boxes.append(tuple(itertools.starmap(slice, sides)))
    return boxes
