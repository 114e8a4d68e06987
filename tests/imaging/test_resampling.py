import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scans import ball, image
from scipy import ndimage
from torch.nn import functional

from oncoseg.imaging import resampling
from oncoseg.imaging.geometry import affine_of, voxels_of
from oncoseg.imaging.resampling import resample
from oncoseg.transforms.ct.resampling import ResampleScand

sizes = st.tuples(*[st.integers(1, 12)] * 3)


@given(sizes, sizes)
def test_enlarging_is_trilinear(shape, growth):
    voxels = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
    larger = np.add(shape, growth).tolist()
    expected = functional.interpolate(voxels[None], larger, mode="trilinear")[0]
    torch.testing.assert_close(resample(voxels, larger), expected)


@given(st.tuples(*[st.floats(0.6, 4)] * 3))
def test_an_object_keeps_its_place_and_volume(spacing):
    before = image(ball((40, 36, 30), (22, 15, 14), 8).astype(np.float32), (1, 1.2, 2))
    after = ResampleScand("image", spacing=spacing)({"image": before})["image"]
    places = [affine_of(v) @ [*ndimage.center_of_mass(voxels_of(v)), 1] for v in (before, after)]
    volumes = [voxels_of(v).sum() * np.linalg.det(affine_of(v)) for v in (before, after)]
    np.testing.assert_allclose(*places, atol=0.1)
    assert volumes[1] == pytest.approx(volumes[0], rel=0.02)


def test_shrinking_averages_the_noise_away():
    noise = torch.randn(1, 64, 64, 8, generator=torch.Generator().manual_seed(0))
    assert resample(noise, (16, 16, 8)).std() < 0.25


@pytest.mark.parametrize("new_shape", [(70, 40, 100), (150, 90, 11)])
def test_bands_of_weights_give_what_all_of_them_do(monkeypatch, new_shape):
    voxels = torch.rand(2, 90, 80, 70, generator=torch.Generator().manual_seed(0))
    banded = resampling.resample(voxels, new_shape)
    monkeypatch.setattr(resampling, "_BAND", 999)
    torch.testing.assert_close(banded, resampling.resample(voxels, new_shape))
