"""QuPath's GeoJSON and Fiji's ROIs, as labels."""

import json
import re
import threading
import zipfile
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from roifile import ROI_TYPE, ImagejRoi, roiread

from oncoseg.imaging.errors import InputError, reading_file
from oncoseg.imaging.formats.polygons import Region, fill
from oncoseg.imaging.geometry import Box, Shape, whole_box
from oncoseg.imaging.label_mapping import LabelMapping, Segment, implied_values, name_key
from oncoseg.imaging.segmentation import IGNORED

OUTLINE_SUFFIXES = (".geojson", ".zip", ".roi")
_AREAS = (ROI_TYPE.POLYGON, ROI_TYPE.RECT, ROI_TYPE.OVAL, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED)
_OWN_NAME = re.compile(r"(nucleus|gland|spheroid)(?: (\d{1,9}))?")
_IGNORE, _REGION = "ignore*", "region*"  # QuPath's own classes.
_BYTES_WORTH_KEEPING = 2**20
_ONE_READER = threading.Lock()


class _Outline(NamedTuple):
    rings: list[np.ndarray]  # In pixels, from the top left corner. Holes turn the other way.
    name: str
    kind: str  # Its class.
    is_detection: bool = False


def is_outline_file(path: Path) -> bool:
    if path.suffix.lower() != ".zip" or not zipfile.is_zipfile(path):
        return path.name.lower().endswith((".geojson", ".roi", "_rois.zip"))
    with zipfile.ZipFile(path) as archive:
        return all(name.endswith(".roi") for name in archive.namelist())


def named_segments(path: Path) -> list[Segment]:
    return _drawing(path).segments


