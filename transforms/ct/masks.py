"""From the network's output on the working grid to a mask on the scan's own."""

import numpy as np
import torch
from scipy import ndimage, special

from oncoseg.imaging.geometry import scale_box, voxel_ml, with_meta_of
from oncoseg.imaging.objects import MaskObject, find_objects
from oncoseg.imaging.resampling import resample_box
from oncoseg.transforms.base import Data
from oncoseg.transforms.thresholding import Thresholdd


class LogitsToMaskd(Thresholdd):
    """Threshold the logits in `key`, drop unlikely objects, and draw the rest on another grid.

    Each object is judged alone, never against the others, so a second lesion is kept like a first.
    Only the objects' boxes are resampled. `min_confidence` applies to an object's surer half.
    """

    min_volume_ml: float = 0.0

    def __call__(self, data: Data) -> Data:
        logits, grid = self.logits_of(data).numpy(), data[self.grid_key]
        mask = np.zeros(grid.shape[1:], np.min_scalar_type(max(self.values)), order="F")
        min_voxels = self.min_volume_ml / voxel_ml(grid) * logits[0].size / mask.size
        for channel, above, value in self.marked(logits):
            if mask.shape == above.shape and not (self.min_confidence or min_voxels):
                np.putmask(mask.T, above.T, value)
                continue
            for found in find_objects(above):
                if self._is_likely(channel[found.box][found.inside], min_voxels):
                    self._draw(mask, value, channel, found)
        return {**data, self.keys[0]: with_meta_of(grid, torch.from_numpy(mask)[None])}

    def _is_likely(self, logits: np.ndarray, min_voxels: float) -> bool:
        if logits.size < min_voxels:
            return False
        surer_half = np.partition(logits, logits.size // 2)[logits.size // 2 :]
        return bool(special.expit(surer_half).mean() >= self.min_confidence)

    def _draw(self, mask: np.ndarray, value: int, logits: np.ndarray, found: MaskObject) -> None:
        if mask.shape == logits.shape:
            mask[found.box][found.inside] = value
            return
        box, inside = found.with_margin(2, logits.shape)
        probabilities = special.expit(logits[box])
        # The outline lies between the object's voxels and their neighbours, which stay below it.
        rim = np.minimum(probabilities, self.threshold * 0.99) * ndimage.maximum_filter(inside, 3)
        own = torch.from_numpy(np.where(inside, probabilities, rim))[None]
        new_box = scale_box(box, logits.shape, mask.shape)
        resampled = resample_box(own, box, logits.shape, new_box, mask.shape)[0].numpy()
        np.putmask(mask[new_box].T, self.threshold < resampled.T, value)
