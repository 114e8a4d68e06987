import re
import shutil

from scans import command, rows


def test_the_training_report_is_whole_and_loads_nothing(trained):
    report = (trained / "report.html").read_text()
    for part in ("Cohort", "Left out", "Validation Dice", "Surface Dice", "Sagittal", "<canvas"):
        assert part in report
    assert not re.search(r'(src|href)="(?!data:|#)', report)
    scores = sorted(rows(trained / "metrics.csv"), key=lambda row: float(row["dice"]))
    assert re.findall(r"<h3>(phantom_\d+)", report) == [row["case"] for row in scores]


def test_a_hostile_name_stays_text(trained, phantoms, tmp_path):
    name = "=1+1 <img src=x onerror=alert(1)>"
    shutil.copy(phantoms / "phantom_00_image.nrrd", tmp_path / f"{name}.nrrd")
    command("inference", run_dir=trained, input=tmp_path, output_dir=tmp_path / "out")
    assert "<img src=x" not in (tmp_path / "out/report.html").read_text()
    assert rows(tmp_path / "out/cases.csv")[0]["case"] == f"'{name}"
