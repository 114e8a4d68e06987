"""Outlines along the pixels' edges, so that QuPath and Fiji find the same areas as the mask has."""

import json
import zipfile
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from roifile import ROI_TYPE, ImagejRoi
from scipy import ndimage

from oncoseg.pipeline.storage import Row
from oncoseg.transforms.checksums import CHECKSUM_KEY, checksum

Rings = list[np.ndarray]  # An object's outline, then its holes: closed lists of (x, y) corners.
_MARK = f',"{CHECKSUM_KEY}":'.encode()
_LINE_TO, _CLOSE = 1, 4  # In Java's paths. Move-to is 0.


def trace(numbers: np.ndarray) -> list[Rings]:
    """The rings of each object of a (y, x) array, in the order of their numbers."""
    contours, counts = [], []
    for number, (rows, columns) in enumerate(ndimage.find_objects(numbers), start=1):
        # Contours pass through pixels' centres. At twice the size, those round to the corners.
        doubled = (numbers[rows, columns] == number).view(np.uint8).repeat(2, 0).repeat(2, 1)
        offset = (2 * columns.start + 1, 2 * rows.start + 1)
        found, _ = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE, offset=offset)
        ordered = sorted(found, key=cv2.contourArea, reverse=True) if len(found) > 1 else found
        contours += [part for contour in ordered for part in (contour, contour[:1])]
        counts.append(len(found))
    if not contours:
        return []
    corners = np.concatenate(contours).reshape(-1, 2) // 2
    starts = np.cumsum([0, *(len(contour) + 1 for contour in contours[::2])])[:-1]
    is_new = (corners != np.roll(corners, 1, axis=0)).any(axis=1)
    is_new[starts] = True
    rings = iter(np.split(corners[is_new], np.cumsum(is_new)[starts[1:]] - 1))
    return [[next(rings) for _ in range(count)] for count in counts]


def write_geojson(
    path: Path, objects: Sequence[Rings], rows: Sequence[Row], noun: str, qupath_type: str
) -> None:
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [ring.tolist() for ring in rings]},
            "properties": {
                "objectType": qupath_type,
                "name": f"{noun} {row['object']}",
                "classification": {"name": noun if row["label"] == "1" else row["label"]},
                "measurements": {
                    name: row[name] for name in ("area_px", "area_um2") if name in row
                },
            },
        }
        for rings, row in zip(objects, rows, strict=True)
    ]
    content = {"type": "FeatureCollection", "features": features}
    body = json.dumps(content, separators=(",", ":"), check_circular=False).encode()[:-1]
    path.write_bytes(body + _ending(body))


def write_rois(path: Path, objects: Sequence[Rings], noun: str) -> None:
    rois = {f"{noun} {number}": rings for number, rings in enumerate(objects, start=1)}
    files = {f"{name}.roi": _roi(name, rings).tobytes() for name, rings in rois.items()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content)
        archive.comment = checksum(b"".join(files.values())).encode()


def is_unedited(path: Path) -> bool:
    """Whether this module wrote the file, and nobody has changed it."""
    if path.suffix != ".zip":
        content = path.read_bytes()
        body = content.rpartition(_MARK)[0]
        return content == body + _ending(body)
    try:
        with zipfile.ZipFile(path) as archive:
            files = map(archive.read, archive.infolist())
            return archive.comment == checksum(b"".join(files)).encode()
    except zipfile.BadZipFile:
        return False


def _ending(body: bytes) -> bytes:
    return _MARK + f'"{checksum(body)}"}}\n'.encode()


def _roi(name: str, rings: Rings) -> ImagejRoi:
    roi = ImagejRoi.frompoints(rings[0][:-1], name=name)
    roi.roitype = ROI_TYPE.TRACED
    if len(rings) > 1:  # Only a composite has holes.
        paths = [[*np.c_[np.arange(len(r)).clip(0, _LINE_TO), r].flat, _CLOSE] for r in rings]
        roi.roitype, roi.n_coordinates = ROI_TYPE.RECT, 0
        roi.integer_coordinates = roi.subpixel_coordinates = None
        roi.multi_coordinates = np.concatenate(paths).astype(np.float32)
        roi.shape_roi_size = len(roi.multi_coordinates)
    return roi
