"""The plan of a 2D run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from oncoseg.imaging import Row
from oncoseg.imaging.geometry import Shape
from oncoseg.imaging.measurements.interface import Fingerprint
from oncoseg.imaging.measurements.scales import typical_diameter
from oncoseg.pipeline.config.task import Blocks, Choice
from oncoseg.pipeline.planning.plan import Plan, work_of
from oncoseg.pipeline.runtime.devices import memory_for_steps

_MULTIPLE = 32
_BLOCK_SIDE, _BLOCK_OVERLAP = 1984, 128  # Two windows a side.
_LARGE_WORK = 150  # In minutes of two cores with bfloat16.
_PIXELS_A_STEP = 2**17
_BYTES_A_PIXEL = 1500  # In training.


@dataclass
class MicroscopyPlanner:
    object_side: int  # In pixels. Larger objects are shrunk to this.
    patch_side: int
    speck_share: float = 0.25  # Of a small object's area.
    max_pixels_whole: int = 2**24
    diameters: tuple[int, int] | None = None  # An image whose objects are outside these is resized.
    model_entries: tuple[str, ...] = ("encoder", "denoise", "contrast")
    model_components: tuple[str, ...] = ("network_def",)  # A new magnification needs a new scale.

    def blocks(self, shape: Shape, spacing: Sequence[float], recipe: Row) -> Blocks | None:
        """The papers' presets have no scale: they squeeze any image to one size."""
        scale = recipe.get("scale")
        if not scale or math.prod(shape) * max(scale, 1) ** 2 <= self.max_pixels_whole:
            return None
        side, overlap = round(_BLOCK_SIDE / max(scale, 1)), round(_BLOCK_OVERLAP / scale)
        return Blocks((side, side), (overlap, overlap))

    def plan(
        self, cases: Sequence[Fingerprint], recipe: Row, device: torch.device, minutes: float | None
    ) -> dict[str, Choice]:
        chosen = Plan(recipe)
        work, power = work_of(device, minutes)
        # Each image has one vote, or a few crowded ones would decide.
        areas = [[found["area_px"] for found in case.objects] for case in cases if case.objects]
        diameter = np.median([*map(typical_diameter, areas)])
        ratio = self.object_side / diameter
        reason = f"A typical object is {diameter:.0f} pixels across. {self.object_side} are enough."
        scale = chosen.settle(
            "scale", Choice(1.0 if ratio > 0.7 else float(f"{ratio:.2g}"), reason)
        )
        if recipe["scale"] is None:  # A scale that the user has given applies to every image.
            self._plan_scale_rules(chosen, cases)
        has_room = memory_for_steps(device) >= 8 * _PIXELS_A_STEP * _BYTES_A_PIXEL
        growth = 2 if work >= _LARGE_WORK and has_room else 1
        image_side = np.median([min(case.shape) for case in cases]) * scale
        side = max(min(self.patch_side * growth, round(image_side / _MULTIPLE) * _MULTIPLE), 96)
        size = chosen.settle("patch_size", Choice([side] * 2, f"Context that {power} can afford."))
        batch = int(np.clip(round(_PIXELS_A_STEP * growth**3 / math.prod(size)), 4, 32))
        chosen.settle("batch_size", Choice(batch, f"As many as make a quick step with {power}."))
        chosen.settle_epoch(work, minutes)
        if "smallest_side" in recipe:
            reason = "Images over twice as large are also tried at smaller scales."
            chosen.settle("smallest_side", Choice(round(image_side * 0.65), reason))
        smallest = np.percentile([np.percentile(own, 25) for own in areas], 5) * scale**2
        reason = f"Small objects have {smallest:.0f} pixels. Much smaller ones are noise."
        chosen.settle("min_area_px", Choice(round(smallest * self.speck_share), reason))
        return chosen.choices

    def _plan_scale_rules(self, chosen: Plan, cases: Sequence[Fingerprint]) -> None:
        columns = {
            "model_pixel_um": ("pixel_size_um", "Images with other pixels are resized to match."),
            "grain_px": ("grain_px", "The radius of nuclei, which shows an image's magnification."),
        }
        for name, (column, reason) in columns.items():
            values = [case.columns.get(column, 0) for case in cases]
            if name in chosen.recipe and all(values):
                chosen.settle(name, Choice(float(f"{np.median(values):.3g}"), reason))
        if "object_diameters" in chosen.recipe and self.diameters:
            reason = "An image with smaller or larger objects is resized."
            chosen.settle("object_diameters", Choice([*self.diameters], reason))
