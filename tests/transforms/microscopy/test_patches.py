import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from oncoseg.transforms.microscopy import RandPatchd, RandStaind, WholeImaged

IMAGE = torch.rand(3, 50, 70, generator=torch.Generator().manual_seed(0)) + 1


@given(st.integers(0, 1000), st.tuples(st.integers(8, 90), st.integers(8, 90)))
def test_the_label_moves_with_the_image_and_no_corner_is_empty(seed, size):
    cut = RandPatchd(size=size, degrees=180, flip=True, zoom=0.6, stretch=0.1, warp_share=0.5)
    patch = cut.set_random_state(seed)({"image": IMAGE, "label": IMAGE[1:2]})
    assert patch["image"].shape == (3, *size)
    torch.testing.assert_close(patch["image"][1:2], patch["label"])
    assert patch["image"].min() >= 1


@given(st.integers(0, 1000))
def test_an_unwarped_patch_holds_the_images_own_pixels(seed):
    cut = RandPatchd("image", size=(16, 25), degrees=180, flip=True, warp_share=0)
    assert np.isin(cut.set_random_state(seed)({"image": IMAGE})["image"], IMAGE).all()


def test_a_whole_image_with_no_augmentation_is_itself():
    whole = WholeImaged("image", size=(50, 70)).cut({"image": IMAGE}, (0, 0))
    torch.testing.assert_close(whole["image"], IMAGE)


def test_stains_follow_the_seed_and_leave_their_input_alone():
    stain = RandStaind(gamma=0.4, colour=0.1, noise=0.1, blur=1, grey=1, invert=1, haze=1)
    data = {"image": IMAGE.clone(), "label": (IMAGE[:1] > 1.5).float()}
    first, again, other = (stain.set_random_state(seed)(data)["image"] for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(data["image"], IMAGE)
    assert first.dtype == torch.float32
