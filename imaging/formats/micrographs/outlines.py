"""Outlines along the pixels' edges, so that QuPath and Fiji find the same areas as the mask has."""

import json
import math
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from roifile import ROI_TYPE, ImagejRoi
from scipy.sparse import csgraph, csr_array

from oncoseg.imaging import Row
from oncoseg.imaging.checksums import CHECKSUM_KEY, Maker, checksum, checksum_of_file, maker_in
from oncoseg.imaging.run_lengths import RunLengthLabels

Rings = list[np.ndarray]  # A piece's outline, then its holes: closed lists of (x, y) corners.
Pieces = list[Rings]  # Of one object. They share at most corners.
_MARK = f',"{CHECKSUM_KEY}":"'.encode()
_RUNS_AT_ONCE, _LONGEST_END = 2**18, 200
_LINE_TO, _CLOSE = 1, 4  # In Java's paths. Move-to is 0.


def trace(runs: RunLengthLabels) -> list[Pieces]:
    """In the order of their numbers. No ring touches itself, which QuPath would refuse."""
    objects: list[Pieces] = [[] for _ in range(runs.count)]
    for batch in runs.batches(_RUNS_AT_ONCE):
        pieces, owners = batch.pieces()
        for owner, rings in zip(owners.tolist(), _trace(pieces), strict=True):
            objects[owner - 1].append(rings)
    return objects


def write_geojson(
    path: Path, objects: Iterable[tuple[Pieces, Row]], noun: str, qupath_type: str, maker: Maker
) -> None:
    """Each object is written as it comes, with the numbers of its row as measurements."""
    encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
    with path.open("wb") as file:
        file.write(b'{"type":"FeatureCollection","features":[')
        for number, (pieces, row) in enumerate(objects):
            properties = {
                "objectType": qupath_type,
                "name": f"{noun} {row['object']}",
                "classification": {"name": noun if row["label"] == "1" else row["label"]},
                "measurements": _measurements(row),
            }
            feature = {"type": "Feature", "geometry": _geometry(pieces), "properties": properties}
            file.write(b"," * (number > 0) + encode(feature).encode())
        file.write(b"]")
        file.flush()
        file.writelines([_MARK, f'{maker.mark(checksum_of_file(path))}"}}\n'.encode()])


def write_rois(
    path: Path,
    objects: Sequence[Pieces],
    rows: Sequence[Row],
    noun: str,
    groups: Mapping[str, int],
    maker: Maker,
) -> None:
    """`groups` has each label's value, where there is more to say than 1."""
    contents = bytearray()
    with zipfile.ZipFile(path, "w") as archive:
        for pieces, row in zip(objects, rows, strict=True):
            roi = _roi(f"{noun} {row['object']}", [ring for rings in pieces for ring in rings])
            roi.group = groups.get(row["label"], 0)
            archive.writestr(zipfile.ZipInfo(f"{roi.name}.roi"), content := roi.tobytes())
            contents += content
        archive.comment = maker.mark(checksum(contents)).encode()


def made_by(path: Path) -> Maker | None:
    """None unless this module wrote the file, and nobody has changed it."""
    try:
        if path.suffix.lower() != ".zip":
            with path.open("rb") as file:
                start = file.seek(max(path.stat().st_size - _LONGEST_END, 0))
                body, _, end = file.read().rpartition(_MARK)
            mark = end.rstrip(b'"}\r\n').decode(errors="replace")
            return maker_in(mark, lambda: checksum_of_file(path, start + len(body)))
        with zipfile.ZipFile(path) as archive:
            files = map(archive.read, archive.infolist())
            mark = archive.comment.decode(errors="replace")
            return maker_in(mark, lambda: checksum(b"".join(files)))
    except zipfile.BadZipFile, OSError:
        return None


def _measurements(row: Row) -> Row:
    """JSON has no number that is not finite."""
    numbers = {name: own for name, own in row.items() if type(own) is float and math.isfinite(own)}
    return {"area_px": row["area_px"]} | {name: float(f"{n:.7g}") for name, n in numbers.items()}


def _geometry(pieces: Pieces) -> Row:
    polygons = [[ring.tolist() for ring in rings] for rings in pieces]
    if len(polygons) == 1:
        return {"type": "Polygon", "coordinates": polygons[0]}
    return {"type": "MultiPolygon", "coordinates": polygons}


def _trace(runs: RunLengthLabels) -> list[Rings]:
    """Edge 2n goes down the left end of run n, and edge 2n + 1 goes up its right end."""
    following = _link_edges(runs)
    labels = csgraph.connected_components(_graph(following), directed=False)[1]
    firsts = np.sort(np.unique(labels, return_index=True)[1])  # An outline comes before its holes.
    lasts = np.argsort(following)[firsts]
    chain = following.copy()
    chain[lasts] = np.roll(firsts, -1)
    edges = csgraph.breadth_first_order(_graph(chain), 0, return_predecessors=False)

    x = np.column_stack([runs.x, runs.x + runs.length]).ravel()
    turns = (x != x[following])[edges]
    is_first = np.isin(edges, firsts, kind="table")
    is_last, y, goes_up = np.roll(is_first, -1), runs.y[edges // 2], edges % 2
    # An edge's start, its end, and the corner that closes its ring.
    corners = np.empty((len(edges), 3, 2), np.int32)
    corners[:, :2, 0] = x[edges, None]
    corners[:, 0, 1], corners[:, 1, 1] = y + goes_up, y + 1 - goes_up
    corners[is_last, 2] = corners[is_first, 0]
    is_kept = np.column_stack([is_first | np.roll(turns, 1), turns, is_last])
    kept, stops = corners[is_kept], np.cumsum(is_kept.sum(axis=1))[is_last].tolist()
    rings = [kept[start:stop] for start, stop in pairwise([0, *stops])]
    bounds = np.flatnonzero(np.diff(runs.number[firsts // 2], prepend=0, append=0)).tolist()
    return [rings[start:stop] for start, stop in pairwise(bounds)]


def _link_edges(runs: RunLengthLabels) -> np.ndarray:
    """Each edge's next. On the line between two rows, edges join in pairs from left to right."""
    # Left ends sort first, which keeps pixels that share only a corner in one ring.
    starts = np.column_stack([2 * runs.places(), 2 * runs.places(1, runs.length) + 1]).ravel()
    ends = np.column_stack([2 * runs.places(1), 2 * runs.places(0, runs.length) + 1]).ravel()
    following = np.empty(len(ends), np.int32)
    following[np.argsort(ends, stable=True)] = np.argsort(starts, stable=True)
    return following


def _graph(following: np.ndarray) -> csr_array:
    count, starts = len(following), np.arange(len(following) + 1, dtype=np.int32)
    return csr_array((np.ones(count), following, starts), (count, count))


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
