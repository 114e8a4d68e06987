"""What an output folder's masks come from: a model, or files that another program has made."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from monai.data import MetaTensor

from oncoseg.imaging import VERSION, ImageSource, InputError, Row, Segmentation
from oncoseg.imaging.checksums import Maker, checksum_of_file
from oncoseg.imaging.formats.micrographs.images import Micrograph
from oncoseg.imaging.formats.micrographs.numbering import consecutive
from oncoseg.imaging.label_mapping import LabelMapping
from oncoseg.imaging.labels import Labels, select
from oncoseg.imaging.measurements.out_of_distribution import out_of_distribution
from oncoseg.imaging.measurements.survey import Survey
from oncoseg.imaging.objects import number_by_label
from oncoseg.pipeline.cohort.cases import Case, Source
from oncoseg.pipeline.cohort.fingerprints import image_digest, read_truth
from oncoseg.pipeline.cohort.frames import slide_digest
from oncoseg.pipeline.config.components import main_part
from oncoseg.pipeline.config.task import Blocks, Task
from oncoseg.pipeline.inference.model import Prediction, TrainedModel
from oncoseg.pipeline.model.scales import sample_side
from oncoseg.pipeline.model.spec import lineage_of
from oncoseg.pipeline.runtime import devices
from oncoseg.pipeline.runtime.storage import digest

_BLOCKS_OF_MASKS = Blocks((2048, 2048), (32, 32))


class SlidePlan(NamedTuple):
    level: int
    blocks: Blocks | None
    sample: Micrograph  # From all over the slide.
    segment: Callable[[Micrograph, bool], tuple[Segmentation, float | None]]
    doubts_at: Callable[[float], list[str]]  # The flags, given the agreement.
    maker: Maker
    scale: float | None = None
    skips_glass: bool = True


class Segmenter:
    task: Task
    labels: Labels
    notices: Sequence[str] = ()
    weights_checksum = "no model"
    lineage: Sequence[str] = ()
    name = ""  # Of the model.
    is_generated = False
    planes: Mapping[str, Any] = {}

    def identity(self) -> str:
        """Of all that its results depend on, but for the case."""
        raise NotImplementedError

    def facts(self) -> Row:
        return {}

    def checksums(self, case: Case) -> list[str]:
        """Of what it reads beside the image."""
        return []

    def load(self, source: Source) -> ImageSource:
        return self.task.formats.read_image(source)

    def segment(self, case: Case, image: ImageSource, with_maps: bool, region: Any) -> Prediction:
        raise NotImplementedError

    def describe(
        self, image: ImageSource, result: Segmentation, maps: Sequence[MetaTensor] = ()
    ) -> Prediction:
        raise NotImplementedError

    def plan_slide(self, case: Case, survey: Survey) -> SlidePlan:
        raise NotImplementedError


class ModelSegmenter(Segmenter):
    def __init__(self, model: TrainedModel) -> None:
        self.model, self.task, self.labels, run = model, model.task, model.labels, model.run
        self.notices, self.weights_checksum = model.notices, model.weights_checksum
        self.lineage, self.name = lineage_of(run), run.identity
        self.is_generated, self.planes = run.generated, run.planes

    def identity(self) -> str:
        return self.model.identity()

    def facts(self) -> Row:
        predictor = self.model.predictor
        return {
            "Threshold": main_part(predictor.model["postprocessing"]).get("threshold"),
            "Engine": predictor.engine + (", int8" if predictor.is_int8 else ""),
            "Device": devices.describe_device(predictor.device),
        }

    def load(self, source: Source) -> ImageSource:
        return self.model.predictor.load(source)

    def segment(self, case: Case, image: ImageSource, with_maps: bool, region: Any) -> Prediction:
        result = self.model.segment(image, with_maps, region=region)
        maker = Maker(self.name, image_digest(image) in self.model.seen_in_training)
        return replace(result, segmentation=replace(result.segmentation, maker=maker))

    def describe(
        self, image: ImageSource, result: Segmentation, maps: Sequence[MetaTensor] = ()
    ) -> Prediction:
        return self.model.describe(image, result, maps)

    def plan_slide(self, case: Case, survey: Survey) -> SlidePlan:
        model, slide, recipe = self.model, survey.slide, self.model.run.recipe
        if not (recipe.get("scale") and model.works_in_blocks):
            raise InputError(
                f"{case.image} is a slide, which this model cannot segment in blocks. Use a model "
                "of the default recipe, or export a region."
            )
        part = survey.richest_part(sample_side(recipe))
        scale = model.scale or model.predictor.find_scale(recipe, part)[0] or recipe["scale"]
        level = slide.level_for(scale)
        rest, sample = scale * slide.step(level)[0], survey.mosaic(level)
        rest = 1.0 if abs(rest - 1) < 0.01 else rest  # A level's size is rounded.
        flags = out_of_distribution(self.task.measurements.statistics(part), model.run.profile)
        return SlidePlan(
            level,
            self.task.planner.blocks(slide.stack.shapes[level], (1, 1), recipe | {"scale": rest}),
            sample,
            lambda block, checks: model.segment_block(block.tensor, sample.tensor, rest, checks),
            lambda score: flags + model.doubts_at(score),
            Maker(self.name, slide_digest(survey) in model.seen_in_training),
            scale,
        )


@dataclass
class GivenMasks(Segmenter):
    task: Task = field()
    labels: Labels = field()
    mapping: LabelMapping = field()

    def identity(self) -> str:
        return digest([VERSION, self.labels, vars(self.mapping), self.task.measurements.columns])

    def checksums(self, case: Case) -> list[str]:
        paths = [*case.masks.edits, *case.masks.settled] if case.masks else []
        files = (own for path in paths for own in (path.iterdir() if path.is_dir() else [path]))
        return [*map(checksum_of_file, sorted(filter(Path.is_file, files)))]

    def segment(self, case: Case, image: ImageSource, with_maps: bool, region: Any) -> Prediction:
        self.task.measurements.require_usable(image)
        return self.describe(image, self._read(case, image))

    def describe(
        self, image: ImageSource, result: Segmentation, maps: Sequence[MetaTensor] = ()
    ) -> Prediction:
        objects = self.task.measurements.measure(image, result, self.labels)
        return Prediction(result, objects, [*dict.fromkeys(image.notes + result.notes)], ())

    def plan_slide(self, case: Case, survey: Survey) -> SlidePlan:
        return SlidePlan(
            0,
            _BLOCKS_OF_MASKS,
            survey.mosaic(0),
            lambda block, _: (self._read(case, block), None),
            lambda _: [],
            case.maker,
            skips_glass=False,
        )

    def _read(self, case: Case, image: ImageSource) -> Segmentation:
        """With the first value of each label, as a model would give it."""
        if not case.masks:
            raise InputError(f"{case.name} has no mask. Give its --dataset_dir again.")
        given = read_truth(case, image, self.task, self.mapping)
        if not self.mapping.labels and (
            others := {*given.values()} - {*map(min, self.labels.values())}
        ):
            raise InputError(f"{given.file} holds the value {min(others)}. Name it in --labels.")
        voxels = np.zeros_like(
            given.voxels, np.min_scalar_type(max(map(max, self.labels.values())))
        )
        for values in self.labels.values():
            voxels[select(given.voxels, values)] = values[0]
        if (numbers := given.instance_map()) is not None and given.instance_ids is not None:
            numbers, ids = consecutive(np.r_[0, given.instance_ids][numbers] * (voxels > 0))
            given = replace(given, instances=numbers, instance_ids=ids)
        elif self.task.formats.counts_objects:
            given = replace(given, instances=number_by_label(voxels))
        return given.with_voxels(voxels)
