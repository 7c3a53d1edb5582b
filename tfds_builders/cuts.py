"""The cuts that the published protocols share, in metres.

Each says which rows go. NaN compares false, so it stays to be counted and dropped with the rest of its kind.
"""

import numpy as np
from jaxtyping import Bool

from spflow_jax.types import Cloud, Vectors
from tfds_builders.records import RawPair

DEPTH_LIMIT = 35.0
GROUND_HEIGHT = -1.4


def corresponding_pair(before: Vectors, after: Vectors, cut: Bool[np.ndarray, "n"]) -> RawPair:
    """The pair of two camera-frame clouds whose rows correspond, less `cut` and what is too far in either."""
    cut = cut | (before[:, 2] >= DEPTH_LIMIT) | (after[:, 2] >= DEPTH_LIMIT)
    with np.errstate(invalid="ignore"):
        return RawPair(Cloud(before), Cloud(after), after - before, cut, cut)
