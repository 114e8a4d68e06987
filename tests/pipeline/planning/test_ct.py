import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scans import CT3D

from oncoseg.imaging.measurements.interface import Fingerprint
from oncoseg.pipeline.config import components
from oncoseg.pipeline.config.config import Config


def planned(
    volume_ml, hu=(40,), thicknesses=(3,), device="cpu", minutes=15, pixel=0.98, **overrides
):
    lesions = [{"label": "1", "volume_ml": volume_ml, "hu": value} for value in hu]
    cases = [
        Fingerprint(shape=(512, 512, 99), spacing=(pixel, pixel, thickness), objects=lesions)
        for thickness in thicknesses
    ]
    config = Config([CT3D / "train.json"], overrides)
    choices = config.task.planner.plan(cases, config.recipe(), torch.device(device), minutes)
    assert all(choice.reason for choice in choices.values())
    return config.recipe(
        {"label_count": 1} | {name: choice.value for name, choice in choices.items()}
    )


def test_a_large_tumour_gets_one_coarse_stage():
    recipe = planned(500)
    assert (recipe["spacing"], recipe["coarse_pooling"]) == ([5, 5, 5], [1, 1, 1])


def test_a_small_lesion_gets_fine_voxels_and_survives_the_coarse_stage():
    recipe = planned(1)
    assert max(recipe["spacing"][:2]) < 1.6
    assert recipe["coarse_pooling"] == [2, 2, 1]
    assert max(recipe["tuning"]["postprocessing"]["min_volume_ml"]) < 1


def test_a_stray_speck_does_not_set_the_size_filter():
    lesions = [{"label": "1", "volume_ml": volume, "hu": 40} for volume in (10, 0.002)]
    case = Fingerprint(shape=(512, 512, 99), spacing=(1, 1, 2), objects=lesions)
    config = Config([CT3D / "train.json"])
    choices = config.task.planner.plan([case], config.recipe(), torch.device("cpu"), 15)
    assert choices["volume_floors_ml"].value == [0, 4]


def test_mixed_thicknesses_share_the_thinner_one():
    assert planned(1, thicknesses=(3, 3, 5, 5, 5))["spacing"][2] == 3


@pytest.mark.parametrize("hu", [(40,), (-600,), (700,), (-650, -80, 50)])
def test_every_lesion_lies_inside_a_window(hu):
    windows = planned(5, hu)["windows"]
    assert all(any(low + 30 < value < high - 30 for low, high in windows) for value in hu)


def test_only_lesions_of_like_density_get_a_narrow_window():
    assert planned(200, (20, 20, 45, 45))["windows"] == [[-140, 175], [-10, 90]]
    assert planned(200, (-100, -100, 45, 45))["windows"] == [[-230, 175]]


def test_a_gpu_gets_a_larger_network_and_the_user_the_last_word(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (80 * 2**30,) * 2)
    assert sum(planned(50, device="cuda")["channels"]) > sum(planned(50)["channels"])
    assert planned(50, spacing=[2, 2, 2])["cuboids"]["spacing"] == [2, 2, 2]


@given(
    st.floats(0.01, 3000),
    st.floats(0.3, 2),
    st.floats(0.5, 10),
    st.sampled_from([1, 60, 5000, None]),
)
def test_the_planned_cuboid_always_fits_the_planned_network(volume_ml, pixel, thickness, minutes):
    recipe = planned(volume_ml, thicknesses=(thickness,), pixel=pixel, minutes=minutes)
    multiples = components.build(recipe["network_def"]).size_multiple
    assert all(side % m == 0 for side, m in zip(recipe["cuboid_size"], multiples, strict=True))
    assert math.prod(recipe["cuboid_size"]) * recipe["batch_size"] < 8e6
