import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from spflow_jax import SpflowError
from spflow_jax.io.poses import read_motions, read_poses

TURNS = Rotation.random(4, np.random.default_rng(0))
POSES = np.tile(np.eye(4), (4, 1, 1))
POSES[:, :3, :3], POSES[:, :3, 3] = TURNS.as_matrix(), np.arange(12).reshape(4, 3) + 5e6
TUM = np.column_stack([np.arange(4), POSES[:, :3, 3], TURNS.as_quat()])


@pytest.mark.parametrize("delimiter", [" ", ", "])
@pytest.mark.parametrize(
    "rows",
    [
        POSES.reshape(4, 16),
        POSES[:, :3].reshape(4, 12),
        POSES.reshape(16, 4),
        POSES[:, :3].reshape(12, 4),
        TUM,
    ],
)
def test_each_text_form_gives_the_same_poses(tmp_path, rows, delimiter):
    np.savetxt(tmp_path / "poses.txt", rows, "%.4f", delimiter, header="a comment")
    poses = read_poses(tmp_path / "poses.txt", 4)
    np.testing.assert_allclose(poses, POSES, rtol=0, atol=1e-3)
    np.testing.assert_allclose(np.linalg.det(poses), 1)


def test_a_motion_takes_a_fixed_point_from_one_scans_frame_to_the_next(tmp_path):
    np.save(tmp_path / "poses.npy", POSES)
    seen = np.linalg.inv(POSES) @ [5e6, 5e6, 5e6, 1]
    moved = np.einsum("nij,nj->ni", read_motions(tmp_path / "poses.npy", 4), seen[:-1])
    np.testing.assert_allclose(moved, seen[1:], atol=1e-6)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (POSES[:3], "holds 3 poses, not 4"),
        (POSES.swapaxes(1, 2), "pose 1 is not a rotation"),
        (POSES * [1, 1, -1, 1], "pose 1 is not a rotation"),
        (np.zeros((4, 7)), r"shape \(4, 7\)"),
    ],
)
def test_wrong_poses_are_refused(tmp_path, rows, cause):
    np.save(tmp_path / "poses.npy", rows)
    with pytest.raises(SpflowError, match=cause):
        read_poses(tmp_path / "poses.npy", 4)
