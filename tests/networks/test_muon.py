import copy

import pytest
import torch

from oncoseg.networks.muon import Muon, orthogonalised


@pytest.mark.parametrize("shape", [(16, 200), (200, 16), (32, 32)])
def test_it_orthogonalises_as_pytorchs_muon_does(shape):
    torch.manual_seed(0)
    theirs = torch.nn.Parameter(torch.zeros(shape))
    theirs.grad = torch.randn(shape) * torch.logspace(0, -2, shape[1])
    torch.optim.Muon([theirs], lr=1, weight_decay=0).step()
    expected = -theirs.detach() / max(1, shape[0] / shape[1]) ** 0.5
    assert (orthogonalised(theirs.grad[None])[0] - expected).norm() < 0.05 * expected.norm()


def test_a_restored_one_takes_the_same_steps_in_any_memory_format():
    torch.manual_seed(0)
    image, losses = torch.randn(4, 2, 6, 6, 6), []

    def train(network, optimiser):
        for _ in range(20):
            optimiser.zero_grad()
            (loss := (network(image) - image[:, :1]).square().mean()).backward()
            optimiser.step()
            losses.append(loss.item())

    first, second = (
        torch.nn.Sequential(torch.nn.Conv3d(2, 8, 3, padding=1), torch.nn.Conv3d(8, 1, 1))
        for _ in range(2)
    )
    one, other = (Muon(own.parameters(), lr=0.02) for own in (first, second))
    train(first, one)
    second.to(memory_format=torch.channels_last_3d).load_state_dict(first.state_dict())
    other.load_state_dict(copy.deepcopy(one.state_dict()))
    train(first, one)
    train(second, other)
    assert losses[20:40] == pytest.approx(losses[40:], rel=0.01)
    assert losses[-1] < losses[0] / 5


def test_a_wide_layer_takes_a_step_as_large_as_a_narrow_ones():
    torch.manual_seed(0)
    weights = [torch.nn.Parameter(torch.zeros(filters, 32, 3, 3)) for filters in (48, 192)]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    Muon(weights, lr=1).step()
    narrow, wide = (weight.std().item() for weight in weights)
    assert 0.15 < wide == pytest.approx(narrow, rel=0.05)
