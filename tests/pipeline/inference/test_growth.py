import pytest

from oncoseg.imaging.errors import InputError
from oncoseg.pipeline.inference.growth import growth_table, times_of


def times(cells):
    found, unit = times_of({text: {"well": "A1", "time": text} for text in cells.split("|")})
    return [*found.values()], unit


@pytest.mark.parametrize(
    ("cells", "expected", "unit"),
    [
        ("0|1.5", [0, 1.5], ""),
        ("1,25|2|10,5", [1.25, 2, 10.5], ""),
        ("Day 10|day2", [10, 2], "day"),
        ("day-1|day-2|day-10", [1, 2, 10], "day"),
        ("day-1|day0|day1", [-1, 0, 1], "day"),
        ("1.25E+00|2.4E+01", [1.25, 24], ""),
        ("0|12h|2d", [0, 12, 48], "h"),
        ("2026-03-01|2026-03-02 12:00", [0, 1.5], "days"),
        ("20260331|20260401", [0, 1], "days"),
        ("202603311200|202604010000", [0, 0.5], "days"),
        ("30.03.2026|01.04.2026", [0, 2], "days"),
        ("03/30/2026|04/01/2026", [0, 2], "days"),
        ("46112|46113.5", [0, 1.5], "days"),
    ],
)
def test_times_as_people_write_them(cells, expected, unit):
    assert times(cells) == (expected, unit)


@pytest.mark.parametrize(
    "cells",
    ["30.03|31.03|01.04", "1,250|2", "260331|260401", "03/04/2026|04/04/2026", "t1|2h", "soon|1"],
)
def test_a_time_with_two_readings_is_refused_by_its_cell(cells):
    with pytest.raises(InputError, match=f"time '({cells})'"):
        times(cells)


def test_the_odd_cell_is_the_one_that_is_named():
    with pytest.raises(InputError, match="time '1 500,5'"):
        times("1,25|1 500,5|48")


def test_a_well_without_its_time_is_named():
    with pytest.raises(InputError, match="no time for b"):
        times_of({"a": {"well": "A1", "time": "1"}, "b": {"well": "A1"}})


def test_repeats_are_averaged_and_a_failed_image_is_no_point():
    rows = [{"case": n, "well": "A1", "status": "ok", "area_px": a} for n, a in ("a2", "b4")]
    rows = [row | {"area_px": int(row["area_px"])} for row in rows] + [
        {"case": "c", "status": "failed"}
    ]
    table = growth_table(rows, {"a": 0, "b": 0, "c": 1}, ("area_px", "area_um2"))
    assert table == [{"well": "A1", "time": 0, "images": 2, "area_px": 3, "relative_size": 1}]


def test_a_patient_without_a_time_has_no_curve():
    assert times_of({"a": {"patient": "P", "time": "1"}, "b": {"patient": "Q"}}) == ({"a": 1}, "")
