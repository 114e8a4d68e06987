"""How each patient's lesions change between scans, in the terms of RECIST."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

from oncoseg.imaging import Row

_LONGEST, _SUM = "longest_axial_diameter_mm", "sum_of_diameters_mm"
Visits = Mapping[str, tuple[str, float, str]]  # A case's patient, time, and that time as given.


def follow_up_tables(visits: Visits, lesions: Iterable[Row]) -> tuple[list[Row], list[Row]]:
    """Of patients with several times: in total, and for each name that lesions have.

    A lesion without a `name` goes by its label. One that a scan lacks has the size 0.
    """
    found: dict[str, list[Row]] = defaultdict(list)
    for lesion in lesions:
        found[lesion["case"]].append(lesion)
    cases: dict[str, dict[float, list[str]]] = defaultdict(lambda: defaultdict(list))
    for case, (patient, time, _) in sorted(visits.items(), key=lambda item: item[1]):
        cases[patient][time].append(case)
    totals, named = [], []
    for patient, by_time in cases.items():
        if len(by_time) < 2:
            continue
        first = min(by_time)
        points = [
            {"time": visits[own[0]][2], "elapsed": time - first, "scans": len(own)}
            for time, own in by_time.items()
        ]
        scans = [[found[case] for case in own] for own in by_time.values()]
        totals += [{"patient": patient} | row for row in _course(points, scans)]
        for name in sorted({_name(each) for own in scans for scan in own for each in scan}):
            chosen = [[[r for r in scan if _name(r) == name] for scan in own] for own in scans]
            named += [{"patient": patient, "name": name} | row for row in _course(points, chosen)]
    return totals, named


def _name(lesion: Row) -> str:
    return lesion.get("name") or lesion["label"]


def _course(points: Sequence[Row], scans: Sequence[Sequence[Sequence[Row]]]) -> list[Row]:
    """Several scans of one time, such as two phases, are averaged."""
    rows: list[Row] = []
    for point, own in zip(points, scans, strict=True):
        row = point | {"lesions": fmean(map(len, own))}
        for column, title in (("volume_ml", "volume_ml"), (_LONGEST, _SUM)):
            row[title] = fmean(sum(lesion[column] for lesion in scan) for scan in own)
        rows.append(row)
        sums = [each[_SUM] for each in rows]
        row["volume_change_percent"] = _change(rows[0]["volume_ml"], row["volume_ml"])
        row["diameter_change_percent"] = _change(sums[0], sums[-1])
        row["diameter_change_from_nadir_percent"] = _change(min(sums[:-1] or sums), sums[-1])
    return rows


def _change(before: float, after: float) -> float | None:
    return 100 * (after / before - 1) if before else None
