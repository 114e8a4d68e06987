"""Sliding windows over the parts of an image that can hold something."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.inferers import Inferer, sliding_window_inference

from oncoseg.imaging import BACKGROUND_LOGIT
from oncoseg.imaging.geometry import (
    Box,
    bounding_box,
    filled,
    overlap_of,
    read_window,
    scale_box,
    strip_meta,
)
from oncoseg.imaging.objects import find_objects
from oncoseg.networks.cascade import Cascade
from oncoseg.networks.tracing import DEFAULT_MULTIPLE
from oncoseg.pipeline.runtime.devices import voxels_in_a_batch
from oncoseg.pipeline.runtime.threads import threaded_map

_MAX_CANDIDATES = 400
_Placed = tuple[torch.Tensor, list[int]]  # Logits, and the position of their first voxel.


def fit_windows(
    length: int, largest: int, overlap: int, multiple: int, shrink: bool = True
) -> tuple[int, int, int]:
    """The size, step and number of the fewest equal windows that cover `length`."""
    size = max(largest // multiple, 1) * multiple
    overlap = min(math.ceil(overlap / multiple), size // multiple // 2) * multiple
    count = max(math.ceil((length - overlap) / (size - overlap)), 1)
    if shrink:
        size = math.ceil((length + (count - 1) * overlap) / count / multiple) * multiple
    return size, size - overlap if count > 1 else size, count


@dataclass(kw_only=True)
class TiledInferer(Inferer):
    """Logits for an image of any size, blended from windows."""

    roi_size: Sequence[int]  # The largest. Smaller ones are used where as few cover the image.
    overlap: Sequence[int]  # Rounded up to what the network's strides divide, and at most half.
    margin: int = 4  # The voxels of context around what is not skipped.
    fixed: bool = False  # Keep windows at `roi_size`, and lay them over the whole image.
    flips: bool = False  # Average over mirror images, at twice the work.
    # If false, each voxel is taken from the window that it lies deepest in, and the image is
    # reflected at its edges. That holds no second copy of a large image.
    blend: bool = True

    def __post_init__(self) -> None:
        size, overlap = self.roi_size, self.overlap
        if len(size) != len(overlap) or min(size) < 1 or min(*overlap, self.margin) < 0:
            raise ValueError(f"roi_size {size} and overlap {overlap} need a size for each axis")

    def __call__(
        self, inputs: torch.Tensor, network: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> torch.Tensor:
        """Run `network` on (batch, channel, *shape).

        `region` says what not to skip: a boolean array of any resolution, with the image's extent.
        """
        region = kwargs.get("region")
        region = np.ones((1,) * (inputs.ndim - 2), bool) if region is None else region
        outputs = [self._infer(image, network, region) for image in strip_meta(inputs)]
        return outputs[0][None] if len(outputs) == 1 else torch.stack(outputs)

    def _infer(self, image: torch.Tensor, network: Any, region: np.ndarray) -> torch.Tensor:
        if not self.blend:
            return self._stitch(image, network)
        if not isinstance(network, Cascade):
            return self._paste(image.shape[1:], *self._slide(image, network, region))
        pooled = network.pool(image[None])[0]
        coarse = self._paste(pooled.shape[1:], *self._slide(pooled, network.coarse, region))
        candidates = network.candidates(coarse[None])[0, 0].cpu().numpy()
        return self._outline(image, network, candidates)

    def _stitch(self, image: torch.Tensor, network: Any) -> torch.Tensor:
        shape, logits = image.shape[1:], None
        multiples = getattr(network, "size_multiple", (DEFAULT_MULTIPLE,) * len(shape))
        layout = tiles_of(shape, self.roi_size, self.overlap, multiples)

        def predict(tile: Tile) -> tuple[Box, torch.Tensor]:
            window = image[:, *tile.seen][None].float()
            missing = [-side % m for side, m in zip(window.shape[2:], multiples, strict=True)]
            for axis, count in enumerate(missing, start=2):
                if count:
                    indices = np.pad(np.arange(window.shape[axis]), (0, count), "symmetric")
                    window = window.index_select(axis, torch.from_numpy(indices).to(image.device))
            return tile.kept, self._predict(network, window)[0][:, *tile.within]

        is_parallel = min(len(layout), getattr(network, "streams", 1)) > 1
        for kept, part in threaded_map(predict, layout) if is_parallel else map(predict, layout):
            if logits is None:
                logits = filled(len(part), shape, BACKGROUND_LOGIT, image.device)
            logits[:, *kept] = part
        assert logits is not None
        return logits

    def _outline(self, image: torch.Tensor, network: Any, candidates: np.ndarray) -> torch.Tensor:
        """Run the fine stage on a box around each group of candidates."""
        shape = image.shape[1:]
        logits = filled(network.out_channels, shape, BACKGROUND_LOGIT, image.device)
        whole, boxes = bounding_box(candidates), [group.box for group in find_objects(candidates)]
        if whole and (len(boxes) > _MAX_CANDIDATES or sum(map(_size, boxes)) > _size(whole)):
            boxes = [whole]
        for coarse_box in boxes:
            gate = candidates[coarse_box]
            for axis, factor in enumerate(network.pooling):
                gate = gate.repeat(factor, axis)
            box = tuple(
                slice(side.start * factor, min(side.stop * factor, length))
                for side, factor, length in zip(coarse_box, network.pooling, shape, strict=True)
            )
            gate = gate[tuple(slice(side.stop - side.start) for side in box)]
            window, corner = self._slide_box(image, network.fine, box, lambda _: True)
            inner = (slice(s.start - at, s.stop - at) for s, at in zip(box, corner, strict=True))
            is_shut = torch.from_numpy(~gate).to(image.device)
            logits[:, *box] = window[:, *inner].masked_fill(is_shut, BACKGROUND_LOGIT)
        return logits

    def _slide(self, image: torch.Tensor, network: Any, region: np.ndarray) -> _Placed:
        shape = image.shape[1:]
        region = region if region.any() else ~region
        occupied = bounding_box(np.ones_like(region) if self.fixed else region)
        assert occupied is not None

        def is_needed(box: Box) -> bool:
            return bool(region[scale_box(box, shape, region.shape)].any())

        return self._slide_box(image, network, scale_box(occupied, region.shape, shape), is_needed)

    def _slide_box(
        self, image: torch.Tensor, network: Any, box: Box, is_needed: Callable[[Box], bool]
    ) -> _Placed:
        """Logits for windows that cover `box`."""
        multiples = getattr(network, "size_multiple", (DEFAULT_MULTIPLE,) * len(box))
        axes = zip(box, image.shape[1:], self.roi_size, self.overlap, multiples, strict=True)
        corner, spans, sizes, steps = np.transpose([self._lay(*axis) for axis in axes]).tolist()
        inputs = read_window(image, corner, spans)[None]
        if sizes == spans:
            return self._predict(network, inputs)[0], corner
        blank: list[torch.Tensor] = []

        def predict(windows: torch.Tensor, places: Sequence[Sequence[slice]]) -> torch.Tensor:
            starts = (np.add(corner, [side.start for side in place[2:]]) for place in places)
            shared = (overlap_of(start.tolist(), sizes, image.shape[1:]) for start in starts)
            if blank and not any(boxes and is_needed(boxes[0]) for boxes in shared):
                return blank[0].expand(len(windows), *blank[0].shape[1:]).clone()
            logits = self._predict(network, windows)
            blank[:] = blank or [torch.full_like(logits[:1], BACKGROUND_LOGIT)]
            return logits

        blended = sliding_window_inference(
            inputs,
            sizes,
            max(voxels_in_a_batch(inputs.device) // math.prod(sizes), 1),
            predict,
            overlap=np.maximum(1 - np.add(steps, 0.5) / sizes, 0).tolist(),
            mode="gaussian",
            sigma_scale=0.25,
            with_coord=True,
        )
        assert isinstance(blended, torch.Tensor)
        return blended[0], corner

    def _lay(
        self, side: slice, length: int, largest: int, overlap: int, multiple: int
    ) -> tuple[int, int, int, int]:
        """Along one axis: where the windows start, how far they span, their size and their step.

        They stay inside the image where they can. Padding looks like air, so a body that the
        field of view cuts would seem to end there, and its last muscles would look like a mass.
        """
        # Strided layers see a shifted image differently, so windows start where the image's do.
        start = max(side.start - self.margin, 0) // multiple * multiple
        stop = min(side.stop + self.margin, length)
        size, step, count = fit_windows(stop - start, largest, overlap, multiple, not self.fixed)
        span = size + step * (count - 1)
        if count > 1:  # The last window moves back to end with the image.
            span = max(min(span, length - start), size)
        elif self.fixed:  # What is short lies in the middle, as it did in training.
            middle = max((start + stop - size) // 2, 0)
            start = min(middle, length - size) if length > size else (length - size) // 2
        return start, span, size, step

    def _predict(self, network: Any, windows: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = network(windows)
        if not self.flips:
            return logits
        axes = list(range(2, windows.ndim))
        return (logits + network(windows.flip(axes)).flip(axes)) / 2

    @staticmethod
    def _paste(shape: Sequence[int], window: torch.Tensor, corner: list[int]) -> torch.Tensor:
        logits = filled(len(window), shape, BACKGROUND_LOGIT, window.device)
        shared = overlap_of(corner, window.shape[1:], shape)
        assert shared is not None
        logits[:, *shared[0]] = window[:, *shared[1]]
        return logits


class Tile(NamedTuple):
    seen: Box
    kept: Box  # In the image.
    within: Box  # The same in the tile.


def tiles_of(shape: Sequence[int], *of_each_axis: Sequence[int]) -> list[Tile]:
    """Takes the largest size, the overlap and the multiple. Each voxel is kept from one tile."""
    axes = []
    for length, *limits in zip(shape, *of_each_axis, strict=True):
        size, step, count = fit_windows(length, *limits)
        seams = [0, *(n * step + (size - step) // 2 for n in range(1, count)), length]
        ends = zip(range(0, count * step, step), seams, seams[1:], strict=False)
        axes.append([(slice(n, n + size), slice(a, b), slice(a - n, b - n)) for n, a, b in ends])
    return [Tile(*zip(*sides, strict=True)) for sides in itertools.product(*axes)]


def _size(box: Box) -> int:
    return math.prod(side.stop - side.start for side in box)
