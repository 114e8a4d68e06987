"""From the network's output to numbered objects, on the image's own grid."""

import cv2
import numpy as np
from scipy import special

from oncoseg.imaging.geometry import from_pixels, with_meta_of
from oncoseg.imaging.resampling import resample
from oncoseg.transforms.base import Data
from oncoseg.transforms.thresholding import INSTANCE_MAP, Thresholdd

_SMALLEST_CORE = 3
_MANY_OBJECTS = 10


class LogitsToObjectsd(Thresholdd):
    """Threshold the logits in `key`, part the objects that touch, and drop the unlikely ones.

    It works on the whole image, so no object is cut where two windows met. One more channel after
    those of the labels marks the objects' cores.
    """

    core_threshold: float = 0.5  # An object with several cores is parted.
    min_area_px: float = 0.0  # At the network's scale.
    min_core_px: float = 0.0  # Likewise. A smaller core does not become an object.
    confidence_margin: float = 0.0  # How far an image that is unsure may lower `min_confidence`.
    gaps: bool = False  # Clear a line between objects, so that a mask of classes parts them too.
    fill_holes: bool = False  # Count all that an outline encloses.

    def __call__(self, data: Data) -> Data:
        prediction, grid = self.logits_of(data), data[self.grid_key]
        planes = resample(prediction, grid.shape[1:]).numpy().transpose(0, 2, 1)
        planes, cores = np.split(np.ascontiguousarray(planes), [len(self.values)])
        growth = planes[0].size / prediction[0].numel()
        min_area, min_core = (
            self.min_area_px * growth,
            max(self.min_core_px * growth, _SMALLEST_CORE),
        )
        classes = np.zeros(planes[0].shape, np.min_scalar_type(max(self.values)))
        numbers, count = np.zeros(classes.shape, np.int32), 0
        for logits, above, value in self.marked(planes):
            inside = above.view(np.uint8)
            if self.fill_holes:
                outlines, _ = cv2.findContours(inside, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
                cv2.drawContours(inside, outlines, -1, 1, cv2.FILLED)
            parted = self._number(inside, cores[0] if len(cores) else None, min_core)
            if self.gaps:
                inside &= cv2.dilate(parted.astype(np.float32), np.ones((3, 3))) == parted
                parted = cv2.connectedComponents(inside)[1]
            where = np.flatnonzero(inside.view(bool))
            parts = parted.ravel()[where]
            areas = np.bincount(parts)
            is_kept = areas >= max(min_area, 1)
            if self.min_confidence:
                sums = np.bincount(parts, special.expit(logits.ravel()[where]))
                is_kept &= sums >= self._least_confidence(sums[is_kept], areas[is_kept]) * areas
            where, parts = where[is_kept[parts]], parts[is_kept[parts]]
            classes.ravel()[where] = value
            numbers.ravel()[where] = count + np.cumsum(is_kept)[parts]
            count += int(is_kept.sum())
        mask = with_meta_of(grid, from_pixels(classes))
        return {**data, self.keys[0]: mask, INSTANCE_MAP: numbers.T}

    def _least_confidence(self, sums: np.ndarray, areas: np.ndarray) -> float:
        """A new stain lowers every probability. A few unsure objects are more likely debris."""
        least, margin = self.min_confidence, self.confidence_margin
        if np.count_nonzero(sums >= least * areas) < _MANY_OBJECTS:
            return least
        return float(np.clip(sums.sum() / areas.sum() - margin, least - margin, least))

    def _number(self, inside: np.ndarray, cores: np.ndarray | None, least: float) -> np.ndarray:
        """Give each object a number of its own. Some numbers go unused."""
        if cores is None:
            return cv2.connectedComponents(inside)[1]
        from skimage.segmentation import watershed

        count, numbers, boxes, _ = cv2.connectedComponentsWithStats(inside)
        is_core = (cores > np.float32(special.logit(self.core_threshold))) & inside.view(bool)
        seed_count, seeds = cv2.connectedComponents(is_core.view(np.uint8), connectivity=4)
        own, owners = seeds[is_core], np.zeros(seed_count, int)
        owners[own] = numbers[is_core]
        owners[np.bincount(own, minlength=seed_count) < least] = 0
        for clump in np.flatnonzero(np.bincount(owners)[1:] > 1) + 1:
            x, y, width, height, _ = boxes[clump]
            box = np.s_[y : y + height, x : x + width]
            markers, within = seeds[box] * (owners[seeds[box]] == clump), numbers[box] == clump
            parts = watershed(-cores[box], markers, connectivity=2, mask=within)
            numbers[box][within] = count + parts[within]
        return numbers
