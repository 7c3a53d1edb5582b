"""Point operations in pure JAX, for one cloud each. They work under `jit`, `vmap` and `grad`.

Coordinates are raised to at least float32 and subtracted directly, and products run at full precision, so
TF32 and bfloat16 change no result. Searches work in blocks: memory does not grow with queries × points.
float32 resolves half a metre at map coordinates, so subtract an origin first.
"""

from spflow_jax.ops.fits import estimate_normals, fit_rigid
from spflow_jax.ops.neighbours import ball_query, nearest
from spflow_jax.ops.sampling import farthest_points

__all__ = ["ball_query", "estimate_normals", "farthest_points", "fit_rigid", "nearest"]
