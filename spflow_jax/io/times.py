"""Files of one time for each scan, and the unit of a clock."""

import re
from datetime import datetime
from pathlib import Path

import numpy as np
from jaxtyping import Float

from spflow_jax.errors import SpflowError
from spflow_jax.io.delimited import NUMBER, Table, headings, read_lines, split_table
from spflow_jax.io.failures import parsing
from spflow_jax.io.units import SECONDS, split_unit

TIME_NAME = re.compile(r".*(time|stamp)s?|t|ts")
_CLOCK = re.compile(
    r"(?:(?P<date>\d{4}[-/]\d\d[-/]\d\d)[ T]"
    r"|(?P<local>\d\d?[-./ ]\w{1,9}[-./ ]\d{2,4}|[a-z]{3,9}\.? \d\d?,? \d{4}),? )?"
    r"(?<![\d:])(?P<hour>\d\d?):(?P<rest>\d\d:\d\d)(?:\.(?P<decimals>\d+))?"
    r"(?P<zone>Z|[-+]\d\d:?\d\d)?(?: ?(?P<half>[ap])m)?",
    re.IGNORECASE,
)
_DECIMAL_COMMA = re.compile(r'^\s*"?(\d+|[^,]*:\d\d),(\d+)"?\s*$')
_INDEX_NAME = re.compile(r"(frame|scan|index|seq)?(id|number|no)?")
_SHORTEST_STEP = 2e-4  # Seconds.
_TICKS = (1.0, 1e-3, 1e-6, 1e-9)


def read_times(path: Path) -> Float[np.ndarray, "n"]:
    """Increasing seconds, from a column of numbers or of dates and times in a text or .npy file."""
    with parsing(f"times from {path}", "a list of times"):
        if path.suffix.lower() == ".npy":
            values, unit = np.load(path, allow_pickle=False).astype(float).squeeze(), ""
            if values.ndim != 1:
                raise SpflowError(f"it has the shape {values.shape}. Give one time for each scan.")
        else:
            values, unit = _time_column(split_table(_in_seconds(_with_decimal_points(read_lines(path)))))
        return to_seconds(values, unit)


def to_seconds(values: Float[np.ndarray, "n"], unit: str) -> Float[np.ndarray, "n"]:
    """Increasing times in their stated `unit`, or else in the one that gives a date or a scanner's rate."""
    steps = np.diff(values)
    if not (np.isfinite(values).all() and (steps > 0).all()):
        place = int(np.argmin(np.isfinite(values) & np.append(True, steps > 0)))
        raise SpflowError(
            f"time {place + 1}, {values[place]}, is not later than the one before it. "
            "Give the times in order, with enough decimals to tell them apart."
        )
    if unit in SECONDS or not len(steps):
        return values * SECONDS.get(unit, 1)
    step = float(np.median(steps))
    # A count from switching on can pass for a date, but then at a rate that no sensor has.
    dates = [tick for tick in _TICKS if 1e9 < values[0] * tick < 4e9 and 5e-4 < step * tick < 3600]
    if step < _SHORTEST_STEP:
        raise SpflowError(
            f"its steps of {step:.2g} are too short for seconds. Are they a spreadsheet's days?"
        )
    if not dates and 20 <= step < 5000:
        raise SpflowError(
            f"its steps of {step:g} may be seconds or milliseconds. Put 'time (s)' or 'time (ms)' above them."
        )
    return values * next(iter(dates), 1.0 if step < 20 else 1e-6 if step < 4e6 else 1e-9)


def _in_seconds(lines: list[str]) -> list[str]:
    """Replaces each date and time. A date such as 01/02/2024 needs no reading while it stays the same."""
    if len({clock["local"] for line in lines for clock in _CLOCK.finditer(line)} - {None}) > 1:
        raise SpflowError("its dates may start with the day or the month. Write them as 2024-12-31.")

    def seconds(clock: re.Match[str]) -> str:
        hour = int(clock["hour"]) % 12 + 12 * (clock["half"] in "pP") if clock["half"] else int(clock["hour"])
        date = (clock["date"] or "1970-01-01").replace("/", "-")
        moment = datetime.fromisoformat(f"{date}T{hour:02}:{clock['rest']}{clock['zone'] or 'Z'}")
        return f"{moment.timestamp():.0f}.{clock['decimals'] or 0}"

    return [_CLOCK.sub(seconds, line) for line in lines]


def _with_decimal_points(lines: list[str]) -> list[str]:
    """In a lone column "12,25" is one number, unless a header names two, or either part counts the rows."""
    parts = [found.groups() for line in lines if (found := _DECIMAL_COMMA.match(line))]
    is_lone = any(line.strip().isdecimal() for line in lines)
    has_index = any(
        all(map(str.isdecimal, part)) and (np.diff(list(map(int, part))) == 1).all()
        for part in zip(*parts, strict=True)
    )
    has_two_names = any(re.fullmatch(r"[#\s]*[^\d\s,]+( [(\[]\w+[)\]])?,\s*\D+", line) for line in lines[:5])
    if not is_lone and (has_index or has_two_names):
        return lines
    return [_DECIMAL_COMMA.sub(r"\1.\2", line) for line in lines]


def _time_column(table: Table) -> tuple[Float[np.ndarray, "n"], str]:
    """The column that a header calls the time, or else the first that is no index, and its stated unit."""
    for _, names in (heading for line in reversed(table.preamble) for heading in headings(line)):
        keys = [split_unit(name) for name in names[: table.width]]
        if all(name and _INDEX_NAME.fullmatch(name) for name, _ in keys) and len(names) >= table.width:
            raise SpflowError(f"it holds only {', '.join(names[: table.width])}, and no times.")
        if len(names) != table.width:
            continue
        parts = [re.search(r"(n|nano)?sec(ond)?s?$", name.lower()) for name in names]
        if (ticks := [1e-9 if part[1] else 1.0 for part in parts if part]) == [1.0, 1e-9]:
            return table.numbers([place for place, part in enumerate(parts) if part]) @ ticks, "s"
        for place, (name, unit) in enumerate(keys):
            if TIME_NAME.fullmatch(name) or name in SECONDS:
                return table.numbers([place])[:, 0], unit or name
    first = next(iter(table.rows.values()))
    columns = [
        table.numbers([place])[:, 0]
        for place, cell in enumerate(first)
        if NUMBER.fullmatch(cell) and cell.count(".") < 2
    ]
    for column in columns[:-1]:
        if (column % 1).any() or np.diff(column).min(initial=np.inf) >= 20:
            return column, ""
    if len(columns) > 1 and (np.diff(columns[0]) <= 0).any():
        raise SpflowError(
            "none of its columns is clearly the time. Name one 'time', or two 'sec' and 'nsec'."
        )
    return columns[-1], ""
