"""NRRD, with the segments of 3D Slicer's `.seg.nrrd`."""

import bz2
import io
import itertools
import math
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import nrrd
import numpy as np
import SimpleITK as sitk
from isal import igzip

from oncoseg.imaging import InputError, Row
from oncoseg.imaging.checksums import CHECKSUM_KEY
from oncoseg.imaging.formats.limits import require_within_limits
from oncoseg.imaging.formats.volumes import volume
from oncoseg.imaging.formats.volumes.volume import Volume
from oncoseg.imaging.geometry import LPS_TO_RAS
from oncoseg.imaging.label_mapping import Segment, SegmentInfo

Fields = Mapping[str, Any]
_SIGNS_TO_RAS = {"ras": (1, 1, 1), "las": (-1, 1, 1), "lps": (-1, -1, 1)}
_UNIT_MM = {"m": 1000.0, "cm": 10.0, "um": 0.001, "micron": 0.001, "microns": 0.001}
_UNPACKERS: Row = {"gzip": igzip.open, "gz": igzip.open, "bzip2": bz2.open, "bz2": bz2.open}
_TYPE_NAMES = {"float32": "float", "float64": "double"}
_SEVERAL_FILES = re.compile(r"LIST\b|.*%\d*d\S*\s+-?\d+\s+-?\d+")
_SPELLINGS = {"datafile": "data file", "byteskip": "byte skip", "lineskip": "line skip"}
_LONGEST_LINE, _MAX_LINES = 2**20, 10**5
_MAX_BYTES_BEFORE = 2**24


def open_nrrd(path: Path) -> Volume:
    fields, offset = _read_fields(path)
    sizes = fields["sizes"].tolist()
    require_within_limits(path, sizes, _dtype(fields).itemsize)
    # Slicer keeps segments that overlap in layers, on a first axis.
    has_layers = len(sizes) == 4 and (sizes[0] == 1 < sizes[3] or "Segment0_ID" in fields)
    directions = fields.get("space directions")
    has_layers = has_layers or (len(sizes) == 4 and _is_first_axis_no_space(directions))
    shape = volume.three_sides(path, sizes[has_layers:])
    affine = _affine(fields, slice(has_layers, has_layers + 3))
    layers = cache(lambda: _read_voxels(path, fields, offset).reshape(-1, *shape, order="F"))

    def read() -> np.ndarray:
        if has_layers and sizes[0] > 1:
            raise InputError(f"{path} holds {sizes[0]} layers, not one 3D volume. Export one.")
        return layers()[0]

    return Volume(
        shape,
        affine,
        read,
        has_position=directions is not None,
        has_spacing=directions is not None or "spacings" in fields,
        segments=_segments(fields, layers, affine, has_layers and sizes[0] > 1),
        mark=fields.get(CHECKSUM_KEY),
    )


def write_nrrd(
    path: Path, voxels: np.ndarray, affine: np.ndarray, infos: Sequence[SegmentInfo], mark: str
) -> None:
    """pynrrd writes no accents, and ITK does not notice a full disk."""
    content, lps = np.ascontiguousarray(voxels.T), LPS_TO_RAS @ affine + 0.0
    lines = [
        "NRRD0004",
        f"type: {_TYPE_NAMES.get(content.dtype.name, content.dtype)}",
        "dimension: 3",
        "space: left-posterior-superior",
        f"sizes: {nrrd.format_number_list(np.array(voxels.shape))}",
        f"space directions: {nrrd.format_matrix(lps[:3, :3].T)}",
        "kinds: domain domain domain",
        "endian: little",
        "encoding: gzip",
        f"space origin: {nrrd.format_vector(lps[:3, 3])}",
    ]
    for number, info in enumerate(infos):
        own = {
            "ID": f"Segment_{info.value}",
            "Name": " ".join(info.name.replace("\\", "/").split()),
            "Color": " ".join(f"{part / 255:.4f}" for part in info.colour),
            "LabelValue": info.value,
            "Layer": 0,
            "Extent": " ".join(f"0 {side - 1}" for side in voxels.shape),
        }
        lines += [f"Segment{number}_{key}:={value}" for key, value in own.items()]
    if infos:
        lines.append("Segmentation_MasterRepresentation:=Binary labelmap")
    with path.open("wb") as file:
        file.write("\n".join([*lines, f"{CHECKSUM_KEY}:={mark}", "\n"]).encode())
        with igzip.IGzipFile("", "wb", 1, file, mtime=0) as packed:
            packed.write(content.data)


