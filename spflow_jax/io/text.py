"""Clouds as text tables, with whatever title lines, header and count lines people save them with."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from spflow_jax.errors import SpflowError
from spflow_jax.io.columns import names_points, no_coordinates, plain_name, wanted_places
from spflow_jax.io.delimited import (
    MISSING,
    NUMBER,
    NUMBER_LIKE,
    SEPARATORS,
    headings,
    is_comment,
    parse_numbers,
    read_lines,
    split_cells,
)
from spflow_jax.io.options import Columns, ReadOptions
from spflow_jax.io.point_times import TIME_NAMES
from spflow_jax.io.tables import array_columns, check_width
from spflow_jax.io.units import METRES, STATED_UNIT, split_unit

_LONGEST_PREAMBLE = 1000
_AUTOMATIC_NAME = re.compile(r"(v|var|col|column|field)?\d*")
# One of these names makes a line a header even if it has not one name for each column.
_TELLING_NAMES = {"lat", "latitude", "lon", "longitude", "azimuth"}
_FILLER = {"the", "of", "by", "from", "for", "with", "and", "as", "on", "at", "in", "is", "are"}
_TOTAL = re.compile(r"\W*(grand )?(total|sum)s?\b", re.IGNORECASE)


class Layout(NamedTuple):
    """`names` is None for a table without a header. `start` is the first line after the preamble."""

    separator: str | None
    names: list[str] | None
    start: int


def read_text(path: Path, options: ReadOptions) -> Columns:
    """Float64 columns by name. A unit that the file states anywhere goes into the names."""
    options.check_size(_fewest_rows(path, options.most_points))
    lines = read_lines(path)
    if lines[0].lower().startswith("ncols "):  # Esri's rasters end with .asc too.
        raise SpflowError("it is a raster of heights, not a list of points. Export it as x, y and z.")
    layout = _find_layout(lines, options.names)
    last = next((index for index in reversed(range(len(lines))) if lines[index].strip(" \t,;|")), 0)
    if last > layout.start and _TOTAL.match(lines[last]):  # A spreadsheet's sums are not a point.
        lines[last] = ""
    counts = _take_counts(lines, layout)
    first = next(_rows(lines, layout), None)
    if first is None:
        _check_counts(counts, lines, layout, 0)
        return dict.fromkeys("xyz", np.empty(0))
    number, cells = first
    if layout.names is None:
        places = [place for place, cell in enumerate(cells) if place < 3 or NUMBER.fullmatch(cell)]
        table = _parse(lines, layout, len(cells), places)
        columns = array_columns(table, None)
    else:
        width = len(layout.names) + (len(cells) > len(layout.names) and not cells[-1])
        if options.names is not None:
            check_width(len(cells) - (width > len(layout.names)), options.names)
        elif len(cells) > width:
            raise SpflowError(
                f"line {number} has {len(cells)} values under {len(layout.names)} names. Name every column."
            )
        wanted = {
            name: place
            for name, place in wanted_places(layout.names).items()
            if _is_read(name, cells[place] if place < len(cells) else "")
        }
        table = _parse(lines, layout, width, list(wanted.values()))
        columns = dict(zip(wanted, table.T, strict=True))
    _check_counts(counts, lines, layout, len(table))
    return _with_units(columns, lines[: number - 1], layout)


def _fewest_rows(path: Path, limit: int | None) -> int:
    """A lower bound from the lines that hold a digit, counted only as far as the limit needs."""
    if limit is None or path.stat().st_size < limit:
        return 0
    table = bytes.maketrans(b"\r", b"\n")
    others = bytes(set(range(256)) - set(b"0123456789\r\n"))
    rows = -_LONGEST_PREAMBLE
    with path.open("rb") as file:
        while rows <= limit and (block := file.read(1 << 22)):
            ends = np.frombuffer(block.translate(table, others), np.uint8) == ord("\n")
            rows += int(np.count_nonzero(ends[1:] > ends[:-1]))
    return rows


def _is_read(name: str, cell: str) -> bool:
    """False for dates in a column of times, and for packed colours, whose bits text does not keep."""
    plain = plain_name(name)
    return plain not in ("rgb", "rgba") and (plain not in TIME_NAMES or bool(NUMBER.fullmatch(cell)))


def _find_layout(lines: list[str], given: tuple[str, ...] | None) -> Layout:
    """The header that names x, y and z, or else the first line that has three numbers in their place."""
    places = [0, 1, 2] if given is None else list(wanted_places(given).values())[:3]
    for index, line in enumerate(islice(lines, _LONGEST_PREAMBLE)):
        for own, names in headings(line) if given is None else ():
            if names_points(names):
                # A header in a comment may have another separator than its table.
                layouts = (Layout(separator, names, index + 1) for separator in (own, *SEPARATORS))
                if layout := next((layout for layout in layouts if _heads_a_table(lines, layout)), None):
                    return layout
        # Names such as "scan" or "infrared" read like a title, but a title has not one word for each column.
        for own, names in headings(line, prose=True) if given is None else ():
            layout = Layout(own, names, index + 1)
            if names_points(names) and _fills_its_columns(lines, layout):
                return layout
        # The second pattern keeps a first row with a faulty number from passing for a title.
        for pattern, separator in product((NUMBER, NUMBER_LIKE), SEPARATORS):
            row = split_cells(line, separator)
            cells = [row[place] for place in places if place < len(row)]
            fitting = [cell for cell in cells if pattern.fullmatch(cell) or MISSING.fullmatch(cell)]
            if len(fitting) == 3 and fitting.count("") < 2 and not is_comment(row):
                return _headerless(lines, Layout(separator, list(given) if given else None, index))
    raise SpflowError(
        "it has no header that names x, y and z, and no line that starts with three numbers. "
        "Save it with one point on each line, or name its columns with --columns."
    )


def _heads_a_table(lines: list[str], layout: Layout) -> bool:
    """False for a title that merely mentions x, y and z. The lines below may give units and a count."""
    names = layout.names or []
    below = [cells for _, cells in islice(_rows(lines, layout), 3)]
    if below and names_points(below[0]):
        return False
    return not below or any(len(cells) >= max(3, len(names) - 1) for cells in below)


def _fills_its_columns(lines: list[str], layout: Layout) -> bool:
    _, cells = next(_rows(lines, layout), (0, []))
    return len(cells) == len(layout.names or ()) and not _FILLER.intersection(layout.names or ())


def _headerless(lines: list[str], layout: Layout) -> Layout:
    """Refuses a table under a header that does not name x, y and z, unless the user has named them."""
    separator, given, index = layout
    cells = split_cells(lines[index], separator)
    numbered = cells[1:] if cells[0] == "" else cells
    below = "".join(lines[index + 1 : index + 3])
    if numbered == [str(place) for place in range(len(numbered))] and "." in below:
        # pandas names columns 0, 1, 2, after a blank for its index.
        names = [{"0": "x", "1": "y", "2": "z"}.get(cell, cell) for cell in cells]
        return Layout(separator, given or names, index + 1)
    width = len(cells) - (not cells[-1])
    for _, names in (heading for line in lines[:index] if not given for heading in headings(line)):
        plain = [plain_name(name) for name in names]
        fits = len(names) - (not names[-1]) == width and all(plain[1:width])
        is_unknown = fits and not all(_AUTOMATIC_NAME.fullmatch(name) or name in METRES for name in plain)
        if is_unknown or _TELLING_NAMES & set(plain):
            raise no_coordinates(names)
    return layout


def _take_counts(lines: list[str], layout: Layout) -> dict[int, int]:
    """Blanks the lines that count the points below them, as in .pts files, and gives them by their index."""
    first = next((number - 1 for number, _ in _rows(lines, layout)), None)
    opening = layout.start - 1 if layout.start and _is_count(lines[layout.start - 1]) else first
    if opening is None or not _is_count(lines[opening]):
        return {}
    counts = {index: int(lines[index]) for index in range(opening, len(lines)) if _is_count(lines[index])}
    for index in counts:
        lines[index] = ""
    return counts


def _is_count(line: str) -> bool:
    return len(line) < 20 and line.strip().isdecimal()


def _check_counts(counts: dict[int, int], lines: list[str], layout: Layout, found: int) -> None:
    if sum(counts.values()) == found:
        return
    for start, end in pairwise([*counts, len(lines)]):
        held = sum(1 for _ in _rows(lines[start:end], layout._replace(start=0)))
        if held != counts[start]:
            raise SpflowError(
                f"line {start + 1} promises {counts[start]} points, but {held} follow. Is it cut short?"
            )


def _with_units(columns: Columns, preamble: list[str], layout: Layout) -> Columns:
    """Adds the unit from a row of units, or from a title such as "Units: mm", to names that have none."""
    names = layout.names or list("xyz")
    units: dict[str, str] = {}
    for line in preamble:
        if stated := STATED_UNIT.search(line):
            units |= dict.fromkeys(list(columns)[:3], stated[1])
        cells = [cell.strip("#()[] ").lower() for cell in split_cells(line, layout.separator)]
        if sum(cell in METRES or cell.startswith("deg") for cell in cells) >= 3:
            units |= zip(names, cells, strict=False)
    return {
        f"{name} ({units[name]})" if name in units and not split_unit(name)[1] else name: values
        for name, values in columns.items()
    }


def _rows(lines: list[str], layout: Layout) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and cells, without comments, empty rows, repeats of the header or a row of units."""
    is_first = True
    for number, line in enumerate(islice(lines, layout.start, None), layout.start + 1):
        cells = split_cells(line, layout.separator)
        if not any(cells) or cells == layout.names or is_comment(cells):
            continue
        if not is_first or any(map(_is_value, cells)):
            yield number, cells
        is_first = False


