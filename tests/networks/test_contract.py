"""What every network must do."""

import pytest
import torch

from oncoseg.networks import LeanUNet, PublishedUNet, TverskyCrossEntropyLoss, lean_unet

NETWORKS = {
    "lean": lambda: LeanUNet(out_channels=2, channels=(8, 8, 16)),
    "thick slices": lambda: LeanUNet(out_channels=2, channels=(8, 8, 16), spacing=(1, 1, 5)),
    "published": lambda: PublishedUNet(out_channels=2, channels=(8, 8, 16)),
    "cascade": lambda: lean_unet(
        out_channels=2,
        channels=(8, 8, 16),
        spacing=(1, 1, 3),
        windows=[[-140, 160], [-1000, 0]],
        hu_range=(-1000, 5000),
        contrast_mm=20,
        coarse_pooling=(2, 2, 1),
    ),
}


@pytest.fixture(params=NETWORKS)
def make(request):
    torch.manual_seed(0)
    return NETWORKS[request.param]


def sample(network):
    sides = (multiple * n for multiple, n in zip(network.size_multiple, (3, 2, 5), strict=True))
    return torch.rand(2, 1, *sides) * 0.05 + 0.14


def test_every_weight_gets_a_gradient(make):
    network = make()
    image = sample(network)
    TverskyCrossEntropyLoss()(
        network(image), (image > 0.18).float().repeat(1, 2, 1, 1, 1)
    ).backward()
    assert all(
        weight.grad is not None and weight.grad.isfinite().all() for weight in network.parameters()
    )


def test_the_state_dict_restores_it(make):
    first, second = make().eval(), make().eval()
    second.load_state_dict(first.state_dict())
    image = sample(first)
    assert first(image).shape == (2, 2, *image.shape[2:])
    torch.testing.assert_close(first(image), second(image))
