"""DICOM SEG."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np
import pydicom
from pydicom.uid import generate_uid

from oncoseg.imaging import Row
from oncoseg.imaging.formats.dicom.frames import (
    Frame,
    frames_of,
    is_on_grid,
    onto_planes,
    plane_step,
    stack_affine,
)
from oncoseg.imaging.formats.dicom.index import frame_count
from oncoseg.imaging.formats.dicom.series import Stack
from oncoseg.imaging.formats.limits import require_within_limits
from oncoseg.imaging.geometry import GRID_TOLERANCE, LPS_TO_RAS, shift_map
from oncoseg.imaging.label_mapping import Segment, SegmentInfo, Target, implied_values


def read_segments(dataset: pydicom.FileDataset) -> list[Segment]:
    sides = (dataset.Columns, dataset.Rows)
    require_within_limits(dataset.filename, (*sides, frame_count(dataset)), 1)
    planes = cache(lambda: dataset.pixel_array.reshape(-1, *sides[::-1]))

    def draw(number: int, target: Target) -> tuple[np.ndarray, np.ndarray]:
        frames = frames_of(dataset)
        affine, places, kept = _grid(frames, target)
        require_within_limits(dataset.filename, (*sides, places.max() + 1), 1)
        inside = np.zeros((places.max() + 1, *sides[::-1]), bool)
        for frame, place, plane in zip(frames, places, planes(), strict=True):
            if is_map:
                inside[place] |= plane == number
            elif frame.get("SegmentIdentificationSequence", "ReferencedSegmentNumber") == number:
                inside[place] |= plane > dataset.get("MaximumFractionalValue", 1) / 2
        return inside[kept].T, affine

    is_map = dataset.SegmentationType == "LABELMAP"
    background = dataset.get("PixelPaddingValue", 0) if is_map else 0
    items = [item for item in dataset.SegmentSequence if item.SegmentNumber != background]
    names = [item.get("SegmentLabel") or f"Segment {item.SegmentNumber}" for item in items]
    return [
        Segment(name, value, partial(draw, item.SegmentNumber))
        for item, name, value in zip(items, names, implied_values(names), strict=True)
    ]


def make_segmentation(
    stack: Stack, mask: np.ndarray, segment_infos: Sequence[SegmentInfo], version: str
) -> pydicom.Dataset:
    import highdicom
    from pydicom.sr.codedict import codes

    family = codes.cid7162.ArtificialIntelligence
    descriptions = [
        highdicom.seg.SegmentDescription(
            number,
            info.name[:64],
            codes.SCT.MorphologicallyAbnormalStructure,
            codes.SCT.Lesion,
            "AUTOMATIC",
            highdicom.AlgorithmIdentificationSequence("oncoseg", family, version),
            display_color=highdicom.color.CIELabColor.from_rgb(*info.colour),
        )
        for number, info in enumerate(segment_infos, start=1)
    ]
    numbers = np.zeros(max(info.value for info in segment_infos) + 1, np.uint8)
    numbers[[info.value for info in segment_infos]] = range(1, len(segment_infos) + 1)
    frames, first = stack.frames, stack.frames[0]
    sources: list[Any] = list({id(frame.dataset): frame.dataset for frame in frames}.values())
    # Scanners' own tags may be missing, negative or wrong.
    step = (LPS_TO_RAS @ stack.affine)[:3, 2]
    thickness = round(abs(float(step @ first.axes[2])), 6)
    sizes = first.get("PixelMeasuresSequence", "PixelSpacing")
    geometry: Row = {"pixel_measures": highdicom.PixelMeasuresSequence(sizes, thickness, thickness)}
    if stack.is_resampled:  # Its planes are not the source's, so each states its own position.
        corners = first.position + np.outer(range(stack.shape[2]), step)
        geometry["plane_positions"] = [
            highdicom.PlanePositionSequence("PATIENT", at) for at in corners.round(5).tolist()
        ]
        planes = mask.T
    else:
        planes = mask.T[np.argsort([frame.index for frame in frames], stable=True)]
    for source in sources:
        source.update({"SliceThickness": thickness, "SpacingBetweenSlices": thickness})
        source.update({"PixelSpacing": sizes} if "PixelSpacing" in source else {})
    return highdicom.seg.Segmentation(
        sources,
        numbers[planes],
        "BINARY",
        descriptions,
        series_instance_uid=generate_uid(),
        series_number=900,
        sop_instance_uid=generate_uid(),
        instance_number=1,
        manufacturer="oncoseg",
        manufacturer_model_name="oncoseg",
        software_versions=version,
        device_serial_number="0",
        omit_empty_frames=bool(planes.any()),
        **geometry,
    )


def _grid(frames: Sequence[Frame], target: Target) -> tuple[np.ndarray, np.ndarray, Any]:
    """An affine, each frame's place in a stack, and the place to take for each plane."""
    positions, normal = np.array([frame.position for frame in frames]), frames[0].axes[2]
    if slices := target.slices:
        to_lps = LPS_TO_RAS @ slices.affine
        points, step = np.linalg.solve(to_lps, np.c_[positions, [1] * len(frames)].T), to_lps[:3, 2]
        is_stack = np.ptp(points[:2], axis=1).max() <= GRID_TOLERANCE
        tilt = np.linalg.solve(slices.affine, stack_affine(frames[0], step))[2, :2]
        is_parallel = np.abs(tilt).max() < 1e-4
        if is_stack and is_parallel and (snapped := onto_planes(points[2], slices)):
            shift = shift_map((0, 0, snapped[1] - points[2, 0]))
            return stack_affine(frames[0], step) @ shift, snapped[0], snapped[2]
    heights, scan_affine = positions @ normal, target.affine
    of_scan = np.abs(normal @ (LPS_TO_RAS @ scan_affine)[:3, :3]).max()
    declared = frames[0].get("PixelMeasuresSequence", "SpacingBetweenSlices")
    step = plane_step(heights, abs(float(declared or of_scan)))
    places = np.round((heights - heights.min()) / step).astype(int)
    low, high = heights.argmin(), heights.argmax()
    vector = (positions[high] - positions[low]) / places[high] if places[high] else normal * step
    affine = stack_affine(frames[low], vector)
    if not is_on_grid(affine, positions, places):
        raise ValueError("its frames do not form one stack")
    return affine, places, slice(None)
