"""The scale that the network works at."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from monai.config import KeysCollection
from monai.transforms import MapTransform

from oncoseg.transforms.errors import InputError
from oncoseg.transforms.geometry import like, plain, scale_map


def resize(image: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """To (channel, *shape), as float32. Shrinking averages every pixel."""
    if tuple(shape) == image.shape[1:]:
        return plain(image).float()
    is_shrinking = shape[0] * shape[1] < image.shape[1] * image.shape[2]
    method = cv2.INTER_AREA if is_shrinking else cv2.INTER_LINEAR
    planes = (plane.T for plane in plain(image).float().numpy())
    resized = [cv2.resize(plane, (shape[0], shape[1]), interpolation=method) for plane in planes]
    return torch.from_numpy(np.stack(resized)).transpose(1, 2)


class ResizeImaged(MapTransform):
    """Multiply each side by `scale`, or stretch every image to `size`, as the papers do.

    Labels must have a channel each: they come out as the share of each pixel that they fill.
    """

    def __init__(
        self, keys: KeysCollection, *, scale: float | None = 1.0, size: Sequence[int] | None = None
    ) -> None:
        super().__init__(keys, allow_missing_keys=True)
        if scale is not None and scale <= 0:
            raise InputError(f"scale is {scale}. Give a factor above 0.")
        self.scale = scale or 1.0
        self.size = size

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        result = dict(data)
        for key in self.key_iterator(result):
            old = data[key].shape[1:]
            shape = self.size or [max(round(side * self.scale), 1) for side in old]
            result[key] = like(data[key], resize(data[key], shape), scale_map(old, shape))
        return result
