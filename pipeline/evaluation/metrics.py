"""The scores of one image. An empty truth and a total miss are scored like any other case."""

from collections.abc import Sequence

import numpy as np

from oncoseg.pipeline.evaluation.detection import Detection, match_lesions
from oncoseg.pipeline.evaluation.surface import compare_surfaces
from oncoseg.pipeline.labels import Labels, select
from oncoseg.pipeline.storage import Row
from oncoseg.transforms.geometry import bounding_box

METRICS = ("dice", "iou", "precision", "recall", "accuracy", "hd95", "surface_dice")
COUNTS = Detection._fields
BOTH_EMPTY: Row = {**dict.fromkeys(METRICS, 1.0), "hd95": 0.0, **dict.fromkeys(COUNTS, 0)}


def dice(truth: np.ndarray, prediction: np.ndarray) -> float:
    total = np.count_nonzero(truth) + np.count_nonzero(prediction)
    return float(2 * np.count_nonzero(truth & prediction) / total) if total else 1.0


def score_masks(truth: np.ndarray, prediction: np.ndarray, spacing: Sequence[float]) -> Row:
    """Every metric, for two boolean masks."""
    box = bounding_box(truth | prediction)
    if box is None:
        return dict(BOTH_EMPTY)
    true, predicted = truth[box], prediction[box]
    hits, in_truth, in_prediction = (
        int(np.count_nonzero(mask)) for mask in (true & predicted, true, predicted)
    )
    union = in_truth + in_prediction - hits
    return {
        "dice": dice(true, predicted),
        "iou": hits / union,
        "precision": hits / max(in_prediction, 1),
        "recall": hits / max(in_truth, 1),
        "accuracy": 1 - (union - hits) / truth.size,
        **compare_surfaces(truth, prediction, spacing)._asdict(),
        **match_lesions(true, predicted)._asdict(),
    }


def score_labels(
    truth: np.ndarray, prediction: np.ndarray, spacing: Sequence[float], labels: Labels
) -> dict[str, Row]:
    return {
        name: score_masks(select(truth, values), select(prediction, values), spacing)
        for name, values in labels.items()
    }
