"""What real streets have and tidy ones lack. Each prop is built at the origin on z = 0, along x.

Thin, repetitive and ragged things look different in every sweep, so they are what passes for a mover.
"""

import numpy as np

from spflow_jax.data.synthetic.rays import BALL, BOX, CYLINDER
from spflow_jax.data.synthetic.world import Part


def saloon(rng: np.random.Generator) -> list[Part]:
    """A car with a sloping bonnet and screens, and seats that show through them."""
    length, width, height, waist, rake, tail = rng.uniform(
        (3.6, 1.6, 1.35, 0.8, 0.4, 0.02), (5.2, 2.0, 1.9, 1.05, 0.65, 0.25)
    )
    rise, glass = height - waist, rng.uniform(0.01, 0.2)
    back, front = length * (tail - 0.42), 0.22 * length - rise / np.tan(rake) / 2
    roof, nose = (back + front) / 2, rng.uniform(0.8, 2)
    parts = [
        Part(BOX, (-0.25, 0, waist / 2 + 0.1), (length - 1.3, width - 0.1, waist - 0.2)),
        Part(BALL, (0, 0, 0.6 * waist), (length, width + 0.1, 0.9 * waist)),
        Part(CYLINDER, ((length - nose) / 2, 0, 0.5 * waist), (nose, width, 0.5 * waist), (0, 0.15, 0)),
        Part(CYLINDER, (0.4 - length / 2, 0, 0.6 * waist), (0.8, width, 0.7 * waist)),
        Part(BALL, (roof, 0, height - 0.08), (1.2 * (front - back), 0.85 * width, 0.2)),
        Part(BOX, (roof, 0, waist + rise / 2), (front - back, 0.85 * width, rise - 0.1), fill=glass),
    ]
    for side in (-1, 1):
        y = side * (width / 2 - 0.18)
        parts += [
            Part(BOX, (front + 0.3, y, waist + rise / 2), (rise / np.sin(rake), 0.1, 0.08), (0, rake, 0)),
            Part(BOX, (back, y, waist + rise / 2), (0.25, 0.1, rise), (0, rng.uniform(0, 0.6), 0)),
            Part(BOX, (roof, side * 0.38, waist + 0.1), (0.2, 0.4, 0.6)),
            Part(BOX, (front + 0.4, y + 0.25 * side, waist + 0.05), (0.1, 0.2, 0.13)),
            *(
                Part(CYLINDER, (x * length, y + 0.08 * side, 0.33), (0.66, 0.66, 0.24), (np.pi / 2, 0, 0))
                for x in (-0.3, 0.3)
            ),
        ]
    return parts


def junk(rng: np.random.Generator) -> list[Part]:
    """Rods, plates and lumps, as of benches, café tables, scaffolding and signs."""
    spread, height = rng.uniform((0.1, 0.5), (1.0, 2.2))
    return [
        Part(
            int(rng.integers(3)),
            (*rng.normal(0, spread, 2), rng.uniform(0.1, height)),
            np.exp(rng.uniform(-3, 0.4, 3)),
            rng.normal(0, rng.choice([0.02, 0.7]), 3),
            float(rng.choice([1, 1, 0.4])),
        )
        for _ in range(rng.integers(2, 12))
    ]


def weeds(rng: np.random.Generator) -> list[Part]:
    """Growth so low that it is ground in one sweep and not in the next."""
    return [Part(BALL, (0, 0, 0), rng.uniform((0.5, 0.5, 0.4), (7, 3, 1.5)), fill=rng.uniform(0.05, 0.7))]


def sapling(rng: np.random.Generator) -> list[Part]:
    """Bare branches, thinner than the gaps between rays."""
    fork, lengths = rng.uniform(0.2, 2.2), rng.uniform(0.8, 3, rng.integers(4, 14))
    parts = [Part(CYLINDER, (0, 0, fork / 2), (0.1, 0.1, fork))]
    for length, lean, way, width in zip(
        lengths, *rng.uniform((0.1, 0, 0.01), (1.2, 7, 0.06), (len(lengths), 3)).T, strict=True
    ):
        out = np.array([np.sin(lean) * np.cos(way), np.sin(lean) * np.sin(way), np.cos(lean)])
        turn = (-lean * np.sin(way), lean * np.cos(way), 0)
        parts.append(Part(CYLINDER, out * length / 2 + (0, 0, fork), (width, width, length), turn))
    return parts


def row(rng: np.random.Generator) -> list[Part]:
    """Bollards, railings or parked bicycles: a shift by one period matches as well as none."""
    kind, height = rng.integers(3), rng.uniform(0.7, 2.0)
    period = rng.uniform(*((0.9, 2.5), (0.12, 0.4), (0.6, 1.3))[kind])
    places = period * (np.arange(count := rng.integers(3, 50 if kind == 1 else 12)) - count / 2)
    if kind == 2:
        slant = rng.uniform(0, np.pi)
        return [
            Part(shape, (x, 0, z), size, (0, 0, slant + rng.normal(0, 0.1)), fill)
            for x in places
            for shape, z, size, fill in (
                (BALL, 0.45, (1.8, 0.12, 0.9), 0.4),
                (BOX, 0.95, (0.7, 0.4, 0.1), 0.4),
            )
        ]
    width = rng.uniform(0.02, 0.05) if kind else rng.uniform(0.06, 0.25)
    posts = [Part(CYLINDER, (x, 0, height / 2), (width, width, height)) for x in places]
    return posts + [Part(BOX, (0, 0, height), (period * count, 0.05, 0.05))] * int(rng.random() < 0.5)
