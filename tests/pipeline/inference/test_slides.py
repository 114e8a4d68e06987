import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import shapely
import tifffile
from scans import command, rows

from benchmarks.derived_slides import PIXEL_UM, TILE, write_slide
from oncoseg import api
from oncoseg.imaging.errors import InputError
from oncoseg.imaging.formats.micrographs import slides
from oncoseg.pipeline.config.task import Blocks
from oncoseg.pipeline.inference import segmenters, slide_blocks
from oncoseg.pipeline.inference.model import TrainedModel
from oncoseg.pipeline.planning import microscopy

GLASS, PINK, PURPLE = (245,) * 3, (235, 170, 205), (85, 50, 135)
CENTRES = [(x, y) for x in range(131, 900, 77) for y in range(140, 900, 83)]
RADIUS = 14


def piece(radius=RADIUS, centres=CENTRES):
    pixels = np.full((TILE, TILE, 3), GLASS, np.uint8)
    cv2.rectangle(pixels, (64, 64), (959, 959), PINK, -1)
    for centre in centres:
        cv2.circle(pixels, centre, radius, PURPLE, -1, cv2.LINE_AA)
    noise = np.random.default_rng(0).normal(0, 6, (TILE, TILE, 1)) * (pixels[..., 1:2] < 240)
    return cv2.GaussianBlur((pixels + noise).clip(0, 255).astype(np.uint8), (0, 0), 0.8)


def feature(geometry, kind=None):
    properties = {"objectType": "annotation"} | ({"classification": {"name": kind}} if kind else {})
    return {
        "type": "Feature",
        "geometry": shapely.geometry.mapping(geometry),
        "properties": properties,
    }


def save_features(path, features):
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def centres_in(folder):
    found = rows(folder / "measurements.csv")
    return np.array([(float(row["centre_x_px"]), float(row["centre_y_px"])) for row in found])


@pytest.fixture
def slide(tmp_path, monkeypatch):
    """A small one that is streamed all the same, in blocks that cut many nuclei."""
    monkeypatch.setattr(slides, "MAX_TILED_PIXELS_WHOLE", 2**20)
    small = Blocks((448, 448), (64, 64))
    monkeypatch.setattr(microscopy.MicroscopyPlanner, "blocks", lambda *_: small)
    monkeypatch.setattr(segmenters, "sample_side", lambda _: 256)
    write_slide(path := tmp_path / "in/A.ome.tif", piece(), (3 * TILE, TILE), {(1, 0)})
    return path


def segment(slide, **options):
    places = {"input": slide, "output_dir": slide.parents[1] / "out"}
    command("inference", bundle="nuclei", run_dir="builtin", **places | options)
    return places["output_dir"]


def test_a_slide_of_the_usual_size_gives_the_counts_of_its_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(
        microscopy.MicroscopyPlanner, "blocks", lambda *_: Blocks((1088,) * 2, (64, 64))
    )
    places = {(0, 0), (40, 31), (77, 57)}
    write_slide(path := tmp_path / "in/A.ome.tif", piece(), (80_000, 60_000), places)
    out = segment(path, scale=1)
    (case,) = rows(out / "cases.csv")
    assert int(case["objects"]) == len(places) * len(CENTRES)
    area = len(places) * (896 * PIXEL_UM / 1000) ** 2
    assert float(case["tissue_mm2"]) == pytest.approx(area, rel=0.08)
    assert float(case["objects_per_mm2"]) == pytest.approx(int(case["objects"]) / area, rel=0.08)
    with tifffile.TiffFile(out / "A_seg.ome.tif") as mask:
        assert mask.series[0].shape == (60_000, 80_000)
        assert max(mask.series[0].levels[-1].shape) <= 512


