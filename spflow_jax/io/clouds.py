"""Reading point cloud files, and finding them in a folder."""

from pathlib import Path

import numpy as np
from natsort import natsorted

from spflow_jax.errors import SpflowError
from spflow_jax.types import Cloud

SUFFIXES = (".bin", ".npy")


def read_cloud(path: str | Path) -> Cloud:
    """Every row of the file, in file order, with NaN rows in place."""
    path = Path(path)
    try:
        rows = np.load(path) if path.suffix.lower() == ".npy" else np.fromfile(path, "<f4").reshape(-1, 4)
    except ValueError as error:
        raise SpflowError(f"{path} cannot be read: {error}") from error
    return Cloud(np.ascontiguousarray(rows[:, :3]))


def list_clouds(folder: str | Path) -> list[Path]:
    """The cloud files directly in `folder`, in natural order (2 before 10). It may be empty."""
    return natsorted(path for path in Path(folder).iterdir() if path.suffix.lower() in SUFFIXES)
