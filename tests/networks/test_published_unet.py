import pytest
import torch

from oncoseg.networks import PublishedUNet


def test_it_has_the_papers_size():
    weights = sum(weight.numel() for weight in PublishedUNet().parameters())
    assert weights / 1e6 == pytest.approx(22.6, abs=0.05)


def test_centring_on_water_does_not_change_the_function():
    centred, as_published = (
        PublishedUNet(channels=(4, 8), hu_range=r) for r in ((-1000, 5000), (0, 1))
    )
    as_published.load_state_dict(centred.state_dict())
    image = torch.rand(2, 1, 8, 8, 8)
    torch.testing.assert_close(centred(image), as_published(image), atol=1e-4, rtol=0)


def test_training_merges_skips_as_evaluation_does():
    merge = PublishedUNet(channels=(4, 8)).merge[0].eval()
    skip, below = torch.rand(2, 1, 4, 6, 6, 6)
    expected = merge(skip, below)
    merge.training = True  # Batch norm stays in evaluation.
    torch.testing.assert_close(merge(skip, below), expected)
