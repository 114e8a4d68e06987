"""A column of times as numbers in one unit. A cell with two readings is refused."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta

from oncoseg.imaging import InputError
from oncoseg.imaging.units import UNIT_SECONDS

_NUMBER = r"\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?"
_AMOUNT = re.compile(rf"([^\W\d_]*)([\s_]*)([-\u2212]?)({_NUMBER})\s*([^\W\d_]*)")
_DAY_AND_MONTH = re.compile(r"(0?[1-9]|[12]\d|3[01])[.,](0?[1-9]|1[0-2])")
_SHORT_DATE = re.compile(r"\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
_EXCEL_START, _EXCEL_YEARS = datetime(1899, 12, 30), (36526, 73050)  # From 2000 to 2099.
_CLOCKS = ("", " %H:%M", " %H:%M:%S")
_DATES = ("%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%b-%Y", "%d %b %Y")


def read_times(cells: Mapping[str, str]) -> tuple[dict[str, float], str]:
    """Each case's time, and their unit. Dates count in days from the first."""
    amounts = {case: _AMOUNT.fullmatch(text) for case, text in cells.items()}
    is_compact = all(re.fullmatch(r"(19|20)\d{6,12}", text) for text in cells.values())
    if all(amounts.values()) and not (is_compact and cells):
        return _amounts(cells, {case: found for case, found in amounts.items() if found})
    if not is_compact and any(amounts.values()):
        odd = next(case for case, found in amounts.items() if not found)
        raise _refusal(cells, odd, "is no plain number like the others")
    return _days_from_first(_dates(cells)), "days"


def _amounts(
    cells: Mapping[str, str], amounts: Mapping[str, re.Match[str]]
) -> tuple[dict[str, float], str]:
    units = {case: (found[1] + found[5]).lower() for case, found in amounts.items()}
    # In day-1, day-2 it is a hyphen. In day-1, day0, day1 it is a sign.
    is_hyphen = all(found[1] and found[3] and not found[2] for found in amounts.values())
    times = {}
    for case, found in amounts.items():
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", found[4]):
            raise _refusal(cells, case, "may have a decimal comma, or one between thousands")
        times[case] = float(found[4].replace(",", ".")) * (-1 if found[3] and not is_hyphen else 1)
    if not any(units.values()):
        _refuse_short_dates(cells)
        if times and all(_EXCEL_YEARS[0] <= time <= _EXCEL_YEARS[1] for time in times.values()):
            dates = {case: _EXCEL_START + timedelta(time) for case, time in times.items()}
            return _days_from_first(dates), "days"
    used = {unit for case, unit in units.items() if unit or times[case]}  # A zero needs none.
    if len(used) < 2:
        return times, "".join(used)
    for case, unit in units.items():
        if unit in used and unit not in UNIT_SECONDS:
            raise _refusal(cells, case, "is not in the unit of the others")
    unit = min(sorted(used), key=UNIT_SECONDS.__getitem__)
    return {
        c: t * UNIT_SECONDS[units[c] or unit] / UNIT_SECONDS[unit] for c, t in times.items()
    }, unit


def _refuse_short_dates(cells: Mapping[str, str]) -> None:
    days = [found for text in cells.values() if (found := _DAY_AND_MONTH.fullmatch(text))]
    # Within one month, both readings give the same steps.
    if len(days) == len(cells) and len({int(found[2]) for found in days}) > 1:
        raise _refusal(cells, next(iter(cells)), "may be a number, or a day and a month")
    if cells and all(map(_SHORT_DATE.fullmatch, cells.values())):
        raise _refusal(cells, next(iter(cells)), "may be a number, or a date")


def _dates(cells: Mapping[str, str]) -> dict[str, datetime]:
    """One form of date must fit every cell. If two do, they must agree."""
    readings = [
        {case: date for case, text in cells.items() if (date := _date(text, form))}
        for form in ("iso", *_DATES)
    ]
    fullest = max(readings, key=len)
    for case in cells:
        if case not in fullest:
            raise _refusal(cells, case, "is no number, or no date like the others")
        if any(len(other) == len(cells) and other[case] != fullest[case] for other in readings):
            raise _refusal(cells, case, "may have its day or its month first")
        if (fullest[case].tzinfo is None) != (next(iter(fullest.values())).tzinfo is None):
            raise _refusal(cells, case, "differs from the others in naming a time zone")
    return fullest


def _date(text: str, form: str) -> datetime | None:
    if form == "iso":
        with suppress(ValueError):
            return datetime.fromisoformat(re.sub(r"^(\d{8})_?(\d{4})", r"\1T\2", text))
    for clock in () if form == "iso" else _CLOCKS:
        with suppress(ValueError):
            return datetime.strptime(text, form + clock)
    return None


def _days_from_first(dates: Mapping[str, datetime]) -> dict[str, float]:
    first = min(dates.values())
    return {
        case: (date - first).total_seconds() / UNIT_SECONDS["d"] for case, date in dates.items()
    }


def _refusal(cells: Mapping[str, str], case: str, cause: str) -> InputError:
    return InputError(
        f"The manifest's time {cells[case]!r}, of {case}, {cause}. "
        "Give numbers with a unit, like 1.5 h, or dates like 2026-03-01 14:30."
    )
