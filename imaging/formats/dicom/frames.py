"""Where each frame of a DICOM image lies, be it a file of its own or one of many in a file."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pydicom

from oncoseg.imaging.formats.dicom.index import frame_count
from oncoseg.imaging.geometry import GRID_TOLERANCE, LPS_TO_RAS
from oncoseg.imaging.label_mapping import Slices

_MAX_OFFSET = 0.25  # Of a slice. Positions may be rounded to a tenth of a millimetre.


@dataclass
class Frame:
    dataset: pydicom.FileDataset
    index: int

    def get(self, group: str, keyword: str) -> Any:
        """From the frame's own functional `group`, the shared one, or the file's top level."""
        own = self.dataset.get("PerFrameFunctionalGroupsSequence")
        holders = [own[self.index]] if own else []
        holders += self.dataset.get("SharedFunctionalGroupsSequence") or []
        items = [item for holder in holders for item in holder.get(group) or ()]
        return next((item.get(keyword) for item in (*items, self.dataset) if keyword in item), None)

    @property
    def path(self) -> Path:
        return Path(str(self.dataset.filename))

    @cached_property
    def position(self) -> np.ndarray:
        return np.array(self.get("PlanePositionSequence", "ImagePositionPatient"), float)

    @cached_property
    def axes(self) -> np.ndarray:
        """The steps to the next column and the next row, and their unit normal, in LPS."""
        cosines = np.array(self.get("PlaneOrientationSequence", "ImageOrientationPatient"), float)
        between_rows, between_columns = self.get("PixelMeasuresSequence", "PixelSpacing")
        across, down = cosines.reshape(2, 3)
        return np.array([across * between_columns, down * between_rows, np.cross(across, down)])


def frames_of(dataset: pydicom.FileDataset) -> list[Frame]:
    return [Frame(dataset, index) for index in range(frame_count(dataset))]


def stack_affine(first: Frame, step: np.ndarray) -> np.ndarray:
    """With a tilted gantry, `step` is not along the normal, and the grid is sheared."""
    lps = np.eye(4)
    lps[:3] = np.column_stack([*first.axes[:2], step, first.position])
    return LPS_TO_RAS @ lps


def is_on_grid(affine: np.ndarray, positions: np.ndarray, planes: np.ndarray) -> bool:
    """Whether each LPS position is the first voxel of its plane."""
    points = np.c_[positions, np.ones(len(positions))]
    indices = np.linalg.solve(LPS_TO_RAS @ affine, points.T)[:3].T
    return bool(np.abs(indices - np.outer(planes, (0, 0, 1))).max() <= GRID_TOLERANCE)


def plane_step(heights: np.ndarray, usual: float) -> float:
    """The distance between planes, of which some may be left out: `usual` if that fits."""
    offsets = np.sort(heights - heights.min()) / usual
    if np.abs(offsets - offsets.round()).max() <= GRID_TOLERANCE:
        return usual
    gaps = np.diff(offsets)
    return float(offsets[-1] / np.round(gaps / gaps[gaps > 0.01].min()).sum() * usual)


def onto_planes(heights: np.ndarray, slices: Slices) -> tuple[np.ndarray, int, np.ndarray] | None:
    """For labels drawn on a scan's own slices, at `heights` in its grid. None if they were not.

    Returns each one's place in a stack of those slices, the first plane of the grid that the stack
    covers, and the stack's nearest place to each plane from there on.
    """
    drawn = slices.nearest(heights)
    if np.abs(slices.places[drawn] - heights).max() > _MAX_OFFSET:
        return None
    sources = slices.nearest(np.arange(slices.depth)) - drawn.min()
    covered = np.flatnonzero((sources >= 0) & (sources <= np.ptp(drawn)))
    return (drawn - drawn.min(), int(covered[0]), sources[covered]) if covered.size else None
