from pathlib import Path

import numpy as np
import pytest
from dicoms import save_series
from scans import ball, command, rows, save

from oncoseg.pipeline.inference.follow_up import follow_up_tables

RUN = Path(__file__).parents[2] / "stored_runs/format-1"
pytestmark = pytest.mark.usefixtures("on_torch")


def scan(radius):
    noise = np.random.default_rng(radius).normal(0, 10, shape := (24, 24, 16))
    return (noise + 100 * ball(shape, (12, 12, 8), radius)).astype(np.int16)


def test_changes_count_from_the_first_scan_and_from_the_nadir():
    sizes = [("a", "liver", 30), ("a", "node", 20), ("b", "liver", 25), ("c", "liver", 28)]
    sizes += [("c2", "liver", 32), ("c", "node", 20), ("c2", "node", 20), ("once", "liver", 9)]
    lesions = [
        {"case": case, "label": name, "longest_axial_diameter_mm": mm, "volume_ml": mm / 10}
        for case, name, mm in sizes
    ]
    times = {"c": 70, "c2": 70, "a": 10, "b": 40, "clear": 100}
    visits = {case: ("P", time, f"day {time}") for case, time in times.items()}
    totals, named = follow_up_tables(visits | {"once": ("Q", 0, "day 0")}, lesions)
    assert [row["elapsed"] for row in totals] == [0, 30, 60, 90]
    assert [row["sum_of_diameters_mm"] for row in totals] == [50, 25, 50, 0]
    assert [row["volume_change_percent"] for row in totals] == [0, -50, 0, -100]
    assert [row["diameter_change_from_nadir_percent"] for row in totals] == [0, -50, 100, -100]
    node = [row for row in named if row["name"] == "node"]
    assert [row["diameter_change_percent"] for row in node] == [0, -100, 0, -100]
    assert node[2]["diameter_change_from_nadir_percent"] is None


def test_a_later_batch_of_dicom_joins_its_patient_but_anonymous_scans_stay_apart(tmp_path):
    for seed, (radius, day) in enumerate(((3, "20260301"), (5, "20260410"))):
        for name, patient in (("known", "P7"), ("nobody", "Anonymous")):
            folder, tags = (
                tmp_path / day / f"{name}{seed}",
                {"PatientID": patient, "StudyDate": day},
            )
            save_series(folder, scan(radius), np.diag([2.0, 2, 3]), seed=f"{name}{seed}", **tags)
        command("inference", run_dir=RUN, input=tmp_path / day, output_dir=tmp_path / "out")
        assert ("Follow-up" in (tmp_path / "out/report.html").read_text()) == bool(seed)
    first, second = rows(tmp_path / "out/follow_up.csv")
    assert (first["patient"], second["time"], float(second["elapsed"])) == ("P7", "2026-04-10", 40)
    assert float(second["diameter_change_percent"]) == pytest.approx(65, abs=25)


def test_a_manifest_gives_the_patients_and_the_times(tmp_path):
    for radius in (5, 3):
        save(tmp_path / f"in/{radius}.nrrd", scan(radius))
    (tmp_path / "in/manifest.csv").write_text("image,patient,week\n3.nrrd,A,10\n5.nrrd,A,2\n")
    command("inference", run_dir=RUN, input=tmp_path / "in", output_dir=tmp_path / "out")
    volumes = {row["case"]: float(row["volume_ml"]) for row in rows(tmp_path / "out/cases.csv")}
    last = rows(tmp_path / "out/follow_up.csv")[-1]
    assert float(last["elapsed"]) == 8
    assert float(last["volume_change_percent"]) == pytest.approx(
        100 * (volumes["3"] / volumes["5"] - 1)
    )
