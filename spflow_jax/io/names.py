"""What the names of a log's scans say about their order and their times."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import pairwise
from math import gcd
from statistics import median_low
from typing import NamedTuple

import numpy as np
from natsort import natsort_keygen

from spflow_jax.errors import SpflowError

SECOND = 10**9
_DATE = re.compile(
    r"(?<!\d)((?:19|20)\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)(?:\D?(\d{1,9}))?(?!\d)"
)
_NUMBER = re.compile(r"(\d+)(?:(?:[.,]|(?<=[1-9]\d{9})[-_])(\d+))?")
_NEGATIVE = re.compile(r"(?:^|[_=])-\d[\d.,]*")
# No scanner is faster or slower than this, which spans one step of the units s, ms, µs and ns.
_SHORTEST_STEP = SECOND // 200
_EPOCH_SECONDS = range(10**9, 4 * 10**9)


class Naming(NamedTuple):
    """`names` in time order, with their `stamps` in nanoseconds or their frame `numbers`, if they tell."""

    names: list[str]
    stamps: list[int] | None = None
    numbers: list[int] | None = None

    def frames(self) -> list[int]:
        """Each scan's frame counted from the first, so that a missing scan leaves a gap."""
        steps = [b - a for a, b in pairwise(self.stamps or self.numbers or range(len(self.names)))]
        if not steps:
            return [0] * len(self.names)
        # Small steps count frames exactly. Large ones come from a clock, which jitters.
        unit = gcd(*steps) if min(steps) < 10 else median_low(steps)
        return np.cumsum([0, *(max(1, round(step / unit)) for step in steps)]).tolist()


def read_names(names: Sequence[str]) -> Naming:
    """Orders scan names by the time or frame number in them, or else naturally (2 before 10)."""
    natural = natsort_keygen(str.lower)
    names = sorted(names, key=lambda name: (natural(name), name))
    if len(names) < 2:
        return Naming(names)
    if len({tuple(_NEGATIVE.findall(name)) for name in names}) > 1:
        raise SpflowError(
            f"The order of scans such as {next(filter(_NEGATIVE.search, names))} is ambiguous: the dash "
            "may be a minus sign. Rename them with times or numbers from 0 up."
        )
    if dated := _dates(names):
        return _by_fraction(names, dated)
    rows = [_NUMBER.findall(name) for name in names]
    if len(set(map(len, rows))) > 1:
        return Naming(names)
    varying = [field for field in zip(*rows, strict=True) if len(set(field)) > 1]
    fields = [[(int(whole), part) for whole, part in field] for field in varying if _is_unique(field)]
    for field in fields:
        if any(part for _, part in field):
            return _by_fraction(names, field)
        if stamps := to_nanoseconds([whole for whole, _ in field]):
            return Naming(*_sorted(names, stamps))
    # Letters that change, as in left_1 and right_2, leave the number's meaning open.
    if len(varying) == len(fields) == 1 and len({_NUMBER.sub("", name.lower()) for name in names}) == 1:
        return Naming(names, numbers=[whole for whole, _ in fields[0]])
    return Naming(names)


def to_nanoseconds(counts: Sequence[int]) -> list[int] | None:
    """Readings of a clock that counts s, ms, µs or ns, or None if they look like frame numbers."""
    step = median_low(b - a for a, b in pairwise(sorted(counts))) if len(counts) > 1 else 0
    units = (1, 10**3, 10**6, SECOND)
    dates = [unit for unit in units if counts[0] * unit // SECOND in _EPOCH_SECONDS]
    rates = [unit for unit in units if step * unit >= _SHORTEST_STEP]
    # A count from switching on can pass for a date, but not at a scanner's rate.
    unit = next((unit for unit in dates if _SHORTEST_STEP <= step * unit < 60 * SECOND), None)
    if unit is None and rates and (step >= 5000 or (step >= 5 and counts[0] >= 10**9)):
        unit = rates[0]
    return None if unit is None else [count * unit for count in counts]


def _dates(names: list[str]) -> list[tuple[int, str]] | None:
    stamps = []
    for name in names:
        if not (found := _DATE.search(name)):
            return None
        *date, part = found.groups("")
        try:
            stamps.append((int(datetime(*map(int, date), tzinfo=UTC).timestamp()), part))  # type: ignore[arg-type,misc]
        except ValueError:
            return None
    return stamps if _is_unique(stamps) else None


def _by_fraction(names: list[str], stamps: list[tuple[int, str]]) -> Naming:
    """The digits after the seconds are decimals, or a count that its exporter did not pad with zeros."""
    parts = [part for _, part in stamps]
    widths = set(map(len, parts))
    width = -(-max(widths) // 3) * 3
    # Printing decimals keeps one width or drops the zeros at the end. Printing a count drops leading ones.
    is_count = len(widths) > 1 and not any(re.match(r"0\d", part) for part in parts)
    is_decimal = not (is_count and any(re.search(r"\d0$", part) for part in parts))
    spellings = [parts] * is_decimal
    if is_count and (width > 3 or not is_decimal):
        spellings.append([part.zfill(width) for part in parts])
    readings = []
    for spelling in spellings:
        parsed = zip(stamps, spelling, strict=True)
        values = [whole * SECOND + int(part[:9].ljust(9, "0")) for (whole, _), part in parsed]
        order, times = _sorted(names, values)
        steps = np.array([b - a for a, b in pairwise(times)], float)
        if steps.min() > 0:
            naming = Naming(order, times if np.median(steps) >= _SHORTEST_STEP else None)
            readings.append((np.log(steps).std(), naming))
    if not readings:
        return Naming(names)
    (jitter, best), *others = sorted(readings, key=lambda reading: reading[0])
    if not others or others[0][0] > 1.2 * jitter + 1e-6:
        return best
    if others[0][1].names != best.names:
        first, second = next(
            pair for pair in zip(best.names, others[0][1].names, strict=True) if len(set(pair)) > 1
        )
        raise SpflowError(
            f"The order of the scans {first} and {second} is ambiguous: the digits after the seconds may be "
            "decimals or unpadded nanoseconds. Rename the scans with nine digits after the point."
        )
    return Naming(best.names)


def _sorted(names: list[str], stamps: list[int]) -> tuple[list[str], list[int]]:
    return [name for _, name in sorted(zip(stamps, names, strict=True))], sorted(stamps)


def _is_unique(values: Sequence[object]) -> bool:
    return len(set(values)) == len(values)
