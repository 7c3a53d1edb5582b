"""Flow that another tool has saved: one file for each scene, with a row for each raw source row."""

from pathlib import Path

import numpy as np

from spflow_jax.axes import conversion
from spflow_jax.data.dataset import Dataset
from spflow_jax.data.selection import Selection
from spflow_jax.errors import SpflowError
from spflow_jax.io.flows import read_flow
from spflow_jax.io.ownership import is_ours
from spflow_jax.types import Vectors

_SUFFIXES = (".npz", ".npy")
_PAIRS_TO_TELL_THE_FRAME = 8


def prediction_file(folder: Path, scene: str) -> Path:
    """The file in `folder` that is named after `scene`."""
    if not folder.is_dir():
        raise SpflowError(f"{folder} is not a folder of predictions.")
    files = [path for suffix in _SUFFIXES if (path := folder / f"{scene}{suffix}").is_file()]
    if len(files) > 1:
        raise SpflowError(f"Both {files[0]} and {files[1].name} are named after one scene. Remove one.")
    if not files:
        raise SpflowError(
            f"{folder} has no {scene}.npz or {scene}.npy. Every scene that is scored needs a file; "
            "choose fewer with --scene or --limit."
        )
    return files[0]


def read_prediction(path: Path, size: int) -> Vectors:
    """The (size, 3) flow in an .npz file's `flow` or in an .npy file, as float64."""
    flow = read_flow(path)["flow"]
    if len(flow) != size:
        raise SpflowError(
            f"{path} has {len(flow):,} rows, not {size:,}. It needs one for each row of the raw source "
            "cloud, in its order and before any cut. Rows that are cut may be NaN."
        )
    # Our own files give NaN to the sensor's vehicle, whose flow in the sensor's frame is zero.
    return (np.nan_to_num(flow) if is_ours(path) else flow).astype(np.float64)


class Predictions:
    """A folder of flow files for a data set, which `evaluate` takes in place of a method.

    Flow is in metres, ego motion included. Its frame, `axes`, is the raw files'. Where the protocol turns
    those, as for FT3D_s, tools save either frame, so it is the one in which the flow lands nearer to the
    targets. True flow plays no part in that.

    Args:
        folder: Holds SCENE.npy, or SCENE.npz with `flow`: (n, 3), a row for each row of the raw source.
        dataset: The pairs to score, whose `names` are the scenes.
    """

    def __init__(self, folder: str | Path, dataset: Dataset) -> None:
        self._dataset = dataset
        self._files = [prediction_file(Path(folder).expanduser(), name) for name in dataset.names]
        frames = dict.fromkeys((dataset.raw_axes, dataset.axes))
        self.axes = min(frames, key=self._mismatch) if len(frames) > 1 else dataset.axes

    def __getitem__(self, index: int) -> Vectors:
        """The flow of each stored source point of a pair, in the data set's frame."""
        return self._flow(index, self.axes)

    def _flow(self, index: int, axes: str) -> Vectors:
        rows, size = self._dataset.raw_rows(index)
        with np.errstate(invalid="ignore"):
            return read_prediction(self._files[index], size)[rows] @ conversion(axes, self._dataset.axes)

    def _mismatch(self, axes: str) -> float:
        from spflow_jax.geometry.neighbours import mismatch_to  # Other data sets need not wait for numba.

        total = 0.0
        for index in Selection(_PAIRS_TO_TELL_THE_FRAME).positions(self._dataset.names):
            source, target, _ = self._dataset[index]
            flow = np.nan_to_num(self._flow(index, axes), posinf=0, neginf=0)
            total += mismatch_to(target.points)(source.points + flow)
        return total
