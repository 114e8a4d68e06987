"""Generated wells, with what is not a spheroid too: debris, beads, fibres, bubbles and walls.

Each part is the share of the light that it lets through, so the parts multiply.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from oncoseg.imaging.geometry import box_between
from oncoseg.pipeline.synthetic.shapes import blob, dots, soften
from oncoseg.pipeline.synthetic.spheroids import KINDS, outline, transmission
from oncoseg.transforms.microscopy.dyes import smooth_noise

_SHAPE = (192, 192)


def make_well(
    random: np.random.Generator, _: int = 0, backgrounds: Sequence[np.ndarray] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """A 16-bit image, and its numbered spheroids. `backgrounds` are real images without any."""
    kind = str(random.choice([*KINDS], p=[*KINDS.values()]))
    numbers, light = _spheroids(random, kind)
    inside = numbers > 0
    light *= _empty_well(random, inside, kind == "bright") * _loose_cells(random, inside)
    for part, chance in ((_fibre, 0.3), (_aggregate, 0.1), (_bubble, 0.06), (_beads, 0.18)):
        if random.random() < chance:
            light *= part(random, inside)
    if backgrounds and random.random() < 0.3:
        light *= _real_background(
            random, backgrounds[int(random.integers(len(backgrounds)))], inside
        )
    light = soften(light, random.uniform(0.3, 0.7) if random.random() < 0.8 else 1.2)
    if random.random() < 0.12:  # A field stop.
        centre = np.divide(_SHAPE, 2) + random.uniform(-15, 15, 2)
        field = blob(random, _SHAPE, centre, random.uniform(80, 120), lumpiness=0) < 1
        light, numbers = light * soften(field, random.uniform(0.6, 6)) + 0.03, numbers * field
    if random.random() < 0.15:
        _write_caption(random, light, numbers)
    light += random.normal(0, random.uniform(0.003, 0.025), _SHAPE)
    return (light.clip(0, 9) * random.uniform(500, 7000)).astype(np.uint16), numbers


def _spheroids(random: np.random.Generator, kind: str) -> tuple[np.ndarray, np.ndarray]:
    """One, or dozens of about one size. Some touch."""
    numbers, light = np.zeros(_SHAPE, np.uint8), np.ones(_SHAPE, np.float32)
    count = int(random.choice((0, 1, 2, 5, 12, 30), p=(0.1, 0.42, 0.12, 0.14, 0.14, 0.08)))
    count = min(count, 1) if kind == "invading" else count
    usual = np.exp(
        random.uniform(np.log(7 if count > 4 else 12), np.log(66 / max(count, 1) ** 0.45))
    )
    centre, radius = random.uniform(0.2, 0.8, 2) * _SHAPE, 0.0
    for _ in range(count):
        before, radius = radius, max(usual * np.exp(random.normal(0, 0.25 * (count > 1))), 5.5)
        if before:
            angle, gap = random.uniform(0, 7), (before + radius) * random.uniform(0.85, 1)
            beside = centre + gap * np.array([np.cos(angle), np.sin(angle)])
            centre = beside.clip(0, 191) if random.random() < 0.35 else random.uniform(0, _SHAPE)
        start = (centre - 3.2 * radius - 6).clip(0).astype(int)
        box = box_between(start, (centre + 3.2 * radius + 6).astype(int))
        whole = outline(random, numbers[box].shape, centre - start, radius)
        inside = whole & (numbers[box] == 0)
        if inside.sum() > 0.9 * whole.sum():
            own = kind if kind in ("bright", "invading") or random.random() < 0.8 else "clear"
            shares = transmission(random, inside, own)
            light[box] *= np.where(numbers[box] > 0, 1, shares)
            numbers[box][inside] = numbers.max() + 1
    return numbers, light


def _empty_well(random: np.random.Generator, spheroids: np.ndarray, is_dark: bool) -> np.ndarray:
    light = 1 + smooth_noise(random, _SHAPE, random.uniform(40, 160)) * random.uniform(0.01, 0.13)
    for _ in range(random.poisson(0.7)):  # The wall, or the rim of a drop or a small well.
        radius = np.exp(random.uniform(np.log(45), np.log(250)))
        centre = np.divide(_SHAPE, 2) + random.uniform(-1, 1, 2) * max(radius - 60, 25)
        past = (blob(random, _SHAPE, centre, radius, lumpiness=0) - 1) * radius
        if (past[spheroids] > 0).any() or random.random() < 0.3:
            ring = np.exp(-((past / random.uniform(0.8, 9)) ** 2)) * (1 - soften(spheroids, 2))
            light *= 1 + ring * random.uniform(-0.5, 0.3) * (
                0.4 if (past[spheroids] > 0).any() else 1.8
            )
        else:
            change = random.uniform(0, 6) if is_dark else -random.uniform(0.3, 0.95)
            light *= 1 + change * (1 + np.tanh(past / random.uniform(1, 25))) / 2
            if random.random() < 0.4:  # Reflections draw thin lines along a wall.
                lines = np.cos(past * random.uniform(0.5, 1.5)) * np.exp(-((past / 7) ** 2))
                light *= np.exp(lines * random.uniform(0.3, 1.2) * ~spheroids)
    for _ in range(random.poisson(0.8)):  # Dirt that is out of focus.
        shadow = soften(_curve(random, random.integers(4, 22)), random.uniform(2, 7))
        if random.random() < 0.4:
            spot = blob(random, _SHAPE, random.uniform(0, _SHAPE), random.uniform(8, 50)) < 1
            shadow = soften(spot, random.uniform(2.5, 8)) * 0.6
        light *= 1 + shadow * random.uniform(-0.4, 0.15)
    if (
        is_dark and random.random() < 0.6
    ):  # A dark field brightens towards its edge, and dust glows.
        middle = np.divide(_SHAPE, 2) + random.uniform(-30, 30, 2)
        distance = blob(random, _SHAPE, middle, 100, lumpiness=0) * (1 - soften(spheroids, 6)).clip(
            0
        )
        light *= 1 + distance ** random.uniform(2, 6) * random.uniform(0.5, 5)
        light += dots(random, ~spheroids * random.uniform(0, 0.002), random.uniform(1, 3))
    return light


def _real_background(
    random: np.random.Generator, image: np.ndarray, spheroids: np.ndarray
) -> np.ndarray:
    centre = random.uniform(0, image.shape[::-1]).tolist()
    turn = cv2.getRotationMatrix2D(centre, random.uniform(0, 360), random.uniform(0.5, 1.5))
    light = cv2.warpAffine(image.astype(np.float32), turn, _SHAPE, borderMode=cv2.BORDER_REFLECT)
    strength = random.uniform(0.6, 1.4) * (1 - random.random() * soften(spheroids, 1))
    return (light / np.median(light)) ** strength


def _write_caption(random: np.random.Generator, light: np.ndarray, numbers: np.ndarray) -> None:
    """A time stamp, or a scale bar with its length."""
    text = "".join(random.choice([*"0123456789000:um "], random.integers(3, 9)))
    size, (x, y) = random.uniform(0.25, 0.9), random.integers(-10, 180, 2).tolist()
    ink = cv2.putText(np.zeros(_SHAPE, np.uint8), text, (x, y), 0, size, [255], 1 + (size > 0.5))
    ink[y + 3 : y + random.integers(3, 9), x : x + round(len(text) * size * 18)] = 255
    share = soften(ink / 255 * (numbers == 0), 0.5)
    light += (random.choice((0, 1.2, 1.6)) * np.percentile(light, 99) - light) * share


def _beads(random: np.random.Generator, spheroids: np.ndarray) -> np.ndarray:
    """In a grainy gel. Some lie above the spheroid."""
    light = np.exp(smooth_noise(random, _SHAPE, random.uniform(1, 3)) * random.uniform(0, 0.12))
    for most, size in ((-0.8, random.uniform(0.7, 2.2)), (-0.4, 2.2), (0.4, 1.2)):
        density = np.where(spheroids, 0.2, 1) * random.uniform(0.005, 0.07) / size**2
        light *= 1 + most * random.uniform(0.4, 1) * dots(random, density, size)
    return light


def _loose_cells(random: np.random.Generator, spheroids: np.ndarray) -> np.ndarray:
    """Small dark rings with bright middles: scattered, in clusters, and stuck to spheroids."""
    scattered = random.uniform(0, 0.001) * random.random()
    density = scattered + soften(spheroids, 2) * random.uniform(0, 0.05)
    for _ in range(random.poisson(1.0)):
        centre, radius = random.uniform(0, _SHAPE), random.uniform(5, 18)
        cluster = blob(random, _SHAPE, centre, radius, elongation=2)
        density += np.exp(-(cluster**2)) * random.uniform(0.01, 0.08)
    size = random.uniform(1, 4 if spheroids.mean() > 0.15 else 2.6)
    cells = dots(random, density * ~spheroids * min(6 / size**2, 1), size)
    rings = np.exp(-(((cells - 0.45) / 0.25) ** 2)) * (cells > 0.05) * random.uniform(0.3, 0.7)
    return 1 + (cells**4 * random.uniform(-0.5, 0.5) - rings) * ~spheroids


def _fibre(random: np.random.Generator, spheroids: np.ndarray) -> np.ndarray:
    """Cells gather on fibres, so many run along a spheroid."""
    inside = np.argwhere(spheroids)
    through = angle = None
    if len(inside) and random.random() < 0.7:
        through, (y, x) = inside.mean(axis=0), np.linalg.eigh(np.cov(inside.T)).eigenvectors[:, 1]
        angle = np.arctan2(y, x) + random.normal(0, 0.15)
    body = soften(_curve(random, random.integers(1, 7), through, angle), 0.6)
    return 1 - random.uniform(0.5, 0.95) * body * (1 - random.uniform(0, 0.9) * body**4)


def _aggregate(random: np.random.Generator, spheroids: np.ndarray) -> np.ndarray:
    """Dead cells in ragged, branching clumps."""
    extent = blob(random, _SHAPE, random.uniform(0, _SHAPE), random.uniform(15, 80), lumpiness=0.2)
    ragged = smooth_noise(random, _SHAPE, 9) + 0.8 * smooth_noise(random, _SHAPE, 2.5)
    clumps = soften((ragged > 1.5 * extent**2 - 0.6) & (extent < 1.3) & ~spheroids, 0.6)
    grains = random.uniform(0.25, 0.7) * np.exp(0.35 * smooth_noise(random, _SHAPE, 1.6))
    return 1 + clumps * (grains - 1)


def _bubble(random: np.random.Generator, spheroids: np.ndarray) -> np.ndarray:
    distance = blob(random, _SHAPE, random.uniform(0, _SHAPE), random.uniform(5, 25), lumpiness=0)
    ring = (distance < 1) & (distance > random.uniform(0.3, 0.7)) & ~spheroids
    return 1 - 0.9 * soften(ring, 0.8)


def _curve(
    random: np.random.Generator,
    width: int | np.integer,
    through: np.ndarray | None = None,
    angle: float | None = None,
) -> np.ndarray:
    start = random.uniform(0, _SHAPE) if through is None else through + random.normal(0, 3, 2)
    along = np.linspace(-random.uniform(20, 120), random.uniform(20, 120), 20)
    path = along + 1j * along**2 * random.normal(0, 0.003)
    path *= np.exp(1j * (angle or random.uniform(0, 7)))
    points = np.c_[path.real + start[1], path.imag + start[0]].astype(np.int32)
    return cv2.polylines(np.zeros(_SHAPE, np.uint8), [points], False, 1, int(width))
