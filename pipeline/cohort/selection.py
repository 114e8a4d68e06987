"""From a data set's folder to the cases that a training run uses."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from oncoseg.imaging import InputError, Row
from oncoseg.imaging.label_mapping import LabelMapping
from oncoseg.imaging.labels import Labels, label_each
from oncoseg.pipeline.cohort import splits
from oncoseg.pipeline.cohort.cases import (
    SPLITS,
    Case,
    left_out_lines,
    notices,
    patient_rule,
    updated,
    used,
)
from oncoseg.pipeline.cohort.fingerprints import fingerprint_cases
from oncoseg.pipeline.cohort.identity import Rule
from oncoseg.pipeline.cohort.label_mappings import ignored_values, settle_mapping
from oncoseg.pipeline.cohort.layouts import cases_of, without_unreviewed
from oncoseg.pipeline.cohort.patient_groups import count_groups, filter_training
from oncoseg.pipeline.config.config import Config
from oncoseg.pipeline.config.settings import CohortSettings
from oncoseg.pipeline.config.task import Words
from oncoseg.pipeline.model.spec import ModelSpec, lineage_of
from oncoseg.pipeline.runtime.progress import listing
from oncoseg.pipeline.runtime.storage import digest
from oncoseg.pipeline.runtime.tables import write_csv

_MAX_UNNAMED_LABELS = 32


@dataclass(frozen=True)
class Cohort:
    cases: list[Case]
    mapping: LabelMapping  # What its masks are read with.
    labels: Labels
    groups: list[Row]
    filter_counts: list[Row]
    words: Words

    @property
    def notices(self) -> list[str]:
        return notices(self.cases)

    @property
    def patient_rule(self) -> str:
        return patient_rule(used(self.cases), self.words)

    @property
    def digest(self) -> str:
        """Knows the data by content and use, whatever its paths."""
        return digest(sorted((case.fingerprint.digest, case.split) for case in used(self.cases)))

    def split(self, name: str) -> list[Case]:
        return sorted(used(self.cases, name), key=lambda case: case.fingerprint.digest)

    @property
    def left_out(self) -> list[Row]:
        return [{"case": c.name, "reason": c.left_out} for c in self.cases if c.left_out]

    @property
    def rows(self) -> list[Row]:
        return [case.row() for case in self.cases]

    def write(self, folder: Path) -> None:
        write_csv(folder / "cohort.csv", self.rows)
        splits.write_splits(folder / "splits.csv", self.cases)

    def summary(self) -> str:
        sizes = ", ".join(f"{len(self.split(name))} {name}" for name in SPLITS)
        patients = len({case.patient for case in used(self.cases)})
        labels = ", ".join(self.labels)
        head = f"Cohort: {sizes}, of {patients} {self.words.patients}. Labels: {labels}."
        return "\n  ".join([head, self.patient_rule, *left_out_lines(self.cases), *self.notices])


def select_cohort(
    config: Config,
    folder: Path,
    stored: ModelSpec | None = None,
    parent: ModelSpec | None = None,
    seen_in_training: Collection[str] = (),
    on_forecast: Callable[[float], None] | None = None,
    kept_splits: Path | None = None,
    cache: Path | None = None,
) -> Cohort:
    """`stored` is a run that resumes, with its `kept_splits`. `parent` is one to fine-tune."""
    task, settings, earlier = config.task, config.settings(CohortSettings), stored or parent
    cases = cases_of(folder, task, settings, earlier.planes if earlier else {})
    if stored:
        mapping = replace(stored.mapping, ignored=ignored_values(cases))
    else:
        mapping = settle_mapping(cases, task, settings.labels, parent.mapping if parent else None)
    cases, mapping = fingerprint_cases(cases, task, mapping, on_forecast, cache)
    cases = without_unreviewed(cases, settings)
    labels = _checked_labels(mapping.labels or None, [case for case in cases if case.label])

    found = [case.who for case in cases]
    if kept_splits:
        cases = splits.reuse_patients(cases, kept_splits, (Rule.NAME, Rule.DICOM, Rule.MANIFEST))
    if settings.splits:
        cases = splits.reuse_splits(cases, settings.splits)
    ancestors = stored.ancestors if stored else lineage_of(parent)
    cases = splits.assign_splits(cases, seen_in_training, ancestors)
    if kept_splits and kept_splits.is_file():
        cases = splits.note_shared_patients(cases, found)
    cases = updated(cases, _empty_or_repeated(used(cases), settings))
    splits.require_every_split(cases)

    dropped, filter_counts = filter_training(used(cases, "train"), config.recipe())
    cases = updated(cases, dropped)
    learnt = {each["label"] for case in used(cases, "train") for each in case.fingerprint.objects}
    if missing := [name for name in labels if name not in learnt]:
        raise InputError(
            f"No training case has the label {listing(missing)}, so it cannot be learnt. "
            "Choose other --labels, or move such a case to train with --splits."
        )
    return Cohort(cases, mapping, labels, count_groups(cases), filter_counts, task.words)


def _empty_or_repeated(cases: Sequence[Case], settings: CohortSettings) -> Iterator[Case]:
    first: dict[str, Case] = {}
    for case in cases:
        if not case.fingerprint.values and settings.empty_masks != "healthy":
            yield replace(case, left_out="empty mask (--empty_masks healthy keeps it)")
        elif (original := first.setdefault(case.fingerprint.digest, case)) is not case:
            yield replace(case, left_out=f"a copy of {original.name}")


def _checked_labels(labels: Labels | None, cases: Sequence[Case]) -> Labels:
    present = sorted({value for case in cases for value in case.fingerprint.values})
    if not present:
        raise InputError(f"Every mask is empty, such as {cases[0].label}. Check their export.")
    if labels is None and len(present) > _MAX_UNNAMED_LABELS:
        worst = max(cases, key=lambda case: len(case.fingerprint.values))
        raise InputError(
            f"The masks hold {len(present)} different values, most of all {worst.label}. Check "
            "that they are label maps, or choose values with --labels."
        )
    for name, values in (labels or {}).items():
        if not set(values) & set(present):
            raise InputError(f"--labels asks for {name}, but the masks hold only {present}.")
    return labels or label_each(present)
