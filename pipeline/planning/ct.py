"""The plan of a CT run."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from oncoseg.imaging import AERATED_HU, Row
from oncoseg.imaging.geometry import Shape
from oncoseg.imaging.marks import is_speck
from oncoseg.imaging.measurements.interface import Fingerprint
from oncoseg.imaging.resampling import working_shape
from oncoseg.networks.lean import level_strides
from oncoseg.pipeline.config.task import Blocks, Choice
from oncoseg.pipeline.planning.plan import Plan, work_of
from oncoseg.pipeline.runtime.devices import memory_for_steps

_VOXELS_ACROSS_SMALL_LESION = 10
_COARSEST_MM = 5.0
_CONTRAST_MM = 20
_NOISY_BELOW_MM = 2.5
_SOLID_REACH_HU, _AERATED_REACH_HU = 130, 400
_ALIKE_HU, _NARROW_REACH_HU = 80, (30, 45)  # Below and above, where muscle lies.
_SCAN_SIDE_MM = (400, 300, 300)  # A trunk: what a model must get through quickly.
_SINGLE_STAGE_VOXELS = 4e6
_CUBOIDS_A_STEP = 4
_MAX_VOXELS_WHOLE, _VOXELS_IN_A_SLAB, _SLAB_OVERLAP_MM = 2**26, 2**25, 40
_BYTES_A_FEATURE = 48  # In training, for each voxel and top-level channel.
# By the work that the budget buys, in minutes of two cores with bfloat16.
_SIZES = (
    (0, (16, 32, 64, 96), 32**3),
    (40, (16, 32, 64, 96), 40**3),
    (150, (24, 48, 96, 160), 64**3),
    (1000, (32, 64, 128, 256, 320), 96**3),
)


class CtPlanner:
    model_entries: tuple[str, ...] = ("hu_range", "spacing", "windows", "contrast_mm", "channels")
    model_entries += ("coarse_pooling",)
    model_components: tuple[str, ...] = ("loading", "preprocessing", "network_def")

    def blocks(self, shape: Shape, spacing: Sequence[float], recipe: Row) -> Blocks | None:
        """Slabs of whole slices. On a coarse working grid, even a long scan needs none."""
        working = math.prod(working_shape(shape, spacing, recipe.get("spacing")))
        if working <= _MAX_VOXELS_WHOLE:
            return None
        (*sides, slices), overlap = shape, math.ceil(_SLAB_OVERLAP_MM / spacing[2])
        size = max(slices * _VOXELS_IN_A_SLAB // working, 3 * overlap)
        return Blocks((*(2 * side for side in sides), size), (0, 0, overlap))

    def plan(
        self, cases: Sequence[Fingerprint], recipe: Row, device: torch.device, minutes: float | None
    ) -> dict[str, Choice]:
        chosen = Plan(recipe)
        settle = chosen.settle
        lesions = [lesion for case in cases for lesion in case.objects]
        volumes = _volumes_ml(cases)
        diameters = np.cbrt(volumes * 6000 / math.pi)  # Of spheres with those volumes, in mm.
        work, power = work_of(device, minutes)
        memory = memory_for_steps(device) / _BYTES_A_FEATURE / _CUBOIDS_A_STEP
        fitting = [size for size in _SIZES if size[0] <= work and size[1][0] * size[2] <= memory]
        _, channels, voxels = (fitting or _SIZES[:1])[-1]

        spacing = settle("spacing", _spacing(cases, diameters))
        settle("windows", _windows([lesion["hu"] for lesion in lesions]))
        settle("contrast_mm", _contrast(diameters))
        reason = f"The size that {power} can train well."
        channels = settle("channels", Choice(list(channels), reason))
        pooling = settle("coarse_pooling", _pooling(spacing, diameters))
        multiples = _multiples(spacing, len(channels), pooling)
        size = settle("cuboid_size", _cuboid(cases, spacing, diameters, voxels, multiples))
        settle("warp_share", _warp_share(spacing))
        batch = int(np.clip(_CUBOIDS_A_STEP * voxels // math.prod(size), 2, 12))
        settle("batch_size", Choice(batch, f"As many cuboids as make a quick step with {power}."))
        chosen.settle_epoch(work, minutes)
        if settle("fixed_windows", _fixed_windows(spacing, pooling, device)):
            settle("flip_choices", Choice([False, True], "Mirroring is cheap, so it is tried."))
            settle("window_size", Choice(size, "What the network has learnt on."))
            settle("window_overlap", Choice([n // 2 for n in size], "Each voxel gets eight views."))
        else:
            settle("flip_choices", Choice([False], "A mirrored view would double a long pass."))
            largest = np.maximum(size, 160 // multiples * multiples).tolist()
            settle("window_size", Choice(largest, "Few seams, in about 1 GB."))
            settle("window_overlap", Choice(multiples.tolist(), "The least that blends the seams."))
        small = math.ceil(math.pi / 6 * np.percentile(diameters, 10) ** 3 / math.prod(spacing))
        settle("small_lesion_voxels", Choice(small, "Larger lesions weigh the same in the loss."))
        smallest = volumes.min()
        reason = f"Size filters to try. Both keep the smallest lesion, of {smallest:.3g} ml."
        settle("volume_floors_ml", Choice([0.0, float(f"{smallest * 0.4:.2g}")], reason))
        return chosen.choices


def _volumes_ml(cases: Sequence[Fingerprint]) -> np.ndarray:
    """Of the lesions. Stray specks beside a lesion do not count."""
    volumes = []
    for case in cases:
        for label in dict.fromkeys(lesion["label"] for lesion in case.objects):
            own = np.array([each["volume_ml"] for each in case.objects if each["label"] == label])
            volumes += own[~is_speck(own)].tolist()
    return np.array(volumes)


def _spacing(cases: Sequence[Fingerprint], diameters: np.ndarray) -> Choice:
    small = np.percentile(diameters, 10)
    native = np.median([case.spacing for case in cases], axis=0)
    native[:2] = native[:2].min()
    native[2] = np.percentile([case.spacing[2] for case in cases], 25, method="lower")
    wanted = min(round(small / _VOXELS_ACROSS_SMALL_LESION, 1), _COARSEST_MM)
    return Choice(
        np.maximum(native, wanted).round(3).tolist(),
        f"A tenth of the lesions are under {small:.0f} mm across. They get "
        f"{_VOXELS_ACROSS_SMALL_LESION} voxels, within {_COARSEST_MM:g} mm and the scans' own "
        f"{' x '.join(f'{size:.3g}' for size in native)} mm.",
    )


def _windows(densities: Sequence[float]) -> Choice:
    hu = np.array(densities)
    solid, aerated = hu[hu >= AERATED_HU], hu[hu < AERATED_HU]
    low, high = np.percentile(solid, [5, 95]) if solid.size else (30, 30)
    # Fat outlines most lesions, so the window always reaches below it.
    windows = [[min(round(low - _SOLID_REACH_HU), -140), round(high + _SOLID_REACH_HU)]]
    reason = f"Nine in ten solid lesions lie from {low:.0f} to {high:.0f} HU. " * bool(solid.size)
    reason += "One window holds soft tissue and fat."
    if solid.size and high - low < _ALIKE_HU:
        windows.append([round(low - _NARROW_REACH_HU[0]), round(high + _NARROW_REACH_HU[1])])
        reason += " A narrow one shows their faint contrast."
    if aerated.size:
        windows.append([-1000, round(aerated.max() + _AERATED_REACH_HU)])
        reason += f" Another holds the {aerated.size} lesions below {AERATED_HU} HU."
    return Choice(windows, reason)


def _contrast(diameters: np.ndarray) -> Choice:
    if np.percentile(diameters, 10) > _CONTRAST_MM:
        return Choice(0, "The lesions are too large to stand out by local contrast.")
    return Choice(_CONTRAST_MM, "Small lesions are learnt sooner with a channel of local contrast.")


def _warp_share(spacing: Sequence[float]) -> Choice:
    if min(spacing) < _NOISY_BELOW_MM:
        return Choice(0.5, "Fine voxels are noisy, and warping would smooth the noise away.")
    return Choice(0.85, "Coarse voxels hold little noise, so most cuboids are warped.")


def _pooling(spacing: Sequence[float], diameters: np.ndarray) -> Choice:
    voxels = np.prod(np.divide(_SCAN_SIDE_MM, spacing))
    size = f"A trunk is {voxels / 1e6:.1f} million voxels at this spacing"
    if voxels <= _SINGLE_STAGE_VOXELS:
        return Choice([1, 1, 1], f"{size}, so one stage is quick enough.")
    small = np.percentile(diameters, 10)
    pooling = [2 if 2 * side <= small / 3 else 1 for side in spacing]
    reason = f"so a coarse stage finds candidates first. Lesions of {small:.0f} mm remain visible"
    if max(pooling) == 1:
        reason = f"but lesions of {small:.0f} mm would not survive a coarse pass"
    return Choice(pooling, f"{size}, {reason}.")


def _fixed_windows(spacing: list[float], pooling: list[int], device: torch.device) -> Choice:
    voxels = 8 * np.prod(np.divide(_SCAN_SIDE_MM, spacing)) / (20 if device.type == "cuda" else 1)
    if max(pooling) == 1 and voxels <= _SINGLE_STAGE_VOXELS:
        return Choice(True, "Small overlapping windows are the most accurate, and affordable here.")
    return Choice(False, "Small overlapping windows would take eight times as long.")


def _multiples(spacing: Sequence[float], levels: int, pooling: Sequence[int]) -> np.ndarray:
    fine = np.prod([(1, 1, 1), *level_strides(spacing, levels)], axis=0)
    strides = level_strides(np.multiply(spacing, pooling).tolist(), levels - 1)
    coarse = np.prod([pooling, *strides], axis=0)
    return np.lcm(fine, coarse)


def _cuboid(
    cases: Sequence[Fingerprint],
    spacing: Sequence[float],
    diameters: np.ndarray,
    most_voxels: int,
    multiples: np.ndarray,
) -> Choice:
    large = np.percentile(diameters, 90)
    affordable = np.cbrt(most_voxels * np.prod(spacing))
    extent = np.median([np.multiply(case.shape, case.spacing) for case in cases], axis=0)
    wanted = max(1.6 * large, np.cbrt(most_voxels) * min(spacing))
    sides = np.minimum(min(wanted, affordable), extent)
    size = np.maximum(np.ceil(sides / spacing / multiples - 0.25), 2).astype(int) * multiples
    return Choice(
        size.tolist(),
        f"About {np.median(size * spacing):.0f} mm a side: as much as the budget allows around the "
        f"larger lesions, of {large:.0f} mm.",
    )
