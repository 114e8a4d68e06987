"""The plan of a run on marked lesions. Cubes are scaled to their lesions, so only time matters."""

from collections.abc import Sequence

import torch

from oncoseg.imaging import InputError, Row
from oncoseg.imaging.geometry import Shape
from oncoseg.imaging.measurements.interface import Fingerprint
from oncoseg.pipeline.config.task import Choice
from oncoseg.pipeline.planning.plan import Plan, work_of

# By the work that the budget buys, in minutes of two cores with bfloat16.
_SIZES = ((0, 32, [16, 32, 64, 96], 4), (150, 48, [24, 48, 96, 128], 8))


class LesionPlanner:
    model_entries: tuple[str, ...] = ("cuboid_size", "channels")
    model_components: tuple[str, ...] = ("network_def",)

    def blocks(self, shape: Shape, spacing: Sequence[float], recipe: Row) -> None:
        return None

    def plan(
        self, cases: Sequence[Fingerprint], recipe: Row, device: torch.device, minutes: float | None
    ) -> dict[str, Choice]:
        if len(values := recipe["label_values"]) > 1:
            raise InputError(
                "A marked lesion has one label. Choose or merge the masks' values, as in "
                f"--labels lesion={'+'.join(map(str, values))}."
            )
        if not all(case.objects for case in cases):
            raise InputError("A scan with no lesion has nothing to mark. Give --empty_masks skip.")
        chosen, (work, power) = Plan(recipe), work_of(device, minutes)
        _, side, channels, batch = [size for size in _SIZES if size[0] <= work][-1]
        sizes = {"cuboid_size": [side] * 3, "channels": channels, "batch_size": batch}
        for name, value in sizes.items():
            chosen.settle(name, Choice(value, f"What {power} can train well."))
        chosen.settle_epoch(work, minutes)
        return chosen.choices
