"""The motion of the static scene, read off a flow."""

from spflow_jax.geometry.rigid import Points, RigidTransform, fit_rigid_robustly
from spflow_jax.geometry.voxels import area_weights, draw


def dominant_motion(points: Points, flow: Points) -> RigidTransform:
    """The rigid motion that the flow shows over most of the scene's area."""
    rows, counts = draw(area_weights(points), 2000)
    return fit_rigid_robustly(points[rows], points[rows] + flow[rows], counts)
