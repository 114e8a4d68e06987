"""Material made from real scans: off-centre crops, tight masks, and nodules set into lung."""

import math
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import ndimage

from oncoseg.imaging.formats.scan_masks import read_scan_mask
from oncoseg.imaging.formats.scans import read_scan
from oncoseg.imaging.formats.volumes import write_volume
from oncoseg.imaging.geometry import (
    affine_of,
    bounding_box,
    box_between,
    scale_map,
    shift_map,
)
from oncoseg.imaging.marks import longest_lines
from oncoseg.imaging.objects import find_objects
from oncoseg.imaging.resampling import resample

CUT_MM = 45
_LUNG_HU, _LEAST_IN_LUNG, _TRIES = -850, 0.9, 200
_WHOLE = (512, 512, 99)
Pair = Sequence[Path]  # A scan and its mask.


def scans_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("*_image.nrrd"))


def label_of(scan: Path) -> Path:
    return scan.with_name(scan.name.replace("_image", "_label"))


def write_off_centre(pair: Pair, path: Path) -> None:
    """Cut 45 mm, or at most a quarter, from one side of each axis. The tumour stays whole."""
    scan, mask = _read_pair(pair)
    tumour, random = bounding_box(mask), _random(path.name)
    assert tumour is not None
    box = []
    for side, length, spacing in zip(tumour, mask.shape, scan.spacing, strict=True):
        cut = min(round(CUT_MM / spacing), length // 4)
        low, high = slice(min(cut, side.start), length), slice(0, max(length - cut, side.stop))
        box.append(low if random.random() < 0.5 else high)
    affine = affine_of(scan.tensor) @ shift_map([side.start for side in box])
    _write_pair(path, scan.voxels[tuple(box)], mask[tuple(box)], affine)


def write_tight(pair: Pair, path: Path) -> None:
    """Trim a lung tumour's mask to where its density is a third of the way up from the lung's."""
    scan, mask = _read_pair(pair)
    smooth = ndimage.gaussian_filter(scan.voxels.astype(np.float32), (1, 1, 0))
    dense = smooth > (min(np.percentile(smooth[mask], 75), 0) + 2 * _LUNG_HU) / 3
    in_plane = ndimage.generate_binary_structure(2, 1)[..., None]
    dense = mask & ndimage.binary_fill_holes(dense & mask, in_plane)
    numbers = ndimage.label(dense)[0]
    largest = numbers == np.bincount(numbers[dense]).argmax()
    _write_pair(path, scan.voxels, largest, affine_of(scan.tensor))


def write_set_nodules(
    host: Pair, nodules: Sequence[Pair], path: Path, least_mm: float = 0, keeps_own: bool = False
) -> None:
    """Set real nodules into the lung of `host`, as far as they find room.

    The mask holds them, and with `keeps_own` the host's lesions too. An empty one is not written.
    """
    (scan, taken), random = _read_pair(host), _random(path.name)
    hu, spacing = scan.voxels.astype(np.float32), np.array(scan.spacing)
    is_lung, mask = _lungs(hu, spacing), taken & keeps_own
    sites = np.argwhere(is_lung)
    for own, share in filter(None, (_on_grid(pair, spacing, least_mm) for pair in nodules)):
        inside, sides = share >= 0.5, np.array(share.shape)
        weight = np.minimum(3 * ndimage.gaussian_filter(share, 1 / spacing), 1)
        for corner in random.choice(sites, min(_TRIES, len(sites))) - sides // 2:
            box = box_between(corner, corner + sides)
            if taken[box].shape != share.shape or taken[box].any():
                continue
            if is_lung[box][inside].mean() > _LEAST_IN_LUNG:
                hu[box] += weight * (own - hu[box]).clip(min=0)
                mask[box], taken[box] = inside, weight > 0.05
                break
    if mask.any():
        _write_pair(path, hu.round().astype(np.int16), mask, affine_of(scan.tensor))


def write_whole_scans(source: Path, folder: Path, count: int) -> None:
    """Phantoms enlarged to 512 x 512 x 99, each with a shift and noise of its own."""
    paths = scans_in(source)
    for first, path in enumerate(paths):
        scan = read_scan(path)
        pair = (scan.voxels, read_scan_mask(label_of(path), scan).voxels)
        sides = [
            np.arange(new) * old // new for old, new in zip(pair[0].shape, _WHOLE, strict=True)
        ]
        hu, mask = (voxels.T[np.ix_(*sides[::-1])] for voxels in pair)
        affine = affine_of(scan.tensor) @ scale_map(pair[0].shape, _WHOLE)
        for number in range(first, count, len(paths)):
            noise = np.random.default_rng(number).integers(-3, 4, _WHOLE[:2], np.int16)
            moved = (np.roll(voxels, number % 37, axis=2).T for voxels in (hu + noise, mask))
            _write_pair(folder / f"{number:03}_image.nrrd", *moved, affine)


def write_lungs(source: Path, path: Path) -> None:
    scan = read_scan(source)
    write_volume(path, _lungs(scan.voxels, scan.spacing).astype(np.uint8), affine_of(scan.tensor))


def _lungs(hu: np.ndarray, spacing: Sequence[float] | np.ndarray) -> np.ndarray:
    """Air spaces walled by soft tissue, which the couch's foam is not."""
    smooth = ndimage.gaussian_filter(hu, np.divide(1.5, spacing), output=np.float32)
    lungs = np.zeros(smooth.shape, bool)
    for space in find_objects(smooth < -500):
        if space.inside.sum() > 5000 and np.median(smooth[space.box][space.inside]) > -900:
            wall = ndimage.maximum_filter(space.inside, (13, 13, 1)) & ~space.inside
            lungs[space.box] |= space.inside & (np.median(smooth[space.box][wall]) > -200)
    return lungs


def _on_grid(pair: Pair, spacing: np.ndarray, least_mm: float) -> tuple[np.ndarray, ...]:
    """A nodule's HU, and its share of each voxel. Nothing if it is too small."""
    scan, mask = _read_pair(pair)
    shape = np.maximum(np.round(np.multiply(mask.shape, scan.spacing) / spacing), 1).astype(int)
    both = torch.from_numpy(np.stack([scan.voxels, mask]).astype(np.float32))
    hu, share = resample(both, shape.tolist()).numpy()
    lines = (longest_lines(own, np.array(scan.spacing))[0] for own in find_objects(mask))
    if max(math.dist(*line) for line in lines) < least_mm or share.max() < 0.5:
        return ()
    box = bounding_box(ndimage.maximum_filter(share > 0.1, (7, 7, 3)))
    return hu[box], share[box]


def _read_pair(pair: Pair) -> tuple[Any, np.ndarray]:
    scan = read_scan(pair[0])
    return scan, read_scan_mask(pair[1], scan).voxels > 0


def _random(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))


def _write_pair(path: Path, hu: np.ndarray, mask: np.ndarray, affine: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_volume(path, hu, affine)
    write_volume(label_of(path), mask.astype(np.uint8), affine)
