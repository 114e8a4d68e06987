import numpy as np
import pytest
import torch
from scans import ball

from oncoseg.transforms.microscopy import RandStaind
from oncoseg.transforms.microscopy.pasting import DONOR


def patch(*centres, colour=(1, 1, 1), background=0.05):
    inside = np.any([ball((64, 48), centre, 6, (1, 1)) for centre in centres], axis=0)
    image = np.where(inside, np.reshape(colour, (3, 1, 1)), background)
    return {"image": torch.tensor(image).float(), "label": torch.tensor(inside[None]).float()}


@pytest.mark.parametrize("seed", range(5))
def test_a_pasted_object_is_labelled_takes_the_hosts_stain_and_covers_none(seed):
    host = patch((10, 10), colour=(0.3, 0.2, 0.6), background=0.9)
    transform = RandStaind(unchanged=0, paste=1).set_random_state(seed)
    result = transform(host | {DONOR: patch((14, 12), (40, 30))})
    assert torch.equal(result["label"], patch((10, 10), (40, 30))["label"])
    torch.testing.assert_close(
        result["image"][:, 40, 30], host["image"][:, 10, 10], atol=0.2, rtol=0
    )


@pytest.mark.parametrize("seed", range(5))
def test_dyed_fluorescence_has_dark_purple_nuclei(seed):
    data = patch((10, 10), (40, 30))
    image = RandStaind(unchanged=0, dye=1).set_random_state(seed)(data)["image"]
    inside, outside = (image[:, (data["label"][0] == value)].mean(1) for value in (1, 0))
    assert inside[0] < outside[0]
    assert inside[2] > inside[1]
