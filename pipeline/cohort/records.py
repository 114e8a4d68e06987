"""What inference remembers of each case in an output folder."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oncoseg.imaging import Row
from oncoseg.imaging.checksums import UNKNOWN_MODEL, Maker
from oncoseg.imaging.formats.planes import Frame, Planes
from oncoseg.imaging.measurements.objects import as_rows
from oncoseg.pipeline.runtime.output_folders import RECORDS
from oncoseg.pipeline.runtime.storage import digest, read_with_crc, write_with_crc


@dataclass
class Record:
    key: list[str]  # Of the image, of the model with its options, and of its weights alone.
    files: dict[str, str]  # The checksum of each result, by the end of its name.
    row: Row
    measurements: list[Row] = field(default_factory=list)
    is_unfamiliar: bool = False
    figure: Row | None = None
    case: str = ""
    source: str = ""  # Where the image was read.
    attributes: dict[str, str] = field(default_factory=dict)
    maker: Maker = field(default_factory=lambda: Maker(UNKNOWN_MODEL))
    lineage: list[str] = field(default_factory=list)  # Of the model.
    fingerprint: str = ""  # Of the segmentation.
    followed: dict[str, str] = field(default_factory=dict)  # Those `files` that are the user's.
    marks: list[Any] = field(default_factory=list)  # The points and the name of each.
    part: list[Any] = field(default_factory=list)  # The fields of its `Planes`, after the path.
    region: str | None = None  # The file of where to look.
    stamp: str | None = None  # Of its files and options, which spares reading an unchanged image.
    is_slide: bool = False  # If so, `measurements` has the first row, and a file has them all.

    @property
    def path(self) -> Path:
        return Path(self.source.removesuffix(self.planes.frame.suffix if self.planes else ""))

    @property
    def planes(self) -> Planes | None:
        """Its path is not set."""
        if not self.part:
            return None
        channel, plane, (position, time, bounds, count), *given = self.part
        return Planes(Path(), channel, plane, Frame(position, time, (*bounds,), count), *given)

    def rows(self, output_dir: Path) -> Iterator[Row]:
        if not self.is_slide:
            yield from self.measurements
            return
        with rows_file(output_dir, self.case).open(encoding="utf-8") as file:
            for line in file:
                yield from as_rows(json.loads(line))

    def save(self, output_dir: Path) -> None:
        content = json.dumps(vars(self) | {"maker": vars(self.maker)})
        write_with_crc(output_dir / RECORDS / digest(self.case), content.encode())


def rows_file(output_dir: Path, case: str) -> Path:
    return output_dir / RECORDS / f"{digest(case)}.jsonl"


def load_record(output_dir: Path, case: str) -> Record | None:
    return _load(output_dir / RECORDS / digest(case), case=case)


def load_records(output_dir: Path) -> Iterator[Record]:
    records = map(_load, (output_dir / RECORDS).glob("?" * len(digest(""))))
    return (record for record in records if record and record.case)


def record_beside(result: Path, ending: str) -> Record | None:
    """Of a result that still lies where inference wrote it."""
    result = result.absolute()
    cases = (
        (folder, result.relative_to(folder).as_posix().removesuffix(ending))
        for folder in result.parents
        if (folder / RECORDS).is_dir()
    )
    return next(filter(None, (load_record(*case) for case in cases)), None)


def _load(file: Path, **known: str) -> Record | None:
    if not (stored := read_with_crc(file)):
        return None
    content = json.loads(bytes(stored)) | known
    return Record(**content | {"maker": Maker(**content.get("maker", {"name": UNKNOWN_MODEL}))})
