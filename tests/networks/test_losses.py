import math

import pytest
import torch

from oncoseg.networks import TverskyCrossEntropyLoss


def volume(*values):
    return torch.tensor(values, dtype=torch.float32).reshape(1, 1, -1, 1, 1)


def test_a_worked_example():
    # Everything is at one half: 500 hits, 500 misses and 1,500 false alarms.
    loss = TverskyCrossEntropyLoss()(volume(*[0] * 4000), volume(*[1] * 1000, *[0] * 3000))
    index = 500 / (500 + 0.7 * 500 + 0.3 * 1500)
    assert loss.item() == pytest.approx((1 - index) ** 0.75 + math.log(2), abs=1e-3)


def test_a_miss_costs_more_than_a_false_alarm():
    loss = TverskyCrossEntropyLoss(cross_entropy_weight=0)
    assert loss(volume(9, -9), volume(1, 1)) > loss(volume(9, 9), volume(1, 0))


@pytest.mark.parametrize("logit", [0.0, -200.0])
def test_an_empty_truth_gives_a_usable_gradient(logit):
    logits = volume(*[logit] * 8).requires_grad_()
    TverskyCrossEntropyLoss()(logits, torch.zeros_like(logits)).backward()
    assert logits.grad.isfinite().all()
    assert (logits.grad.min() > 0.01) == (logit == 0)


def test_a_coarse_output_must_still_mark_a_one_voxel_lesion():
    loss, label = TverskyCrossEntropyLoss(), volume(1, 0, 0, 0, 0, 0, 0, 0)
    assert loss([volume(9, -9)], label) < 0.01 < loss([volume(-9, -9)], label)


def test_balancing_makes_a_small_miss_cost_as_much_as_a_large_one():
    label = torch.cat([volume(*[1] * 1000), volume(*[1] * 50, *[0] * 950)])
    loss = TverskyCrossEntropyLoss(cross_entropy_weight=0, balance_from=0)
    misses = [(label * found.reshape(2, 1, 1, 1, 1) - 0.5) * 40 for found in torch.eye(2)]
    assert loss(misses[0], label).item() == pytest.approx(loss(misses[1], label).item(), abs=0.01)


def test_balancing_pays_nothing_for_silence_on_an_absent_label():
    loss, empty = TverskyCrossEntropyLoss(cross_entropy_weight=0, balance_from=10), volume(0, 0)
    assert loss(volume(0, 0), empty) == loss(volume(-20, -20), empty)
