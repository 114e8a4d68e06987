import numpy as np
import pytest
from scans import command, image, rows, save

from oncoseg.imaging.errors import InputError
from oncoseg.imaging.formats.scans import read_scan
from oncoseg.imaging.image_source import ImageSource
from oncoseg.imaging.measurements.out_of_distribution import out_of_distribution, ranges_of
from oncoseg.imaging.measurements.scan_statistics import require_hounsfield_units, scan_statistics
from oncoseg.pipeline.synthetic.phantoms import make_phantom

SCAN, _, AFFINE = make_phantom(np.random.default_rng([5, 0]), 0)
SPACING = np.abs(np.diag(AFFINE)[:3])


def test_unfamiliar_scans_are_flagged_everywhere_and_still_segmented(trained, tmp_path, capsys):
    save(tmp_path / "in/alike.nrrd", SCAN, SPACING)
    save(tmp_path / "in/thick.nrrd", SCAN[..., ::4], SPACING * (1, 1, 4))
    save(tmp_path / "in/crop.nrrd", SCAN[30:80], SPACING)
    save(tmp_path / "in/bright.nrrd", SCAN + 150, SPACING)
    command("inference", run_dir=trained, input=tmp_path / "in", output_dir=tmp_path / "out")
    flags = {row["case"]: row["flags"] for row in rows(tmp_path / "out/cases.csv")}
    assert not flags["alike"]
    for case, trait in (("thick", "slice spacing"), ("crop", "width"), ("bright", "soft tissue")):
        assert trait in flags[case]
        assert (tmp_path / f"out/{case}_seg.nrrd").exists()
    for text in (capsys.readouterr().out, (tmp_path / "out/report.html").read_text()):
        assert "3 of 4 inputs are flagged" in text
        assert "slice spacing in mm is 12" in text


@pytest.mark.parametrize(
    "voxels",
    [
        (SCAN + 1024).clip(0),
        SCAN + 2048,
        ((SCAN.clip(-160, 240) + 160) / 400 * 255).astype(np.int16),
        (SCAN - SCAN.mean()) / SCAN.std(),
        (SCAN + 1100) * 300.0,
    ],
    ids=["no intercept", "offset", "8 bits", "z-scores", "PET"],
)
def test_what_cannot_be_hu_is_refused(voxels):
    scan = ImageSource(image(voxels), "a.nrrd")
    with pytest.raises(InputError, match=r"a\.nrrd cannot be CT in HU"):
        require_hounsfield_units(scan)


def test_odd_but_true_ct_is_not_refused():
    liver = np.random.default_rng(0).normal(90, 10, (20, 20, 20))
    for voxels in (liver, liver - 1090, np.where(SCAN < -900, -3024, SCAN), SCAN.clip(-160, 240)):
        assert require_hounsfield_units(ImageSource(image(voxels), "")) is None


def test_a_real_chest_is_unlike_sarcomas_and_further_sarcomas_are_not(real_data):
    def profiles(pattern):
        return [
            scan_statistics(read_scan(path)) for path in real_data.glob(f"{pattern}/*_image.nrrd")
        ]

    ranges = ranges_of(profiles("sarcoma/train"))
    assert out_of_distribution(profiles("chest")[0], ranges)
    assert [out_of_distribution(own, ranges) for own in profiles("sarcoma/test")] == [[]] * 10
