"""The time of each point within its sweep, from the field and unit that each vendor uses."""

import numpy as np
from jaxtyping import Float

from spflow_jax.io.options import Columns
from spflow_jax.io.units import SECONDS, split_unit
from spflow_jax.types import valid_rows

# Not Argoverse's offset_ns: its sweeps are deskewed already.
_NAMES = ("t", "time", "timestamp", "offsettime", "timeoffset", "reltime", "pointtime", "gpstime")
# Likeliest first. CloudCompare puts "scalar_" before each.
TIME_NAMES = tuple(
    f"{prefix}{name}{end}" for name in _NAMES for prefix in ("", "scalar") for end in ("", "s")
)
# Seconds that a sweep can last. The range is narrower than the factor between two units.
_SHORTEST, _LONGEST = 0.005, 0.6
_EPOCH = (1e9, 4e9)


def point_times(
    columns: Columns, points: Float[np.ndarray, "n 3"], stamp: float | None
) -> Float[np.ndarray, "n"] | None:
    """Seconds from the scan's stamp as float32, or None if no column spans one sweep.

    Absolute times count from `stamp` if that is on their clock, and else from the earliest point.
    """
    named = {split_unit(name): values for name, values in columns.items() if values.dtype.kind in "fiu"}
    fields = sorted((key for key in named if key[0] in TIME_NAMES), key=lambda key: TIME_NAMES.index(key[0]))
    for name, unit in fields:
        values = named[name, unit]
        known = valid_rows(points) & np.isfinite(values)
        if not known.any():
            continue
        kept = values[known]
        first, last = kept.min(), kept.max()
        span = float(last.item() - first.item())
        tick = 1.0 if "gps" in name else SECONDS.get(unit) or _tick(float(first), span)
        # Times in float32 may be too coarse to tell the parts of a sweep apart.
        resolution = float(np.spacing(np.abs(last))) if values.dtype.kind == "f" else 0
        if not (0 < span * tick <= _LONGEST and resolution < span / 20):
            continue
        start = float(first) * tick
        if not -_LONGEST < start < 0.09:  # Absolute, or else a later sweep of a clock that starts at zero.
            start = start - stamp if stamp is not None and abs(start - stamp) < span * tick + 0.05 else 0
        times = np.zeros(len(points), np.float32)
        times[known] = (kept - first) * np.float64(tick) + start
        return times
    return None


def _tick(first: float, span: float) -> float:
    """The seconds in one unit: that which makes the times a date, or else their span a sweep; or 0."""
    ticks = (1.0, 1e-3, 1e-6, 1e-9)
    sweeps = [tick for tick in ticks if _SHORTEST < span * tick <= _LONGEST]
    # Only seconds, because a count of nanoseconds from switching on passes for a date in any other unit.
    is_date = _EPOCH[0] < first < _EPOCH[1] and span < 1e4
    return 1.0 if is_date else next(iter(sweeps), 0)
