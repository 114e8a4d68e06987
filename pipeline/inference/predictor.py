"""From an image to its mask. Validation, testing and inference all go through this."""

import copy
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from torch import nn

from oncoseg.imaging import BACKGROUND_LOGIT, ImageSource, Row, Segmentation, geometry
from oncoseg.imaging.formats.micrographs import numbering
from oncoseg.imaging.geometry import Box
from oncoseg.imaging.measurements.scales import sample_box
from oncoseg.networks.tracing import input_layout
from oncoseg.pipeline.cohort.cases import Source
from oncoseg.pipeline.config import chains, components
from oncoseg.pipeline.config.chains import Data
from oncoseg.pipeline.inference.engines import Engine, Ranges, accelerate, choose_engine
from oncoseg.pipeline.inference.marks import MarkInferer
from oncoseg.pipeline.inference.tiling import TiledInferer
from oncoseg.pipeline.model.scales import find_scale, sample_side
from oncoseg.transforms.ct.marked_lesions import MARKS
from oncoseg.transforms.loading import SOURCE
from oncoseg.transforms.microscopy.intensity import WHOLE
from oncoseg.transforms.microscopy.resizing import SCALE
from oncoseg.transforms.microscopy.surroundings import FIELD
from oncoseg.transforms.thresholding import INSTANCE_MAP

_SURE_AND_POSSIBLE = (2.2, -0.85)  # The logits of 0.9 and 0.3.
Attempt = tuple[Data, Segmentation]  # With the logits, and their mask.


class Predictor:
    """A model that is ready to run. Threads may share it, and take turns at the network.

    Args:
        model: what `ModelSpec.model` returns.
        engine: `auto`, `openvino`, `torch`, or `plain` for float32 with nothing skipped.
    """

    def __init__(
        self,
        model: Mapping[str, Any],
        network: nn.Module,
        device: torch.device,
        engine: str = "auto",
        int8_ranges: Ranges | None = None,
    ) -> None:
        self.network = accelerate(network, choose_engine(engine, device), device, int8_ranges)
        stage = next(part for part in self.network.modules() if isinstance(part, Engine))
        self.engine, self.is_int8 = stage.name, bool(int8_ranges) and stage.name == "openvino"
        self.model, self.device = dict(model), device
        self._turn = threading.Semaphore(stage.streams)
        self._multiples = input_layout(network)[1]
        self.loading, self.preprocessing, self.inferer, self.postprocessing = (
            components.build(model[name])
            for name in ("loading", "preprocessing", "inferer", "postprocessing")
        )

    def with_arguments(self, name: str, arguments: Mapping[str, Any]) -> Predictor:
        """A copy whose `inferer` or `postprocessing` differs. It shares the network."""
        other = copy.copy(self)
        other.model = self.model | {name: components.with_arguments(self.model[name], arguments)}
        setattr(other, name, components.build(other.model[name]))
        return other

    def load(self, source: Source) -> ImageSource:
        return chains.load(self.loading, {"image": source})[SOURCE]

    def as_loaded(self, image: ImageSource, source: Source) -> ImageSource:
        """An image that the task has read is read again only if the recipe loads in its own way."""
        return image if chains.library_of(self.loading) == "own" else self.load(source)

    def prepare(
        self, scan: MetaTensor, whole: MetaTensor | None = None, scale: float | None = None
    ) -> Data:
        """`scan` stays as it was read, and may be a block of `whole`. `image` is the input."""
        data: Data = {"image": scan, WHOLE: whole, SCALE: scale}
        return chains.preprocess(self.preprocessing, data) | {"scan": scan}

    def find_scale(self, recipe: Row, image: ImageSource) -> tuple[float | None, Attempt | None]:
        """The image's own scale. If that took a pass over all of it, the pass is returned too."""
        passes: dict[float, Attempt] = {}

        @cache
        def sample() -> MetaTensor:
            return image.read(sample_box(geometry.pixels_of(image.tensor), sample_side(recipe)))

        def attempt(scale: float) -> Attempt:
            if scale not in passes:
                whole = None if sample().shape == image.tensor.shape else image.tensor
                data = self.predict(self.prepare(sample(), whole, scale))
                passes[scale] = data, self.mask(data)
            return passes[scale]

        def sureness_at(scale: float) -> tuple[float, float]:
            logits = geometry.voxels_of(attempt(scale)[0]["pred"])
            sure, possible = (int((logits > limit).sum()) for limit in _SURE_AND_POSSIBLE)
            return sure / logits.size, sure / max(possible, 1)

        scale = find_scale(
            recipe, image, lambda at: attempt(at)[1].run_lengths().sizes(), sureness_at
        )
        is_whole = scale in passes and passes[scale][0][WHOLE] is None
        return scale, passes[scale] if is_whole else None

    def at_own_scale(self, recipe: Row, image: ImageSource) -> Attempt:
        """One pass over the whole image, at the scale that it is found to have."""
        scale, attempt = self.find_scale(recipe, image)
        if attempt:
            return attempt
        data = self.predict(self.prepare(image.tensor, scale=scale) | {MARKS: image.marks})
        return data, self.mask(data)

    def predict(self, data: Data) -> Data:
        """Add the logits, on the working grid, as `pred`."""
        if isinstance(self.inferer, MarkInferer):
            with self._turn, torch.no_grad():
                return self.inferer(data, self.network)
        # Stitching gains nothing on a GPU, and a slide would not fit there.
        blends = self.device.type == "cuda" and getattr(self.inferer, "blend", True)
        with self._turn, torch.no_grad(), chains.blaming(self.inferer):
            image = geometry.strip_meta(data["image"])[None].to(self.device if blends else "cpu")
            box = _field_of_view(data, image.shape[2:])
            logits = self._infer(image[:, :, *box], data.get("region"))[0].cpu()
        if box:  # A padded image gives just what it would without its padding.
            within, logits = logits, geometry.filled(len(logits), image.shape[2:], BACKGROUND_LOGIT)
            logits[:, *box] = within
        return {**data, "pred": geometry.with_meta_of(data["image"], logits)}

    def mask(self, predicted: Data) -> Segmentation:
        first, *others = chains.steps_of(self.postprocessing)
        data = chains.apply(first, predicted)
        result = Segmentation(data["pred"], data.get(INSTANCE_MAP))
        if not others:
            return result
        changed = geometry.voxels_of(
            chains.apply(others, data | {"pred": result.mask.clone()})["pred"]
        )
        result = result.with_voxels(changed.astype(result.voxels.dtype))
        if (numbers := result.instance_map()) is not None:
            numbers = numbering.consecutive(numbering.carry_over(numbers, changed > 0))[0]
        return replace(result, instances=numbers)

    def _infer(self, image: torch.Tensor, region: torch.Tensor | None) -> torch.Tensor:
        if isinstance(self.inferer, TiledInferer):
            inside = (
                None if region is None or self.engine == "plain" else geometry.voxels_of(region)
            )
            return self.inferer(image, self.network, region=inside)
        sides = image.shape[2:]
        size = (sides + np.negative(sides) % self._multiples).tolist()
        padded = geometry.read_window(image[0], [0] * len(sides), size)[None]
        return self.inferer(padded, self.network)[:, :, *map(slice, sides)]


def _field_of_view(data: Data, shape: Sequence[int]) -> Box:
    if FIELD not in data:
        return ()
    start, stop = (data[FIELD].numpy().T * shape).round().astype(int)
    start = np.minimum(start, np.subtract(shape, 1))
    return geometry.box_between(start, np.maximum(stop, start + 1))
