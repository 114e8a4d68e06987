import json

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image
from scans import ball, load, rows, save, save_segments
from skimage import color, data

from oncoseg import api
from oncoseg.imaging.errors import InputError
from oncoseg.imaging.measurements.stains import find_stain, stain_amounts

SHAPE = (30, 30, 16)
TUMOUR, NODE = ball(SHAPE, (9, 9, 8), 5), ball(SHAPE, (22, 22, 8), 3)
HAEMATOXYLIN, EOSIN, DAB = (0.651, 0.701, 0.29), (0.216, 0.801, 0.558), (0.269, 0.568, 0.778)


def disc(radius, centre=(40, 40)):
    return cv2.circle(np.zeros((80, 100), np.uint8), centre, radius, 1, -1)


def test_ct_masks_are_measured_converted_and_followed(tmp_path):
    folder, out = tmp_path / "in", tmp_path / "out"
    for name in "ABC":
        save(
            folder / f"{name}_image.nrrd",
            np.where(TUMOUR, 60, np.where(NODE, 30, -900)).astype(np.int16),
        )
    save(folder / "A_label.nii.gz", (TUMOUR + 2 * NODE).astype(np.uint8), orientation="RAI")
    save(folder / "B_label.nrrd", TUMOUR.astype(np.uint8))
    cases = api.measure("ct3d", folder, out, output_format="nifti")
    assert [(row["status"], row.get("objects")) for row in cases] == [
        ("ok", 2),
        ("ok", 1),
        ("skipped", None),
    ]
    first = rows(out / "measurements.csv")[0]
    assert (float(first["volume_ml"]), float(first["mean_hu"])) == pytest.approx(
        (TUMOUR.sum() * 0.012, 60)
    )
    np.testing.assert_array_equal(load(out / "A_seg.nii.gz"), TUMOUR + 2 * NODE)

    save(folder / "B_label.nrrd", NODE.astype(np.uint8))
    api.measure("ct3d", folder, out, output_format="nifti", labels="lesion=1+2")
    np.testing.assert_array_equal(load(out / "A_seg.nii.gz"), TUMOUR | NODE)
    np.testing.assert_array_equal(load(out / "B_seg.nii.gz"), NODE)

    save(out / "B_seg.nii.gz", TUMOUR.astype(np.uint8))
    with pytest.raises(InputError, match=r"B_seg\.nii\.gz was edited"):
        api.measure("ct3d", folder, out, output_format="nifti")
    np.testing.assert_array_equal(load(out / "B_seg.nii.gz"), TUMOUR)
    with pytest.raises(InputError, match="a second mask"):
        api.measure("ct3d", folder, folder)


def test_named_segments_keep_their_names(tmp_path):
    save(tmp_path / "in/A_image.nrrd", np.zeros(SHAPE, np.int16) - 100 * NODE.astype(np.int16))
    save_segments(tmp_path / "in/A_label.seg.nrrd", {"GTV": TUMOUR, "Node": NODE}, layered=True)
    api.measure("lesion", tmp_path / "in", tmp_path / "out")
    assert [row["label"] for row in rows(tmp_path / "out/measurements.csv")] == ["GTV", "Node"]


def test_every_channel_is_measured_by_its_name(tmp_path):
    numbers, names = disc(9) * 7 + disc(5, (80, 20)) * 3, ["DAPI", "GFP", "", "GFP2"]
    channels = (numbers * np.c_[[10, 20, 30, 40]][..., None]).astype(np.uint16)
    metadata = {"axes": "CYX", "Channel": {"Name": names}, "PhysicalSizeX": 2, "PhysicalSizeY": 2}
    tifffile.imwrite(tmp_path / "a.ome.tif", channels, photometric="minisblack", metadata=metadata)
    tifffile.imwrite(tmp_path / "a_masks.tif", numbers)
    (case,) = api.measure("nuclei", tmp_path, out := tmp_path / "out")
    assert (case["tissue_mm2"], case["objects_per_mm2"]) == pytest.approx((0.032, 62.5))
    row = rows(out / "measurements.csv")[1]
    columns = [f"mean_intensity{end}" for end in ("_DAPI", "_GFP", "_3", "_GFP2", "")]
    assert [float(row[name]) for name in ("object", *columns)] == [7, 70, 140, 210, 280, 175]
    features = json.loads((out / "a_outlines.geojson").read_text())["features"]
    assert features[1]["properties"]["measurements"]["mean_intensity_GFP"] == 140
    np.testing.assert_array_equal(tifffile.imread(out / "a_instances.tif"), numbers)

    for expected in (140, 70):  # A channel that is not the chosen one changes.
        tifffile.imwrite(
            tmp_path / "a.ome.tif", channels, photometric="minisblack", metadata=metadata
        )
        api.measure("nuclei", tmp_path, out, channel="DAPI")
        assert float(rows(out / "measurements.csv")[1]["mean_intensity_GFP"]) == expected
        channels[1] //= 2


