"""Reading RTSTRUCT. A voxel is in a structure if its centre is on a contour or within it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pydicom

from oncoseg.imaging import InputError
from oncoseg.imaging.formats.dicom.frames import onto_planes, plane_step
from oncoseg.imaging.formats.limits import require_within_limits
from oncoseg.imaging.formats.polygons import DECIMALS, crossings, fill
from oncoseg.imaging.geometry import GRID_TOLERANCE, LPS_TO_RAS, shift_map
from oncoseg.imaging.label_mapping import Drawn, Segment, Target, implied_values

_PLAIN, _XOR = "CLOSED_PLANAR", "CLOSEDPLANAR_XOR"
_MAX_RING_DEPTH = 2 * GRID_TOLERANCE
_Contours = list[pydicom.Dataset]
_SHARE_WITHIN = 0.95  # Of a hole, in the contour around it.


@dataclass(frozen=True)
class _Source:
    """The images that a structure set says it was drawn on."""

    file: str
    images: dict[str, set[str]]  # By series.

    def own_contours(self, contours: _Contours, target: Target) -> _Contours:
        if len(self.images) < 2:
            return contours
        slices = target.slices
        if not (slices and slices.series in self.images and all(map(_images, contours))):
            raise InputError(
                f"{self.file} refers to {len(self.images)} series, and which contours belong to "
                "this scan is not known. Export a structure set for this series alone."
            )
        return [each for each in contours if _images(each) & slices.images]

    def is_of_other_slices(self, count: int, planes_drawn: int) -> bool:
        """Some files list only the slices that have a contour, and some none."""
        listed = sum(map(len, self.images.values()))
        return listed != count and listed > planes_drawn


def read_structures(dataset: pydicom.FileDataset) -> list[Segment]:
    """Points and open lines, such as an isocentre, are no structures."""
    contours: dict[int, list[pydicom.Dataset]] = defaultdict(list)
    for item in dataset.ROIContourSequence:
        contours[item.ReferencedROINumber] += item.get("ContourSequence") or []
    numbers = [item.ROINumber for item in dataset.StructureSetROISequence]
    for number in (n for n, own in contours.items() if own and numbers.count(n) != 1):
        raise InputError(
            f"{dataset.filename!s} has contours of the ROI number {number}, but "
            f"{numbers.count(number)} structures with that number. Export it again."
        )
    names, closed = [], []
    for item in dataset.StructureSetROISequence:
        own = contours[item.ROINumber]
        kept = [each for each in own if each.ContourGeometricType in (_PLAIN, _XOR)]
        if kept or not own:
            names.append(item.get("ROIName") or f"ROI {item.ROINumber}")
            closed.append(kept)
    images = {
        series.SeriesInstanceUID: _images(series)
        for space in dataset.get("ReferencedFrameOfReferenceSequence", ())
        for study in space.get("RTReferencedStudySequence", ())
        for series in study.get("RTReferencedSeriesSequence", ())
    }
    source = _Source(str(dataset.filename), images)
    return [
        Segment(name, value, partial(_draw, f"{name} in {source.file}", own, source))
        for name, value, own in zip(names, implied_values(names), closed, strict=True)
    ]


def points_of(contour: pydicom.Dataset) -> np.ndarray:
    """From the raw text, which is quicker. Over 64 kB, explicit VR can hold it in no other way."""
    value = contour.get_item("ContourData").value
    numbers = value.strip(b"\0 ").split(b"\\") if isinstance(value, bytes) else value
    return np.array(numbers, float).reshape(-1, 3)


def _images(item: pydicom.Dataset) -> set[str]:
    return {each.ReferencedSOPInstanceUID for each in item.get("ContourImageSequence") or ()}


def _draw(name: str, contours: _Contours, source: _Source, target: Target) -> Drawn:
    """On the scan's own grid within the slices, and on the contours' planes across them."""
    if not (contours := source.own_contours(contours, target)):
        return np.zeros((1, 1, 1), bool), target.affine
    affine = target.slices.affine if target.slices else target.affine
    to_index = np.linalg.inv(LPS_TO_RAS @ affine)[:3]
    rings = [points_of(each) @ to_index[:, :3].T + to_index[:, 3] for each in contours]
    depths = np.max([np.ptp(ring, axis=0) for ring in rings], axis=0)
    axis = 2 - int(depths[::-1].argmin())
    if depths[axis] > _MAX_RING_DEPTH:
        raise InputError(f"{name} is not drawn on this scan's slices. Pair it with its own scan.")
    order = [*(other for other in range(3) if other != axis), axis]
    rings = [ring[:, order] for ring in rings]
    heights, points = np.array([ring[:, 2].mean() for ring in rings]), np.vstack(rings)[:, :2]
    corner, step = np.floor(points.min(axis=0)), 1.0
    planes: np.ndarray | slice
    if snapped := (target.slices and axis == 2 and onto_planes(heights, target.slices)):
        places, lowest, planes = snapped
    else:
        gaps = np.sort(np.diff(np.unique(heights.round(2))))
        # On a resampled scan, the contours' own regular distance is their thickness.
        is_regular = len(gaps) > 1 and gaps[1] - gaps[0] < GRID_TOLERANCE
        is_foreign = is_regular and source.is_of_other_slices(target.shape[axis], len(gaps) + 1)
        step, lowest = plane_step(heights, gaps[0] if is_foreign else 1), heights.min()
        places, planes = np.round((heights - lowest) / step).astype(int), slice(None)
    shape = (*(points.max(axis=0) - corner + 2).astype(int), places.max() + 1)
    require_within_limits(name, shape, 1)
    inside = np.zeros(shape, bool, order="F")
    is_xor = any(each.ContourGeometricType == _XOR for each in contours)
    for place in np.unique(places):
        own = [rings[index] for index in np.flatnonzero(places == place)]
        _fill_plane(inside[..., place], [(r[:, :2] - corner).round(DECIMALS) for r in own], is_xor)
    index_map = shift_map([*corner, lowest]) @ np.diag([1, 1, step, 1])
    return inside[..., planes], affine[:, [*order, 3]] @ index_map


def _fill_plane(plane: np.ndarray, rings: Sequence[np.ndarray], is_xor: bool) -> None:
    """A ring within another is a hole. Rings that overlap add up, and a second copy is dropped."""
    filled = sorted((fill([ring], plane.shape) for ring in rings), key=lambda own: -own[1].sum())
    for index, (box, inside) in enumerate(filled):
        if any(box == other and np.array_equal(inside, own) for other, own in filled[:index]):
            continue
        is_hole = inside.any() and plane[box][inside].mean() >= _SHARE_WITHIN
        plane[box][inside] = ~plane[box][inside] if is_xor else not is_hole
    for ring in rings:  # Some programs draw through the outer voxels' centres, which then count.
        met = np.vstack([ring, crossings(ring), crossings(ring[:, ::-1])[:, ::-1]])
        plane[*met[(met % 1 == 0).all(axis=1)].astype(int).T] = True
