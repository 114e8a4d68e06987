"""Keeps a case's files to its current segmentation, and puts none over a user's work."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from oncoseg.imaging import ImageSource, InputError, Row, Segmentation
from oncoseg.imaging.checksums import checksum_of_file, checksum_of_parts
from oncoseg.imaging.formats.micrographs.images import Micrograph
from oncoseg.imaging.formats.micrographs.slides import Slide, open_slide
from oncoseg.imaging.formats.planes import Planes
from oncoseg.imaging.geometry import affine_of, strip_meta
from oncoseg.imaging.label_mapping import LabelMapping
from oncoseg.pipeline.cohort.cases import Case
from oncoseg.pipeline.cohort.files import PROBABILITIES
from oncoseg.pipeline.cohort.records import Record, load_record
from oncoseg.pipeline.cohort.stamps import stamp_of
from oncoseg.pipeline.cohort.versions import Versions
from oncoseg.pipeline.inference.corrections import read_correction
from oncoseg.pipeline.inference.model import Prediction
from oncoseg.pipeline.inference.regions import read_region
from oncoseg.pipeline.inference.result_files import ResultFiles, in_the_way
from oncoseg.pipeline.reports.figures import draw_case
from oncoseg.pipeline.runtime.storage import digest

OK, CORRECTED, FAILED, SKIPPED, OUTDATED = "ok", "corrected", "failed", "skipped", "outdated"


@dataclass
class Outputs(ResultFiles):
    keeps_corrections: bool = True  # Else they are errors, since they are not the model's work.

    @staticmethod
    def image_key(image: ImageSource) -> str:
        values = strip_meta(image.tensor).numpy().T
        parts = (values[start : start + 64] for start in range(0, len(values), 64))
        grid = image.tensor.meta.get("original_affine", affine_of(image.tensor)).tolist()
        return digest([checksum_of_parts(parts), values.shape, grid, image.series_uid])

    def open_slide(self, case: Case) -> AbstractContextManager[Slide | None]:
        """Maps of probabilities need the whole image."""
        is_streamed = self._formats.counts_objects and not self.settings.save_probabilities
        return open_slide(case.source) if is_streamed else nullcontext()

    def update(
        self, case: Case, draw: Callable[[float | None], bool], adds_files: bool = True
    ) -> tuple[Record, bool]:
        """The case's record, and whether it was up to date. `draw` decides by its agreement."""
        segmenter, before = self.segmenter, load_record(self.folder, case.name)
        found, wanted = self.checksums(case.name), self._wanted if adds_files else []
        stamp = stamp_of(case)
        stamp = stamp and digest(self.key(case, stamp))
        known_key = before.key if before and stamp and before.stamp == stamp else []
        if kept_record := self.up_to_date(case, before, known_key, found, wanted):
            return kept_record, True

        image = segmenter.load(case.source)

        marks = tuple(mark for mark in case.marks if mark.lies_in(image.tensor))
        faults = " ".join(mark.fault(image.name) for mark in case.marks if mark not in marks)
        if faults and not marks:
            raise InputError(faults)
        image, placed = replace(image, marks=marks), self.image_key(image)
        key = self.key(case, placed, image.pixel_size_um, *_other_channels(image))
        if kept_record := self.up_to_date(case, before, key, found, wanted):
            stamped = replace(kept_record, stamp=stamp)
            return (kept_record if stamped == kept_record else self.save(stamped, case)), True

        is_current = before is not None and before.key == key
        versions = self._versions(case.name, found, before)
        is_own = self.is_untouched(before, found)
        current = correction = None if is_own else self._correction(versions, image, before, placed)
        maps = [end for end in wanted if end.startswith(PROBABILITIES)]
        if current and is_current and found.keys() >= {*maps}:
            maps = []
        region = read_region(case.region, image, segmenter.task) if case.region else None
        result = segmenter.segment(case, image, bool(maps), region) if maps or not current else None
        if current:
            result = segmenter.describe(image, current, result.probabilities if result else ())
        assert result
        current = result.segmentation
        fingerprint = current.fingerprint(self._formats.has_instances)
        same = before if before and before.fingerprint == fingerprint else None
        users = self._users_files(case.name, versions, current.file if correction else None, same)
        kept = users | {end for end in found if is_current and end.startswith(PROBABILITIES)}
        if same and is_current:
            kept |= {ending for ending, _ in found.items() & same.files.items()}
        masks = ({*wanted, *found} & self._writable) - kept
        self._write(case.name, found.keys() - kept, masks, maps, image, result)

        files = self.checksums(case.name)
        is_drawn = draw(result.agreement)
        figure = draw_case(case.name, image, prediction=current) if is_drawn else None
        measurements = segmenter.task.measurements
        totals = {
            name: sum(own.get(name, 0) for own in result.objects)
            for name in measurements.size_columns
        }
        density = measurements.density(image, len(result.objects), region)
        row = self.row(len(result.objects), totals, density, result, image.pixel_size_um)
        record = Record(
            key,
            files,
            row
            | ({"status": CORRECTED} if correction else {})
            | ({"message": faults} if faults else {}),
            result.objects,
            bool(result.flags),
            vars(figure) if figure else None,
            maker=current.maker,
            lineage=[*segmenter.lineage],
            fingerprint=fingerprint,
            followed={ending: files[ending] for ending in users},
            marks=[[mark.points, mark.name] for mark in marks],
            stamp=stamp,
        )
        return self.save(record, case), False

    def key(self, case: Case, image_key: str, *more: Any) -> list[str]:
        """Of all that a case's results depend on."""
        limits = [checksum_of_file(case.region)] if case.region else []
        limits += [repr((mark.points, mark.name)) for mark in case.marks]
        limits += [case.part.stain] if isinstance(case.part, Planes) and case.part.stain else []
        settings = [self._identity, *limits, *self.segmenter.checksums(case), *more]
        return [image_key, digest(settings), self.segmenter.weights_checksum]

    def up_to_date(
        self, case: Case, before: Record | None, key: list[str], found: Row, wanted: Collection[str]
    ) -> Record | None:
        allowed = (OK, CORRECTED) if self.keeps_corrections else (OK,)
        if not (
            before and (before.key, before.files) == (key, found) and found.keys() >= {*wanted}
        ):
            return None
        if before.row["status"] not in allowed:
            return None
        is_moved = (before.source, before.attributes) != (source_of(case), case.attributes)
        return self.save(before, case) if is_moved else before

    def is_untouched(self, before: Record | None, found: Row) -> bool:
        """Whether this segmenter wrote all that is `found`, and no correction lies in it."""
        if self.keeps_corrections or not before or before.followed:
            return False
        return (
            self.segmenter.weights_checksum in before.key and found.items() <= before.files.items()
        )

    def give_up(self, case: Case, status: str, message: str) -> Record:
        """What a model made of it earlier is set aside, or it would pass for this result."""
        before = load_record(self.folder, case.name) or Record([], {}, {})
        found = self.checksums(case.name) if before.files else {}
        if (
            before.maker.model or self.is_untouched(before, found)
        ) and found.items() <= before.files.items():
            for ending in found:
                self.set_aside(case.name, ending)
        row = {"status": status, "message": message}
        return self.save(
            replace(before, row=row, measurements=[], figure=None, is_slide=False), case
        )

    @cached_property
    def _identity(self) -> str:
        return self.segmenter.identity()

    def _correction(
        self, versions: Versions, image: ImageSource, before: Record | None, image_key: str
    ) -> Segmentation | None:
        """The user's edit of the mask that was made here, of this very image."""
        if not (versions.edits or versions.settled) or versions.maker.model:
            return None
        is_same_image = before and before.key and before.key[0] == image_key
        if not (self.keeps_corrections and is_same_image):
            raise in_the_way(versions.file)
        formats, mapping = self._formats, LabelMapping(self.segmenter.labels)
        current = versions.read(lambda at: read_correction(formats, at, image, mapping), formats)
        return None if current.maker.model else current

    def _users_files(
        self, name: str, versions: Versions, file: Path | None, same: Record | None
    ) -> set[str]:
        """Those that hold the segmentation of `file`. `same` is a record that has it already."""
        paths = {*versions.edits} if same else {file} - versions.settled.keys()
        own = {end for end in self._endings if self.path(name, end) in paths}
        return own | {
            end for end in (same.followed if same else ()) if self.path(name, end).is_file()
        }

    def row(
        self, count: int, totals: Row, density: Row, checks: Prediction | Checks, pixel_size_um: Any
    ) -> Row:
        """Of `cases.csv`."""
        sizes = {name: own for name, own in totals.items() if "_um" not in name or pixel_size_um}
        flags = "; ".join(checks.flags + ([] if count else ["nothing found"]))
        origin = {"trained_on": "generated data"} if self.segmenter.is_generated else {}
        found = {"agreement": checks.agreement, "scale": checks.scale}
        given = {name: own for name, own in found.items() if own is not None}
        return {
            "status": OK,
            "objects": count,
            **sizes,
            **density,
            "flags": flags,
            **given,
            **origin,
        }

    def save(self, record: Record, case: Case) -> Record:
        part = [*vars(case.part).values()][1:] if isinstance(case.part, Planes) else []
        region = case.region and str(case.region.absolute())
        given: Any = {"source": source_of(case), "attributes": case.attributes, "region": region}
        record = replace(record, case=case.name, part=part, **given)
        record.save(self.folder)
        return record


class Checks(NamedTuple):
    flags: list[str]
    agreement: float | None
    scale: float | None


def source_of(case: Case) -> str:
    return f"{case.image.resolve()}{case.frame.suffix}"


def _other_channels(image: ImageSource) -> list[Any]:
    """They are measured too. The image's own key knows only what is segmented."""
    if not isinstance(image, Micrograph) or image.channels is None:
        return []
    is_known = np.may_share_memory(image.channels, image.voxels) and image.channels.shape[2] == len(
        image.tensor
    )
    return [image.channel_names, is_known or checksum_of_parts(image.channels)]
