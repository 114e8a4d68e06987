"""An image as it was read: its voxels on their grid, and what its file says about them."""

from dataclasses import dataclass, field

import numpy as np
from monai.data import MetaTensor

from oncoseg.imaging.geometry import Box, shift_map, spacing_of, strip_meta, voxels_of, with_meta_of
from oncoseg.imaging.marks import Mark


@dataclass(frozen=True)
class ImageSource:
    tensor: MetaTensor  # (channel, x, y) or (channel, x, y, z), with the file's own values.
    name: str
    notes: tuple[str, ...] = ()  # What reading had to assume.
    pixel_size_um: tuple[float, ...] | None = None  # 2D grids count pixels, and CT's count mm.
    channel_count: int = 1  # The tensor pads two channels to three.
    marks: tuple[Mark, ...] = field(default=(), kw_only=True)  # The lesions that a reader wants.

    @property
    def voxels(self) -> np.ndarray:
        return voxels_of(self.tensor)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape[1:])

    @property
    def spacing(self) -> tuple[float, ...]:
        return spacing_of(self.tensor)

    @property
    def series_uid(self) -> str | None:
        return None

    def read(self, region: Box) -> MetaTensor:
        voxels = strip_meta(self.tensor)[:, *region]
        return with_meta_of(self.tensor, voxels, shift_map([side.start for side in region]))