def _is_value(cell: str) -> bool:
    return bool(cell and (NUMBER.fullmatch(cell) or NUMBER_LIKE.fullmatch(cell) or MISSING.fullmatch(cell)))


def _parse(lines: list[str], layout: Layout, width: int, wanted: list[int]) -> Float[np.ndarray, "n k"]:
    """The wanted columns. NumPy reads a clean table; any other is read cell by cell."""
    kept = set(wanted)
    record = np.dtype([(str(place), float if place in kept else "U1") for place in range(width)])
    start = next(_rows(lines, layout))[0] - 1
    body = [line for line in islice(lines, start, None) if line.strip(f" \t{layout.separator or ''}")]
    with suppress(ValueError):
        if layout.separator != "," and "," in body[0] and not any("." in line for line in body):
            sample = [cell for _, row in islice(_rows(lines, layout), 100) for cell in row]
            is_decimal = re.compile(r"-?(0,\d+|\d+,(\d{1,2}|\d{4,}))").fullmatch  # Not thousands.
            if any(map(is_decimal, sample)):
                body = [line.replace(",", ".") for line in body]
        rows = np.loadtxt(body, record, comments=None, delimiter=layout.separator, quotechar='"', ndmin=1)
        if len(rows) == len(body):  # An open quote swallows the lines after it.
            return np.column_stack([rows[str(place)] for place in wanted])
    numbers, cells, last = [], [], max(wanted)
    for number, row in _rows(lines, layout):
        # Only blanks at the end may be missing or extra.
        if len(row) <= last or any(row[width:]) or (len(row) < width and not layout.separator):
            raise SpflowError(
                f"line {number} has {len(row)} values, not {width}: {lines[number - 1][:80]!r}."
            )
        numbers.append(number)
        cells += [row[place] for place in wanted]
    return parse_numbers(cells, numbers, len(wanted))
