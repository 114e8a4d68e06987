"""A CT series as a volume in HU."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise

import cv2
import numpy as np
import SimpleITK as sitk
from pydicom import FileDataset, pixels

from oncoseg.imaging.errors import InputError, reading_file
from oncoseg.imaging.formats.dicom.frames import Frame, frames_of, stack_affine
from oncoseg.imaging.formats.dicom.index import Series, frame_count, read_dataset
from oncoseg.imaging.formats.limits import require_within_limits
from oncoseg.imaging.formats.volumes import AIR_HU, Volume
from oncoseg.imaging.formats.volumes.volume import stack_narrowly
from oncoseg.imaging.geometry import GRID_TOLERANCE, Shape
from oncoseg.imaging.label_mapping import Slices

_SAME_PLACE_MM, _ROUNDING_MM = 0.01, 0.1
_DRIFT_PIXELS = 0.25
_HU_TYPES = ("", "HU", "US", "HOUNSFIELD UNITS", "HOUNSFIELD")  # US is "unspecified".
_DENSEST_BONE_HU = 3000
_LARGEST_VALUE_BYTES = 4096  # A larger one, such as the pixels, stays on disk until it is used.


@dataclass(frozen=True)
class Stack:
    """A series' frames, and the even grid that they lie on or are resampled to."""

    frames: list[Frame]
    affine: np.ndarray
    shape: tuple[int, int, int]
    places: np.ndarray  # Each frame's plane in the grid.
    warps: list[np.ndarray | None]  # From the grid's (i, j) to each frame's, where they differ.

    @classmethod
    def of(cls, series: Series) -> Stack:
        frames = sorted_frames(series)
        positions, axes = np.array([f.position for f in frames]), [f.axes for f in frames]
        heights = (positions - positions[0]) @ axes[0][2]
        places, count = np.arange(len(frames), dtype=float), len(frames)
        step = heights[-1] / (count - 1)
        if np.abs(heights - places * step).max() > max(GRID_TOLERANCE * step, _ROUNDING_MM):
            gaps = np.sort(np.diff(heights))
            usual = gaps[gaps < gaps[len(gaps) // 10] + 2 * _ROUNDING_MM].mean()
            count = round(heights[-1] / usual) + 1
            places = heights / heights[-1] * (count - 1)
            tolerance = max(GRID_TOLERANCE, _ROUNDING_MM / usual)
            is_on_plane = np.abs(places - places.round()) <= tolerance
            places = np.where(is_on_plane, places.round(), places)
        # With a tilted gantry the step is not along the normal. A change of view moves the corner.
        last = max(n for n, own in enumerate(axes) if np.allclose(own, axes[0], atol=1e-4))
        slant = (positions[last] - positions[0]) / heights[last] if last else axes[0][2]
        affine = stack_affine(frames[0], slant * heights[-1] / (count - 1))
        shape = (frames[0].dataset.Columns, frames[0].dataset.Rows, count)
        require_within_limits(series, shape, 2)
        planes = heights / heights[-1] * (count - 1)
        warps = [_warp(frame, affine, at, shape) for frame, at in zip(frames, planes, strict=True)]
        return cls(frames, affine, shape, places, warps)

    @property
    def is_resampled(self) -> bool:
        return any(self._notes())

    def volume(self) -> Volume:
        read = partial(stack_narrowly, self._planes(), self.shape)
        return Volume(self.shape, self.affine, read, notes=[*self._notes()])

    def slices(self) -> Slices:
        headers = [frame.dataset for frame in self.frames]
        images = frozenset(str(header.get("SOPInstanceUID")) for header in headers)
        return Slices(headers[0].SeriesInstanceUID, images, self.affine, self.places, self.shape[2])

    def on_frames(self, mask: np.ndarray) -> np.ndarray:
        """(row, column) values for each frame, from a `mask` on the grid."""
        planes = mask.T[self.places.round().astype(int)]
        for plane, warp in zip(planes, self.warps, strict=True):
            if warp is not None:
                plane[:] = cv2.warpAffine(plane, warp, self.shape[:2], flags=cv2.INTER_NEAREST)
        return planes

    def _planes(self) -> Iterator[np.ndarray]:
        headers = {frame.path: frame.dataset for frame in self.frames}
        decode = lru_cache(1)(lambda path: _decode(headers[path]))

        @lru_cache(2)
        def read(index: int) -> np.ndarray:
            frame, warp = self.frames[index], self.warps[index]
            with reading_file(frame.path):
                hu = _as_hu(frame, *decode(frame.path))
            if warp is None:
                return hu
            flags, values = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, hu.astype(np.float32)
            moved = cv2.warpAffine(values, warp, self.shape[:2], flags=flags, borderValue=[AIR_HU])
            return moved.round()

        for at in np.interp(range(self.shape[2]), self.places, range(len(self.frames))).tolist():
            below, share = int(at), at % 1
            plane = read(below)
            yield (plane * (1 - share) + read(below + 1) * share).round() if share else plane

    def _notes(self) -> Iterator[str]:
        gaps = np.diff(self.places) * np.linalg.norm(self.affine[:3, 2])
        if not np.array_equal(self.places, range(self.shape[2])):
            yield (
                f"its slices are {gaps.min():.3g} to {gaps.max():.3g} mm apart, so some may be "
                "missing, and the gaps were interpolated"
            )
        if any(warp is not None for warp in self.warps):
            yield "its slices differ in pixel size or position, and were resampled to the first"


def _warp(frame: Frame, affine: np.ndarray, plane: float, shape: Shape) -> np.ndarray | None:
    own = np.linalg.solve(stack_affine(frame, frame.axes[2]), affine)[:2]
    warp = np.c_[own[:, :2], own[:, 2] * plane + own[:, 3]]
    drift = np.abs(warp - np.eye(2, 3)) @ (*shape[:2], 1)
    return None if drift.max() <= _DRIFT_PIXELS else warp


def sorted_frames(series: Series) -> list[Frame]:
    """Along their normal, without their pixels, and without second copies of a file."""
    if series.fault:
        raise InputError(series.fault)
    frames, normal = {}, None
    for file in series.files:
        with reading_file(file):
            header = read_dataset(file, defer_size=_LARGEST_VALUE_BYTES)
            require_within_limits(file, (header.Columns, header.Rows, frame_count(header)), 2)
            for frame in frames_of(header):
                normal = frame.axes[2] if normal is None else normal
                frames[header.get("SOPInstanceUID", file), frame.position @ normal] = frame
    keys = sorted(frames, key=lambda key: key[1])
    for below, above in pairwise(keys):
        if above[1] - below[1] < _SAME_PLACE_MM:
            raise InputError(
                f"{series} has duplicate slices: {_name(frames[below])} and {_name(frames[above])} "
                "lie in one place. Put each phase or acquisition in a folder of its own."
            )
    return [frames[key] for key in keys]


def _decode(header: FileDataset) -> tuple[np.ndarray, bool]:
    """A file's frames, and whether they are rescaled already."""
    if not pixels.get_decoder(header.file_meta.TransferSyntaxUID).is_available:
        # pydicom's decoder of lossless JPEG is under the GPL.
        image = sitk.ReadImage(str(header.filename), sitk.sitkFloat32, "GDCMImageIO")
        return sitk.GetArrayFromImage(image), True
    deferred = header.get_item("PixelData", keep_deferred=True)
    planes = pixels.pixel_array(header)
    header["PixelData"] = deferred  # Or the headers would hold a second copy of the scan.
    return planes.reshape(-1, header.Rows, header.Columns), False


def _as_hu(frame: Frame, planes: np.ndarray, is_rescaled: bool) -> np.ndarray:
    header, group = frame.dataset, "PixelValueTransformationSequence"
    if (kind := str(frame.get(group, "RescaleType") or "").strip()).upper() not in _HU_TYPES:
        raise InputError(
            f"{frame.path} is not in HU: its RescaleType is {kind}. Export the plain CT."
        )
    slope = np.float32(frame.get(group, "RescaleSlope") or 1)
    intercept = np.float32(frame.get(group, "RescaleIntercept") or 0)
    hu = planes[frame.index] if is_rescaled else planes[frame.index] * slope + intercept
    padding = header.get("PixelPaddingValue")
    # Unsigned files may mark what lies outside the field of view with a huge value.
    if isinstance(padding, int) and (outside := padding * slope + intercept) > _DENSEST_BONE_HU:
        hu[hu == outside] = AIR_HU
    return hu


def _name(frame: Frame) -> str:
    name = frame.path.name
    return f"{name} frame {frame.index + 1}" if frame.index else name
