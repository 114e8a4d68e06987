"""A trained run, opened and ready to segment. The commands and the Python API share it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from statistics import fmean
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor

from oncoseg.imaging import VERSION, ImageSource, InputError, Row, Segmentation
from oncoseg.imaging.checksums import checksum_of_parts
from oncoseg.imaging.formats.polygons import Region
from oncoseg.imaging.geometry import affine_of, strip_meta, with_meta_of
from oncoseg.imaging.labels import Labels
from oncoseg.imaging.measurements.lesions import name_lesions
from oncoseg.imaging.measurements.out_of_distribution import out_of_distribution
from oncoseg.imaging.resampling import onto_grid
from oncoseg.pipeline.config import components
from oncoseg.pipeline.config.config import Config
from oncoseg.pipeline.config.settings import ModelSettings
from oncoseg.pipeline.config.task import Task
from oncoseg.pipeline.inference.agreement import agreement
from oncoseg.pipeline.inference.blocks import in_blocks
from oncoseg.pipeline.inference.marks import FLAGS
from oncoseg.pipeline.inference.predictor import Predictor
from oncoseg.pipeline.inference.regions import within
from oncoseg.pipeline.model.run_folder import (
    fold_folders,
    load_network,
    load_run,
    require_known_code,
)
from oncoseg.pipeline.runtime import devices
from oncoseg.pipeline.runtime.process import release_freed_memory
from oncoseg.pipeline.runtime.storage import digest
from oncoseg.transforms.base import Data
from oncoseg.transforms.ct.marked_lesions import MARKS

_BLOCKS_CHECKED = 2
# An exported config's `preprocessing` and `postprocessing` wrap these for MONAI's other tools.
EXPORTED_IDS = {
    "loading": "loading",
    "preprocessing": "to_input",
    "inferer": "inferer",
    "postprocessing": "to_mask",
}


@dataclass(frozen=True)
class Prediction:
    segmentation: Segmentation
    objects: list[Row]
    flags: list[str]  # Why the mask may be wrong.
    probabilities: Sequence[MetaTensor]
    agreement: float | None = None
    scale: float | None = None


class TrainedModel:
    """`changes` has arguments for the run's components, by their ids.

    A folder of folds is an ensemble, with the first one's thresholds and filters.
    """

    def __init__(
        self,
        settings: ModelSettings,
        changes: Row | None = None,
        is_tuned: bool = True,
        fold: int = 0,
    ) -> None:
        self._open = partial(TrainedModel, settings, changes)
        self.folder, *others = fold_folders(settings.run_dir)
        self.run = load_run(self.folder, fold=fold)
        self.run = self.run if is_tuned else self.run.untuned()
        recipe = self.run.model()
        self.partners = [TrainedModel(replace(settings, run_dir=own), changes) for own in others]
        for number in range(1, 1 if fold else self.run.folds):
            own = (changes or {}).get("inferer", {})
            if "component" in own:  # An exported config repeats the first fold's plan.
                own = {
                    key: value for key, value in own.items() if recipe["inferer"].get(key) != value
                }
            self.partners.append(TrainedModel(settings, {"inferer": own}, fold=number))
        if not settings.trust_code:
            require_known_code(self.folder, recipe)
        for name, arguments in (changes or {}).items():
            recipe[name] = components.with_arguments(recipe[name], arguments)
        self.task: Task = components.build(recipe["task"])
        self.labels, self.network = self.run.labels, load_network(self.folder, self.run, fold)
        device, ranges = devices.pick_device(settings.device), self.run.usable_int8_ranges()
        self.predictor = Predictor(recipe, self.network, device, settings.engine, ranges)
        self.predictor, self.scale = self._with_threshold(settings.threshold), settings.scale
        self.notices = [self.task.words.generated_notice] if self.run.generated else []
        if not all(member.run.is_finished for member in (self, *self.partners)):
            self.notices.append("Training has not finished, so the best weights so far were used.")

    @classmethod
    def of(cls, config: Config) -> TrainedModel:
        recipe, settings = config.recipe(), config.settings(ModelSettings)
        ids = EXPORTED_IDS if config.is_exported else {name: name for name in EXPORTED_IDS}
        model = cls(settings, {name: recipe[own] for name, own in ids.items() if own in recipe})
        if model.task.name != config.task.name:
            raise InputError(
                f"{settings.run_dir} is not a run of {config.task.name}. Use the config of "
                f"{model.task.name}."
            )
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process opens the run for itself."""
        return self._open, (), {"labels": self.labels}

    def __setstate__(self, state: Row) -> None:
        self.relabel(state["labels"])

    def relabel(self, labels: Labels) -> None:
        """Write other values for the same channels."""
        if labels != self.labels:
            self.labels, values = labels, [merged[0] for merged in labels.values()]
            self.predictor = self.predictor.with_arguments("postprocessing", {"values": values})

    def identity(self) -> str:
        """Of all that a mask and its measurements depend on, but for its image."""
        engine = [VERSION, self.predictor.engine, self.predictor.is_int8, self.scale]
        partners = [partner.identity() for partner in self.partners]
        results = [self.labels, self.task.measurements.columns]
        return digest([self.weights_checksum, self.predictor.model, results, engine, partners])

    @cached_property
    def weights_checksum(self) -> str:
        return checksum_of_parts(each.numpy() for each in self.network.state_dict().values())

    @cached_property
    def seen_in_training(self) -> set[str]:
        return {image for each in (self, *self.partners) for image in each.run.seen_in_training}

    def segment(
        self,
        image: ImageSource,
        with_probabilities: bool = False,
        threshold: float | None = None,
        scale: float | None = None,
        region: np.ndarray | Region | None = None,
    ) -> Prediction:
        self.task.measurements.require_usable(image)
        if outside := next((mark for mark in image.marks if not mark.lies_in(image.tensor)), None):
            raise InputError(outside.fault(image.name))
        predictor, maps = self._with_threshold(threshold), len(self.labels) * with_probabilities
        scale, attempt = scale or self.scale, None
        if scale:
            predictor = self._without_search(predictor)
        else:
            scale, attempt = predictor.find_scale(self.run.recipe, image)
        recipe = self.run.recipe | ({"scale": scale} if scale else {})
        checks: dict[Any, float] = {}
        doubts: list[str] = []

        def predict(part: MetaTensor) -> tuple[Segmentation, list[MetaTensor]]:
            whole = None if part is image.tensor else image.tensor
            data, result = attempt or (predictor.prepare(part, whole, scale), None)
            data = data if attempt else predictor.predict(data | {MARKS: image.marks})
            if len(checks) < _BLOCKS_CHECKED and (whole is None or (data["pred"] > 0).any()):
                checks[*affine_of(part)[::-1, 3]] = agreement(predictor, data)
            doubts.extend(data.get(FLAGS, ()))
            data = self._with_partners(data, part, whole, scale)
            logits = data["image"] = data["pred"]  # It has the same grid, and the image is let go.
            channels = (with_meta_of(logits, strip_meta(logits)[n, None]) for n in range(maps))
            shares = [with_meta_of(part, _probabilities(own, part)) for own in channels]
            return (predictor.mask(data) if self.partners or not result else result), shares

        blocks = self.task.planner.blocks(image.shape, image.spacing, recipe)
        if blocks and self.works_in_blocks and not attempt:
            mask, shares = in_blocks(predict, image, blocks)
            release_freed_memory()
        else:
            mask, shares = predict(image.tensor)
        result = self.describe(image, mask if region is None else within(mask, region), shares)
        first = [checks[corner] for corner in sorted(checks)[:_BLOCKS_CHECKED]]  # Threads race.
        score = round(fmean(first or [1]), 3)
        flags = result.flags + doubts + self.doubts_at(score)
        return replace(result, flags=flags, agreement=score, scale=scale)

    def segment_block(
        self, block: MetaTensor, whole: MetaTensor, scale: float, is_checked: bool
    ) -> tuple[Segmentation, float | None]:
        """Of a slide. With its agreement, if that is checked and it holds something."""
        predictor = self._without_search(self.predictor) if self.scale else self.predictor
        data = predictor.predict(predictor.prepare(block, whole, scale))
        score = agreement(predictor, data) if is_checked and (data["pred"] > 0).any() else None
        return predictor.mask(self._with_partners(data, block, whole, scale)), score

    @property
    def works_in_blocks(self) -> bool:
        """Another library's transform may crop or normalise each block in its own way."""
        steps = components.parts_of(self.predictor.model["preprocessing"])
        return all(map(components.is_own, steps))

    def doubts_at(self, score: float) -> list[str]:
        least = self.run.flagged_below
        doubt = f"the mask changes when the image is turned and shrunk (agreement below {least:g})"
        return [doubt] * (score < least)

    def describe(
        self, image: ImageSource, result: Segmentation, probabilities: Sequence[MetaTensor] = ()
    ) -> Prediction:
        objects = self.task.measurements.measure(image, result, self.labels)
        statistics = self.task.measurements.statistics(image)
        flags = out_of_distribution(statistics, self.run.profile)
        flags += name_lesions(objects, image.marks)
        return Prediction(result, objects, [*image.notes, *flags], probabilities)

    def _with_threshold(self, threshold: float | None) -> Predictor:
        if threshold is None:
            return self.predictor
        return self.predictor.with_arguments("postprocessing", {"threshold": threshold})

    def _without_search(self, predictor: Predictor) -> Predictor:
        if not self.run.recipe.get("scale"):
            raise InputError("--scale does not fit this model, which resizes every image itself.")
        searches = "smallest_side" in predictor.model["inferer"]
        return predictor.with_arguments("inferer", {"smallest_side": 10**9} if searches else {})

    def _with_partners(self, data: Data, *image: Any) -> Data:
        """Each fold has planned its own working grid."""
        if not self.partners:
            return data
        others = (own.predictor.predict(own.predictor.prepare(*image)) for own in self.partners)
        shares = torch.stack([_probabilities(own["pred"], data["pred"]) for own in (data, *others)])
        return data | {"pred": with_meta_of(data["pred"], shares.mean(0).logit(eps=1e-6))}


def _probabilities(logits: MetaTensor, grid: MetaTensor) -> torch.Tensor:
    shares = with_meta_of(logits, strip_meta(logits).sigmoid())
    return strip_meta(onto_grid(shares, grid)).clamp_(0, 1)
