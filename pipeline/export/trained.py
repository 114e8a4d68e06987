"""What an exported config gives to MONAI's other tools, which do not run its launcher."""

from functools import cached_property
from pathlib import Path

import torch
from monai.data import MetaTensor
from torch import nn

from oncoseg.imaging import ImageSource
from oncoseg.imaging.formats.scans import as_stored
from oncoseg.pipeline.config.settings import ModelSettings
from oncoseg.pipeline.inference.model import TrainedModel
from oncoseg.pipeline.model.run_folder import load_network, load_run, require_known_code
from oncoseg.transforms.base import Data, Transform
from oncoseg.transforms.loading import SOURCE
from oncoseg.transforms.microscopy.resizing import SCALE


def trained_network(bundle_root: str, trust_code: bool = False) -> nn.Module:
    """With its weights, checked. Those tools would load what fits, and leave the rest untrained."""
    root = Path(bundle_root)
    run = load_run(root, "bundle_root")
    if not trust_code:
        require_known_code(root, run.model())
    return load_network(root, run)


class FindScaled(Transform):
    """Give a loaded image its own scale, as the bundle's inference command does."""

    key: str = "image"
    bundle_root: str = "."
    trust_code: bool = False

    @cached_property
    def _model(self) -> TrainedModel:
        root = Path(self.bundle_root)
        return TrainedModel(ModelSettings(run_dir=root, engine="torch", trust_code=self.trust_code))

    def __call__(self, data: Data) -> Data:
        image = data.get(SOURCE) or ImageSource(data[self.key], "The image")
        return data | {SCALE: self._model.predictor.find_scale(self._model.run.recipe, image)[0]}


class AsStoredd(Transform):
    """Give a mask the axis order of the file that it came from, which those tools write it in."""

    key: str = "pred"

    def __call__(self, data: Data) -> Data:
        mask = data[self.key]
        if "original_affine" not in mask.meta:
            return dict(data)
        voxels, affine = as_stored(mask)
        stored = MetaTensor(torch.from_numpy(voxels.copy())[None], affine=torch.as_tensor(affine))
        return {**data, self.key: stored}