def draw_outlines(
    path: Path, shape: Shape, mapping: LabelMapping | None, box: Box | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """(y, x) arrays of classes and of numbers. With no `mapping`, every object is of class 1.

    They cover the `box` of an image of that `shape`.
    """
    drawing, box = _drawing(path), box or whole_box(shape)
    values = {_IGNORE: IGNORED, _REGION: 0}
    if mapping:
        names = (name_key(segment.name) for segment in drawing.segments)
        values |= zip(names, mapping.values_of(drawing.segments), strict=True)
    if len(drawing.meeting(whole_box(shape))) < 0.9 * len(drawing.outlines):
        raise InputError(
            f"{path} has outlines outside its image of {shape[0]} x {shape[1]} pixels. "
            "Pair the image with its own outlines."
        )
    corner, size = np.array([(side.start, side.stop - side.start) for side in box]).T
    classes, numbers = (np.zeros(size, kind, order="F") for kind in (np.int16, np.int32))
    if drawing.labelled.areas:
        classes[~drawing.labelled.draw(size.tolist(), corner)] = IGNORED
    # Where two overlap, the smaller keeps the pixels.
    for index in sorted(drawing.meeting(box), key=lambda index: -drawing.areas[index]):
        outline = drawing.outlines[index]
        value = values.get(name_key(outline.kind), 1)
        if value and (value == IGNORED or mapping or index not in drawing.containers):
            own, inside = fill([ring - 0.5 - corner for ring in outline.rings], size.tolist())
            classes[own][inside], numbers[own][inside] = value, drawing.numbers[index] * (value > 0)
    return classes.T, numbers.T


def labelled_region(path: Path) -> Region:
    """The annotations of the class Region*, outside which nothing is labelled."""
    return _drawing(path).labelled


def read_region(path: Path) -> Region:
    """Its annotations, less those of the class Ignore*."""
    drawn = [own for own in _drawing(path).outlines if not own.is_detection]
    holes = [own.rings for own in drawn if name_key(own.kind) == _IGNORE]
    return Region([own.rings for own in drawn if name_key(own.kind) != _IGNORE], holes)


class _Drawing:
    """What holds for a whole file, whichever part of it is drawn."""

    def __init__(self, outlines: Sequence[_Outline]) -> None:
        self.outlines, self.segments = outlines, _segments(outlines)
        self.labelled = Region([own.rings for own in outlines if name_key(own.kind) == _REGION])
        points = (np.vstack(own.rings) for own in outlines)
        self.bounds = np.array([(own.min(0), own.max(0)) for own in points]).reshape(-1, 2, 2)
        self.areas = np.array([abs(sum(map(_area, own.rings))) for own in outlines])
        self.numbers = _numbers(outlines, self.areas)

    def meeting(self, box: Box) -> list[int]:
        start, stop = np.array([(side.start, side.stop) for side in box]).T
        meets = (self.bounds[:, 1] > start) & (self.bounds[:, 0] < stop)
        return np.flatnonzero(meets.all(axis=1)).tolist()

    @cached_property
    def containers(self) -> set[int]:
        """QuPath exports the annotation that objects were drawn or detected in, too."""
        if len(self.outlines) < 2:
            return set()
        areas, (starts, stops), found = self.areas, self.bounds.swapaxes(0, 1), set()
        for index in np.flatnonzero(areas > 4 * np.median(np.sort(areas)[:-1])).tolist():
            if not (outline := self.outlines[index]).is_detection:
                within = ((starts >= starts[index]) & (stops <= stops[index])).all(axis=1)
                centres = self.bounds[within & (areas > 0) & (areas < areas[index])].mean(axis=1)
                found |= {index} if Region([outline.rings]).holds(centres).sum() > 1 else set()
        return found


def _drawing(path: Path) -> _Drawing:
    """Each block of a slide asks for the same file."""
    with reading_file(path):
        if (state := path.stat()).st_size < _BYTES_WORTH_KEEPING:
            return _Drawing(_read(path))
        with _ONE_READER:
            return _kept_drawing(path, state.st_size, state.st_mtime_ns)


@lru_cache(maxsize=2)  # A truth and a prediction.
def _kept_drawing(path: Path, *_: int) -> _Drawing:
    return _Drawing(_read(path))


def _area(ring: np.ndarray) -> float:
    """With the sign of its turn."""
    return cv2.contourArea((ring - ring[0]).astype(np.float32), oriented=True)


def _read(path: Path) -> list[_Outline]:
    with reading_file(path):
        if path.suffix.lower() == ".geojson":
            found = [*_features(json.loads(path.read_bytes()))]
        else:
            rois = roiread(path)
            found = [_from_roi(roi) for roi in (rois if isinstance(rois, list) else [rois])]
    if found and not any(outline.rings for outline in found):
        raise InputError(f"{path} holds only points or lines. Draw each object as an area.")
    return [outline for outline in found if outline.rings]


def _features(content: Any) -> Iterator[_Outline]:
    if isinstance(content, list) or "features" in content:
        for feature in content if isinstance(content, list) else content["features"]:
            yield from _features(feature)
        return
    properties = content.get("properties") or {}
    kind = properties.get("classification") or ""
    kind = kind if isinstance(kind, str) else kind.get("name") or ": ".join(kind.get("names", ()))
    geometry = content.get("nucleusGeometry") or content.get("geometry", content)
    is_detection = properties.get("objectType") in ("detection", "cell")
    yield _Outline(_rings(geometry or {}), properties.get("name") or "", _class(kind), is_detection)


def _rings(geometry: dict[str, Any]) -> list[np.ndarray]:
    if geometry.get("type") == "GeometryCollection":
        return [ring for part in geometry["geometries"] for ring in _rings(part)]
    corners = geometry.get("coordinates", [])
    polygons = {"Polygon": [corners], "MultiPolygon": corners}.get(geometry.get("type", ""), [])
    rings = []
    for polygon in polygons:
        for number, listed in enumerate(filter(None, polygon)):
            ring = np.array(listed, float)[:, :2]
            rings.append(ring if (_area(ring) < 0) == bool(number) else ring[::-1])
    return rings


def _from_roi(roi: ImagejRoi) -> _Outline:
    rings = roi.coordinates(multi=True) if roi.roitype in _AREAS else []
    if roi.roitype == ROI_TYPE.OVAL:  # roifile's has few corners, and is half a pixel off.
        box = np.array([[roi.left, roi.top], [roi.right, roi.bottom]])
        turn = np.exp(2j * np.pi * np.arange(128) / 128)
        rings = [box.mean(axis=0) + np.c_[turn.real, turn.imag] * (box[1] - box[0]) / 2]
    return _Outline([np.array(r, float) for r in rings], roi.name, _class(str(roi.group or "")))


def _class(name: str) -> str:
    if name.isdecimal():
        return f"label {name}"
    return name if name and not _OWN_NAME.fullmatch(name) else "label 1"


def _segments(outlines: Sequence[_Outline]) -> list[Segment]:
    kinds = {name_key(outline.kind): outline.kind for outline in outlines}
    names = sorted(name for key, name in kinds.items() if key not in (_IGNORE, _REGION))
    return [Segment(name, value) for name, value in zip(names, implied_values(names), strict=True)]


def _numbers(outlines: Sequence[_Outline], areas: np.ndarray) -> list[int]:
    """Each keeps the number in its name. New ones, and the smaller of two copies, follow."""
    found = (_OWN_NAME.fullmatch(outline.name) for outline in outlines)
    numbers = [int(match[2] or 0) if match else 0 for match in found]
    last, taken = max(numbers, default=0), {0}
    for index in sorted(range(len(numbers)), key=lambda i: -areas[i] if numbers[i] else 0):
        if numbers[index] in taken:
            numbers[index] = last = last + 1
        taken.add(numbers[index])
    return numbers
