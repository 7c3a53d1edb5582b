"""A cloud's convex footprint, as upright planes."""

import numpy as np
from jaxtyping import Bool, Float

from spflow_jax.geometry.compiled import kernel
from spflow_jax.geometry.rigid import Points, RigidTransform

Outline = Float[np.ndarray, "4 sides"]  # Each side's outward normal, and its distance from the origin.


def find_outline(points: Points, upright: RigidTransform | None) -> Outline:
    """The outline seen from above, where `upright` makes z the vertical. Without one it has no sides."""
    if upright is None:
        return np.empty((4, 0))
    angles = np.arange(32) * np.pi / 16
    directions = np.column_stack([np.cos(angles), np.sin(angles)]) @ upright.rotation[:2]
    reach = (directions.astype(np.float32) @ points.T.astype(np.float32)).max(axis=1)
    return np.ascontiguousarray(np.vstack([directions.T, reach + 0.1]))


@kernel
def is_outside(outline: Outline, points: Float[np.ndarray, "n 3+"]) -> Bool[np.ndarray, "n"]:
    """Which points, or surfels, lie beyond the outline."""
    outside = np.empty(len(points), np.bool_)
    for i in range(len(points)):
        x, y, z, beyond = points[i, 0], points[i, 1], points[i, 2], 0
        for side in range(outline.shape[1]):
            beyond += outline[0, side] * x + outline[1, side] * y + outline[2, side] * z > outline[3, side]
        outside[i] = beyond > 0
    return outside
