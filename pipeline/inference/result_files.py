"""Which files a case has in an output folder, and how they are written and set aside."""

from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from oncoseg.imaging import ImageSource, InputError
from oncoseg.imaging.checksums import Maker, checksum_of_file
from oncoseg.imaging.formats.interface import Formats
from oncoseg.pipeline.cohort.cases import Case
from oncoseg.pipeline.cohort.files import PROBABILITIES
from oncoseg.pipeline.cohort.records import Record
from oncoseg.pipeline.cohort.versions import RESULT_ENDINGS, Versions
from oncoseg.pipeline.config.settings import OutputSettings
from oncoseg.pipeline.inference.model import Prediction
from oncoseg.pipeline.inference.segmenters import Segmenter
from oncoseg.pipeline.runtime.output_folders import RECORDS
from oncoseg.pipeline.runtime.storage import atomic

_REPLACED = "replaced"


@dataclass
class ResultFiles:
    segmenter: Segmenter
    settings: OutputSettings

    @property
    def folder(self) -> Path:
        return self.settings.output_dir

    def path(self, name: str, ending: str) -> Path:
        return self.folder / f"{name}{ending}"

    def mask_path(self, case: Case) -> Path:
        return self.path(case.name, f"_seg{self._suffixes[0]}")

    def checksums(self, name: str) -> dict[str, str]:
        """Of the results that a case has, by the ends of their names."""
        paths = {ending: self.path(name, ending) for ending in self._endings}
        return {end: checksum_of_file(path) for end, path in paths.items() if path.is_file()}

    def set_aside(self, name: str, ending: str) -> None:
        """Every version of a user's is kept, and the last of a model's."""
        path = self.path(name, ending)
        version = "" if self._formats.made_by(path) else f"-{checksum_of_file(path)[-8:]}"
        target = self.folder / RECORDS / _REPLACED / f"{name}{version}{ending}"
        target.parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)

    def _write(
        self,
        name: str,
        old: Collection[str],
        masks: Collection[str],
        maps: list[str],
        image: ImageSource,
        result: Prediction,
    ) -> None:
        formats, labels, current = self._formats, self.segmenter.labels, result.segmentation
        with ExitStack() as files:
            new = {e: files.enter_context(atomic(self.path(name, e))) for e in (*masks, *maps)}
            for ending in set(masks) - {*formats.object_endings}:
                formats.write(new[ending], current.mask, image, current.maker, labels)
            for ending, probabilities in zip(maps, result.probabilities, strict=True):
                formats.write(new[ending], probabilities, image, Maker(self.segmenter.name), {})
            objects = [new[ending] for ending in formats.object_endings if ending in masks]
            formats.write_objects(objects, current, result.objects, labels)
            for ending in old:
                if ending not in new or not formats.made_by(self.path(name, ending)):
                    self.set_aside(name, ending)

    def _versions(self, name: str, found: Mapping[str, str], before: Record | None) -> Versions:
        masks = []
        for ending, found_checksum in found.items():
            path, is_known = self.path(name, ending), before and before.files.get(ending)
            if not ending.startswith(PROBABILITIES):
                masks.append(path)
            elif is_known != found_checksum and not self._formats.made_by(path):
                raise in_the_way(path)
        return Versions.of(masks, self._formats)

    @property
    def _formats(self) -> Formats[Any]:
        return self.segmenter.task.formats

    @property
    def _suffixes(self) -> tuple[str, str]:
        formats = self._formats.output_suffixes
        return formats[self.settings.output_format or next(iter(formats))]

    def _maps(self, suffix: str) -> list[str]:
        labels = self.segmenter.labels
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


def in_the_way(path: Path, remedy: str = "Move it away") -> InputError:
    return InputError(
        f"{path} was edited, or is not from oncoseg, so it was kept. "
        f"{remedy}, or choose another --output_dir."
    )
