"""Split by patient, 60:20:20. No seed is involved, so every run of a cohort has the same split."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from oncoseg.imaging import InputError, Row
from oncoseg.pipeline.cohort.cases import SPLITS, Case, updated
from oncoseg.pipeline.cohort.identity import CaseId, Rule, linked
from oncoseg.pipeline.cohort.manifest import checked_split
from oncoseg.pipeline.runtime.progress import listing
from oncoseg.pipeline.runtime.storage import digest
from oncoseg.pipeline.runtime.tables import read_table, write_csv

_COLUMNS = ("case", "patient", "split", "image_digest")
_HELD_OUT_SHARE = 0.2
OWN_OUTPUT = "its mask was made by this model, or by one that it was fine-tuned from"
_PARTED = "the run keeps its split, which may have this patient on two sides. A new run would not"
Group = list[Case]


def assign_splits(
    cases: Sequence[Case], seen_in_training: Collection[str] = (), lineage: Collection[str] = ()
) -> list[Case]:
    """Give each case with a mask a split, and keep those that it has already.

    Args:
        seen_in_training: digests of images that a parent run learnt from. They are not tested on.
        lineage: that run and its ancestors. The masks that they made are only trained on.
    """
    require_clear_patients(cases)
    groups = _join([case for case in cases if case.label])
    named = {case.split for group in groups for case in group}
    free: list[Group] = []
    trainable: list[Group] = []
    learnt: list[Group] = []
    for group in groups:
        seen = any(own in seen_in_training for case in group for own in case.fingerprint.known_by)
        is_own = any(case.maker.model in lineage for case in group)
        if any(case.split for case in group):
            group[:] = [*_with_given_split(group, seen)]
            if not (seen or is_own) and all(case.split == "train" for case in group):
                trainable.append(group)
        elif seen or is_own:
            _place([group], "train")
            learnt += [] if is_own else [group]
        else:
            free.append(group)

    # Empty masks are dealt apart, so that no split is left with nothing else.
    for has_mask in (True, False):
        pool = [group for group in free if _has_mask(group) == has_mask]
        cohort = [group for group in groups if _has_mask(group) == has_mask]
        spare = [group for group in trainable if _has_mask(group) == has_mask]
        counts = Counter(group[0].split for group in cohort)
        # With a user's own test split, the fifth that validates is a fifth of the rest.
        total = len(cohort) - (counts["test"] if "test" in named and "val" not in named else 0)
        share = max(round(total * _HELD_OUT_SHARE), int(has_mask))
        for split in ("test", "val"):
            wanted = share - counts[split]
            for source in (pool,) if split in named else (pool, spare):
                taken = source[: max(wanted, 0)]
                _place(taken, split)
                del source[: len(taken)]
                wanted -= len(taken)
        _place(pool, "train")
    if not any(case.split == "val" for group in groups for case in group):
        # All that is new went to the test split. The parent's own validation cases come first here.
        _place(learnt[: min(max(round(len(groups) * _HELD_OUT_SHARE), 1), len(learnt) - 1)], "val")
    cases = updated(cases, chain(*groups))
    own = (case for case in cases if case.split != "train" and case.maker.model in lineage)
    return updated(cases, (replace(case, left_out=OWN_OUTPUT) for case in own))


def require_clear_patients(cases: Sequence[Case]) -> None:
    if doubt := next((case.who.doubt for case in cases if case.label and case.who.doubt), None):
        raise InputError(
            "The names do not say which images show one patient, well or slide, and a wrong guess "
            f"would put one into two splits.\n  {doubt}\n  Or give a manifest a patient column."
        )


def reuse_patients(
    cases: Sequence[Case], file: Path, rules: Collection[Rule] = (), only_joined: bool = False
) -> list[Case]:
    """Take the patients of a `splits.csv`, for cases that are in doubt or known by these `rules`.

    With `only_joined`, a row that takes its case for a patient overrules no clear name.
    """
    rows = read_table(file, ("case", "split")) if file.is_file() else []
    matched, renamed = {case.name: row for case, row in _matching_rows(cases, rows)}, {}
    changed = []
    for case in sorted(cases, key=lambda case: case.name not in matched):
        if not (case.who.doubt or case.who.rule in rules):
            continue
        if row := matched.get(case.name):
            patient = row.get("patient") or row["case"]
            if only_joined and patient == row["case"] and not case.who.doubt:
                continue
            if row["split"] != "test" or case.patient not in renamed:
                renamed[case.patient] = patient
        elif case.who.doubt or not (patient := renamed.get(case.patient, "")):
            continue  # Else it is a further image of a patient who is known.
        changed.append(replace(case, who=CaseId(patient, Rule.SPLITS, case.who.time_point)))
    return updated(cases, changed)


def note_shared_patients(cases: Sequence[Case], found: Sequence[CaseId]) -> list[Case]:
    """`found` says who the cases are without the stored split, which may have parted them."""
    known = zip(cases, found, strict=True)
    pairs = [(case, who.patient) for case, who in known if case.split and not who.doubt]
    counts = Counter(patient for patient, _ in {(patient, case.split) for case, patient in pairs})
    parted = (case for case, patient in pairs if counts[patient] > 1)
    return updated(cases, (replace(case, notes=(*case.notes, _PARTED)) for case in parted))


def stored_splits(file: Path) -> dict[str, str]:
    """By each image's digest."""
    rows = read_table(file, ("case", "split")) if file.is_file() else []
    return {row["image_digest"]: row["split"] for row in rows if row.get("image_digest")}


