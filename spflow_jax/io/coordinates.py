"""Refusing coordinates that cannot be metres, or that have lost their precision."""

import numpy as np
from jaxtyping import Float

from spflow_jax.errors import SpflowError
from spflow_jax.types import valid_rows

PROJECT_REMEDY = "Project the points to metres first, for example to UTM with pyproj or PDAL."
# From here on float32 moves in steps of 1.6 cm or more.
_COARSE = 2.0**17
_FINEST_RASTER = 0.25
_SAMPLE = 2048
_FEWEST = 8  # Fewer points or values can look like anything.


def sample_rows(rows: np.ndarray, points: slice = slice(3)) -> Float[np.ndarray, "sample columns"]:
    """A few thousand rows with a return in their `points`, so that a check costs the same at any size."""
    # An odd stride, because organised scans repeat in powers of two.
    sample = rows[:: len(rows) // _SAMPLE | 1].astype(np.float64)
    return sample[valid_rows(sample[:, points])]


def check_coordinates(points: Float[np.ndarray, "n 3"]) -> None:
    """Raises `SpflowError` for longitude and latitude, and for map coordinates that have been float32."""
    sample = sample_rows(points)
    if len(sample) < _FEWEST:
        return
    centre, spans = np.abs(np.median(sample, axis=0)), np.ptp(sample, axis=0)
    if _is_geographic(centre, spans):
        raise SpflowError(
            f"its x and y look like longitude and latitude: they span only {spans[:2].max():.2g}, "
            f"near {sample[0, 0]:.4f}, {sample[0, 1]:.4f}. {PROJECT_REMEDY}"
        )
    # Millimetres reach such values too, but then the cloud is about as wide as it is far.
    is_far = centre > max(_COARSE, 50 * spans.max())
    # The furthest axis may be left with too few values to tell by.
    far = max(range(3), key=lambda a: (is_far[a], len(np.unique(sample[:, a])) >= _FEWEST, centre[a]))
    if is_far[far] and (points.itemsize < 8 or _was_float32(sample, far)):
        raise SpflowError(
            f"its map coordinates have been rounded to float32, which near {centre[far]:,.0f} moves in steps "
            f"of {np.spacing(np.float32(centre[far])):.2g}. Export them again as float64, or subtract one "
            "origin from all scans before the cast."
        )


def _is_geographic(centre: Float[np.ndarray, "3"], spans: Float[np.ndarray, "3"]) -> bool:
    """In degrees a street is a needle: a thousandth wide, metres tall and far from the origin."""
    width, height = spans[:2].max(), spans[2]
    if centre[:2].min() > 90 or centre[:2].max() > 360 or spans[:2].min() == 0 or 0 < height < 10 * width:
        return False
    return bool(height > 1000 * width or (width < 0.02 and centre[:2].max() > 2000 * width))


def _was_float32(points: Float[np.ndarray, "n 3"], far: int) -> bool:
    """Whether the axis `far` holds only float32 values, and not because the points are a raster's."""
    values = points[:, far]
    # Text rounds them again, to a few decimals.
    slack = np.spacing(np.abs(values).astype(np.float32)) / 10
    if (np.abs(values - values.astype(np.float32)) > slack).any() or len(np.unique(values)) < _FEWEST:
        return False
    steps = np.gcd.reduce(np.rint(1024 * (points - points[0])).astype(np.int64)) / 1024
    # A raster is level, and has about the same round step both ways.
    is_level = np.abs(points[0, 2]) < _COARSE
    return not (is_level and steps[far] >= _FINEST_RASTER and not steps[far] >= 4 * steps[int(far == 0)] > 0)
