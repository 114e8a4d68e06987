import os
import shutil

import numpy as np
import pytest
import tifffile
from PIL import Image

from oncoseg.bundles.nuclei.task import NucleiTask
from oncoseg.imaging.errors import InputError
from oncoseg.imaging.formats.micrographs import slides
from oncoseg.imaging.formats.micrographs.frames import list_frames
from oncoseg.imaging.formats.micrographs.images import read_image
from oncoseg.imaging.formats.micrographs.slides import Slide
from oncoseg.imaging.formats.planes import Frame, Planes
from oncoseg.imaging.label_mapping import LabelMapping
from oncoseg.pipeline.cohort.files import list_files
from oncoseg.pipeline.cohort.fingerprints import read_case
from oncoseg.pipeline.cohort.layouts import find_cases

LEICA = "leica/LeicaLASX_wavelength-sweep_example.lif"
SAMPLES = {
    "nikon/example-multichannel.nd2": (
        (256, 256),
        0.32339,
        ("Mono", "DAPI", "FITC BP", "TRITC BP"),
        0,
    ),
    "nikon/example-timelapse.nd2": ((64, 64), 0.325, ("GFP 488 nm",), 53),
    "nikon/example-zstack.nd2": ((128, 128), 0.32339, ("FITC BP",), 0),
    "zeiss/nuc_small.czi": ((320, 240), 0.45715, ("AF568",), 0),
    "zeiss/WellD6_S1.czi": ((544, 440), 0.1, ("AF488",), 0),
    LEICA: ((64, 64), 0.104814, tuple(f"{nm} nm" for nm in range(550, 741, 10)), 4),
    "dicom/sm_image.dcm": ((50, 50), 0.499, ("red", "green", "blue"), 0),
}
MOVIE = np.random.default_rng(0).integers(0, 4000, (3, 2, 2, 20, 30), np.uint16)  # TZCYX


@pytest.mark.parametrize("name", SAMPLES)
def test_each_sample_has_its_size_pixel_size_channels_and_frames(real_data, tmp_path, name):
    (shape, size, channels, count), path = SAMPLES[name], real_data / "microscopes" / name
    frames = [*list_frames(path)]
    chosen = Planes(path, "1", "max", next(iter(frames), Frame()))
    image = read_image(chosen)
    assert (image.shape, image.channel_names, len(frames)) == (shape, channels, count)
    assert image.pixel_size_um == pytest.approx((size, size), rel=1e-4)
    part = read_image(Planes(path, "1", "max", chosen.frame._replace(bounds=(3, 5, 40, 30))))
    np.testing.assert_array_equal(part.channels, image.channels[5:30, 3:40])

    (tmp_path / path.name).write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match="cannot be read"):
        read_image(Planes(tmp_path / path.name, "1", "max", chosen.frame))


def test_the_pixels_are_those_of_each_library(real_data):
    import czifile
    import liffile
    import nd2

    folder = real_data / "microscopes"
    movie, colours, stack = (
        folder / f"nikon/example-{n}.nd2" for n in ("timelapse", "multichannel", "zstack")
    )
    sweep = liffile.imread(folder / LEICA, image=2)  # Time, wavelength and depth.
    for chosen, expected in (
        (Planes(movie, frame=Frame(time=7)), nd2.imread(movie)[6]),
        (Planes(colours, "dapi"), nd2.imread(colours)[1]),
        (Planes(stack, plane="max"), nd2.imread(stack).max(axis=0)),
        (Planes(folder / "zeiss/nuc_small.czi"), czifile.imread(folder / "zeiss/nuc_small.czi")),
        (Planes(folder / LEICA, "560 nm", 4, Frame(3, 2)), sweep[1, 2, 3]),
    ):
        np.testing.assert_array_equal(read_image(chosen).voxels.T, expected)
    assert [*list_frames(movie).values()][2] == {"time": "1.00032 s"}
    assert [*list_frames(folder / LEICA).values()][-1] == {
        "position": "x_y_z_t_lambdaEmi",
        "time": "80.91 s",
    }


