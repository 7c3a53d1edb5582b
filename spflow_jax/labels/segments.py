"""The groups that the rigid refiner fits. They depend on the points alone, so the host finds them ahead."""

import numpy as np
from jaxtyping import Float, Int

from spflow_jax.geometry.neighbours import nearest
from spflow_jax.geometry.sampling import farthest_points
from spflow_jax.geometry.segments import link_points, members, split_surface
from spflow_jax.geometry.surfaces import fit_surface
from spflow_jax.labels.config import LabelConfig


def find_groups(points: Float[np.ndarray, "n 3"], labels: LabelConfig) -> Int[np.ndarray, "n 3"] | None:
    """Each point's scene (always 0), its connected segment, and its piece of that. The walk needs none."""
    if labels.refiner != "rigid":
        return None
    config = labels.rigid
    surface, kinds = fit_surface(points), np.zeros(len(points), int)
    connected = split_surface(surface, link_points(surface, kinds == 0), kinds, config.gap)
    # The largest segments stand, and the rest join whichever of those is nearest.
    ranks = np.argsort(np.argsort(-np.bincount(connected), kind="stable"))[connected]
    small = (ranks >= config.segments) | ((np.bincount(ranks)[ranks] < 4) & (ranks > 0))
    ranks[small] = ranks[~small][nearest(points[small], points[~small], 1)[:, 0]]

    # Each segment has one piece, and the spare ones go where farthest point sampling puts them.
    segments = members(ranks)
    shares = np.bincount(
        ranks[farthest_points(points, config.pieces - len(segments) + 1)[1:]], minlength=len(segments)
    )
    groups, used = np.stack([kinds, 1 + ranks, kinds], axis=1, dtype=np.int32), config.first_piece
    for rows, spare in zip(segments, shares, strict=True):
        centres = points[rows][farthest_points(points[rows], 1 + spare)]
        groups[rows, 2] = used + nearest(points[rows], centres, 1)[:, 0]
        used += 1 + spare
    return groups
