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


@pytest.mark.parametrize(
    ("header", "order"),
    [
        (
            "#timestamp [ns],p_RS_R_x [m],p_RS_R_y [m],p_RS_R_z [m],q_RS_w [],q_RS_x [],q_RS_y [],q_RS_z []",
            [0, 1, 2, 3, 7, 4, 5, 6],
        ),
        ("# time x y z qw qx qy qz", [0, 1, 2, 3, 7, 4, 5, 6]),
        ("# t x y z w qx qy qz", [0, 1, 2, 3, 7, 4, 5, 6]),
        ("# ground truth trajectory\n# timestamp tx ty tz qx qy qz qw", range(8)),
        ("t,x,y,z,qx,qy,qz,qw\ns,m,m,m,-,-,-,-", range(8)),
        ("qw;qx;qy;qz;tx_m;ty_m;tz_m", [7, 4, 5, 6, 1, 2, 3]),
        (
            "%time,pose.position.x,pose.position.y,pose.position.z,twist.linear.x,pose.orientation.x,pose.orientation.y,pose.orientation.z,pose.orientation.w",
            [0, 1, 2, 3, 0, 4, 5, 6, 7],
        ),
    ],
)
def test_a_header_decides_the_columns(tmp_path, header, order):
    separator = next((mark for mark in ",;" if mark in header), " ")
    np.savetxt(tmp_path / "poses.csv", TUM[:, order], delimiter=separator, header=header, comments="")
    np.testing.assert_allclose(read_poses(tmp_path / "poses.csv", 4), POSES, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 0 0 0 1 0 0 0\n0.1 1 0 0 0.995 0 0 0.0998\n", "may start with w"),
        ("t x y z q0 q1 q2 q3\n0 0 0 0 0.5 0.5 0.5 0.5\n", "its columns are t, x, y, z, q0"),
        ("t x y z roll pitch yaw\n0 0 0 0 0 0 0\n", "its columns are t, x, y, z, roll"),
        ("0 1 2 3 0 0 0.3 20\n", "no unit quaternion"),
    ],
)
def test_unclear_columns_are_refused(tmp_path, text, cause):
    (tmp_path / "poses.txt").write_text(text)
    with pytest.raises(SpflowError, match=cause):
        read_poses(tmp_path / "poses.txt", 2)
