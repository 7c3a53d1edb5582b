"""KISS-ICP's odometry and DUFOMap's moving points, timed on saved scans. `estimator speed` runs this file.

Their wheels need Python 3.12, so it imports nothing of ours:

    python3.12 -m venv tools && tools/bin/pip install kiss-icp dufomap
"""

import json
import sys
import time

import numpy as np


def main() -> None:
    """Prints the mean seconds that each tool takes for a sweep, with its own defaults and every core."""
    from dufomap import dufomap
    from kiss_icp.config import load_config
    from kiss_icp.kiss_icp import KissICP

    scans, config = [np.load(file)[:, :3] for file in sys.argv[1:]], load_config(None)
    config.data.deskew = False  # The scans have no point times.
    odometry, poses, start = KissICP(config), [], time.perf_counter()
    for scan in scans:
        odometry.register_frame(scan.astype(np.float64), np.array([]))
        poses.append(odometry.last_pose.copy())
    middle, free_space = time.perf_counter(), dufomap(0.1, 0.2, 2)
    near = [scan[np.linalg.norm(scan, axis=1) < 50] for scan in scans]  # Far rays cost it the most.
    for scan, pose in zip(near, poses, strict=True):
        free_space.run(scan, pose)
    free_space.oncePropagateCluster(if_propagate=True)
    for scan, pose in zip(near, poses, strict=True):
        free_space.segment(scan, pose)
    seconds = {"kiss-icp": middle - start, "dufomap": time.perf_counter() - middle}
    print(json.dumps({tool: total / len(scans) for tool, total in seconds.items()}))


if __name__ == "__main__":
    main()
