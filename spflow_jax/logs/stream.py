"""Flow along a log of scans: live, from the past alone, or stored."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from spflow_jax.geometry.rigid import Matrix
from spflow_jax.methods.estimation import FlowEstimate, estimate
from spflow_jax.types import Cloud

Bookmark = dict[str, Any]


def track_log(
    scans: Iterable[tuple[Cloud, float, Matrix | None]], bookmark: Bookmark | None = None, **options: Any
) -> Iterator[tuple[FlowEstimate, Bookmark]]:
    """A result for each consecutive pair of (cloud, seconds, pose), and a bookmark to resume after it."""
    bookmark = bookmark or {"first": 0, "guess": None}
    for (source, start, pose), (target, end, next_pose) in pairwise(scans):
        known = None if pose is None or next_pose is None else np.linalg.solve(next_pose, pose)
        result = estimate(
            source, target, dt=end - start, ego_motion=known, initial_motion=bookmark["guess"], **options
        )
        bookmark = {"first": bookmark["first"] + 1, "guess": result.ego_motion.tolist()}
        yield result, bookmark
