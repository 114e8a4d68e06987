"""Wells as an experiment: the growth of each group, and the wells that would mislead it."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev

import numpy as np

from oncoseg.imaging import InputError, Row
from oncoseg.imaging.label_mapping import name_key
from oncoseg.pipeline.inference.growth import by_well, series_of

_CONDITION = re.compile(
    r"(treatment|drug|compound|condition|dose|conc|concentration|group|arm|genotype|cell.?line)s?"
    r"([\W_].*)?",
    re.IGNORECASE,
)
_SAME_TIME = 0.2  # Of the usual step. Wells are imaged one after another.
_JUMP, _GAP, _FEWEST_STEPS = 2, 10, 3


def group_columns(carried: Sequence[str], wanted: Sequence[str] | None) -> list[str]:
    if wanted is None:
        return [*filter(_CONDITION.fullmatch, carried)]
    names = {name_key(name): name for name in carried}
    if missing := [name for name in wanted if name_key(name) not in names]:
        raise InputError(f"--group_by {missing[0]} is no column of the manifest. Add it.")
    return [names[name_key(name)] for name in wanted]


def growth_by_group(table: Sequence[Row], size: str, columns: Sequence[str]) -> list[Row]:
    """The mean and standard deviation of each group's wells. With no `columns`, each is a group."""
    wells, points = by_well(table), defaultdict(list)
    visits = _visits(wells) if columns else {}
    for own in wells.values():
        # A dose may be given from the second day, and the well belongs to that group throughout.
        cells = tuple(next((r[name] for r in own[::-1] if name in r), "") for name in columns)
        for point in own:
            points[cells or (point["well"],), visits.get(point["time"], point["time"])].append(
                point
            )
    ranks = {
        cells: rank
        for rank, cells in enumerate(sorted({cells for cells, _ in points}, key=_natural))
    }
    rows = []
    for (cells, _), own in sorted(points.items(), key=lambda item: (ranks[item[0][0]], item[0][1])):
        row: Row = {
            "curve": ", ".join(filter(None, cells)),
            **dict(zip(columns, cells, strict=False)),
        }
        row |= {"time": fmean(each["time"] for each in own), "wells": len(by_well(own))}
        for name in (size, "relative_size"):
            values = [each[name] for each in own if each[name] is not None]
            row[name] = fmean(values) if values else None
            row[f"{name}_sd"] = stdev(values) if values[1:] else None
        rows.append(row)
    return rows


def doubtful_wells(
    rows: Sequence[Row], times: Mapping[str, float], is_one_a_well: bool
) -> dict[str, list[str]]:
    """The flags of each case, from the rows of `cases.csv`."""
    flags: dict[str, list[str]] = defaultdict(list)
    measured = [row for row in rows if series_of(row) and "objects" in row]
    for row in measured:
        if is_one_a_well and "well" in row and row["objects"] > 1:
            flags[row["case"]].append(f"its well has {row['objects']} objects, which are summed")
    for own in by_well([row for row in measured if row["case"] in times]).values():
        visits: dict[float, list[Row]] = defaultdict(list)
        for row in sorted(own, key=lambda row: times[row["case"]]):
            visits[times[row["case"]]].append(row)
        areas = [fmean(row["area_px"] for row in visit) + 1 for visit in visits.values()]
        steps, changes = np.diff([*visits]), np.diff(np.log(areas))
        is_long = len(steps) >= _FEWEST_STEPS
        # Steady growth is no jump, however fast it is.
        surprises = np.abs(changes - (np.median(changes / steps) * steps if is_long else 0))
        is_jump = np.minimum(surprises, np.abs(changes)) > np.log(_JUMP)
        for index, visit in enumerate([*visits.values()][1:]):
            found = [
                f"its area jumps {np.exp(changes[index]):.2g}-fold from the time before"
            ] * int(is_jump[index])
            found += ["its time follows a long gap"] * int(
                is_long and steps[index] > _GAP * np.median(steps)
            )
            for row in visit if found else ():
                flags[row["case"]] += found
    return flags


def _visits(wells: Mapping[str, Sequence[Row]]) -> dict[float, int]:
    """A number for each time, which those close together share."""
    steps = np.concatenate([np.diff([row["time"] for row in own]) for own in wells.values()])
    times = np.unique([row["time"] for own in wells.values() for row in own])
    near = min(_SAME_TIME * np.median(steps), steps.min() / 2) if len(steps) else 0
    numbers, start = {}, -np.inf
    for time in times.tolist():
        start = start if time - start <= near else time
        numbers[time] = int(np.searchsorted(times, start))
    return numbers


def _natural(cells: Sequence[str]) -> list[list[str | float]]:
    """Doses go in the order of their numbers."""
    parts = (re.split(r"(\d+(?:\.\d+)?)", cell) for cell in cells)
    return [[float(part) if index % 2 else part for index, part in enumerate(own)] for own in parts]
