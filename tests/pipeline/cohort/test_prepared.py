from dataclasses import replace

import h5py
import pytest
import torch
from scans import CT3D, TINY, command, save, save_pair, small_pair

from oncoseg.imaging.errors import InputError
from oncoseg.imaging.formats.scan_formats import ScanFormats
from oncoseg.imaging.label_mapping import LabelMapping
from oncoseg.pipeline.cohort import stamps
from oncoseg.pipeline.cohort.cases import Case
from oncoseg.pipeline.cohort.fingerprints import fingerprint_cases
from oncoseg.pipeline.cohort.layouts import find_cases
from oncoseg.pipeline.cohort.prepared import PreparedCases
from oncoseg.pipeline.config import components
from oncoseg.pipeline.config.config import Config


def prepare(data, cache, **overrides):
    config = Config([CT3D / "train.json"], overrides)
    case = find_cases(data, config.task)[0]
    (case,), mapping = fingerprint_cases(
        [replace(case, split="train")], config.task, LabelMapping()
    )
    prepared = PreparedCases(cache, config.recipe(), mapping, {"1": [1]})
    prepared.prepare([case])
    return prepared, case


def test_it_is_known_by_content_and_recipe_not_by_path(small_set, tmp_path):
    def file(data, **overrides):
        prepared, case = prepare(data, tmp_path / "cache", **overrides)
        return prepared.path(case), prepared.path(case).stat().st_mtime_ns

    first = file(small_set)
    moved = small_set.rename(tmp_path / "moved")
    assert file(moved) == first
    assert file(moved, hu_range=[-100, 100])[0] != first[0]
    save_pair(moved, "P00", seed=99)
    assert file(moved)[0] != first[0]


def test_a_cuboid_reads_only_itself(small_set, tmp_path, monkeypatch):
    prepared, case = prepare(small_set, tmp_path / "cache")
    data = prepared[case]
    reads, original = [], h5py.Dataset.__getitem__
    monkeypatch.setattr(
        h5py.Dataset, "__getitem__", lambda *a: reads.append(original(*a)) or reads[-1]
    )
    cuboid = components.build({"component": "GridCuboidsd", "size": [4, 6, 8]}).cut(data, (2, 3, 4))
    assert [read.size for read in reads] == [4 * 6 * 8] * 2
    scan = components.build({"component": "LoadScand"})({"image": case.image})["image"]
    torch.testing.assert_close(
        cuboid["image"] * 6000 - 1000, scan.as_tensor()[:, 2:6, 3:9, 4:12].float(), atol=0.4, rtol=0
    )


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda b: b[:-999], lambda b: b[:-999] + b"\1" + b[-998:]]
)
def test_a_damaged_file_is_rebuilt(small_set, tmp_path, damage):
    prepared, case = prepare(small_set, tmp_path / "cache")
    whole = prepared.path(case).read_bytes()
    prepared.path(case).write_bytes(damage(whole))
    prepared.prepare([case])
    assert prepared.path(case).read_bytes() == whole
    assert prepared[case]["label"][:].sum() == 257


def test_unchanged_files_are_not_read_again(small_set, tmp_path, monkeypatch, on_torch):
    monkeypatch.setattr(stamps, "_COARSEST_CLOCK_SECONDS", 0)
    reads, read = [], ScanFormats.read_image
    monkeypatch.setattr(
        ScanFormats, "read_image", lambda _, path: reads.append(path.name) or read(path)
    )
    run, out = tmp_path / "run", tmp_path / "out"

    def read_by_both():
        reads.clear()
        command("train", dataset_dir=small_set, run_dir=run, max_epochs=1, **TINY)
        command("inference", run_dir=run, input=small_set, output_dir=out)
        return [*reads]

    assert len(set(read_by_both())) == 5
    assert read_by_both() == []
    save(small_set / "P02_image.nrrd", small_pair(2)[0], orientation="RAI")
    assert read_by_both() == ["P02_image.nrrd"] * 2
    save(small_set / "P03_label.nrrd", small_pair(4)[1])
    with pytest.raises(InputError, match="other data"):
        read_by_both()


@pytest.mark.parametrize(
    ("name", "is_known"), [("a.nrrd", 1), ("a.mha", 1), ("a.nhdr", 0), ("a.mhd", 0)]
)
def test_a_fresh_file_or_a_header_alone_has_no_stamp(tmp_path, monkeypatch, name, is_known):
    case = Case("a", save(tmp_path / name, small_pair(0)[0]))
    assert stamps.stamp_of(case) is None
    monkeypatch.setattr(stamps, "_COARSEST_CLOCK_SECONDS", 0)
    assert bool(stamps.stamp_of(case)) == is_known
