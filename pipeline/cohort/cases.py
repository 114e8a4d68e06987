"""One image of a data set, and all that is known about it."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from oncoseg.imaging import Row
from oncoseg.imaging.checksums import USER, Maker
from oncoseg.imaging.formats.dicom.index import Series
from oncoseg.imaging.formats.planes import WHOLE_FILE, Frame, Planes, choose_planes
from oncoseg.imaging.marks import Mark
from oncoseg.imaging.measurements.interface import Fingerprint
from oncoseg.pipeline.cohort.identity import CaseId
from oncoseg.pipeline.cohort.versions import Versions
from oncoseg.pipeline.config.task import Task, Words
from oncoseg.pipeline.runtime.progress import listing, track
from oncoseg.pipeline.runtime.threads import threaded_map

Source = Path | Series | Planes
SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Case:
    name: str
    image: Path
    masks: Versions | None = None
    who: CaseId = field(default_factory=CaseId)
    split: str = ""
    left_out: str = ""  # The reason, if training does not use it.
    attributes: dict[str, str] = field(default_factory=dict)  # Its class, well, time and so on.
    part: Series | Planes | None = None  # What to read, where the path alone does not say.
    region: Path | None = None  # A mask of where to look.
    marks: tuple[Mark, ...] = ()
    notes: tuple[str, ...] = ()  # What reading had to assume.
    fingerprint: Fingerprint = field(default_factory=Fingerprint)

    @property
    def patient(self) -> str:
        return self.who.patient

    @property
    def label(self) -> Path | None:
        return self.masks.file if self.masks else None

    @property
    def maker(self) -> Maker:
        return self.masks.maker if self.masks else USER

    @property
    def source(self) -> Source:
        return self.part or self.image

    @property
    def frame(self) -> Frame:
        return self.part.frame if isinstance(self.part, Planes) else WHOLE_FILE

    @property
    def file_name(self) -> str:
        """Its name, less what its frame adds."""
        return self.name.removesuffix(self.frame.suffix)

    def with_planes(self, choice: Mapping[str, Any]) -> Case:
        if isinstance(self.part, Planes):
            return replace(self, part=replace(self.part, **choice))
        return replace(self, part=self.part or choose_planes(self.image, choice))

    def row(self) -> Row:
        return {
            **{"case": self.name, "patient": self.patient, "split": self.split},
            "status": "left out" if self.left_out else "used",
            "reason": self.left_out,
            **({"patient_from": self.who.rule.value} if self.patient else {}),
            **({"time_point": self.who.time_point} if self.who.time_point else {}),
            **{name: text for name, text in self.attributes.items() if name != "patient"},
            **self.fingerprint.columns,
            **({"notes": "; ".join(self.notes)} if self.notes else {}),
        }


def used(cases: Sequence[Case], split: str | None = None) -> list[Case]:
    return [case for case in cases if not case.left_out and split in (None, case.split)]


def each_case[Result](
    work: Callable[[Case], Result], cases: Sequence[Case], task: Task, action: str
) -> Iterable[Result]:
    """In order, on a few threads, and with a progress bar."""
    results = threaded_map(work, cases, lambda case: task.formats.bytes_needed(case.source))
    return track(results, action, len(cases))


def updated(cases: Sequence[Case], changed: Iterable[Case]) -> list[Case]:
    by_name = {case.name: case for case in changed}
    return [by_name.get(case.name, case) for case in cases]


def notices(cases: Sequence[Case]) -> list[str]:
    notes = dict.fromkeys(note for case in cases for note in case.notes)
    named = ((note, [case.name for case in cases if note in case.notes]) for note in notes)
    return [f"{listing(names)} ({len(names)} of {len(cases)}): {note}." for note, names in named]


def left_out_lines(cases: Sequence[Case]) -> list[str]:
    reasons = dict.fromkeys(case.left_out for case in cases if case.left_out)
    named = ((why, [case.name for case in cases if case.left_out == why]) for why in reasons)
    return [f"Left out, {why}: {listing(names)}" for why, names in named]


def patient_rule(cases: Sequence[Case], words: Words) -> str:
    """How the patients are known, with the largest as an example."""
    rules = " and ".join(dict.fromkeys(case.who.rule for case in cases))
    (patient, count), *_ = Counter(case.patient for case in cases).most_common(1)
    names = [case.name for case in cases if case.patient == patient]
    example = f"{patient} has {listing(names, 3)}" if count > 1 else f"each has one {words.image}"
    return f"The {words.patients} are known from {rules}: {example}."
