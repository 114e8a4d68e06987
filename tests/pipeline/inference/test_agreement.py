from types import SimpleNamespace

import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from scans import ball

from oncoseg.imaging.segmentation import Segmentation
from oncoseg.pipeline.inference.agreement import agreement, least_agreement


def agreement_of(network, voxels):
    def predict(data):
        seen.append(data["image"].numel())
        return data | {"pred": network(data["image"])}

    seen = []
    predictor = SimpleNamespace(predict=predict, mask=lambda data: Segmentation(data["pred"] > 0))
    predictor.model = {"postprocessing": {"values": [1]}}
    data = predict({"image": MetaTensor(torch.from_numpy(voxels[None]).float())})
    return agreement(predictor, data), sum(seen[1:]) / seen[0]


@pytest.mark.parametrize("shape", [(90, 70), (40, 30, 28), (3000, 2500), (200, 180, 150)])
def test_a_mask_that_follows_the_image_agrees_and_one_that_follows_the_position_does_not(shape):
    voxels = ball(shape, [side // 3 for side in shape], 9, [1] * len(shape))
    score, cost = agreement_of(lambda image: image - 0.5, voxels)
    assert score > 0.93
    assert cost < (0.55 if voxels.size < 1e5 else 0.1)

    def one_sided(image):
        logits = image - 0.5
        logits[:, : np.argwhere(image[0].numpy() > 0.5)[:, 0].mean().astype(int)] = -1
        return logits

    assert agreement_of(one_sided, voxels)[0] < 0.3


def test_two_empty_masks_agree():
    assert agreement_of(lambda image: image - 0.5, np.zeros((2000, 900)))[0] == 1


def test_the_limit_spares_good_masks_and_ignores_bad_ones():
    good = np.linspace(0.8, 0.99, 100)
    least = least_agreement([*good, *[0.2] * 30], [0.9] * 100 + [0.3] * 30)
    assert 0.02 < np.mean(good < least) <= 0.1
    assert least_agreement([0.9], [0.7]) == 0.8


def test_a_weak_models_poor_masks_do_not_lower_the_limit():
    assert least_agreement([0.3] * 14 + [0.85] * 6, [0.55] * 14 + [0.75] * 6) > 0.8


def test_one_good_mask_without_agreement_does_not_lower_the_limit():
    assert least_agreement([0.0, *[0.9] * 9], [0.85] * 10) > 0.85