def test_every_file_holds_each_nucleus_whole_and_once(slide):
    out = segment(slide)
    table, expected = rows(out / "measurements.csv"), np.add(CENTRES, (TILE + 0.5, 0.5))
    distances = np.linalg.norm(centres_in(out)[:, None] - expected, axis=2)
    assert distances.shape == (len(CENTRES),) * 2
    assert distances.min(axis=0).max() < 1.5
    areas = [int(row["area_px"]) for row in table]
    assert areas == pytest.approx([np.pi * RADIUS**2] * len(areas), rel=0.3)
    assert [float(row["mean_intensity_blue"]) for row in table] == pytest.approx(
        [140] * len(areas), abs=12
    )

    features = json.loads((out / "A_outlines.geojson").read_text())["features"]
    shapes = [shapely.geometry.shape(own["geometry"]) for own in features]
    assert all(shape.is_valid for shape in shapes)
    assert [shape.area for shape in shapes] == areas
    measured = features[0]["properties"]["measurements"]
    assert measured["mean_haematoxylin"] == pytest.approx(float(table[0]["mean_haematoxylin"]))
    mask = tifffile.imread(out / "A_seg.ome.tif")
    assert np.count_nonzero(mask == 255) == sum(areas)
    assert mask[*expected.astype(int).T[::-1]].all()
    np.testing.assert_array_equal(tifffile.imread(out / "A_seg.ome.tif", level=1), mask[1::2, 1::2])
    assert "Objects per mm²" in (out / "report.html").read_text(encoding="utf-8")


def test_a_coarser_level_gives_sizes_in_the_finest_ones_pixels(slide, monkeypatch):
    centres, levels, read = [(250, 250), (700, 300), (500, 750)], set(), slides.Slide.read
    write_slide(slide, piece(56, centres), (3 * TILE, TILE), {(1, 0)})
    monkeypatch.setattr(
        slides.Slide, "read", lambda own, box, level: levels.add(level) or read(own, box, level)
    )
    monkeypatch.setattr(
        "oncoseg.imaging.measurements.survey.Survey.richest_part", lambda own, _: own.mosaic(1)
    )
    monkeypatch.setattr("oncoseg.imaging.measurements.stains._OVERVIEW_SIDE", 768)
    out = segment(slide, scale=0.25)
    assert levels == {1}
    np.testing.assert_allclose(
        sorted(centres_in(out).tolist()), np.add(sorted(centres), (TILE, 0)), atol=4
    )
    table = rows(out / "measurements.csv")
    assert float(table[0]["equivalent_diameter_um"]) == pytest.approx(112 * PIXEL_UM, rel=0.12)
    assert np.count_nonzero(tifffile.imread(out / "A_seg.ome.tif")) == sum(
        int(r["area_px"]) for r in table
    )


def test_a_stopped_run_goes_on_and_an_edit_is_kept(slide, monkeypatch):
    calls, block = [], TrainedModel.segment_block

    def counted(*arguments):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return block(*arguments)

    monkeypatch.setattr(TrainedModel, "segment_block", counted)
    with pytest.raises(KeyboardInterrupt):
        segment(slide)
    out = segment(slide)
    assert len(calls) == 4 * 3 + 1  # The other 12 blocks are glass.
    assert len(centres_in(out)) == len(CENTRES)
    assert not [*out.glob(".oncoseg/slides/*")]
    table = (out / "measurements.csv").read_bytes()
    segment(slide)
    assert (len(calls), (out / "measurements.csv").read_bytes()) == (13, table)

    edited = save_features(
        out / "A_outlines.geojson", [feature(shapely.box(0, 0, 9, 9))]
    ).read_bytes()
    with pytest.raises(InputError, match=r"A_outlines\.geojson was edited"):
        segment(slide)
    assert (out / "A_outlines.geojson").read_bytes() == edited


@pytest.mark.parametrize("is_streamed", [True, False])
def test_a_region_keeps_the_nuclei_that_are_centred_in_it(
    slide, tmp_path, monkeypatch, is_streamed
):
    if not is_streamed:
        tifffile.imwrite(slide, np.pad(piece()[:448, :448], ((0, 0), (TILE, 0), (0, 0)), "edge"))
    area, hole = (
        shapely.box(TILE + 100, 100, TILE + 370, 400),
        shapely.box(TILE, 0, TILE + 160, 180),
    )
    region = save_features(tmp_path / "r.geojson", [feature(area), feature(hole, "Ignore*")])
    out = segment(slide, region=region, pixel_size_um=PIXEL_UM)
    inside = shapely.contains_xy(area - hole, *np.add(CENTRES, (TILE, 0)).T)
    assert len(centres_in(out)) == inside.sum() == 15
    assert min(int(row["area_px"]) for row in rows(out / "measurements.csv")) > 2.4 * RADIUS**2
    tissue = float(rows(out / "cases.csv")[0]["tissue_mm2"])
    assert tissue == pytest.approx((area - hole).area * PIXEL_UM**2 / 1e6, rel=0.1)


