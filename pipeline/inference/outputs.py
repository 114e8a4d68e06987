"""One case's files. All hold its current segmentation, and none is put over a user's work."""

from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from oncoseg.imaging import ImageSource, InputError, Row, Segmentation
from oncoseg.imaging.checksums import Maker, checksum, checksum_of_parts
from oncoseg.imaging.formats.interface import Formats
from oncoseg.imaging.geometry import affine_of, strip_meta
from oncoseg.imaging.label_mapping import LabelMapping
from oncoseg.pipeline.cohort.cases import Case
from oncoseg.pipeline.cohort.files import PROBABILITIES
from oncoseg.pipeline.cohort.fingerprints import image_digest
from oncoseg.pipeline.cohort.records import Record, load_record
from oncoseg.pipeline.cohort.versions import RESULT_ENDINGS, Versions
from oncoseg.pipeline.config.settings import OutputSettings
from oncoseg.pipeline.inference.corrections import read_correction
from oncoseg.pipeline.inference.model import Prediction, TrainedModel
from oncoseg.pipeline.inference.regions import read_region
from oncoseg.pipeline.model.spec import lineage_of
from oncoseg.pipeline.reports.figures import draw_case
from oncoseg.pipeline.runtime.output_folders import RECORDS
from oncoseg.pipeline.runtime.storage import atomic, digest

OK, CORRECTED, FAILED, SKIPPED, OUTDATED = "ok", "corrected", "failed", "skipped", "outdated"
_REPLACED = "replaced"


