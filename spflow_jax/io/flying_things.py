"""Points from the raw maps of the FlyingThings3D subset."""

from pathlib import Path

import numpy as np

from spflow_jax.io.images import read_flo, read_image, read_pfm, require_one_size
from spflow_jax.types import Vectors

_FOCAL_LENGTH, _CENTRE_U, _CENTRE_V = 1050.0, 479.5, 269.5


def raw_files(split: Path, frame: str) -> tuple[Path, ...]:
    """A frame's files, in the order that `read_points` takes them."""
    return (
        split / f"disparity/left/{frame}.pfm",
        split / f"disparity_change/left/into_future/{frame}.pfm",
        split / f"flow/left/into_future/{frame}.flo",
        split / f"disparity_occlusions/left/{frame}.png",
        split / f"flow_occlusions/left/into_future/{frame}.png",
    )


def read_points(*files: Path) -> tuple[Vectors, Vectors]:
    """Each unoccluded pixel's point now and a frame later, as the processed folders store them."""
    maps = [*map(read_pfm, files[:2]), read_flo(files[2]), *(read_image(path, "L") for path in files[3:])]
    require_one_size(dict(zip(files, maps, strict=True)))
    disparity, change, flow, hidden_in_stereo, hidden_later = maps
    seen = (hidden_in_stereo == 0) & (hidden_later == 0)
    v, u = np.nonzero(seen)
    du, dv = flow[seen].T
    return _lift(u, v, disparity[seen]), _lift(u + du, v + dv, disparity[seen] + change[seen])


def _lift(u: np.ndarray, v: np.ndarray, disparity: np.ndarray) -> Vectors:
    """The baseline is one unit and the disparities are negative, so z is negative too."""
    rays = np.stack([_CENTRE_U - u, v - _CENTRE_V, np.full(len(u), _FOCAL_LENGTH)], axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return (rays / disparity[:, None]).astype(np.float32)
