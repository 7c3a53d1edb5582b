"""Clouds as text tables, with whatever separator, title lines and header people save them with."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from spflow_jax.errors import SpflowError
from spflow_jax.io.columns import cloud_from_array, cloud_from_columns, is_wanted, names_points, plain_name
from spflow_jax.types import Cloud

_SEPARATORS = (";", "\t", "|", ",", None)  # None is any run of blanks.
LONGEST_PREAMBLE = 1000
_MISSING = re.compile(r"|-?nan(\(ind\))?|n/?a|null|none|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)
_NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+|nan|inf)(e[-+]?\d+)?", re.IGNORECASE)
_NUMBER_LIKE = re.compile(r"\W*\d.*")
_GROUPED = re.compile(r"[-+]?\d{1,3}([,'’\s]\d{3})+(\.\d*)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_SWAP_MARKS = str.maketrans(",.", ".,")
_AUTOMATIC_NAME = re.compile(r"(v|var|col|column|field)?\d+")
_HEADER_REMEDY = "Add a header line that names the coordinates x, y and z."


class Layout(NamedTuple):
    """`names` is None for a table without a header. `start` is the first line after the preamble."""

    separator: str | None
    names: list[str] | None
    start: int


def read_text(path: Path) -> Cloud:
    lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    if "\0" in lines[0]:
        raise SpflowError("it is not UTF-8 text. Save it as that.")
    layout = _find_layout(lines)
    first = next(_rows(lines, layout), None)
    if first is None:
        return Cloud(np.empty((0, 3)))
    cells = first[1]
    if layout.names is None:
        wanted = [place for place, cell in enumerate(cells) if place < 3 or _NUMBER.fullmatch(cell)]
        table = _parse(lines, layout, len(cells), wanted)
        if len(wanted) > 3 and len(table) > 3 and table[0, 0] in (0, 1) and (np.diff(table[:, 0]) == 1).all():
            raise SpflowError(f"its first column counts the rows, so it may not be x. {_HEADER_REMEDY}")
        return cloud_from_array(table)
    names = layout.names
    if len(cells) == len(names) + 1 and cells[-1]:
        raise SpflowError(
            f"line {first[0]} has {len(cells)} values under {len(names)} names. Name every column."
        )
    wanted = [place for place, name in enumerate(names) if is_wanted(name)]
    chosen = [names[place] for place in wanted]
    if len(set(chosen)) < len(chosen):
        raise SpflowError(f"its header repeats a name ({', '.join(chosen)}). Keep one cloud in each file.")
    trailing_blank = len(cells) == len(names) + 1
    table = _parse(lines, layout, len(names) + trailing_blank, wanted)
    return cloud_from_columns(dict(zip(chosen, table.T, strict=True)))


def _cells(line: str, separator: str | None) -> list[str]:
    if '"' in line:
        row = next(
            csv.reader(
                [line if separator else line.strip()], delimiter=separator or " ", skipinitialspace=True
            )
        )
    else:
        row = line.split(separator)
    return [cell.strip() for cell in row]


def _find_layout(lines: list[str]) -> Layout:
    """The header that names x, y and z, or else the first line that starts with three numbers."""
    above = ""
    for index, line in enumerate(islice(lines, LONGEST_PREAMBLE)):
        heading = re.sub(r"^\s*(#|//|%)\s*", "", line)
        for separator in _SEPARATORS:
            # Between blanks, a unit in brackets would pass for a column.
            names = _cells(heading if separator else re.sub(r"\s*[(\[].*?[)\]]", "", heading), separator)
            if names_points(names) and _heads_a_table(lines, Layout(separator, names, index + 1)):
                return Layout(separator, names, index + 1)
        # The second pattern keeps a first row with a faulty number from passing for a title.
        for pattern, separator in product((_NUMBER, _NUMBER_LIKE), _SEPARATORS):
            cells = _cells(line, separator)[:3]
            fitting = [cell for cell in cells if pattern.fullmatch(cell) or _MISSING.fullmatch(cell)]
            if len(fitting) == 3 and fitting.count("") < 2 and not _is_comment(cells):
                return _headerless(lines, index, separator, _cells(above, separator))
        above = line if line.strip() else above
    raise SpflowError(
        "it has no header that names x, y and z, and no line that starts with three numbers. "
        "Save it with one point on each line."
    )


def _heads_a_table(lines: list[str], layout: Layout) -> bool:
    """False for a title that merely mentions x, y and z. The line below a header may give units."""
    names = layout.names or []
    below = [cells for _, cells in islice(_rows(lines, layout), 2)]
    if below and names_points(below[0]):
        return False
    return not below or any(len(cells) >= max(3, len(names) - 1) for cells in below)


def _headerless(lines: list[str], index: int, separator: str | None, above: list[str]) -> Layout:
    cells = _cells(lines[index], separator)
    numbered = cells[1:] if cells[0] == "" else cells
    if numbered == [str(place) for place in range(len(numbered))] and "." in "".join(
        lines[index + 1 : index + 3]
    ):
        # pandas names columns 0, 1, 2, after a blank for its index.
        return Layout(
            separator, [{"0": "x", "1": "y", "2": "z"}.get(cell, cell) for cell in cells], index + 1
        )
    names = [plain_name(name) for name in above]
    is_header = len(above) == len(cells) and all(names[1:]) and not above[0].startswith("#")
    if separator is None:  # Any title may have as many words as there are columns.
        is_header = is_header and any(re.fullmatch(r"[xyz]|lat(itude)?", name) for name in names)
    if is_header and not all(map(_AUTOMATIC_NAME.fullmatch, names)):
        raise SpflowError(f"its columns are {', '.join(above)}. Name the Cartesian coordinates x, y and z.")
    return Layout(separator, None, index)


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith(("#", "//", "%")) and not _MISSING.fullmatch(cells[0])


def _rows(lines: list[str], layout: Layout) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and cells, without comments, empty rows, repeats of the header or a row of units."""
    for number, line in enumerate(islice(lines, layout.start, None), layout.start + 1):
        cells = _cells(line, layout.separator)
        if not any(cells) or cells == layout.names or _is_comment(cells):
            continue
        if number > layout.start + 1 or any(map(_is_value, cells)):
            yield number, cells


