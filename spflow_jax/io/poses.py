"""Files of rigid poses."""

from pathlib import Path

import numpy as np
from jaxtyping import Float
from scipy.spatial.transform import Rotation

from spflow_jax.errors import SpflowError
from spflow_jax.types import is_rigid

_FORMS = (
    "Give each pose as a 4 × 4 or 3 × 4 matrix, as its 12 or 16 numbers on one line (KITTI), "
    "or as 'time x y z qx qy qz qw' (TUM), in a text or .npy file."
)


def read_poses(path: Path, count: int) -> Float[np.ndarray, "count 4 4"]:
    try:
        if path.suffix.lower() == ".npy":
            rows = np.load(path, allow_pickle=False).astype(float)
        else:
            rows = np.loadtxt(path.read_text("utf-8-sig").replace(",", " ").splitlines(), ndmin=2)
        if rows.shape[1:] == (8,):
            turns = Rotation.from_quat(rows[:, 4:]).as_matrix()
            rows = np.concatenate([turns, rows[:, 1:4, None]], axis=2)
        if rows.shape[1:] == (4,):  # Matrices one below another.
            rows = rows.reshape(-1, 4 if len(rows) > 3 and np.allclose(rows[3], (0, 0, 0, 1)) else 3, 4)
        if rows.shape[1:] not in ((12,), (16,), (3, 4), (4, 4)):
            raise ValueError(f"its numbers have the shape {rows.shape}")
    except (ValueError, EOFError) as error:
        raise SpflowError(f"Cannot read poses from {path}: {str(error).rstrip('.')}. {_FORMS}") from error
    if len(rows) != count:
        raise SpflowError(f"{path} holds {len(rows)} poses, not {count}.")
    poses = np.tile(np.eye(4), (count, 1, 1))
    given = rows.reshape(count, -1, 4)
    poses[:, : given.shape[1]] = given
    for number, pose in enumerate(poses, 1):
        if not is_rigid(pose):
            raise SpflowError(f"Pose {number} in {path} is not a rotation and a translation. {_FORMS}")
    poses[:, :3, :3] = Rotation.from_matrix(poses[:, :3, :3]).as_matrix()  # Undo the rounding of text.
    return poses


def read_motions(path: Path, scans: int) -> Float[np.ndarray, "pairs 4 4"]:
    """The ego motion from each scan to the next, from one sensor-to-world pose a scan."""
    poses = read_poses(path, scans)
    return np.linalg.solve(poses[1:], poses[:-1])
