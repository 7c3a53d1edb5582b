"""Scans stored as bare float32 rows, as KITTI and nuScenes do.

These files have no header, so another layout would come out as plausible nonsense. Each is tested against
the layout that its ending promises.
"""

from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from spflow_jax.errors import SpflowError
from spflow_jax.io.options import Columns, ReadOptions
from spflow_jax.io.tables import table_columns
from spflow_jax.types import valid_rows

_KITTI = ("x", "y", "z", "reflectance")
_NUSCENES = ("x", "y", "z", "intensity", "ring")
_REMEDY = "Name its float32 columns, as in --columns x,y,z,intensity,ring, or save it as .npy."
_WIDTHS = range(3, 25)
# The sample: runs of rows from all over the file, each a multiple of every group in `_rows_in_one`.
_RUNS, _RUN = 24, 60


def read_kitti(path: Path, options: ReadOptions) -> Columns:
    """Rows of x, y, z and reflectance, unless `options` names other columns."""
    return _read(path, options, _KITTI)


def read_nuscenes(path: Path, options: ReadOptions) -> Columns:
    """Rows of x, y, z, intensity and ring, unless `options` names other columns."""
    return _read(path, options, _NUSCENES)


def _read(path: Path, options: ReadOptions, usual: tuple[str, ...]) -> Columns:
    names = options.names or usual
    layout, size = f"float32 {' '.join(names)}", path.stat().st_size
    count, spare = divmod(size, 4 * len(names))
    options.check_size(count)
    if spare:
        raise SpflowError(f"its {size} bytes are not whole rows of {layout}. Is it cut short? {_REMEDY}")
    rows = np.fromfile(path, "<f4").reshape(count, -1)
    starts = np.unique(np.linspace(0, max(count // _RUN - 1, 0), _RUNS).astype(int)) * _RUN
    chosen = (starts[:, None] + np.arange(min(_RUN, count))).ravel()
    sample = np.nan_to_num(rows[chosen].astype(float), posinf=0, neginf=0)
    sizes = np.abs(sample[:, [names.index(axis) if axis in names else 0 for axis in "xyz"]])
    # Other types read as float32 are absurdly large or small. The largest float marks a lost return.
    if (((sizes > 1e8) & (sizes < 1e38)) | ((sizes > 0) & (sizes < 1e-30))).mean() > 0.01:
        raise SpflowError(f"its values are not {layout}. Save it as .npy, which records the type.")
    places = chosen[:, None] * len(names) + np.arange(len(names))
    _check_layout(sample, places, rows.size, layout, is_named=options.names is not None)
    return table_columns(rows, options.names)


def _check_layout(
    sample: Float[np.ndarray, "n width"],
    places: Int[np.ndarray, "n width"],
    size: int,
    layout: str,
    is_named: bool,
) -> None:
    """Columns differ from one another only when the values are cut at their true width."""
    width = sample.shape[1]
    returns = sample[:, :3].any(axis=1)  # Beams without a return have a rhythm of their own.
    if not returns.any():
        return
    values, places = sample[returns].ravel(), places[returns].ravel()
    ranks = np.stack([_ranks(values), _ranks(np.abs(values))])
    own, chance = _contrast(ranks, places % width)
    for planes in range(3, 9):
        contrast, luck = _contrast(ranks, places * planes // size)
        if size % planes == 0 and contrast > 3 * own + luck:
            raise SpflowError("it seems to be stored channel by channel. Save one row for each point.")
    if is_named:
        return
    gains = {other: np.subtract(*_contrast(ranks, places % other)) for other in _WIDTHS if other % width}
    best = max(gains, key=gains.__getitem__)
    other = best if gains[best] > own else width * _rows_in_one(sample)
    if other != width:
        raise SpflowError(f"its rows seem to hold {other} values, not {layout}. {_REMEDY}")
    if _contrast(ranks, places % 2)[0] > max(chance, own - 6 / len(places)):
        raise SpflowError(
            f"its rows seem to hold 8 bytes, such as four float16, not {layout}. Save it as .npy."
        )
    if own < chance and size % 3 == 0 and sample[:, 3].min() < 0:
        raise SpflowError(f"its rows may hold 3 values as well as {layout}. {_REMEDY}")


def _ranks(values: Float[np.ndarray, "n"]) -> Float[np.ndarray, "n"]:
    """Ranks with a mean of 0 and a variance of at most 1. Equal values share theirs."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((counts.cumsum() - counts / 2) / len(values) - 0.5)[inverse] * np.sqrt(12)


def _contrast(ranks: Float[np.ndarray, "2 n"], groups: Int[np.ndarray, "n"]) -> tuple[float, float]:
    """The variance between groups (Kruskal and Wallis's H over n), and the most that chance would give."""
    counts = np.bincount(groups).clip(1)
    between = sum((np.bincount(groups, row) ** 2 / counts).sum() for row in ranks) / ranks.size
    return between, (len(counts) + 6 * np.sqrt(2 * len(counts))) / len(groups)


def _rows_in_one(sample: Float[np.ndarray, "n width"]) -> int:
    """How many rows of the sample make one true row: more than 1 if rows of unlike kinds take turns.

    The beams of a scanner take turns too, but those that fire together look the same way.
    """
    azimuths, valid = np.arctan2(sample[:, 1], sample[:, 0]), valid_rows(sample[:, :3])
    # Both lags pair rows of unlike kinds, if there are kinds.
    lags = (1, 1 + -(-len(sample) // (3 * _RUN)) * _RUN)
    near, far = (1 - np.cos(azimuths - np.roll(azimuths, lag))[valid & np.roll(valid, lag)] for lag in lags)
    if len(near) and len(far) and np.quantile(near, 0.6) < np.median(far) / 10:
        return 1
    for group in range(2, 6):  # Padding, or else later returns that never came.
        if len(sample) > 4 * group and not valid[group - 1 :: group].any():
            return group
    ranks = [_ranks(column) for column in np.abs(sample[valid].T) if len(column)]
    for group in range(2, 6):
        for column in ranks:
            contrast, luck = _contrast(column[None], np.flatnonzero(valid) % group)
            if contrast > 0.15 + luck:
                return group
    return 1
