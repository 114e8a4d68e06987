"""A first look at a slide: where its tissue is, and samples that stand for all of it."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from monai.data import MetaTensor
from scipy import ndimage

from oncoseg.imaging.checksums import checksum
from oncoseg.imaging.formats.micrographs.images import Micrograph, grey_if_it_is
from oncoseg.imaging.formats.micrographs.slides import Slide
from oncoseg.imaging.formats.polygons import Region
from oncoseg.imaging.geometry import Box, box_around, from_pixels, pixels_of, scale_box
from oncoseg.imaging.measurements import stains
from oncoseg.imaging.measurements.intensities import tissue_of

_PIXELS_AT_ONCE = 2048  # A side.
_PATCH, _PATCHES_A_SIDE = 256, 6
_FLAT = 0.04  # Of the slide's range of values.


@dataclass(frozen=True)
class Survey:
    slide: Slide
    overview: np.ndarray  # (y, x, channel)
    has_colours: bool
    region: Region | None

    @classmethod
    def of(cls, slide: Slide, region: Region | None = None) -> Survey:
        """Without a pyramid, this reads the whole slide."""
        small = stains.overview_shape(slide.shape)
        level = slide.level_for(small[0] / slide.shape[0])
        axes = []
        for side, own in zip(small, slide.stack.shapes[level], strict=True):
            cuts = np.linspace(0, side, min(math.ceil(own / _PIXELS_AT_ONCE), side) + 1)
            axes.append([slice(*pair) for pair in itertools.pairwise(cuts.astype(int).tolist())])
        columns = []
        for across in axes[0]:
            parts = []
            for down in axes[1]:
                part = slide.read(
                    scale_box((across, down), small, slide.stack.shapes[level]), level
                )
                pixels = pixels_of(part.tensor) if part.colours is None else part.colours
                parts.append(stains.shrunk(pixels, [s.stop - s.start for s in (across, down)]))
            columns.append(np.vstack(parts))
        overview = np.hstack(columns)
        if is_grey := grey_if_it_is(overview).shape[2] < overview.shape[2]:
            overview = overview[..., :1]
        has_colours = part.colours is not None and not is_grey
        white = stains.white_of(overview) if has_colours else None
        return cls(replace(slide, is_grey=is_grey, white=white), overview, has_colours, region)

    @property
    def checksum(self) -> str:
        return f"{checksum(self.overview)} of {self.slide.shape}"

    @cached_property
    def tissue(self) -> np.ndarray:
        """Within the region."""
        colours, slide = self.overview if self.has_colours else None, self.slide
        return tissue_of(colours, slide.shape, slide.pixel_size_um, self.region)

    def shows_something(self, box: Box, level: int) -> bool:
        shape = self.slide.stack.shapes[level]
        if not self.tissue.T[scale_box(box, shape, self.tissue.shape[::-1])].any():
            return False
        own = self.overview[scale_box(box, shape, self.overview.shape[1::-1])[::-1]]
        return bool(np.ptp(own, axis=(0, 1)).max() > _FLAT * self._range)

    def richest_part(self, side: int) -> Micrograph:
        """Of the finest level, to find the scale on."""
        size = np.maximum(side * np.divide(self._texture.shape, self.slide.shape[::-1]), 1)
        peak = ndimage.uniform_filter(self._texture, size.astype(int), mode="constant").argmax()
        return self._around(int(peak), side, 0)

    def mosaic(self, level: int) -> Micrograph:
        """Patches from all over the tissue. Every block takes its range of values from these."""
        weights = np.cumsum(self._texture, dtype=float)
        count = _PATCHES_A_SIDE**2
        places = np.searchsorted(weights, (np.arange(count) + 0.5) / count * weights[-1])
        patches = [self._around(place, _PATCH, level) for place in places.tolist()]

        def joined(parts: list[np.ndarray]) -> np.ndarray:
            return np.vstack(
                [np.hstack(row) for row in itertools.batched(parts, _PATCHES_A_SIDE, strict=True)]
            )

        tensor = MetaTensor(from_pixels(joined([pixels_of(own.tensor) for own in patches])))
        colours = [own.colours for own in patches if own.colours is not None]
        stain = self.slide.chosen.stain or stains.find_stain(joined(colours) if colours else None)
        return replace(patches[0], tensor=tensor, channels=None, channel_names=(), stain=stain)

    @cached_property
    def _range(self) -> float:
        return float(np.ptp(np.percentile(self.overview[::4, ::4], (0.1, 99.9))))

    @cached_property
    def _texture(self) -> np.ndarray:
        """On the grid of the tissue, of the whole slide: a region must not change a mask."""
        grey = stains.shrunk(self.overview, [*self.tissue.shape[::-1]]).mean(2, dtype=np.float32)
        texture = np.abs(ndimage.laplace(grey))
        return texture * (texture > _FLAT * self._range) * replace(self, region=None).tissue

    def _around(self, place: int, side: int, level: int) -> Micrograph:
        shape, small = np.array(self.slide.stack.shapes[level]), self._texture.shape[::-1]
        centre = (np.array(divmod(place, small[0]))[::-1] + 0.5) * shape / small
        return self.slide.read(box_around(centre.astype(int), side, shape), level)