def test_an_object_is_followed_out_of_the_region_through_any_number_of_blocks(
    slide, tmp_path, monkeypatch
):
    ring = shapely.Point(1500, 500).buffer(450) - shapely.Point(1500, 500).buffer(400)
    save_features(slide.with_name("A.geojson"), [feature(ring), feature(shapely.box(9, 9, 30, 30))])
    region = save_features(tmp_path / "r.geojson", [feature(shapely.box(1490, 490, 1930, 510))])
    monkeypatch.setattr(segmenters, "_BLOCKS_OF_MASKS", Blocks((192, 192), (32, 32)))
    plan, find = segmenters.GivenMasks.plan_slide, slide_blocks.Survey.of
    monkeypatch.setattr(
        segmenters.GivenMasks, "plan_slide", lambda *own: plan(*own)._replace(skips_glass=True)
    )
    from oncoseg.pipeline.inference.regions import read_drawn_region

    monkeypatch.setattr(
        slide_blocks.Survey, "of", lambda own, _: find(own, read_drawn_region(region, own.shape))
    )
    (case,) = api.measure("colorectal", slide.parent, tmp_path / "out")
    assert (case["objects"], case["area_px"]) == (1, pytest.approx(ring.area, rel=0.005))


@pytest.mark.parametrize("ending", ["_outlines.geojson", "_seg.ome.tif"])
def test_its_own_results_are_measured_alike_but_are_no_truth(slide, tmp_path, ending):
    out = segment(slide)
    shutil.copy(out / f"A{ending}", slide.parent)
    api.measure("nuclei", slide.parent, tmp_path / "again")
    first, second = (
        sorted(
            [float(row[n]) for n in ("centre_x_px", "centre_y_px", "area_um2", "mean_eosin")]
            for row in rows(own / "measurements.csv")
        )
        for own in (out, tmp_path / "again")
    )
    np.testing.assert_allclose(first, second, rtol=1e-4)
    with pytest.raises(InputError, match="own unedited output"):
        api.evaluate("nuclei", out, slide.parent, tmp_path / "scores")


def test_training_and_evaluation_take_the_labelled_regions(slide, tmp_path, on_torch):
    nuclei = [shapely.Point(x + TILE + 0.5, y + 0.5).buffer(RADIUS + 1) for x, y in CENTRES]
    save_features(labels := slide.with_name("A.geojson"), [*map(feature, nuclei)])
    with pytest.raises(InputError, match=r"class Region\*"):
        api.evaluate("nuclei", tmp_path, slide.parent, tmp_path / "scores")

    areas = [
        shapely.Polygon(
            [(1110, 100), (1350, 100), (1350, 180), (1270, 180), (1270, 265), (1110, 265)]
        ),
        shapely.box(1500, 600, 1660, 760),
    ]
    labelled = [own for own in nuclei if shapely.union_all(areas).intersects(own)]
    save_features(labels, [*map(feature, labelled), *(feature(own, "Region*") for own in areas)])
    of_slide = api.evaluate("nuclei", segment(slide), slide.parent, tmp_path / "scores")
    of_model = api.load("builtin", task="nuclei").evaluate(slide.parent, tmp_path / "model")
    for summary in (of_slide, of_model):
        counts = summary["objects"]
        assert (counts["found"], counts["total"]) == (9, 9)
        assert counts["false_positives_per_image"]["mean"] == 0
        assert summary["dice"]["mean"] > 0.85
    assert [row["case"] for row in rows(tmp_path / "scores/metrics.csv")] == [
        "A_x1110_y100",
        "A_x1500_y600",
    ]

    for number, name in enumerate(("P1", "P2", "P3"), start=1):
        write_slide(tmp_path / f"set/{name}.ome.tif", piece() - number, (3 * TILE, TILE), {(1, 0)})
        shutil.copy(labels, tmp_path / f"set/{name}.geojson")
    brief = {"max_epochs": 1, "steps_per_epoch": 2, "patch_size": "64,64", "batch_size": 2}
    api.train(
        "nuclei",
        tmp_path / "set",
        run_dir=tmp_path / "run",
        init_from="builtin",
        tuning="null",
        **brief,
    )
    splits = {
        (Path(row["case"]).name[:2], row["split"]) for row in rows(tmp_path / "run/splits.csv")
    }
    assert len(splits) == len({split for _, split in splits}) == 3

    # Even a region that was drawn later is no test of a model that has learnt its slide.
    (name,) = (name for name, split in splits if split == "train")
    shutil.copy(tmp_path / f"set/{name}.ome.tif", slide)
    save_features(labels, [feature(shapely.box(1700, 100, 1800, 200), "Region*")])
    model = api.load(tmp_path / "run")
    command(
        "inference",
        bundle="nuclei",
        run_dir=tmp_path / "run",
        input=slide,
        output_dir=tmp_path / "own",
        scale=1,
    )
    with pytest.raises(InputError, match="No case is left"):
        api.evaluate("nuclei", tmp_path / "own", slide.parent, tmp_path / "learnt")
    with pytest.raises(InputError, match="No case is left"):
        model.evaluate(slide.parent, tmp_path / "learnt too")