def deal_folds(cases: Sequence[Case], count: int) -> list[list[Case]]:
    """The validation cases of each fold. The test split stays out, and patients stay whole."""
    groups = _join([case for case in cases if not case.left_out and case.split != "test"])
    if len(groups) < count:
        raise InputError(
            f"--folds {count} needs as many patients outside the test split, not {len(groups)}."
        )
    groups.sort(key=_has_mask, reverse=True)
    return [[case for group in groups[fold::count] for case in group] for fold in range(count)]


def reuse_splits(cases: Sequence[Case], file: Path) -> list[Case]:
    if not file.is_file():
        raise InputError(f"--splits {file} does not exist. Give a run's splits.csv.")
    rows = read_table(file, ("case", "split"))
    cases = reuse_patients(cases, file)
    by_case = {row["case"]: row["split"] for row in rows}
    by_patient = {row.get("patient"): row["split"] for row in rows}
    by_content = {row.get("image_digest") or None: row["split"] for row in rows}
    found = []
    for case in cases:
        split = by_case.get(case.name) or by_content.get(case.fingerprint.image_digest)
        if split := split or by_patient.get(case.patient):
            found.append(replace(case, split=checked_split(split, file)))
    if not found:
        raise InputError(f"--splits {file} names none of these cases. Give this cohort's file.")
    return updated(cases, found)


def write_splits(file: Path, cases: Sequence[Case]) -> None:
    rows = ((c.name, c.patient, c.split, c.fingerprint.image_digest) for c in cases if c.label)
    write_csv(file, [dict(zip(_COLUMNS, row, strict=True)) for row in rows])


def require_every_split(cases: Sequence[Case]) -> None:
    for split in SPLITS:
        if not any(case.split == split and not case.left_out for case in cases):
            patients = sorted({case.patient for case in cases if not case.left_out})
            reasons = Counter(case.left_out for case in cases if case.left_out)
            left_out = "".join(f" Left out: {n} ({reason})." for reason, n in reasons.items())
            raise InputError(
                f"No case is left for the {split} split. Training needs at least three patients "
                f"with different scans, and these are usable: {listing(patients) or 'none'}."
                f"{left_out} Add patients, or tell them apart with --group_pattern."
            )


def _matching_rows(cases: Sequence[Case], rows: Sequence[Row]) -> Iterator[tuple[Case, Row]]:
    by_case = {row["case"]: row for row in rows}
    by_content = {row.get("image_digest") or None: row for row in rows}
    for case in cases:
        named, content = by_case.get(case.name), case.fingerprint.image_digest
        is_same = named and named.get("image_digest", "") in ("", content)
        if row := (named if is_same else by_content.get(content)):
            yield case, row


def _join(cases: Sequence[Case]) -> list[Group]:
    """Cases linked by a patient or by an identical scan, in an order that looks random."""
    numbers = linked([c.patient for c in cases], [c.fingerprint.image_digest for c in cases])
    groups: dict[int, Group] = defaultdict(list)
    for case, number in zip(cases, numbers, strict=True):
        groups[number].append(case)
    return sorted(groups.values(), key=lambda group: digest(min(case.patient for case in group)))


def _with_given_split(group: Group, seen: bool) -> Iterator[Case]:
    """Where the user's split has one patient on two sides, the more held-out side stays."""
    split = max((case.split for case in group if case.split), key=SPLITS.index)
    kept = next(case for case in group if case.split == split)
    for case in group:
        reason = case.left_out
        if case.split not in ("", split):
            reason = f"same patient or scan as {kept.name}, which is in {split}"
        elif seen and split == "test":
            reason = "the parent run learnt from it"
        yield replace(case, split=split, left_out=reason)


def _place(groups: Sequence[Group], split: str) -> None:
    for group in groups:
        group[:] = [replace(case, split=split) for case in group]


def _has_mask(group: Group) -> bool:
    return any(case.fingerprint.values for case in group)
