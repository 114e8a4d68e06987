"""Generated chest-like scans with tumours, for the demo and the tests.

Tumours are as dense as muscle, heart and vessels, so only their shape and place give them away.
"""

import numpy as np
from nibabel import orientations
from scipy import ndimage

from oncoseg.imaging.formats.volumes import made_by, write_volume
from oncoseg.imaging.geometry import LPS_TO_RAS
from oncoseg.pipeline.synthetic.generation import DataGenerator

_AIR, _LUNG, _FAT, _MUSCLE, _BLOOD, _BONE = -1000, -820, -100, 50, 45, 700
_ORIENTATIONS = ("LPS", "RAS", "LPI", "LAS", "PLS", "LPS", "SLP")
Axes = tuple[np.ndarray, ...]


def make_phantom(random: np.random.Generator, number: int) -> Axes:
    """A scan, its mask and their affine. Two in three have at least 96 slices of 3 mm."""
    thickness = 5.0 if number % 3 == 2 else 3.0
    pixel = round(random.uniform(2.6, 3.2), 2)
    spacing = np.array([pixel, pixel, thickness])
    shape = (random.uniform((330, 260, 290), (370, 300, 320)) // spacing).astype(int)
    ranges = (np.arange(side, dtype=np.float32) - side / 2 for side in shape)
    axes = np.ix_(*(own * np.float32(size) for own, size in zip(ranges, spacing, strict=True)))

    hu, hosts = _chest(random, axes)
    mask = np.zeros(shape, np.uint8)
    hosts[:, :, :10] = hosts[:, :, -16:] = False
    sites = np.argwhere(hosts)
    for site in sites[random.integers(len(sites), size=random.choice((1, 1, 2)))]:
        tumour = lump(random, axes, (site - shape / 2) * spacing, random.uniform(11, 21))
        mask[tumour] = 1
        hu[tumour] = random.uniform(30, 60)
    hu = ndimage.gaussian_filter(hu, (0.5, 0.5, 0))
    hu += random.standard_normal(hu.shape, np.float32) * random.uniform(8, 20)

    lps = np.diag([*spacing, 1])
    lps[:3, 3] = random.uniform(-300, 100, 3)
    stored = _ORIENTATIONS[number % len(_ORIENTATIONS)]
    change = orientations.ornt_transform(*map(orientations.axcodes2ornt, ("LPS", stored)))
    scan, mask = (orientations.apply_orientation(v, change) for v in (hu.astype(np.int16), mask))
    return scan, mask, LPS_TO_RAS @ lps @ orientations.inv_ornt_aff(change, shape)


def lump(random: np.random.Generator, axes: Axes, centre: np.ndarray, radius: float) -> np.ndarray:
    """An irregular blob: an ellipsoid with lobes. `axes` are open grids of positions in mm."""
    stretch = np.exp(random.uniform(-0.2, 0.2, 3))
    radii = radius * stretch / np.cbrt(stretch.prod())
    inside = _ellipsoid(axes, centre, radii * 0.92)
    for direction in random.standard_normal((4, 3)):
        lobe = centre + direction / np.linalg.norm(direction) * radii * 0.6
        inside |= _ellipsoid(axes, lobe, radii * random.uniform(0.4, 0.6))
    return inside


def _ellipsoid(axes: Axes, centre: np.typing.ArrayLike, radii: np.typing.ArrayLike) -> np.ndarray:
    middles, sizes = (np.asarray(values, np.float32) for values in (centre, radii))
    x, y, z = (((own - at) / size) ** 2 for own, at, size in zip(axes, middles, sizes, strict=True))
    return x + y < 1 - z


def _chest(random: np.random.Generator, axes: Axes) -> tuple[np.ndarray, np.ndarray]:
    """The anatomy in HU, and where a tumour may grow: the lungs and the breasts."""
    x, y, z = axes
    width, depth = random.uniform(130, 155), random.uniform(80, 95)
    hu = np.full(np.broadcast_shapes(x.shape, y.shape, z.shape), _AIR, np.float32)
    hosts = np.zeros(hu.shape, bool)

    def trunk(inset: float) -> np.ndarray:
        return _ellipsoid(axes, (0, 10, 0), (width - inset, depth - inset, 900))

    hu[trunk(0)] = _FAT
    for side in (-1, 1):
        breast = (side * width * 0.45, 12 - depth, random.uniform(-20, 20))
        hu[_ellipsoid(axes, breast, (52, random.uniform(36, 44), 58))] = _FAT
        hosts |= _ellipsoid(axes, np.add(breast, (0, -8, 0)), (28, 14, 32))
    fat = random.uniform(8, 16)
    hu[trunk(fat)] = _MUSCLE
    ribs = np.sin((z + 0.3 * y) / random.uniform(4, 5)) > 0.5
    hu[trunk(fat + 6) & ~trunk(fat + 14) & ribs] = _BONE

    cavity = trunk(fat + 16)
    lungs = np.zeros(hu.shape, bool)
    for side in (-1, 1):
        centre, radii = (side * width * 0.42, 10, 10), np.array([width * 0.35, depth * 0.7, 125])
        lungs |= _ellipsoid(axes, centre, radii) & cavity
        hosts |= _ellipsoid(axes, centre, radii * 0.55)
    hu[lungs] = _LUNG + random.uniform(-40, 40)
    for _ in range(14):
        at, lean = random.uniform(-1, 1, 2) * (width * 0.7, depth * 0.5), random.normal(0, 0.5, 2)
        vessel = (x - at[0] - lean[0] * z) ** 2 + (y - at[1] - lean[1] * z) ** 2
        hu[lungs & (vessel < random.uniform(2, 4.5) ** 2)] = _BLOOD
    heart = (random.uniform(5, 20), -10, -30), np.array([42, 38, 48]) * random.uniform(0.9, 1.1)
    hu[_ellipsoid(axes, *heart)] = _BLOOD
    hosts &= ~_ellipsoid(axes, heart[0], heart[1] + 22)
    hu[_ellipsoid(axes, (0, depth - fat - 18, 0), (16, 16, 900))] = _BONE * 0.6
    hu[:, np.abs(y.ravel() - depth - 18) < 2] = 100  # The couch.
    return hu, hosts


write_phantoms = DataGenerator(
    make_phantom, 30, "phantom_{number:02}_{role}.nrrd", write_volume, made_by
)
