import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scans import ball
from torch import nn

from oncoseg.imaging import BACKGROUND_LOGIT
from oncoseg.networks.cascade import Cascade
from oncoseg.pipeline.inference.tiling import TiledInferer, fit_windows

shapes = st.tuples(*[st.integers(1, 50)] * 3)


class Pointwise(nn.Module):
    size_multiple = (4, 4, 2)

    def __init__(self, offset=0.0):
        super().__init__()
        self.offset = offset
        self.voxels = 0

    def forward(self, windows):
        assert all(n % m == 0 for n, m in zip(windows.shape[2:], self.size_multiple, strict=True))
        self.voxels += windows.numel()
        return windows * 10 + self.offset


@given(st.integers(1, 2000), st.integers(1, 200), st.integers(0, 40), st.sampled_from([1, 4, 16]))
def test_windows_cover_the_length_and_fit_the_network(length, largest, overlap, multiple):
    size, step, count = fit_windows(length, largest, overlap, multiple)
    assert size % multiple == 0
    assert 0 < step <= size <= max(largest, multiple)
    assert size + step * (count - 1) >= length


@given(shapes, st.tuples(*[st.integers(8, 32)] * 3), st.integers(0, 8), st.booleans())
def test_any_size_is_reassembled_exactly(shape, roi_size, overlap, flips):
    image = torch.rand(1, 1, *shape, generator=torch.Generator().manual_seed(0))
    inferer = TiledInferer(roi_size=roi_size, overlap=[overlap] * 3, flips=flips)
    torch.testing.assert_close(inferer(image, Pointwise()), image * 10, atol=1e-4, rtol=0)


@given(st.integers(0, 1000))
def test_skipping_never_touches_the_region(seed):
    region = np.random.default_rng(seed).random((7, 9, 3)) < 0.02
    image = torch.rand(1, 1, 140, 180, 60, generator=torch.Generator().manual_seed(0))
    network = Pointwise()
    logits = TiledInferer(roi_size=(64, 64, 64), overlap=(8, 8, 8))(image, network, region=region)
    inside = torch.from_numpy(np.kron(region, np.ones((20, 20, 20), bool)))
    torch.testing.assert_close(logits[0, 0][inside], image[0, 0][inside] * 10, atol=1e-4, rtol=0)


def test_air_costs_no_work():
    region = np.eye(8, dtype=bool)[..., None]
    network, image = Pointwise(), torch.ones(1, 1, 512, 512, 64)
    logits = TiledInferer(roi_size=(64, 64, 64), overlap=(0, 0, 0), margin=0)(
        image, network, region=region
    )
    assert network.voxels == image.numel() / 8
    assert logits[0, 0, 0, -1, 0] == pytest.approx(BACKGROUND_LOGIT)


@pytest.mark.parametrize("centres", [[], [(10, 10, 5)], [(0, 0, 0), (40, 50, 20), (95, 90, 31)]])
@pytest.mark.parametrize(("side", "fixed"), [(64, False), (20, True)])
def test_two_stages_equal_the_plain_cascade_at_a_fraction_of_the_work(centres, side, fixed):
    shape = (96, 96, 32)
    image = torch.zeros(1, 1, *shape)
    for centre in centres:
        image[0, 0] += torch.from_numpy(ball(shape, centre, 2))
    cascade = Cascade(Pointwise(-4), Pointwise(-5), pooling=(2, 2, 1), out_channels=1).eval()
    expected, cascade.fine.voxels = cascade(image), 0
    logits = TiledInferer(roi_size=[side] * 3, overlap=(8, 8, 8), fixed=fixed)(image, cascade)
    torch.testing.assert_close(logits, expected)
    assert torch.equal(logits > 0, image > 0)
    assert cascade.fine.voxels < 0.1 * image.numel()


@given(st.tuples(*[st.integers(17, 60)] * 3))
def test_fixed_windows_never_show_the_network_padding(shape):
    network, lowest = Pointwise(), []
    network.register_forward_pre_hook(lambda _, windows: lowest.append(windows[0].min()))
    inferer = TiledInferer(roi_size=(16, 16, 16), overlap=(8, 8, 8), fixed=True)
    inferer(torch.ones(1, 1, *shape), network)
    assert min(lowest) == 1


@given(st.integers(1, 200), st.integers(1, 200), st.sampled_from([48, 64, 100]))
def test_stitched_windows_equal_one_whole_window(width, height, side):
    torch.manual_seed(0)
    network, image = torch.nn.Conv2d(3, 2, 9, padding=4), torch.rand(1, 3, width, height)
    with torch.no_grad():
        tiled, whole = (
            TiledInferer(roi_size=[size] * 2, overlap=[16, 16], blend=False)(image, network)
            for size in (side, 256)
        )
    torch.testing.assert_close(tiled[..., :-4, :-4], whole[..., :-4, :-4])
    assert tiled.shape == (1, 2, width, height)
    assert tiled.min() > -5
