"""Dropping bodies that only mimic motion.

From a moving LiDAR, scan rings, lit patches of wall and foliage seen through gaps all seem to travel. What
truly moves on the ground stands apart from the scenery, keeps its height and shows a face to its direction.
"""

import numpy as np

from spflow_jax.geometry.segments import Rows, members
from spflow_jax.methods.rigid.explanation import STATIC, Explanation

_FLATTEST = 0.15  # Metres of height: more than one scan line.


def drop_mimics(scene: Explanation) -> None:
    """Scenes without a vertical have no such rules, and keep every body."""
    if scene.pair.source.up is None:
        return
    segments = scene.pair.segments(np.zeros_like(scene.labels))
    scenery = np.bincount(segments + 1, scene.labels == STATIC) / np.maximum(np.bincount(segments + 1), 1)
    for rows in members(np.where(scene.labels == STATIC, -1, scene.labels)):
        if _is_mimic(scene, rows, attached=scenery[segments[rows] + 1].mean() > 0.2):
            scene.offer(rows, scene.background, STATIC, -np.inf)


def _is_mimic(scene: Explanation, rows: Rows, attached: bool) -> bool:
    source, up = scene.source, scene.pair.source.up
    travel = scene.landed[rows, :3] - scene.background.apply(source.points[rows])
    facing, cost, height = (
        source.facing(rows, travel),
        scene.costs[rows].mean(),
        np.ptp(source.points[rows] @ up),
    )
    if height < _FLATTEST or source.vague[rows].mean() > 0.75:
        return True
    sharp = np.median(source.thickness[rows]) < 0.1
    if len(rows) >= 30 and sharp and facing > 0.25 and cost < 0.15 and height > 0.8:
        return False  # Clear enough to be believed even if it flies or brushes a hedge.
    climbs = abs((travel @ up).mean()) > max(0.1, 0.3 * np.linalg.norm(travel, axis=1).mean())
    # A bus alongside shows little but its flank.
    slides = facing < 0.1 and len(rows) < 400 and scene.may_be_shadow(rows, travel)
    return bool(attached or climbs or slides or (cost > 0.2 and len(rows) < 400 and facing < 0.75))
