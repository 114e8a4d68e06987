import torch

from oncoseg.networks.lean import level_strides
from oncoseg.networks.windows import HUWindows


def test_one_hu_still_shows_in_bfloat16():
    scaled = (torch.arange(-140.0, 160).reshape(1, 1, -1, 1, 1) + 1000) / 6000
    with torch.autocast("cpu", torch.bfloat16):
        windowed = HUWindows([(-140, 160)], (-1000, 5000))(scaled)
    assert len(windowed.bfloat16().unique()) == 300
    assert len(scaled.bfloat16().unique()) < 60


def test_thick_slices_are_halved_last():
    assert level_strides((1, 1, 5), 4) == [(2, 2, 1), (2, 2, 1), (2, 2, 2)]
