"""Each well's or patient's size over time, where a manifest or the file gives the times."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from oncoseg.imaging import InputError, Row
from oncoseg.pipeline.cohort.times import read_times


def times_of(attributes: Mapping[str, Mapping[str, str]]) -> tuple[dict[str, float], str]:
    """Of each case that has one, and the unit that they share."""
    timed = {case: own for case, own in attributes.items() if "time" in own}
    if any(map(series_of, timed.values())):
        for case, own in attributes.items():
            if not series_of(own) if "time" in own else "well" in own:
                lacks = "well or patient" if "time" in own else "time"
                raise InputError(f"The manifest has no {lacks} for {case}. Fill in every row.")
    return read_times({case: own["time"] for case, own in timed.items() if series_of(own)})


def growth_table(
    rows: Sequence[Row],
    times: dict[str, float],
    columns: Sequence[str],
    carried: Sequence[str] = (),
) -> list[Row]:
    """From the rows of `cases.csv`. Images of one well at one time are averaged.

    `relative_size` is of the last of the `columns` that all have, to the well's first time.
    """
    groups: dict[tuple[str, float], list[Row]] = defaultdict(list)
    for row in rows:
        if row["case"] in times and row["status"] not in ("failed", "skipped"):
            groups[series_of(row), times[row["case"]]].append(row)
    shared = [name for name in columns if all(name in r for own in groups.values() for r in own)]
    table, firsts = [], Row()
    for (well, time), own in sorted(groups.items()):
        means = {name: sum(row[name] for row in own) / len(own) for name in shared}
        first = firsts.setdefault(well, size := means[shared[-1]])
        point = {"well": well, "time": time, "images": len(own), **means}
        table.append(
            point | {"relative_size": size / first if first else None} | shared_cells(own, carried)
        )
    return table


def shared_cells(rows: Sequence[Row], columns: Sequence[str]) -> Row:
    """Those of a manifest's own `columns` in which all the rows agree."""
    names = (name for name in columns if name not in ("well", "time", "patient"))
    return {
        n: rows[0][n] for n in names if all(n in row and row[n] == rows[0].get(n) for row in rows)
    }


def by_well(rows: Sequence[Row]) -> dict[str, list[Row]]:
    wells: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        wells[series_of(row)].append(row)
    return wells


def series_of(row: Mapping[str, str]) -> str:
    return row.get("well") or row.get("patient", "")