@pytest.mark.parametrize(("name", "second"), [("eosin", EOSIN), ("dab", DAB)])
def test_stains_are_unmixed_and_glass_is_no_tissue(tmp_path, name, second):
    inside, tissue = disc(9), np.zeros((80, 100))
    tissue[:, :60] = 1
    density = inside[..., None] * 0.6 * np.array(HAEMATOXYLIN) + tissue[..., None] * 0.3 * np.array(
        second
    )
    Image.fromarray((255 * 10**-density).round().astype(np.uint8)).save(tmp_path / "a.png")
    Image.fromarray(inside * 255).save(tmp_path / "a_mask.png")
    stain = "he" if name == "eosin" else "auto"
    (case,) = api.measure("colorectal", tmp_path, tmp_path / "out", pixel_size_um=5, stain=stain)
    (row,) = rows(tmp_path / "out/measurements.csv")
    assert (float(row["mean_haematoxylin"]), float(row[f"mean_{name}"])) == pytest.approx(
        (0.6, 0.3), abs=0.01
    )
    assert case["tissue_mm2"] == pytest.approx(80 * 60 * 25e-6)


def test_all_three_stains_are_those_of_scikit_image():
    pixels = data.immunohistochemistry().reshape(-1, 3)[::7].clip(1)
    ours, theirs = stain_amounts(pixels, "all", 255), color.rgb2hed(pixels)
    np.testing.assert_allclose(ours.clip(0), theirs * 6, atol=0.01)
    assert find_stain(np.dstack([disc(9) * 200, disc(5) * 90, disc(20) * 40])) == "none"


def test_an_experiment_is_drawn_by_group_and_its_odd_wells_are_flagged(tmp_path):
    lines = ["Image;Label;Well;Time (h);Treatment;Dose (µM);Status;Pixel size (nm)"]
    radii = {"A1": (10, 12, 14, 16), "A2": (12, 14, 17, 19), "B1": (10, 10, 4, 4)}
    for well, own in radii.items():
        for day, radius in enumerate(own):
            name, mask = (
                f"{well}_{day}",
                disc(radius) + 2 * disc(3, (90, 9)) * (well == "A2") * (day == 1),
            )
            Image.fromarray(200 - 90 * mask).save(tmp_path / f"{name}.png")
            Image.fromarray(mask).save(tmp_path / f"{name}_m.png")
            arm = "=drug;2,5" if well == "B1" else "control;0"
            lines.append(
                f"{name}.png;{name}_m.png;{well};{24 * day + (well == 'A2') / 4};{arm};good;2000"
            )
    (tmp_path / "manifest.csv").write_text("\n".join(lines), encoding="utf-8")
    out = tmp_path / "out"
    cases = {row["case"]: row for row in api.measure("spheroid", tmp_path, out)}
    assert {name: row["flags"] for name, row in cases.items() if row["flags"]} == {
        "A2_1": "its well has 2 objects, which are summed",
        "B1_2": "its area jumps 0.16-fold from the time before",
    }
    assert cases["A1_0"]["area_um2"] == 4 * disc(10).sum()
    for table in ("cases", "measurements", "growth"):
        last = rows(out / f"{table}.csv")[-1]
        assert (last["Treatment"], last["Dose (µM)"], last["Status (manifest)"]) == (
            "'=drug",
            "2,5",
            "good",
        )
    last = [row for row in rows(out / "growth_by_group.csv") if row["Treatment"] == "control"][-1]
    growths = [
        (disc(own[-1]).sum() / disc(own[0]).sum()) ** 1.5 for own in (radii["A1"], radii["A2"])
    ]
    assert [
        float(last[name]) for name in ("wells", "time", "relative_size", "relative_size_sd")
    ] == pytest.approx([2, 72.125, np.mean(growths), np.std(growths, ddof=1)])

    api.measure("spheroid", tmp_path, out, group_by="status (manifest)")
    assert {row["wells"] for row in rows(out / "growth_by_group.csv")} == {"3"}
    with pytest.raises(InputError, match="--group_by plate is no column"):
        api.measure("spheroid", tmp_path, out, group_by="plate")


def test_a_time_lapse_gives_growth_curves_with_no_manifest(tmp_path, on_torch):
    radii = {"left": (12, 15, 18), "right": (20, 20, 19)}
    with tifffile.TiffWriter(path := tmp_path / "plate.ome.tif") as file:
        for name, own in radii.items():
            frames = [cv2.GaussianBlur(200 - 130 * disc(radius), (0, 0), 1) for radius in own]
            noise = np.random.default_rng(0).integers(0, 9, (3, 80, 100), np.uint8)
            metadata = {"axes": "TYX", "Name": name, "TimeIncrement": 7200}
            file.write(frames + noise, photometric="minisblack", metadata=metadata)
    model = api.load("builtin", task="spheroid")
    cases = model.segment_files(path, out := tmp_path / "out")
    assert [row["case"] for row in cases[2:4]] == ["plate_p01_t003", "plate_p02_t001"]
    growth = rows(out / "growth.csv")
    assert [(row["well"], float(row["time"])) for row in growth[:3]] == [
        ("plate left", t) for t in (0, 2, 4)
    ]
    areas = [disc(radius).sum() for own in radii.values() for radius in own]
    assert [float(row["area_px"]) for row in growth] == pytest.approx(areas, rel=0.15)
    assert model.segment(path, position=1, time=3).mask.sum() == cases[2]["area_px"]

    Image.fromarray(disc(17) * 255).save(out / "plate_p01_t003_seg.png")
    Image.fromarray(frames[0]).save(tmp_path / "other.png")
    model.segment_files(tmp_path / "other.png", out)
    assert float(rows(out / "growth.csv")[2]["area_px"]) == disc(17).sum()
