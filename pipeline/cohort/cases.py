"""One image of a data set, and all that is known about it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from oncoseg.pipeline.inference.familiarity import Trait
from oncoseg.pipeline.storage import Row

SPLITS = ("train", "val", "test")


@dataclass
class Case:
    name: str
    image: Path
    label: Path | None = None
    patient: str = ""
    split: str = ""
    left_out: str = ""  # The reason, if training does not use it.
    attributes: dict[str, str] = field(default_factory=dict)  # Its class, well and time.

    # The census fills in the rest.
    image_digest: str = ""  # Of the voxels alone, so that a copy is known in any format.
    digest: str = ""  # Of the voxels, grid and mask.
    is_head_first: bool = False
    shape: tuple[int, ...] = ()
    spacing: tuple[float, ...] = ()
    values: list[int] = field(default_factory=list)
    columns: Row = field(default_factory=dict)
    lesions: list[Row] = field(default_factory=list)
    profile: dict[str, Trait] = field(default_factory=dict)

    def row(self) -> Row:
        identity = {"case": self.name, "patient": self.patient, "split": self.split}
        status = "left out" if self.left_out else "used"
        return {
            **identity,
            "status": status,
            "reason": self.left_out,
            **self.attributes,
            **self.columns,
        }


def used(cases: Sequence[Case], split: str | None = None) -> list[Case]:
    return [case for case in cases if not case.left_out and split in (None, case.split)]


def listing(names: Sequence[str], most: int = 10) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
