"""What stands or drives on a street. Each is built at the origin on the ground z = 0, facing along x."""

import numpy as np

from spflow_jax.data.synthetic.rays import BALL, BOX, CYLINDER
from spflow_jax.data.synthetic.world import Part


def vehicle(rng: np.random.Generator) -> list[Part]:
    """Mostly a car; sometimes a van, a lorry or a bus."""
    kind = rng.random()
    if kind < 0.8:
        length, width, height = rng.uniform((3.5, 1.6, 1.35), (4.9, 1.9, 1.75))
        cabin, waist = rng.uniform(0.5, 0.7) * length, 0.62 * height
        middle = -rng.uniform(0.2, 0.9) * (length - cabin) / 2
        parts = [
            Part(BOX, (0, 0, waist / 2 + 0.1), (length - 0.5, width, waist - 0.2)),
            *(
                Part(CYLINDER, (end * (length / 2 - 0.3), 0, waist / 2 + 0.05), (0.6, width, waist - 0.25))
                for end in (-1, 1)
            ),
            # Most beams pass through windows.
            Part(BALL, (middle, 0, waist), (1.15 * cabin, width, 2 * (height - waist)), fill=0.15),
            Part(BOX, (middle, 0, height - 0.08), (0.6 * cabin, 0.75 * width, 0.1)),
        ]
    else:
        low, high = ((4.6, 1.8, 1.9), (6.5, 2.1, 2.7)) if kind < 0.93 else ((7, 2.3, 2.8), (13, 2.55, 3.9))
        length, width, height = rng.uniform(low, high)
        floor = 0.13 * height
        parts = [
            Part(BOX, (-0.6, 0, (height + floor) / 2), (length - 1.2, width, height - floor)),
            Part(BOX, (length / 2 - 0.6, 0, 0.35 * height), (1.2, width - 0.1, 0.45 * height)),
            Part(
                BOX, (length / 2 - 1.2, 0, 0.65 * height), (1, width - 0.2, 0.5 * height), (0, -0.5, 0), 0.4
            ),
        ]
    return parts + [
        Part(
            CYLINDER, (x * 0.31 * length, y * (width / 2 - 0.1), 0.33), (0.66, 0.66, 0.24), (np.pi / 2, 0, 0)
        )
        for x in (-1, 1)
        for y in (-1, 1)
    ]


def person(rng: np.random.Generator) -> list[Part]:
    height, stride = rng.uniform(1.5, 1.95), rng.uniform(0, 0.35)
    legs = [
        Part(CYLINDER, (-0.4 * s * stride, 0.1 * s, height / 4), (0.17, 0.17, height / 2), (0, s * stride, 0))
        for s in (-1, 1)
    ]
    torso = Part(CYLINDER, (0, 0, 0.67 * height), (0.28, 0.5, 0.38 * height))
    return [*legs, torso, Part(BALL, (0, 0, height - 0.12), (0.2, 0.18, 0.25))]


def cyclist(rng: np.random.Generator) -> list[Part]:
    return [*person(rng), Part(BOX, (0, 0, 0.5), (1.7, 0.12, 0.9), fill=0.5)]


def pole(rng: np.random.Generator) -> list[Part]:
    """A bollard, a lamp post or a sign."""
    height, width = float(rng.choice([1.0, 2.6, 3.2, 7.0])), rng.uniform(0.07, 0.25)
    parts = [Part(CYLINDER, (0, 0, height / 2), (width, width, height))]
    if 2 < height < 4:
        parts.append(Part(BOX, (0, 0, height - 0.4), (0.05, *rng.uniform(0.4, 1.1, 2))))
    return parts


def tree(rng: np.random.Generator) -> list[Part]:
    trunk, width, crown = rng.uniform(1.2, 4), rng.uniform(0.15, 0.7), rng.uniform(2.5, 7)
    return [
        Part(CYLINDER, (0, 0, trunk / 2), (width, width, trunk + 2), (*rng.normal(0, 0.05, 2), 0)),
        Part(BALL, (0, 0, trunk + 0.4 * crown), (crown, crown, crown), fill=rng.uniform(0.03, 0.2)),
    ]


def bush(rng: np.random.Generator) -> list[Part]:
    size, fill = rng.uniform(0.7, 3.5), rng.uniform(0.06, 0.5)
    return [
        Part(BALL, (*rng.normal(0, 0.3 * size, 2), 0.25 * size), size * rng.uniform(0.6, 1.4, 3), fill=fill)
        for _ in range(rng.integers(1, 4))
    ]


def clutter(rng: np.random.Generator) -> list[Part]:
    """A bin, a cabinet or a crate."""
    size = rng.uniform(0.4, 1.7, 3)
    return [Part((BOX, CYLINDER)[rng.integers(2)], (0, 0, size[2] / 2), size)]


def building(rng: np.random.Generator, length: float) -> list[Part]:
    """A block whose front lies along x at y = 0 and whose back is at positive y, with piers or bays."""
    depth, height = rng.uniform(6, 14), rng.uniform(3, 14)
    parts = [Part(BOX, (0, depth / 2, height / 2), (length, depth, height))]
    relief = (rng.uniform(0.3, 1.8), rng.uniform(0.15, 1.2), rng.uniform(1, height))
    for x in np.linspace(-length / 2, length / 2, rng.integers(0, 6)):
        parts.append(Part(BOX, (x, 0, relief[2] / 2), relief))
    return parts


def barrier(rng: np.random.Generator, length: float) -> list[Part]:
    """A wall, a hedge, a fence or a guard rail along x."""
    kind, height = rng.integers(4), rng.uniform(0.7, 2.4)
    if kind == 0:
        return [Part(BOX, (0, 0, height / 2), (length, 0.3, height))]
    if kind == 1:
        return [
            Part(BOX, (0, 0, height / 2), (length, rng.uniform(0.7, 2), height), fill=rng.uniform(0.2, 0.6))
        ]
    if kind == 2:
        panel = Part(BOX, (0, 0, height / 2), (length, 0.04, height), fill=rng.uniform(0.1, 0.6))
    else:
        height, panel = 0.7, Part(BOX, (0, 0, 0.6), (length, 0.1, 0.32))
    posts = np.arange(-length / 2, length / 2, rng.uniform(2, 4))
    return [panel, *(Part(BOX, (x, 0, height / 2), (0.1, 0.14, height)) for x in posts)]


def bank(rng: np.random.Generator, length: float) -> list[Part]:
    """Grassy ground that rises towards positive y, which a cut by height leaves behind."""
    slope, width = rng.uniform(0.03, 0.5), rng.uniform(6, 22)
    centre = (0, width / 2 * np.cos(slope), width / 2 * np.sin(slope) - 0.5)
    return [Part(BOX, centre, (length, width, 1), (slope, rng.normal(0, 0.01), 0), rng.uniform(0.3, 1))]
