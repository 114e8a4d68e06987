import torch
from torch.nn import functional

from oncoseg.pipeline.inference.scales import ScaleSearchInferer


def finds_small_objects(image):
    """Sure of bright squares of 5 to 16 pixels, as a network is of the sizes that it has learnt."""
    image = functional.max_pool2d(-functional.max_pool2d(-image, 5, 1, 2), 5, 1, 2)
    is_large = functional.avg_pool2d(image, 17, 1, 8) > 0.99
    return torch.where(
        (image > 0.5) & (functional.max_pool2d(is_large.float(), 17, 1, 8) == 0), 9.0, -9.0
    )


def found(image):
    inferer = ScaleSearchInferer(smallest_side=32, roi_size=[256, 256], overlap=[0, 0], blend=False)
    return inferer(image, finds_small_objects) > 0


def test_a_magnified_object_is_found_at_a_smaller_scale():
    image = torch.zeros(1, 1, 256, 256)
    image[..., 64:112, 64:112] = 1
    assert (found(image) != image).sum() < 20


def test_a_plate_of_ordinary_objects_keeps_its_own_scale():
    image = torch.zeros(1, 1, 32, 32)
    image[..., 9:20, 9:20] = 1
    image = image.repeat(1, 1, 8, 8)
    assert torch.equal(found(image), image > 0)
