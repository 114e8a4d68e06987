"""Lesions found and missed, matched one to one."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from oncoseg.transforms.objects import number_objects

FOUND_AT_IOU = 0.1


class Detection(NamedTuple):
    lesions: int
    lesions_found: int
    false_positives: int


def match_lesions(truth: np.ndarray, prediction: np.ndarray) -> Detection:
    true_numbers, true_count = number_objects(truth)
    predicted_numbers, predicted_count = number_objects(prediction)
    either = (truth | prediction).T
    pairs = (
        true_numbers.T[either].astype(np.int64) * (predicted_count + 1)
        + predicted_numbers.T[either]
    )
    shape = (true_count + 1, predicted_count + 1)
    shared = np.bincount(pairs, minlength=shape[0] * shape[1]).reshape(shape)
    union = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0, keepdims=True) - shared
    matches = shared[1:, 1:] / union[1:, 1:] >= FOUND_AT_IOU
    found = int(matches[linear_sum_assignment(matches, maximize=True)].sum())
    return Detection(true_count, found, predicted_count - found)
