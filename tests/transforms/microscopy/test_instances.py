import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from scans import ball
from scipy import ndimage
from scipy.special import logit

from oncoseg.imaging.segmentation import Segmentation
from oncoseg.transforms.microscopy import LogitsToObjectsd, MarkCoresd

SHAPE = (60, 40)


def objects(planes, shape=SHAPE, **settings):
    logits = torch.as_tensor(np.array(planes), dtype=torch.float32)
    data = {"pred": logits, "scan": MetaTensor(torch.zeros(1, *shape))}
    result = LogitsToObjectsd(**settings)(data)
    return result["pred"].numpy()[0], result["instances"]


def test_the_cores_of_touching_nuclei_part_them_again():
    numbers = np.where(ball(SHAPE, (20, 20), 10, (1, 1)), 1, 2 * ball(SHAPE, (35, 20), 7, (1, 1)))
    mask = MetaTensor(torch.from_numpy(numbers > 0)[None])
    target = MarkCoresd()({"label": mask, "segmentation": Segmentation(mask, numbers)})[
        "label"
    ].numpy()
    _, parted = objects(target * 10 - 5)
    assert parted.max() == 2
    assert np.mean(parted == numbers) > 0.99
    assert objects(target[:1] * 10 - 5)[1].max() == 1


def test_specks_and_doubtful_objects_go_and_the_rest_are_numbered_from_one():
    logits = np.full(SHAPE, -9.0)
    logits[2:4, 2:4], logits[10:20, 10:20], logits[30:40, 10:20] = 9, 0.5, 9
    logits[33:36, 13:16] = -9
    _, numbers = objects([logits], min_area_px=10, min_confidence=0.8, fill_holes=True)
    assert np.bincount(numbers.ravel())[1:].tolist() == [100]


@pytest.mark.parametrize(
    ("count", "usual", "doubtful", "is_kept"),
    [
        (12, 0.82, 0.72, True),
        (12, 0.97, 0.72, False),
        (3, 0.82, 0.72, False),
        (12, 0.82, 0.6, False),
    ],
)
def test_a_doubtful_object_stays_only_among_many_that_are_hardly_surer(
    count, usual, doubtful, is_kept
):
    logits = np.full(SHAPE, -9.0)
    logits[: 4 * count : 4, 2:12], logits[10, 20:30] = logit(usual), logit(doubtful)
    _, numbers = objects([logits], min_confidence=0.8, confidence_margin=0.13)
    assert numbers.max() == count + is_kept


def test_each_label_is_drawn_on_the_images_own_grid():
    logits = np.full((2, *SHAPE), -9.0)
    logits[0, 10:20, 10:20] = logits[1, 20:30, 10:20] = 9
    classes, numbers = objects(logits, (180, 120), values=(3, 7))
    assert (classes[45, 45], classes[75, 45], numbers[45, 45], numbers[75, 45]) == (3, 7, 1, 2)
    assert abs(np.count_nonzero(classes == 3) - 900) < 10


def test_touching_glands_get_a_gap_and_a_branch_with_a_tiny_core_stays():
    left, right = (ball((80, 50), (x, 25), 17, (1, 1)) for x in (24, 54))
    cores = np.any(
        [ball((80, 50), at, r, (1, 1)) for *at, r in ((24, 25, 9), (54, 25, 9), (10, 25, 2))], 0
    )
    logits = torch.from_numpy(np.stack([left | right, cores]) * 10.0 - 5).float()
    data = {"pred": logits, "scan": MetaTensor(logits[:1])}
    mask = LogitsToObjectsd(gaps=True, min_core_px=30)(data)["pred"][0].numpy()
    assert ndimage.label(mask, np.ones((3, 3)))[1] == 2
    assert mask.sum() > 0.97 * (left | right).sum()