@dataclass
class Outputs:
    model: TrainedModel
    settings: OutputSettings
    keeps_corrections: bool = True  # Else they are errors, since they are not the model's work.

    @property
    def folder(self) -> Path:
        return self.settings.output_dir

    def mask_path(self, case: Case) -> Path:
        return self._path(case.name, f"_seg{self._suffixes[0]}")

    @staticmethod
    def image_key(image: ImageSource) -> str:
        values = strip_meta(image.tensor).numpy().T
        parts = (values[start : start + 64] for start in range(0, len(values), 64))
        grid = image.tensor.meta.get("original_affine", affine_of(image.tensor)).tolist()
        return digest([checksum_of_parts(parts), values.shape, grid, image.series_uid])

    def checksums(self, name: str) -> dict[str, str]:
        """Of the results that a case has, by the ends of their names."""
        paths = {ending: self._path(name, ending) for ending in self._endings}
        return {end: checksum(path.read_bytes()) for end, path in paths.items() if path.is_file()}

    def update(
        self, case: Case, draw: Callable[[float | None], bool], adds_files: bool = True
    ) -> tuple[Record, bool]:
        """The case's record, and whether it was up to date. `draw` decides by its agreement."""
        model, image = self.model, self.model.predictor.load(case.source)
        if size := self.settings.pixel_size_um:
            image = replace(image, pixel_size_um=(size, size))
        marks = tuple(mark for mark in case.marks if mark.lies_in(image.tensor))
        faults = " ".join(mark.fault(image.name) for mark in case.marks if mark not in marks)
        if faults and not marks:
            raise InputError(faults)
        image, placed = replace(image, marks=marks), self.image_key(image)
        limits = [checksum(case.region.read_bytes())] if case.region else []
        limits += [repr((mark.points, mark.name)) for mark in case.marks]
        settings = digest([self._model_identity, image.pixel_size_um, *limits])
        key = [placed, settings, model.weights_checksum]
        before = load_record(self.folder, case.name)
        found, wanted = self.checksums(case.name), self._wanted if adds_files else []
        is_current = before is not None and before.key == key
        if before and is_current and before.files == found and found.keys() >= {*wanted}:
            allowed = (OK, CORRECTED) if self.keeps_corrections else (OK,)
            if before.row["status"] in allowed:
                is_moved = (before.source, before.attributes) != (source_of(case), case.attributes)
                return self._save(before, case) if is_moved else before, True

        versions = self._versions(case.name, found, before)
        current = self._correction(versions, image, before, placed)
        maps = [end for end in wanted if end.startswith(PROBABILITIES)]
        if current and is_current and found.keys() >= {*maps}:
            maps = []
        region = read_region(case.region, image, model.task) if case.region else None
        result = model.segment(image, bool(maps), region=region) if maps or not current else None
        if current:
            result = model.describe(image, current, result.probabilities if result else ())
        assert result
        maker = Maker(model.run.identity, image_digest(image) in model.seen_in_training)
        current = current or replace(result.segmentation, maker=maker)
        fingerprint = current.fingerprint(self._formats.has_instances)
        same = before if before and before.fingerprint == fingerprint else None
        users = self._users_files(case.name, versions, current.file, same)
        kept = users | {end for end in found if is_current and end.startswith(PROBABILITIES)}
        if same and is_current:
            kept |= {ending for ending, _ in found.items() & same.files.items()}
        masks = ({*wanted, *found} & self._writable) - kept
        result = replace(result, segmentation=current)
        self._write(case.name, found.keys() - kept, masks, maps, image, result)

        files = self.checksums(case.name)
        is_drawn = draw(result.agreement)
        figure = draw_case(case.name, image, prediction=current) if is_drawn else None
        record = Record(
            key,
            files,
            self._row(image, result, is_corrected=not current.maker.model)
            | ({"message": faults} if faults else {}),
            result.objects,
            bool(result.flags),
            vars(figure) if figure else None,
            maker=current.maker,
            lineage=lineage_of(model.run),
            fingerprint=fingerprint,
            followed={ending: files[ending] for ending in users},
            marks=[[mark.points, mark.name] for mark in marks],
        )
        return self._save(record, case), False

    def give_up(self, case: Case, status: str, message: str) -> Record:
        """What a model made of it earlier is set aside, or it would pass for this result."""
        before = load_record(self.folder, case.name) or Record([], {}, {})
        found = self.checksums(case.name) if before.files else {}
        if before.maker.model and found.items() <= before.files.items():
            for ending in found:
                self._set_aside(case.name, ending)
        row = {"status": status, "message": message}
        return self._save(replace(before, row=row, measurements=[], figure=None), case)

    @property
    def _formats(self) -> Formats[Any]:
        return self.model.task.formats

    @property
    def _suffixes(self) -> tuple[str, str]:
        formats = self._formats.output_suffixes
        return formats[self.settings.output_format or next(iter(formats))]

    def _maps(self, suffix: str) -> list[str]:
        labels = self.model.labels
        marks = [f"_{values[0]}" * (len(labels) > 1) for values in labels.values()]
        return [f"{PROBABILITIES}{mark}{suffix}" for mark in marks]

    @cached_property
    def _wanted(self) -> list[str]:
        maps = self._maps(self._suffixes[1]) * self.settings.save_probabilities
        return [f"_seg{self._suffixes[0]}", *self._formats.object_endings, *maps]

    @cached_property
    def _writable(self) -> set[str]:
        masks = (f"_seg{mask}" for mask, _ in self._formats.output_suffixes.values())
        return {*masks, *self._formats.object_endings}

    @cached_property
    def _endings(self) -> list[str]:
        formats = self._formats
        kinds = (*formats.suffixes, *(Path(ending).suffix for ending in formats.object_endings))
        maps = (end for _, suffix in formats.output_suffixes.values() for end in self._maps(suffix))
        return [*(end for end in RESULT_ENDINGS if end.endswith(kinds)), *dict.fromkeys(maps)]

    @cached_property
    def _model_identity(self) -> str:
        return self.model.identity()

    def _path(self, name: str, ending: str) -> Path:
        return self.folder / f"{name}{ending}"

    def _versions(self, name: str, found: Mapping[str, str], before: Record | None) -> Versions:
        masks = []
        for ending, found_checksum in found.items():
            path, is_known = self._path(name, ending), before and before.files.get(ending)
            if not ending.startswith(PROBABILITIES):
                masks.append(path)
            elif is_known != found_checksum and not self._formats.made_by(path):
                raise _in_the_way(path)
        return Versions.of(masks, self._formats)

    def _correction(
        self, versions: Versions, image: ImageSource, before: Record | None, image_key: str
    ) -> Segmentation | None:
        """The user's edit of the mask that was made here, of this very image."""
        if not (versions.edits or versions.settled) or versions.maker.model:
            return None
        is_same_image = before and before.key and before.key[0] == image_key
        if not (self.keeps_corrections and is_same_image):
            raise _in_the_way(versions.file)
        formats, mapping = self._formats, LabelMapping(self.model.labels)
        current = versions.read(lambda at: read_correction(formats, at, image, mapping), formats)
        return None if current.maker.model else current

    def _users_files(
        self, name: str, versions: Versions, file: Path | None, same: Record | None
    ) -> set[str]:
        """Those that hold the segmentation of `file`. `same` is a record that has it already."""
        paths = {*versions.edits} if same else {file} - versions.settled.keys()
        own = {end for end in self._endings if self._path(name, end) in paths}
        return own | {
            end for end in (same.followed if same else ()) if self._path(name, end).is_file()
        }

    def _write(
        self,
        name: str,
        old: Collection[str],
        masks: Collection[str],
        maps: list[str],
        image: ImageSource,
        result: Prediction,
    ) -> None:
        formats, labels, current = self._formats, self.model.labels, result.segmentation
        with ExitStack() as files:
            new = {e: files.enter_context(atomic(self._path(name, e))) for e in (*masks, *maps)}
            for ending in set(masks) - {*formats.object_endings}:
                formats.write(new[ending], current.mask, image, current.maker, labels)
            for ending, probabilities in zip(maps, result.probabilities, strict=True):
                formats.write(new[ending], probabilities, image, Maker(self.model.run.identity), {})
            objects = [new[ending] for ending in formats.object_endings if ending in masks]
            formats.write_objects(objects, current, result.objects, labels)
            for ending in old:
                if ending not in new or not formats.made_by(self._path(name, ending)):
                    self._set_aside(name, ending)

    def _set_aside(self, name: str, ending: str) -> None:
        """Every version of a user's is kept, and the last of a model's."""
        path = self._path(name, ending)
        version = "" if self._formats.made_by(path) else f"-{checksum(path.read_bytes())[-8:]}"
        target = self.folder / RECORDS / _REPLACED / f"{name}{version}{ending}"
        target.parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)

    def _row(self, image: ImageSource, result: Prediction, is_corrected: bool) -> Row:
        sizes = {
            column: sum(each[column] for each in result.objects)
            for column in self.model.task.measurements.size_columns
            if "_um" not in column or image.pixel_size_um
        }
        flags = "; ".join(result.flags + ([] if result.objects else ["nothing found"]))
        row = {"status": CORRECTED if is_corrected else OK, "objects": len(result.objects)}
        origin = {"trained_on": "generated data"} if self.model.run.generated else {}
        checks = {"agreement": result.agreement, "scale": result.scale}
        return (
            row
            | sizes
            | {"flags": flags}
            | {k: v for k, v in checks.items() if v is not None}
            | origin
        )

    def _save(self, record: Record, case: Case) -> Record:
        record = replace(record, case=case.name, source=source_of(case), attributes=case.attributes)
        record.save(self.folder)
        return record


def source_of(case: Case) -> str:
    return str(case.image.resolve())


def _in_the_way(path: Path) -> InputError:
    return InputError(
        f"{path} was edited, or is not from oncoseg, so it was kept. "
        "Move it away, or choose another --output_dir."
    )