def _read_fields(path: Path) -> tuple[Fields, int]:
    """And where attached data starts. Left to itself, pynrrd drops the accents of names."""
    with path.open("rb") as file:
        lines = itertools.islice(iter(partial(file.readline, _LONGEST_LINE), b""), _MAX_LINES)
        texts = [line.decode(errors="replace") for line in itertools.takewhile(bytes.strip, lines)]
        # What follows a list's own line are the names of its files.
        last = next((n for n, text in enumerate(texts) if re.match("data ?file: LIST", text)), None)
        fields = nrrd.read_header(texts if last is None else texts[: last + 1])
        return {_SPELLINGS.get(key, key): value for key, value in fields.items()}, file.tell()


def _dtype(fields: Fields) -> np.dtype[Any]:
    """pynrrd tells it only by reading a voxel."""
    kind = {"type": fields["type"].lower(), "endian": fields.get("endian", "little").lower()}
    one = {"dimension": 1, "sizes": np.array([1]), "encoding": "raw", **kind}
    return nrrd.read_data(one, io.BytesIO(bytes(8))).dtype


def _read_voxels(path: Path, fields: Fields, offset: int) -> np.ndarray:
    encoding, detached = fields["encoding"].lower(), fields.get("data file", "")
    if encoding not in ("raw", *_UNPACKERS) or _SEVERAL_FILES.match(detached):
        return sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="NrrdImageIO")).T
    shape, dtype, skip = fields["sizes"].tolist(), _dtype(fields), fields.get("byte skip", 0)
    with (path.parent / detached if detached else path).open("rb") as file:
        file.seek(0 if detached else offset)
        for _ in range(min(fields.get("line skip", 0), _MAX_LINES)):
            file.readline(_LONGEST_LINE)
        stream: IO[bytes] = file if encoding == "raw" else _UNPACKERS[encoding](file)
        if skip == -1:  # The voxels are the last bytes.
            size = math.prod(shape) * dtype.itemsize
            stream = io.BytesIO(volume.read_to_end(stream, size + _MAX_BYTES_BEFORE)[-size:])
        else:
            stream.read(min(skip, _MAX_BYTES_BEFORE))
        voxels = volume.read_array(stream, shape, dtype)
        if encoding != "raw":
            volume.read_to_end(stream, 0)
    return voxels


def _is_first_axis_no_space(directions: Any) -> bool:
    return directions is not None and bool(np.isnan(directions[0]).all())


def _affine(fields: Fields, axes: slice) -> np.ndarray:
    """A space that is not the patient's is taken as LPS, as ITK takes it."""
    space = fields.get("space", "").lower()
    letters = "".join(word[0] for word in space.split("-")) if "-" in space else space
    affine = np.eye(4)
    if "space directions" in fields:
        affine[:3, :3] = fields["space directions"][axes, :3].T
    elif "spacings" in fields:
        affine[:3, :3] = np.diag(fields["spacings"][axes])
    affine[:3, 3] = np.nan_to_num(fields.get("space origin", np.zeros(3))[:3])
    unit = _UNIT_MM.get([*fields.get("space units", fields.get("units", ())), ""][0].lower(), 1.0)
    signs = np.multiply(_SIGNS_TO_RAS.get(letters[:3], _SIGNS_TO_RAS["lps"]), unit)
    return np.diag([*signs, 1.0]) @ affine


def _segments(
    fields: Fields, layers: Callable[[], np.ndarray], affine: np.ndarray, is_layered: bool
) -> list[Segment]:
    def draw(layer: int, value: int | None, *_: Any) -> tuple[np.ndarray, np.ndarray]:
        return layers()[layer] == value if value else layers()[layer] != 0, affine

    segments = []
    for number in itertools.takewhile(lambda n: f"Segment{n}_ID" in fields, itertools.count()):
        own = f"Segment{number}_"
        # Before Slicer 4.11 each segment had a layer of its own, and no value.
        layer = int(fields.get(f"{own}Layer", number * is_layered))
        value = int(fields.get(f"{own}LabelValue", 0)) or None
        name = fields.get(f"{own}Name") or fields[f"{own}ID"]
        shown = None if is_layered else value or 1
        segments.append(Segment(name, shown, partial(draw, layer, value)))
    return segments
