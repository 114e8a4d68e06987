"""Columns that a user has added to a table of results. They stay with their case or object."""

import csv
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from scipy.spatial import KDTree

from oncoseg.imaging import Row
from oncoseg.pipeline.runtime.tables import read_table, write_csv

UNPLACED = "unplaced_notes.csv"
_CENTRE, _DIAMETERS = "centre_", ("longest_axial_diameter_mm", "equivalent_diameter_px")


class Notes:
    def __init__(self, table: Path, own_columns: Collection[str]) -> None:
        """`own_columns` are those that oncoseg wrote to the `table`."""
        self.table = table
        rows = read_table(table, ("case",), True) if _has_others(table, own_columns) else []
        # The name that each is written under, and the one that it was read under.
        self.columns = {name: name for name in (rows[0] if rows else ()) if name not in own_columns}
        self._left: dict[str, list[Row]] = defaultdict(list)
        self._unplaced: list[Row] = []
        for row in rows:
            if any(row[name] for name in self.columns):
                self._left[row["case"]].append(row)

    def added_to(self, rows: Iterable[Row], own_columns: Collection[str]) -> Iterator[Row]:
        """A user's column is renamed if `own_columns` now have its name."""
        while clash := next((name for name in self.columns if name in own_columns), None):
            free = f"{clash} (yours)"
            while free in self.columns:
                free += " (yours)"
            self.columns[free] = self.columns.pop(clash)
        return self._placed(rows)

    def _placed(self, rows: Iterable[Row]) -> Iterator[Row]:
        """A note follows its object's place, since another model numbers them anew."""
        for case, group in groupby(rows, lambda row: row["case"]):
            if case not in self._left:  # A slide has too many rows to hold.
                yield from group
                continue
            own = [dict(row) for row in group]
            find = _Finder(own)
            for noted in self._left.pop(case):
                if (nearest := find(noted)) is None or any(map(nearest.get, self.columns)):
                    self._unplaced.append(noted)
                else:
                    nearest |= {name: noted[old] for name, old in self.columns.items()}
            yield from own

    def keep_unplaced(self) -> int:
        """Of objects that are gone. Return how many there are."""
        left = chain(self._unplaced, *self._left.values())
        if rows := [{"table": self.table.name, **row} for row in left]:
            file = self.table.with_name(UNPLACED)
            write_csv(file, [*(read_table(file, ("case",), True) if file.exists() else ()), *rows])
        return len(rows)


def _has_others(table: Path, own_columns: Collection[str]) -> bool:
    """From the header alone: the table may have a million rows."""
    if not table.is_file():
        return False
    with table.open(encoding="utf-8-sig", errors="replace") as file:
        return any(name not in own_columns for name in next(csv.reader(file), ()))


class _Finder:
    """The row whose centre lies within a noted object. Without centres, that of its number."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows, self.axes = rows, [name for name in rows[0] if name.startswith(_CENTRE)]
        self.diameters = [name for name in _DIAMETERS if name in rows[0]]
        self.keys = [key for key in ("object", "lesion") if key in rows[0]]
        self.by_number: dict[Any, Row] = {
            (*(str(row[key]) for key in self.keys),): row for row in rows[::-1]
        }
        self.tree: Any = self.axes and KDTree([[row[name] for name in self.axes] for row in rows])

    def __call__(self, noted: Row) -> Row | None:
        try:
            centre, diameters = (
                [float(noted[name].replace(",", ".")) for name in names]
                for names in (self.axes, self.diameters)
            )
            reach = max(max(diameters), 1) / 2
            distance, index = self.tree.query(centre)
        except KeyError, ValueError:
            return self.by_number.get((*map(noted.get, self.keys),))
        return self.rows[index] if distance <= reach else None
