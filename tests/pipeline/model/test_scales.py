import cv2
import numpy as np
import pytest

from oncoseg.bundles.colorectal.task import ColorectalTask
from oncoseg.imaging.measurements.scales import grain, sample_box
from oncoseg.pipeline.model.scales import find_scale
from oncoseg.pipeline.synthetic.tiles import make_tile

TILE = make_tile(np.random.default_rng(3))[0]


def as_image(pixels, spacing=None):
    return ColorectalTask.formats.from_memory(pixels, spacing, None)


@pytest.mark.parametrize(("size", "scale"), [(0.25, 0.25), (0.52, 0.5), (1, 1), (None, None)])
def test_the_pixel_size_decides_where_both_have_one(size, scale):
    recipe = {"scale": 0.5, "model_pixel_um": 0.5}
    assert find_scale(recipe, as_image(TILE, size and (size, size)), None) == scale


@pytest.mark.parametrize("factor", [1, 2.5, 4])
def test_the_grain_shows_the_magnification(factor):
    enlarged = cv2.resize(TILE, None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC)
    scale = find_scale({"scale": 1.0, "grain_px": grain(TILE)}, as_image(enlarged), None)
    assert scale * factor == pytest.approx(1, abs=0.2 * (factor > 1))


@pytest.mark.parametrize(("diameter", "wanted"), [(20, 20), (8, 15.4), (100, 36), (300, 36)])
def test_objects_are_brought_into_the_range_even_if_they_are_first_missed(diameter, wanted):
    def areas_at(scale):
        return np.full(9 * (diameter * scale < 150), np.pi / 4 * diameter**2)

    def sureness_at(scale):
        return (0.1, 0.8) if diameter * scale < 110 else (0, 0)

    recipe, image = {"scale": 1.0, "object_diameters": [11, 48]}, np.zeros((900, 900), np.uint8)
    assert find_scale(recipe, as_image(image), areas_at, sureness_at) * diameter == pytest.approx(
        wanted, 0.05
    )


@pytest.mark.parametrize("noise", [0, 25])
@pytest.mark.parametrize(("radius", "is_shrunk"), [(3, False), (24, True)])
def test_crowded_nuclei_in_stained_tissue_are_not_shrunk_into_one(radius, is_shrunk, noise):
    pixels = np.full((384, 384, 3), (235, 170, 205), np.uint8)
    for centre in np.argwhere(np.ones((40, 40))) * 4 * radius:
        cv2.circle(pixels, centre.tolist(), radius, (85, 50, 135), -1, cv2.LINE_AA)
    grains = np.random.default_rng(0).normal(0, noise, (384, 384, 1))
    pixels = (pixels + grains).clip(0, 255).astype(np.uint8)
    recipe, clumps = {"scale": 1.0, "object_diameters": [11, 48]}, np.full(3, 9000)
    assert (find_scale(recipe, as_image(pixels), lambda _: clumps) < 0.5) == is_shrunk


def test_an_empty_image_keeps_the_usual_scale():
    recipe = {"scale": 0.8, "object_diameters": [11, 48]}
    assert find_scale(recipe, as_image(np.zeros((900, 900), np.uint8)), lambda _: []) == 0.8


def test_the_sample_of_a_slide_is_tissue():
    slide = np.full((3000, 4000, 3), 240, np.uint8)
    slide[2000:2896, 300:1196] = np.tile(TILE, (4, 4, 1))
    assert (slide[*sample_box(slide, 512)[::-1]] != 240).mean() > 0.9


@pytest.mark.parametrize(("found_up_to", "scale"), [(130, 0.18), (55, 0.12)])
def test_a_huge_object_is_outlined_more_finely_only_if_it_is_still_found(found_up_to, scale):
    def areas_at(own):
        return np.array([np.pi / 4 * 400**2] if 400 * own < found_up_to else [200, 150])

    recipe = {"scale": 1.0, "object_diameters": [12, 120], "smallest_side": 125}
    assert find_scale(recipe, as_image(np.zeros((1100, 1100), np.uint8)), areas_at) == scale
