import json

import numpy as np
import pytest
from scans import command, load, rows, save, save_pair, small_pair

from oncoseg.imaging.errors import InputError


@pytest.fixture
def evaluate(small_set, tmp_path):
    for number in range(5):
        save(tmp_path / f"masks/P{number:02}_seg.nii.gz", small_pair(number)[1], orientation="RAI")

    def run(**options):
        folders = {"predictions": tmp_path / "masks", "dataset_dir": small_set}
        command("evaluate", **folders | options, output_dir=tmp_path / "out")
        return json.loads((tmp_path / "out/summary.json").read_text())

    return run


def test_an_empty_truth_and_a_total_miss_both_count(evaluate, small_set, tmp_path):
    nothing = np.zeros_like(small_pair(0)[1])
    save(small_set / "P00_label.nrrd", nothing)
    save(tmp_path / "masks/P01_seg.nii.gz", nothing)
    summary = evaluate()
    assert (summary["dice"]["mean"], summary["dice"]["n"]) == (pytest.approx(0.6), 5)
    assert summary["hd95"]["mean"] == pytest.approx(0.4 * 48 * 3**0.5)
    assert summary["lesions"]["sensitivity"] == 0.75
    assert [row["false_positives"] for row in rows(tmp_path / "out/metrics.csv")] == list("10000")
    report = (tmp_path / "out/report.html").read_text()
    assert report.index("<h3>P01") < report.index("<h3>P02")


def test_each_label_is_scored_unless_merged(evaluate, small_set, tmp_path):
    for number in range(5):
        path = small_set / f"P{number:02}_label.nrrd"
        mask = load(path)
        mask[0, 0, 0] = 2
        save(path, mask)
    summary = evaluate()
    assert [own["dice"]["mean"] for own in summary["labels"].values()] == [1, 0]
    assert summary["dice"]["mean"] == 0.5
    assert len(rows(tmp_path / "out/metrics_by_label.csv")) == 10
    assert evaluate(labels="tumour=1")["dice"]["mean"] == 1
    assert evaluate(labels="all=1+2")["dice"]["mean"] == pytest.approx(514 / 515)


def test_masks_with_other_values_are_not_scored_as_misses(evaluate, small_set):
    for path in small_set.glob("*_label.nrrd"):
        save(path, load(path) * 7)
    with pytest.raises(InputError, match=r"--labels tumour=7\+1"):
        evaluate()
    assert evaluate(labels="tumour=7+1")["dice"]["mean"] == 1


def test_missing_predictions_are_named(evaluate, tmp_path):
    (tmp_path / "masks/P03_seg.nii.gz").unlink()
    with pytest.raises(InputError, match="no mask for 1 of 5 cases: P03"):
        evaluate()


def test_the_truth_is_never_taken_for_a_prediction(evaluate, small_set, tmp_path):
    for path in (tmp_path / "masks").iterdir():
        path.unlink()
    with pytest.raises(InputError, match="no mask for 5 of 5"):
        evaluate(predictions=tmp_path)


def test_a_prediction_named_by_another_splits_case_is_not_used(evaluate, tmp_path):
    save_pair(tmp_path / "split/train", "P00", 1)
    save_pair(tmp_path / "split/test", "P00", 0)
    assert evaluate(dataset_dir=tmp_path / "split", split="test")["dice"]["mean"] == 1
    with pytest.raises(InputError, match="test/P00, train/P00"):
        evaluate(dataset_dir=tmp_path / "split")


def test_it_reproduces_trainings_own_test_scores(trained, phantoms, tmp_path):
    command("inference", run_dir=trained, input=phantoms, output_dir=tmp_path / "masks")
    command(
        "evaluate",
        predictions=tmp_path / "masks",
        dataset_dir=phantoms,
        split="test",
        output_dir=tmp_path / "out",
    )
    assert rows(tmp_path / "out/metrics.csv") == rows(trained / "metrics.csv")


def test_the_summary_holds_no_name(exported, small_set, tmp_path):
    (small_set / "P01_label.nrrd").unlink()
    command("evaluate", run_dir=exported, dataset_dir=small_set, output_dir=tmp_path / "out")
    text = (tmp_path / "out/summary.json").read_text()
    assert json.loads(text)["left_out"] == 1
    assert "P0" not in text
    assert str(tmp_path) not in text


def test_the_volumes_agree_as_bland_and_altman_have_it(evaluate, tmp_path):
    true = np.array([small_pair(number)[1].sum() for number in range(5)]) * 0.012
    for number in range(5):
        mask = small_pair(number)[1]
        mask[0, 0, :number] = 1
        save(tmp_path / f"masks/P{number:02}_seg.nii.gz", mask)
    volumes, added = evaluate()["volumes"], np.arange(5) * 0.012
    reach = 1.96 * added.std(ddof=1)
    assert volumes["difference_ml"]["limits"] == pytest.approx([0.024 - reach, 0.024 + reach])
    assert volumes["difference_percent"]["bias"] == pytest.approx(
        np.mean(100 * added / (true + added / 2))
    )
    table = rows(tmp_path / "out/metrics.csv")
    assert [float(row["predicted_volume_ml"]) for row in table] == pytest.approx(true + added)
    assert "Agreement of volumes" in (tmp_path / "out/report.html").read_text()
