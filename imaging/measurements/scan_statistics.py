"""What kind of scan a volume is, in a few figures."""

import numpy as np

from oncoseg.imaging import ImageSource, InputError
from oncoseg.imaging.measurements.out_of_distribution import ImageStatistic

_SAMPLES_A_SIDE = 48
_TISSUE_ABOVE_HU, _LUNG_HU = -200, (-900, -500)
_DENSEST_HU = 100_000  # Metal on an extended scale stays far below this.
_DENSEST_SOFT_HU = 300
_LONGEST_MM, _THICKEST_MM, _WIDEST_PIXEL_MM = 12_000, 25, 10
_LOWEST_AIR_HU = -1100
_SHIFTED_FAT = 800  # As stored, 1024 above HU.


def require_hounsfield_units(scan: ImageSource) -> None:
    """A scan in HU has air or fat below 0, unless it is a close crop of soft tissue."""
    voxels = scan.voxels
    if (length := np.multiply(voxels.shape, scan.spacing).max()) > _LONGEST_MM:
        raise InputError(
            f"{scan.name} claims to be {length / 1000:.3g} m across, and the "
            f"limit is {_LONGEST_MM / 1000:g} m. Correct its voxel size, which is read as mm."
        )
    if max(spacing := scan.spacing) > _THICKEST_MM or np.median(spacing) > _WIDEST_PIXEL_MM:
        raise InputError(
            f"{scan.name} has voxels of {' x '.join(f'{s:g}' for s in spacing)} "
            "mm, which no CT has. Correct its voxel size, which is read as mm."
        )
    sample = _sample(voxels)
    scanned = sample[sample > max(sample.min(), _LOWEST_AIR_HU)]  # Without the scanner's padding.
    lowest, upper = np.percentile(scanned, (1, 90)) if scanned.size else (0, 0)
    is_shifted = lowest > -100 and upper > _SHIFTED_FAT
    if -_DENSEST_HU < sample.min() < -50 and sample.max() < _DENSEST_HU and not is_shifted:
        return
    low, high = float(voxels.min()), float(voxels.max())
    if low < -_DENSEST_HU or high > _DENSEST_HU:
        cause = "no tissue comes near that"
    elif low > -20 and np.percentile(sample, 99) < 20:
        cause = "it looks normalised, or is a mask"
    elif is_shifted or low == 0 or (low > -50 and np.percentile(sample, 90) > _DENSEST_SOFT_HU):
        cause = "it looks like MR, PET, a screen capture, or CT without its rescale intercept"
    else:
        return
    raise InputError(
        f"{scan.name} cannot be CT in HU: its values run from {low:g} to "
        f"{high:g}, and {cause}. Export the CT with its original values."
    )


def scan_statistics(scan: ImageSource) -> dict[str, ImageStatistic]:
    (x, y, z), sample = scan.spacing, _sample(scan.voxels)
    width, depth, length = np.multiply(scan.shape, (x, y, z)).tolist()
    tissue = sample[sample > _TISSUE_ABOVE_HU]
    statistics = {
        "pixel size in mm": ImageStatistic(max(x, y), factor=1.5),
        "slice spacing in mm": ImageStatistic(z, factor=1.5),
        "field of view's width in mm": ImageStatistic(width, factor=1.4),
        "field of view's depth in mm": ImageStatistic(depth, factor=1.4),
        "field of view's length in mm": ImageStatistic(length, factor=1.7),
        "share of tissue": ImageStatistic(tissue.size / sample.size, margin=0.2),
    }
    if not tissue.size:
        return statistics
    lung = np.count_nonzero((sample > _LUNG_HU[0]) & (sample < _LUNG_HU[1]))
    return statistics | {
        # The median would swing between fat and muscle.
        "soft tissue in HU": ImageStatistic(float(np.percentile(tissue, 75)), margin=50),
        "share of lung": ImageStatistic(float(lung / (lung + tissue.size)), margin=0.15),
    }


def _sample(voxels: np.ndarray) -> np.ndarray:
    return voxels[tuple(slice(None, None, max(n // _SAMPLES_A_SIDE, 1)) for n in voxels.shape)]
