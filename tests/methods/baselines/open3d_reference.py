"""Writes open3d_reference.npz, so that the tests need not install Open3D (0.20.0 wrote the stored one).

The input is a wavy sheet, and a moved, noisy copy in which a third of the points also slid sideways.
"""

from pathlib import Path

import numpy as np
import open3d
from scipy.spatial.transform import Rotation

registration = open3d.pipelines.registration
rng = np.random.default_rng(0)
x, y = rng.uniform(-2, 2, (2, 160))
source = np.column_stack([x, y, 0.5 * np.sin(x**2 + x) + 0.4 * np.cos(2 * y + x)])
slopes = np.column_stack(
    [0.5 * (2 * x + 1) * np.cos(x**2 + x) - 0.4 * np.sin(2 * y + x), -0.8 * np.sin(2 * y + x), -np.ones(160)]
)
normals = slopes / np.linalg.norm(slopes, axis=1, keepdims=True)
turn = Rotation.from_rotvec([0.3, -0.5, 0.9])
target = (
    turn.apply(source + (x > 0.7)[:, None] * [0.8, 0, 0])
    + np.array([1, 2, 3])
    + rng.normal(0, 0.003, (160, 3))
)

clouds, features = [], []
for points, directions in ((source, normals), (target, turn.apply(normals))):
    clouds.append(open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points)))
    clouds[-1].normals = open3d.utility.Vector3dVector(directions)
    search = open3d.geometry.KDTreeSearchParamHybrid(radius=0.8, max_nn=100)
    features.append(registration.compute_fpfh_feature(clouds[-1], search))
open3d.utility.random.seed(0)
options = registration.FastGlobalRegistrationOption(
    use_absolute_scale=True, decrease_mu=True, maximum_correspondence_distance=0.05**2, iteration_number=256
)
result = registration.registration_fgr_based_on_feature_matching(*clouds, *features, options)
np.savez_compressed(
    Path(__file__).with_suffix(".npz"),
    source=source,
    target=target,
    normals=normals,
    source_features=features[0].data.T.astype(np.float32),
    target_features=features[1].data.T.astype(np.float32),
    motion=result.transformation,
)
