"""The files that hold one image's segmentation, and which of them is the current one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from oncoseg.imaging import InputError, Segmentation
from oncoseg.imaging.checksums import NOBODY, UNKNOWN_MODEL, USER, Maker, checksum_of_file
from oncoseg.imaging.formats.interface import Formats
from oncoseg.pipeline.cohort.records import Record, record_beside
from oncoseg.pipeline.synthetic.generation import GENERATED_MARKER

# As oncoseg, 3D Slicer, ITK-SNAP, QuPath and Fiji save a result. Those that say most come first.
RESULT_ENDINGS = (
    *("_instances.tif", "_instances.tiff", "_instances.png", "_outlines.geojson", ".geojson"),
    *("_rois.zip", "_seg.png", "_seg.tif", "_seg.tiff", "_seg.ome.tif"),
    *(f"_seg{added}.seg.nrrd" for added in ("", ".nrrd", ".nii", ".nii.gz", "_1")),
    *("_seg.nrrd", "_seg-label.nrrd", "_seg.nii.gz", "_seg.nii", "_seg.mha"),
    *("_seg.dcm", "_seg.rs.dcm"),
)


def ending_of(path: Path) -> str | None:
    return next((ending for ending in RESULT_ENDINGS if path.name.endswith(ending)), None)


def with_siblings(path: Path) -> list[Path]:
    """A mask, and if it is named like a result, the other formats of it that lie beside it."""
    if not (ending := ending_of(path)):
        return [path]
    others = (path.with_name(path.name.removesuffix(ending) + end) for end in RESULT_ENDINGS)
    return [other for other in others if other == path or other.is_file()]


@dataclass(frozen=True)
class Versions:
    edits: tuple[Path, ...]  # What a user has made or changed, and no other format follows yet.
    settled: dict[Path, Maker]
    record: Record | None = None

    @classmethod
    def of(cls, paths: Iterable[Path], formats: Formats[Any]) -> Versions:
        ranks = {ending: rank for rank, ending in enumerate((*RESULT_ENDINGS, None))}
        edits, followed, marked, record = [], {}, {}, None
        for path in sorted(paths, key=lambda path: ranks[ending_of(path)]):
            ending = ending_of(path) or ""
            record = record or (record_beside(path, ending) if ending else None)
            if record and ending in record.files and record.files[ending] == checksum_of_file(path):
                if ending in record.followed:
                    followed[path] = record.maker
                    continue
                maker = record.maker if record.fingerprint else formats.made_by(path)
            else:
                maker = None if path.is_dir() else formats.made_by(path)
            if maker and maker.name == UNKNOWN_MODEL and path.with_name(GENERATED_MARKER).exists():
                maker = NOBODY
            if maker and maker != NOBODY:
                marked[path] = maker
            else:
                edits.append(path)
        corrections_first = sorted(marked.items(), key=lambda item: bool(item[1].model))
        return cls(tuple(edits), followed | dict(corrections_first), record)

    @property
    def file(self) -> Path:
        return [*self.edits, *self.settled][0]

    @property
    def maker(self) -> Maker:
        """As far as the marks tell."""
        return USER if self.edits else self.settled[self.file]

    def read(
        self, read_mask: Callable[[Path], Segmentation], formats: Formats[Any]
    ) -> Segmentation:
        """A file that was opened and saved again, with no change, is no edit."""
        edits = [read_mask(path) for path in self.edits]
        if len(edits) == 1 and not (self.settled or self.record):
            return edits[0]
        before = self.record and (self.record.fingerprint, self.record.maker)
        if self.settled and not (edits and before):
            path, maker = next(iter(self.settled.items()))
            settled = replace(read_mask(path), maker=maker)
            if not edits:
                return settled
            before = (settled.fingerprint(formats.has_instances), maker)
        by_content = {edit.fingerprint(formats.has_instances): edit for edit in edits[::-1]}
        if before and (same := by_content.pop(before[0], None)) and not by_content:
            return replace(same, maker=before[1])
        if len(by_content) > 1:
            first, second, *_ = (edit.file for edit in by_content.values())
            raise InputError(
                f"{second} and {first} are two versions of one mask, and they differ. "
                "Keep the right one, and move the other away."
            )
        return next(iter(by_content.values()))
