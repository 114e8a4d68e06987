from pathlib import Path

import pytest

from oncoseg.pipeline.cohort.cases import Case
from oncoseg.pipeline.inference.growth import growth_table, read_times
from oncoseg.transforms.errors import InputError


def times(*texts):
    return read_times([Case(t, Path(), attributes={"well": "A1", "time": t}) for t in texts])


@pytest.mark.parametrize(
    ("texts", "expected", "unit"),
    [
        (("0", "1.5"), [0, 1.5], ""),
        (("Day 10", "day2"), [10, 2], "day"),
        (("2026-03-01", "2026-03-02 12:00"), [0, 1.5], "days"),
    ],
)
def test_times_as_people_write_them(texts, expected, unit):
    assert times(*texts) == (dict(zip(texts, expected, strict=True)), unit)


def test_mixed_units_are_refused():
    with pytest.raises(InputError, match="one unit"):
        times("12h", "2d")


def test_repeats_are_averaged_and_a_failed_image_is_no_point():
    rows = [{"case": n, "well": "A1", "status": "ok", "area_px": a} for n, a in ("a2", "b4")]
    rows = [row | {"area_px": int(row["area_px"])} for row in rows] + [
        {"case": "c", "status": "failed"}
    ]
    table = growth_table(rows, {"a": 0, "b": 0, "c": 1}, ("area_px", "area_um2"))
    assert table == [{"well": "A1", "time": 0, "images": 2, "area_px": 3}]