def test_a_fluorescence_slide_without_a_pyramid_has_every_channels_mean(slide):
    dapi = np.zeros((TILE, 2 * TILE), np.uint16)
    for centre in CENTRES[:3]:
        cv2.circle(dapi, centre, RADIUS, 3000, -1)
    dapi = cv2.GaussianBlur(dapi, (0, 0), 1) + np.random.default_rng(0).integers(
        90, 110, dapi.shape, np.uint16
    )
    metadata = {"axes": "CYX", "Channel": {"Name": ["CD3", "DAPI", "CD8", "Ki67"]}}
    channels = np.stack([dapi * 0 + 7, dapi, dapi // 2, dapi * 0])
    tifffile.imwrite(slide, channels, tile=(256, 256), photometric="minisblack", metadata=metadata)
    table = rows(segment(slide, channel="DAPI") / "measurements.csv")
    assert [float(row["mean_intensity_CD3"]) for row in table] == pytest.approx([7] * 3)
    assert float(table[0]["mean_intensity_CD8"]) == pytest.approx(
        float(table[0]["mean_intensity"]) / 2, abs=1
    )
    assert "mean_haematoxylin" not in table[0]


def measured_in_blocks(slide, monkeypatch, image, mask, name="A_label.tif"):
    monkeypatch.setattr(segmenters, "_BLOCKS_OF_MASKS", Blocks((512, 512), (32, 32)))
    for path, pixels in ((slide, image), (slide.with_name(name), mask)):
        tifffile.imwrite(path, pixels, tile=(256, 256))
    api.measure("nuclei", slide.parent, out := slide.parents[1] / "out")
    return sorted(rows(out / "measurements.csv"), key=lambda row: float(row["centre_x_px"]))


@pytest.mark.parametrize(
    ("background", "first", "second", "areas"),
    [(0, 255, 255, [400, 900]), (1, 2, 2, [400, 900]), (2, 1, 1, [400, 900]), (0, 1, 255, [400])],
)
@pytest.mark.parametrize("name", ["A_label.tif", "A_seg.tif"])
def test_a_masks_values_mean_the_same_in_every_block(
    slide, monkeypatch, name, background, first, second, areas
):
    mask = np.full((TILE, 2 * TILE), background, np.uint8)
    mask[100:120, 100:120], mask[700:730, 1700:1730] = first, second
    table = measured_in_blocks(slide, monkeypatch, np.hstack([piece()] * 2), mask, name)
    assert [int(row["area_px"]) for row in table] == areas


def test_a_dark_block_has_the_white_of_its_slide(slide, monkeypatch):
    image, mask = np.full((TILE, 2 * TILE, 3), 4000, np.uint16), np.zeros((TILE, 2 * TILE), "u1")
    image[:, :600] = image[700:730, 1700:1730] = np.multiply(PURPLE, 12)
    mask[100:120, 100:120] = mask[700:730, 1700:1730] = 1
    dark, bright = measured_in_blocks(slide, monkeypatch, image, mask)
    assert float(dark["mean_haematoxylin"]) == pytest.approx(float(bright["mean_haematoxylin"]))


def test_a_coloured_speck_does_not_give_a_grey_slide_channels(slide, monkeypatch):
    monkeypatch.setattr("oncoseg.imaging.measurements.stains._OVERVIEW_SIDE", 256)
    image, mask = np.full((TILE, 2 * TILE, 3), 90, np.uint8), np.zeros((TILE, 2 * TILE), "u1")
    image[5, 5, 2] += 1
    mask[100:120, 100:120] = mask[700:730, 1700:1730] = 1
    table = measured_in_blocks(slide, monkeypatch, image, mask)
    assert [float(row["mean_intensity"]) for row in table] == [90, 90]
    assert "mean_intensity_red" not in table[0]
