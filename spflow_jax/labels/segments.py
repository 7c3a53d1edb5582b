"""The groups that the rigid refiner fits. They depend on the points alone, so the host finds them ahead."""

import numpy as np
from jaxtyping import Float, Int

from spflow_jax.geometry.neighbours import nearest
from spflow_jax.geometry.sampling import farthest_points
from spflow_jax.geometry.segments import components, link_rows, members
from spflow_jax.labels.config import LabelConfig

_LINKS = 6


def find_groups(points: Float[np.ndarray, "n 3"], labels: LabelConfig) -> Int[np.ndarray, "n 3"] | None:
    """Each point's scene (always 0), its connected segment, and its piece of that. The walk needs none."""
    if labels.refiner != "rigid":
        return None
    config = labels.rigid
    neighbours, kinds = nearest(points, points, 1 + _LINKS)[:, 1:].astype(int), np.zeros(len(points), int)
    offsets = points.take(neighbours, axis=0) - points[:, None]
    lengths = np.sqrt(np.einsum("nkd,nkd->nk", offsets, offsets), dtype=float)
    connected = components(link_rows(neighbours, lengths), kinds, np.maximum(config.gap, 1.5 * lengths[:, 2]))
    # The largest segments stand, and the rest join whichever of those is nearest.
    ranks = np.argsort(np.argsort(-np.bincount(connected), kind="stable"))[connected]
    small = (ranks >= config.segments) | ((np.bincount(ranks)[ranks] < 4) & (ranks > 0))
    ranks[small] = ranks[~small][nearest(points[small], points[~small], 1)[:, 0]]

    # Each segment has one piece, and the spare ones go where farthest point sampling puts them.
    segments = members(ranks)
    shares = np.bincount(
        ranks[farthest_points(points, config.pieces - len(segments) + 1)[1:]], minlength=len(segments)
    )
    centres = np.concatenate(
        [
            rows[farthest_points(points[rows], 1 + spare)] if spare else rows[:1]
            for rows, spare in zip(segments, shares, strict=True)
        ]
    )
    # With the segments set far apart, each point's nearest centre is one of its own segment's.
    apart = points + np.outer(ranks, (4 * np.ptp(points) + 1, 0, 0))
    pieces = config.first_piece + nearest(apart, apart[centres], 1)[:, 0]
    return np.stack([kinds, 1 + ranks, pieces], axis=1, dtype=np.int32)
