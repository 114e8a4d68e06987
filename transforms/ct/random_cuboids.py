"""Cuboids at random places, turned, mirrored and scaled as they are cut."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY

import numpy as np
from scipy.spatial.transform import Rotation

from oncoseg.imaging import InputError
from oncoseg.transforms.base import Data
from oncoseg.transforms.ct.sites import FindSitesd
from oncoseg.transforms.sampling import RandSampled

_JITTER = 0.3  # Of the cuboid's size: how far from its centre the chosen site may lie.
_STRETCH = 0.1
_MAX_CUT = 0.35


class RandCuboidd(RandSampled):
    """Cut one cuboid, around a lesion or anywhere in the body. Zeros lie outside the scan.

    A `centre` in the data replaces the random place.
    """

    _: KW_ONLY
    label_key: str = "label"
    size: Sequence[int] = (64, 64, 96)
    background_ratio: float = 1.0  # Cuboids placed anywhere, for each one placed on a lesion.
    spacing: Sequence[float] | None = None  # Of the voxels, so that turning keeps shapes.
    rotate: bool = False  # Freely, in the axial plane.
    tilt: float = 0.0  # The largest turn out of the axial plane, in radians.
    # The chance that sides of the scan are cut off first. Scans are often cropped around their
    # lesion, and the network must not learn to mark their middle.
    off_centre: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.background_ratio < 0:
            raise InputError(f"background_ratio is {self.background_ratio}. Give 0 or more.")

    def _field_of_view(self, shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cuts = self.R.uniform(0, _MAX_CUT, (2, 3)) * (self.R.random((2, 3)) < 0.5)
        cuts = (cuts * shape * (self.R.random() < self.off_centre)).astype(int)
        return cuts[0], shape - cuts[1]

    def _centre(
        self, data: Data, start: np.ndarray, stop: np.ndarray, reach: np.ndarray, is_on_grid: bool
    ) -> np.ndarray:
        """A point near a site. The field of view is widened, in place, until it holds the site."""
        if "centre" in data:
            site, jitter = np.array(data["centre"]), _JITTER / 3
        else:
            data = data if "lesion_sites" in data else FindSitesd(self.label_key)(data)
            on_lesion = self.R.random() * (1 + self.background_ratio) < 1
            is_lesion = on_lesion and len(data["lesion_sites"])
            sites = data["lesion_sites" if is_lesion else "background_sites"].numpy()
            site, jitter = sites[self.R.randint(len(sites))], _JITTER
        np.minimum(start, np.maximum(site, 0).astype(int), out=start)
        np.maximum(stop, np.minimum(site + 1, data[self.label_key].shape[1:]).astype(int), out=stop)
        # On the scan's own grid it lies inside the scan, like a window in inference.
        inset = reach if is_on_grid else np.array(self.size) * _JITTER
        inset = np.minimum(inset, (stop - start - 1) / 2)
        near = site + self.R.uniform(-jitter, jitter, 3) * self.size
        return np.clip(near, start + inset, stop - 1 - inset)

    def _may_swap_axes(self) -> bool:
        return self.rotate and not (self.spacing and self.spacing[0] != self.spacing[1])

    def _warp(self) -> np.ndarray:
        spacing = np.array(self.spacing or (1, 1, 1), float)
        angles = [self.R.uniform(0, 2 * math.pi) * self.rotate, *self.R.uniform(-1, 1, 2)]
        turn = Rotation.from_euler("zxy", angles * np.array([1, self.tilt, self.tilt])).as_matrix()
        stretch = self.R.uniform(-1, 1, 3) * min(self.zoom, _STRETCH)
        scales = np.exp(self.R.uniform(-self.zoom, self.zoom) + stretch)
        return turn * scales * (spacing / spacing[:, None])
