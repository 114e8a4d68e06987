"""Readers' marks, from a table or from 3D Slicer's markups, and the cases that they belong to."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from oncoseg.imaging import InputError
from oncoseg.imaging.errors import reading_file
from oncoseg.imaging.formats.scan_formats import ScanFormats
from oncoseg.imaging.label_mapping import name_key
from oncoseg.imaging.marks import Mark
from oncoseg.pipeline.cohort.cases import Case, updated, used
from oncoseg.pipeline.cohort.names import NamedFile
from oncoseg.pipeline.runtime.storage import read_json
from oncoseg.pipeline.runtime.tables import read_table

MARKUPS = ".mrk.json"
_POINTS = (("x1", "y1", "z1"), ("x2", "y2", "z2"))
_SHORTEST_LINE_MM = 1.0
_PLAIN = str.maketrans(",\u2212", ".-")
_NO_MARK = "it has no mark"


def as_mark(points: Sequence[Sequence[Any]], name: str, origin: str) -> Mark:
    """A line with no length is a click."""
    try:
        numbers = [tuple(float(str(value).translate(_PLAIN)) for value in own) for own in points]
    except ValueError:
        numbers = []
    is_whole = all(len(own) == 3 and all(map(math.isfinite, own)) for own in numbers)
    if not (is_whole and len(numbers) in (1, 2)):
        raise InputError(f"{origin} is no point or line, with three numbers a point. Correct it.")
    is_click = math.dist(numbers[0], numbers[-1]) < _SHORTEST_LINE_MM
    return Mark(tuple(numbers[: 1 if is_click else 2]), name, origin)


def with_marks(
    cases: Sequence[Case], source: Path | None, scans: Path
) -> tuple[list[Case], list[str]]:
    """The cases, and the faults of marks that cannot be used. By default they lie by `scans`."""
    if source and not source.exists():
        raise InputError(f"--marks {source} does not exist. Check the path.")
    names: dict[str, list[Case]] = defaultdict(list)
    for case in used(cases):
        for key in {*map(name_key, (case.name, f"{case.name}_image", case.image.name))}:
            names[key].append(case)
    found: dict[str, list[Mark]] = defaultdict(list)
    faults = []
    if source and source.is_file() and not source.name.lower().endswith(".json"):
        entries = _rows(source)
    else:
        entries = _markups(source, scans, names)
    for name, points, title, origin in entries:
        owners = names.get(name_key(name.replace("\\", "/")), [])
        try:
            if len(owners) != 1:
                raise InputError(
                    f"{origin} is for {name!r}, which names no single case. Correct it."
                )
            found[owners[0].name].append(as_mark(points, title, origin))
        except InputError as error:
            faults.append(str(error))
    if not found:
        example = f"{used(cases)[0].name}{MARKUPS}"
        remedy = f"Give --marks, or save 3D Slicer's markups beside each scan, as in {example}."
        raise InputError("\n  ".join([f"No scan has a mark. {remedy}", *faults]))
    marked = (
        replace(case, marks=(*found[case.name],), left_out="" if found[case.name] else _NO_MARK)
        for case in used(cases)
    )
    return updated(cases, marked), faults


def _rows(table: Path) -> Iterator[tuple[str, Any, str, str]]:
    for number, row in enumerate(read_table(table, ("case", *_POINTS[0])), start=1):
        first, second = ([row.get(name, "") for name in own] for own in _POINTS)
        points = [first, second] if any(second) else [first]
        yield row["case"], points, row.get("name", ""), f"Mark {number} of {table}"


def _markups(
    source: Path | None, scans: Path, names: dict[str, list[Case]]
) -> Iterator[tuple[str, Any, str, str]]:
    """Slicer saves a file for each line, so `CASE_NAME` and `CASE/NAME` belong to a case too."""
    root, only = source or scans, {case.name for own in names.values() for case in own}
    is_searched = root.is_dir() or source is None
    folder = root if root.is_dir() else root.parent
    others = (f for f in folder.iterdir() if not f.name.lower().endswith(MARKUPS))
    beside = {name_key(NamedFile.of(f, folder, ScanFormats.suffixes).bare_stem) for f in others}
    search = folder.rglob if root.is_dir() else folder.glob
    for file in sorted(search(f"[!.]*{MARKUPS}", case_sensitive=False)) if is_searched else [root]:
        path = file.relative_to(folder).as_posix()[: -len(MARKUPS)]
        ends = [at for at, letter in enumerate(f"{path}/") if letter in "_/"]
        name = next((path[:at] for at in ends[::-1] if name_key(path[:at]) in names), None)
        longer = {name_key(path[:at]) for at in ends if at > len(name or "")}
        if is_searched and not root.is_dir() and not (name and longer.isdisjoint(beside)):
            continue  # Of another scan beside the one that was given.
        title = path[len(name) + 1 :] if name else ""
        owner = name or (min(only) if len(only) == 1 and not is_searched else path)
        with reading_file(file):
            entries = [*_in_markups(read_json(file)["markups"], title)]
        for number, (points, own_title) in enumerate(entries, start=1):
            yield owner, points, own_title, f"Mark {number} of {file}"


def _in_markups(markups: Sequence[Any], title: str) -> Iterator[tuple[Any, str]]:
    for markup in markups:
        system, unit = markup.get("coordinateSystem", "LPS"), markup.get("coordinateUnits", "mm")
        if system not in ("LPS", "RAS") or (unit if isinstance(unit, str) else unit[0]) != "mm":
            raise ValueError(f"it is in {unit} and {system}, not in mm and LPS or RAS")
        sign = -1 if system == "RAS" else 1
        placed = [
            p for p in markup["controlPoints"] if p.get("positionStatus", "defined") == "defined"
        ]
        points = [(sign * x, sign * y, z) for x, y, z in (own["position"] for own in placed)]
        if markup["type"] == "Fiducial":
            yield from (
                ([at], own.get("label", "")) for at, own in zip(points, placed, strict=True)
            )
        else:
            is_line = markup["type"] == "Line" and len(points) == 2
            yield points if is_line else [], markup.get("name") or title