def test_the_levels_of_a_dicom_slide_are_one_case(real_data, tmp_path):
    (tmp_path / "S1").mkdir()
    for name in "ab":
        shutil.copy(real_data / "microscopes/dicom/sm_image.dcm", tmp_path / f"S1/{name}.dcm")
    shutil.copy(next((real_data / "formats/dicom").rglob("*.dcm")), tmp_path / "ct.dcm")
    found = list_files(tmp_path, NucleiTask.formats.suffixes)
    assert [file.short_name for file in found.files] == ["S1"]
    assert [file.path.name for file in found.unread] == ["ct.dcm"]
    slide = Slide(None, Planes(tmp_path / "S1/a.dcm"))
    before = slide.file_states()
    os.utime(tmp_path / "S1/b.dcm", (0, 0))
    assert slide.file_states() != before


def test_a_part_of_a_real_slide_is_that_of_the_whole(real_data):
    path = real_data / "formats/microscopy/cmu_small_region.svs"
    part = read_image(Planes(path, frame=Frame(bounds=(700, 1000, 1300, 1500))))
    np.testing.assert_array_equal(part.colours, read_image(path).colours[1000:1500, 700:1300])


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "metadata": {"axes": "TZCYX", "finterval": 90, "tunit": "min"}},
        {"imagej": True, "truncate": True, "metadata": {"axes": "TZCYX", "finterval": 5400}},
        {"ome": True, "compression": "zlib", "metadata": {"axes": "TZCYX", "TimeIncrement": 5400}},
    ],
)
def test_a_plane_is_of_depth_alone(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "a.tif", MOVIE, **options)
    frames = list_frames(path)
    assert [own["time"] for own in frames.values()] == ["0 h", "1.5 h", "3 h"]
    for frame, expected in zip(frames, MOVIE, strict=True):
        np.testing.assert_array_equal(
            read_image(Planes(path, "2", 1, frame)).voxels.T, expected[0, 1]
        )
        projected = read_image(Planes(path, "1", "max", frame))
        np.testing.assert_array_equal(projected.channels.T, expected.max(axis=0).swapaxes(1, 2))
    with pytest.raises(InputError, match="holds 3 times"):
        read_image(Planes(path, plane="max"))


def test_each_frame_gets_its_own_mask_and_all_are_one_specimen(tmp_path):
    movie, masks = MOVIE[:, 0, 0], np.zeros((3, 20, 30), np.uint8)
    for time, mask in enumerate(masks):
        mask[2 : 4 + time, 2:4] = 1
    for name in ("A", "B", "C"):
        tifffile.imwrite(tmp_path / f"{name}1.tif", movie, imagej=True, metadata={"axes": "TYX"})
    tifffile.imwrite(tmp_path / "A1_label.tif", masks, photometric="minisblack")
    Image.fromarray(masks[1]).save(tmp_path / "B1_t002_seg.png")
    Image.fromarray(masks[1]).save(tmp_path / "C1_label.png")
    cases = {case.name: case for case in find_cases(tmp_path, NucleiTask())}
    assert len({cases[f"A1_t00{time}"].patient for time in (1, 2, 3)}) == 1
    assert cases["B1_t001"].left_out == "no mask"
    for name, time in (("A1_t001", 0), ("A1_t003", 2), ("B1_t002", 1)):
        truth = read_case(cases[name], NucleiTask(), LabelMapping())[2]
        np.testing.assert_array_equal(truth.voxels.T, masks[time])
    with pytest.raises(InputError, match=r"as in C1_t002_label\.png"):
        read_case(cases["C1_t002"], NucleiTask(), LabelMapping())


@pytest.mark.parametrize("name", ["a.tif", "a.ndpi"])
def test_both_readers_give_a_box_of_any_level(tmp_path, monkeypatch, name):
    """OpenSlide goes by the content, which here is a plain pyramid."""
    monkeypatch.setattr(slides, "MAX_TILED_PIXELS_WHOLE", 0)
    pixels = np.random.default_rng(0).integers(0, 255, (256, 384, 3), np.uint8)
    with tifffile.TiffWriter(tmp_path / name) as file:
        for step in (1, 2, 4):
            file.write(
                pixels[::step, ::step], tile=(32, 32), subfiletype=int(step > 1), metadata=None
            )
    with slides.open_slide(tmp_path / name) as slide:
        assert [slide.level_for(scale) for scale in (1, 0.7, 0.55, 0.25, 0.1)] == [0, 0, 1, 2, 2]
        part = slide.read(np.s_[20:90, 10:60], 2)
    np.testing.assert_array_equal(part.colours, pixels[::4, ::4][10:60, 20:90])
