"""Manifests that join the public sets, each with the split that training gives it alone."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.derived_data import Pair, label_of
from oncoseg.imaging import Row
from oncoseg.imaging.label_mapping import LabelMapping
from oncoseg.pipeline.cohort.cases import SPLITS, Case, used
from oncoseg.pipeline.cohort.fingerprints import fingerprint_cases
from oncoseg.pipeline.cohort.layouts import find_cases
from oncoseg.pipeline.cohort.splits import assign_splits
from oncoseg.pipeline.config.task import Task


def split_cases(folder: Path, task: Task, pattern: str | None = None) -> list[Case]:
    cases = find_cases(folder.resolve(), task, pattern)
    return assign_splits(fingerprint_cases(cases, task, LabelMapping())[0])


def pair_of(case: Case) -> Pair:
    assert case.label
    return case.image, case.label


def row_of(case: Case, name: str, derived: Path | None = None) -> Row:
    """`derived` is a scan that was made from the case, and stays with its patient."""
    image, label = (derived, label_of(derived)) if derived else pair_of(case)
    who = {"patient": f"{name} {case.patient}", "split": case.split}
    return {"image": str(image), "label": str(label), **who, "class": name}


def with_nodules(
    hosts: Sequence[Case], nodules: Sequence[Case]
) -> Iterator[tuple[Case, list[Pair]]]:
    """Deal the nodules to the hosts of the same split."""
    for split in SPLITS:
        own, dealt = used(hosts, split), [*map(pair_of, used(nodules, split))]
        yield from ((host, dealt[number :: len(own)]) for number, host in enumerate(own))
