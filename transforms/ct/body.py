"""The body's filled outline, so that no time goes on the air around it."""

import numpy as np
import torch
from monai.data import MetaTensor
from scipy import ndimage

from oncoseg.imaging.formats.volumes import AIR_HU
from oncoseg.imaging.geometry import scale_map, spacing_of, strip_meta, with_meta_of
from oncoseg.imaging.resampling import resample
from oncoseg.transforms.base import Data, Transform

_CELL_MM = 4.0
_LUNG_HU = -900  # Lung is denser than this, so it stays even where the field of view cuts it open.
_NODULE_HU = -750
_TISSUE_HU = -400
_COUCH_CELLS = 15


def outline_body(scan: MetaTensor) -> np.ndarray:
    """A mask of the body and all it encloses, on a grid of about 4 mm with the scan's extent."""
    spacing = np.array(spacing_of(scan))
    shape = np.maximum(np.round(scan.shape[1:] * np.minimum(spacing / _CELL_MM, 1)), 1).astype(int)
    x, y, _ = np.maximum(_CELL_MM / 2 // spacing, 1).astype(int)
    hu = resample(strip_meta(scan)[:, ::x, ::y].clamp(min=AIR_HU), shape.tolist())[0].numpy()

    body = _thicker_than(hu > _TISSUE_HU, 3) | _thicker_than(hu > _LUNG_HU, 7)
    # Of what is too thin to be the body, the long parts are the couch. The rest may be lesions.
    thin, _ = ndimage.label((hu > _NODULE_HU) & ~body, np.ones((3, 3, 3)))
    for number, box in enumerate(ndimage.find_objects(thin), start=1):
        if max(side.stop - side.start for side in box[:2]) < _COUCH_CELLS:
            body[box] |= thin[box] == number
    return fill_slices(body) if body.any() else ~body


def _thicker_than(mask: np.ndarray, cells: int) -> np.ndarray:
    return ndimage.grey_opening(mask, (cells, cells, 1))


def fill_slices(body: np.ndarray) -> np.ndarray:
    """Fill each axial slice's holes. In 3D, the trachea would join the lungs to the outside."""
    within_slice = np.zeros((3, 3, 3), bool)
    within_slice[:, 1, 1] = within_slice[1, :, 1] = True
    air, _ = ndimage.label(np.pad(~body, ((1, 1), (1, 1), (0, 0)), constant_values=1), within_slice)
    return (air != air[0, 0])[1:-1, 1:-1]


class OutlineBodyd(Transform):
    """Store the outline of the scan in `key`, which must be in HU, under `region_key`."""

    key: str = "image"
    region_key: str = "region"

    def __call__(self, data: Data) -> Data:
        body = torch.from_numpy(outline_body(scan := data[self.key]))
        index_map = scale_map(scan.shape[1:], body.shape)
        return {**data, self.region_key: with_meta_of(scan, body[None], index_map)}