def _is_value(cell: str) -> bool:
    return bool(
        cell and (_NUMBER.fullmatch(cell) or _NUMBER_LIKE.fullmatch(cell) or _MISSING.fullmatch(cell))
    )


def _parse(lines: list[str], layout: Layout, width: int, wanted: list[int]) -> Float[np.ndarray, "n k"]:
    """The wanted columns. NumPy reads a clean table; any other is read cell by cell."""
    record = np.dtype([(str(place), float if place in wanted else "U1") for place in range(width)])
    body = [line for line in islice(lines, layout.start, None) if line.strip(f" \t{layout.separator or ''}")]
    with suppress(ValueError):
        if layout.separator != "," and "," in body[0] and not any("." in line for line in body):
            sample = [cell for _, row in islice(_rows(lines, layout), 100) for cell in row]
            if any(
                re.fullmatch(r"-?(0,\d+|\d+,(\d{1,2}|\d{4,}))", cell) for cell in sample
            ):  # Not thousands.
                body = [line.replace(",", ".") for line in body]
        rows = np.loadtxt(body, record, comments=None, delimiter=layout.separator, quotechar='"', ndmin=1)
        return np.column_stack([rows[str(place)] for place in wanted])
    numbers, cells = [], []
    for number, row in _rows(lines, layout):
        # Only blanks at the end may be missing or extra.
        if len(row) <= wanted[-1] or any(row[width:]) or (len(row) < width and not layout.separator):
            raise SpflowError(
                f"line {number} has {len(row)} values, not {width}: {lines[number - 1][:80]!r}."
            )
        numbers.append(number)
        cells += [row[place] for place in wanted]
    plain = (
        [cell.translate(_SWAP_MARKS) for cell in cells] if _has_decimal_commas(cells, len(wanted)) else cells
    )
    values = np.full(len(cells), np.nan)
    for index, cell in enumerate(plain):
        try:
            values[index] = float(cell)
        except ValueError:
            cell = cell.replace("−", "-")
            if _GROUPED.fullmatch(cell) and (plain is not cells or "." in cell):
                cell = re.sub(r"[^-.\d]", "", cell)
            try:
                values[index] = np.nan if _MISSING.fullmatch(cell) else float(cell)
            except ValueError:
                raise SpflowError(
                    f"line {numbers[index // len(wanted)]} has {cells[index][:40]!r} where a number belongs. "
                    "Write plain numbers with one kind of decimal mark, or start the line with #."
                ) from None
    return values.reshape(-1, len(wanted))


def _has_decimal_commas(cells: list[str], width: int) -> bool:
    with_comma = [cell for cell in cells if "," in cell]
    if not with_comma or any(cell.rfind(".") > cell.rfind(",") for cell in cells):
        return False
    # Three fixed decimals would put a comma in every value, or a zero or four digits before one.
    if all(map(_THOUSANDS.fullmatch, with_comma)) and any(
        cell.lstrip("-").isdigit() for place, cell in enumerate(cells) if place % width < 3
    ):
        raise SpflowError(
            f"the comma in '{with_comma[0]}' may mark decimals or thousands. Save it with decimal points."
        )
    return True
