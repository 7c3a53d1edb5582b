"""The raw files of KITTI: calibration, the 2015 scene flow maps, and sweeps seen through camera 2."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from spflow_jax.io.arrays import reading
from spflow_jax.io.images import read_image, read_png16, require_one_size
from spflow_jax.types import Cloud, Vectors

_BASELINE = 0.54


def read_calibration(path: Path, key: str, rows: int, columns: int) -> Float[np.ndarray, "rows columns"]:
    """The matrix on the line "KEY: numbers" of a KITTI calibration file, stored row by row."""
    with reading(path):
        lines = dict(line.split(":", 1) for line in path.read_text().splitlines() if ":" in line)
        return np.array(lines[key].split(), float).reshape(rows, columns)


def scene_files(training: Path, scene: str) -> tuple[Path, ...]:
    """The files of a KITTI 2015 scene, in the order that `read_scene` takes them."""
    maps = (training / folder / f"{scene}_10.png" for folder in ("disp_occ_0", "disp_occ_1", "flow_occ"))
    return (*maps, training / f"calib_cam_to_cam/{scene}.txt")


def read_scene(first: Path, second: Path, optical: Path, calibration: Path) -> tuple[Vectors, Vectors]:
    """Each valid pixel's point now and a frame later, in the camera frame (left, up, forward)."""
    maps = {first: read_png16(first, 1), second: read_png16(second, 1), optical: read_png16(optical, 3)}
    require_one_size(maps)
    projection = read_calibration(calibration, "P_rect_02", 3, 4)
    valid = (maps[first][..., 0] > 0) & (maps[second][..., 0] > 0) & (maps[optical][..., 2] == 1)
    pixels = np.argwhere(valid)[:, ::-1]
    flow = (maps[optical][valid][:, :2] - 32768.0) / 64
    return (
        _lift(pixels, maps[first][valid] / 256, projection),
        _lift(pixels + flow, maps[second][valid] / 256, projection),
    )


def _lift(
    pixels: Float[np.ndarray, "n 2"],
    disparity: Float[np.ndarray, "n 1"],
    projection: Float[np.ndarray, "3 4"],
) -> Vectors:
    z = _BASELINE * projection[0, 0] / (disparity + 1e-5)
    right_down = pixels * (z + projection[2, 3]) - projection[:2, 2] * z - projection[:2, 3]
    return np.hstack([-right_down / projection.diagonal()[:2], z]).astype(np.float32)


def camera_view(points: Vectors, picture: Path, cameras: Path, scanner: Path) -> Cloud:
    """The points of a Velodyne sweep that fall into camera 2's picture, coloured by their nearest pixels.

    `cameras` is the day's calib_cam_to_cam.txt and `scanner` its calib_velo_to_cam.txt.
    """
    to_camera = np.hstack([read_calibration(scanner, "R", 3, 3), read_calibration(scanner, "T", 3, 1)])
    rectified = read_calibration(cameras, "R_rect_00", 3, 3) @ to_camera
    projection = read_calibration(cameras, "P_rect_02", 3, 4) @ np.vstack([rectified, [0, 0, 0, 1]])
    colors = read_image(picture, "RGB")
    with np.errstate(divide="ignore", invalid="ignore"):
        # einsum, because BLAS would start threads of its own inside each of the builder's.
        u, v, depth = np.einsum("ij,nj->in", projection[:, :3], points) + projection[:, 3:]
        u, v = np.rint(u / depth), np.rint(v / depth)
    seen = (depth > 0) & (u >= 0) & (u < colors.shape[1]) & (v >= 0) & (v < colors.shape[0])
    return Cloud(points[seen], colors=colors[v[seen].astype(int), u[seen].astype(int)] / np.float32(255))
