"""An output folder over time: further batches, corrections, notes and new models."""

import csv
import shutil

import numpy as np
import pytest
import torch
from dicoms import save_series
from scans import command, load, rows, save, save_segments, small_pair

from oncoseg.imaging.errors import InputError
from oncoseg.imaging.formats.scan_masks import read_scan_mask
from oncoseg.imaging.formats.scans import read_scan
from oncoseg.imaging.geometry import spacing_of, voxels_of
from oncoseg.pipeline.runtime.storage import read_json, write_json
from oncoseg.pipeline.runtime.tables import write_csv


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def segment(trained, out):
    def run(source, **options):
        own = {"run_dir": trained, "engine": "torch"} | options
        command("inference", input=source, output_dir=out, **own)
        return {row["case"]: row["status"] for row in rows(out / "cases.csv")}

    return run


@pytest.fixture
def scans(phantoms, tmp_path):
    for number in (1, 2):
        (tmp_path / f"in/P0{number}").mkdir(parents=True)
        shutil.copy(phantoms / f"phantom_0{number}_image.nrrd", tmp_path / f"in/P0{number}/ct.nrrd")
    return tmp_path / "in"


@pytest.fixture
def retrained(trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run", ignore=shutil.ignore_patterns("cache"))
    weights = torch.load(run / "model.pt")
    torch.save(
        {k: v + 0.01 if k.endswith("head.bias") else v for k, v in weights.items()},
        run / "model.pt",
    )
    return run


def test_a_second_batch_adds_to_the_first(segment, scans, out, tmp_path):
    segment(scans / "P01/ct.nrrd")
    first = (out / "ct_seg.nrrd").read_bytes()
    for source in (scans / "P02/ct.nrrd", scans / "P02/ct.nrrd", scans):
        assert segment(source) == {"ct": "ok", "P02/ct": "ok"}
    assert (out / "ct_seg.nrrd").read_bytes() == first
    assert {row["case"] for row in rows(out / "measurements.csv")} == {"ct", "P02/ct"}

    (scans / "P01/ct.nrrd").rename(moved := tmp_path / "ct.nrrd")
    assert segment(moved) == {"ct": "ok", "P02/ct": "ok"}
    (out / "ct_seg.nrrd").unlink()
    assert segment(scans / "P02") == {"P02/ct": "ok"}


def test_every_file_that_could_be_an_image_has_a_row(segment, tmp_path):
    for name in ("x_0000", "x_0001", "y_0000", "y_label", "unsegmented", "A1_CellMask"):
        save(tmp_path / f"in/{name}.nrrd", small_pair(0)[0])
    (tmp_path / "in/photo.bmp").touch()
    (tmp_path / "in/notes.txt").touch()
    (tmp_path / "in/folder").symlink_to("nowhere")
    (tmp_path / "in/gone.nrrd").symlink_to("nowhere")
    shutil.copy(tmp_path / "in/x_0000.nrrd", tmp_path / f"in/{'n' * 249}.nrrd")
    with pytest.raises(InputError, match="2 inputs failed"):
        segment(tmp_path / "in")
    assert {row["case"]: row["status"] for row in rows(tmp_path / "out/cases.csv")} == {
        **dict.fromkeys(("x_0000", "x_0001", "y", "unsegmented"), "ok"),
        **dict.fromkeys(("A1_CellMask.nrrd", "photo.bmp", "folder"), "skipped"),
        **dict.fromkeys(("gone", "n" * 249), "failed"),
    }


@pytest.fixture
def series(phantoms, tmp_path):
    scan = read_scan(phantoms / "phantom_00_image.nrrd").tensor
    save_series(tmp_path / "P1", voxels_of(scan), np.diag(spacing_of(scan)), origin=(0, 0, 0))
    return tmp_path / "P1"


@pytest.mark.parametrize("name", ["P1_seg.nrrd", "P1_seg.seg.nrrd", "P1_seg.nii.gz"])
def test_every_format_follows_a_correction(segment, series, out, retrained, name):
    scan = read_scan(series)

    def masks():
        return [read_scan_mask(path, scan).voxels for path in sorted(out.glob("P1_seg*"))]

    segment(series)
    corrected = load(out / "P1_seg.nrrd")
    corrected[5:9, 5:9, 3] = 1
    edit = save(out / name, corrected, scan.spacing).read_bytes()
    assert segment(series, output_format="rtstruct") == {"P1": "corrected"}
    assert segment(series, output_format="dicom_seg", run_dir=retrained) == {"P1": "corrected"}
    assert (out / name).read_bytes() == edit
    assert len(masks()) == 3 + (name != "P1_seg.nrrd")
    assert all(np.array_equal(mask, corrected) for mask in masks())

    corrected[20:23, 5:9, 3] = 1  # A second round, in yet another file.
    save(out / "P1_seg.mha", corrected, scan.spacing)
    assert segment(series) == {"P1": "corrected"}
    assert all(np.array_equal(mask, corrected) for mask in masks())
    assert edit in [path.read_bytes() for path in out.glob(".oncoseg/replaced/*")]


def test_two_edits_that_differ_are_an_error_that_names_both(segment, series, out):
    segment(series)
    mask, spacing = load(out / "P1_seg.nrrd"), read_scan(series).spacing
    for corner, name in enumerate(("P1_seg.nrrd", "P1_seg.nii.gz")):
        mask[corner, 0, 0] = 1
        save(out / name, mask, spacing)
    with pytest.raises(InputError, match=r"P1_seg\.nrrd and .*P1_seg\.nii\.gz are two versions"):
        segment(series)
    save(out / "P1_seg.nrrd", mask, spacing)
    assert segment(series) == {"P1": "corrected"}


def test_a_segment_that_the_model_lacks_is_not_dropped_in_silence(segment, tmp_path, out):
    scan, mask = small_pair(0)
    segment(save(tmp_path / "a.nrrd", scan))
    save_segments(out / "a_seg.seg.nrrd", {"label 1": mask, "Node": np.roll(mask, 12, 0) > mask})
    with pytest.raises(InputError, match="the segment Node"):
        segment(tmp_path / "a.nrrd")


def test_an_earlier_batchs_correction_is_followed_too(segment, scans, out):
    segment(scans / "P01")
    mask = np.zeros_like(load(out / "ct_seg.nrrd"))
    mask[:2, :2, :2] = 1
    save(out / "ct_seg.nrrd", mask, read_scan(scans / "P01/ct.nrrd").spacing)
    assert segment(scans / "P02")["ct"] == "corrected"


def test_notes_stay_with_their_rows(segment, scans, out, retrained):
    segment(scans)
    for name, separator in (("cases.csv", ","), ("measurements.csv", ";")):
        noted = [{"Seen by": f"me, {n}", **row} for n, row in enumerate(rows(out / name))]
        noted.append(noted[0] | {"case": "gone", "Seen by": "of a case that is gone"})
        with (out / name).open("w", newline="", encoding="utf-8-sig") as file:
            table = csv.DictWriter(file, [*noted[0]], delimiter=separator)
            table.writeheader()
            table.writerows(noted)
    for run in ({}, {"run_dir": retrained}):
        segment(scans, **run)
        assert [row["Seen by"] for row in rows(out / "cases.csv")] == ["me, 0", "me, 1"]
        assert rows(out / "measurements.csv")[0]["Seen by"] == "me, 0"
    lost = [row["Seen by"] for row in rows(out / "unplaced_notes.csv") if row["case"] == "gone"]
    assert lost == ["of a case that is gone"] * 2


def test_a_note_under_a_name_that_oncoseg_uses_is_kept(segment, scans, out):
    segment(scans)
    written = next(out.glob("*/columns.json"))
    write_json(written, [name for name in read_json(written) if name != "agreement"])
    for table, name in (("cases.csv", "agreement"), ("measurements.csv", "flags")):
        write_csv(out / table, [row | {name: "mine"} for row in rows(out / table)])
    for _ in range(2):
        segment(scans)
        first = rows(out / "cases.csv")[0]
        assert first["agreement (yours)"] == "mine"
        assert 0 <= float(first["agreement"]) <= 1
        assert rows(out / "measurements.csv")[0]["flags"] == "mine"


def test_no_stale_result_passes_as_current(segment, scans, out, retrained, phantoms, tmp_path):
    shutil.copy(phantoms / "phantom_03_image.nrrd", tmp_path)
    segment(tmp_path / "phantom_03_image.nrrd")
    segment(scans, save_probabilities=True, output_format="nifti")
    older = (out / "P01/ct_seg.nii.gz").stat().st_ino
    (scans / "P02/ct.nrrd").write_text("damaged")
    with pytest.raises(InputError, match="cannot be read"):
        segment(scans, run_dir=retrained)
    assert {path.name for path in out.glob("P0*/*")} == {"ct_seg.nii.gz", "ct_seg.nrrd"}
    assert (out / "P01/ct_seg.nii.gz").stat().st_ino != older
    assert not any((out / "P02").iterdir())
    assert rows(out / "cases.csv")[0]["status"] == "outdated"

    (tmp_path / "data").mkdir()
    for file in phantoms.glob("phantom_03_*"):
        shutil.copy(file, tmp_path / "data")
    with pytest.raises(InputError, match="phantom_03 as outdated"):
        command(
            "evaluate", predictions=out, dataset_dir=tmp_path / "data", output_dir=tmp_path / "e"
        )
