import math

import numpy as np
import pytest
import surface_distance
from hypothesis import given
from hypothesis import strategies as st
from scans import ball
from scipy import ndimage

from oncoseg.pipeline.evaluation.detection import match_lesions
from oncoseg.pipeline.evaluation.metrics import score_masks
from oncoseg.pipeline.evaluation.scoreboard import describe

SHAPE = (40, 30, 20)
EMPTY = np.zeros(SHAPE, bool)


def block(start, stop):
    mask = EMPTY.copy()
    mask[start:stop, 5:15, 5:15] = True
    return mask


def test_a_shifted_block():
    scores = score_masks(block(5, 15), block(7, 19), (1.5, 1, 1))
    expected = {"dice": 16 / 22, "iou": 8 / 14, "precision": 8 / 12, "recall": 0.8, "hd95": 6.0}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert scores["accuracy"] == pytest.approx(1 - 600 / 24000)


@given(st.integers(0, 1000), st.tuples(*[st.sampled_from([0.7, 0.98, 1.3, 3.27, 5.0])] * 3))
def test_distances_match_the_surface_distance_package(seed, spacing):
    fields = ndimage.gaussian_filter(
        np.random.default_rng(seed).normal(size=(2, *SHAPE)), (0, 3, 3, 3)
    )
    truth, prediction = (field > np.percentile(field, 90) for field in (fields[0], fields.sum(0)))
    reference = surface_distance.compute_surface_distances(truth, prediction, spacing)
    scores = score_masks(truth, prediction, spacing)
    assert scores["hd95"] == pytest.approx(surface_distance.compute_robust_hausdorff(reference, 95))
    expected = surface_distance.compute_surface_dice_at_tolerance(reference, 2)
    assert scores["surface_dice"] == pytest.approx(expected, abs=1e-5)


def test_both_empty_is_perfect():
    scores = score_masks(EMPTY, EMPTY, (1, 1, 1))
    assert (scores["dice"], scores["precision"], scores["surface_dice"], scores["hd95"]) == (
        1,
        1,
        1,
        0,
    )


@pytest.mark.parametrize(
    ("truth", "prediction", "counts"), [(block(5, 9), EMPTY, (1, 0)), (EMPTY, block(5, 9), (0, 1))]
)
def test_one_empty_is_the_worst_score(truth, prediction, counts):
    scores = score_masks(truth, prediction, (1, 2, 3))
    assert [scores[name] for name in ("dice", "iou", "precision", "recall", "surface_dice")] == [
        0
    ] * 5
    assert scores["hd95"] == pytest.approx(math.hypot(40, 60, 60))
    assert (scores["lesions"], scores["false_positives"]) == counts


@pytest.mark.parametrize(
    ("truth", "prediction", "expected"),
    [
        (block(0, 5) | block(7, 12), block(0, 12), (2, 1, 0)),
        (block(0, 12), block(0, 5) | block(7, 12), (1, 1, 1)),
        (block(0, 10), block(9, 10), (1, 1, 0)),
        (block(0, 11), block(10, 11) | ball(SHAPE, (30, 20, 10), 2), (1, 0, 2)),
    ],
)
def test_lesions_match_one_to_one_from_an_iou_of_a_tenth(truth, prediction, expected):
    assert match_lesions(truth, prediction) == expected


def test_the_interval_resamples_patients():
    values = np.random.default_rng(0).normal(0.7, 0.1, 50)
    alone = describe(values, list(map(str, range(50))))
    assert np.diff(alone["ci95"])[0] == pytest.approx(2 * 1.96 * alone["sd"] / 50**0.5, rel=0.1)
    repeated = describe(np.tile(values, 4), list(map(str, range(50))) * 4)
    assert repeated["ci95"] == pytest.approx(alone["ci95"])
