"""Cells and numbers in text tables, with whatever separator and decimal mark people save them with."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from spflow_jax.errors import SpflowError

SEPARATORS = (";", "\t", "|", ",", None)  # None is any run of blanks.
MISSING = re.compile(r"|-?nan(\(ind\))?|n/?a|null|none|#n/a|#[a-z/0]+[!?]", re.IGNORECASE)
NUMBER = re.compile(r"[-+−]?(\d[\d.,]*|[.,]\d+|nan|inf)(e[-+]?\d+)?", re.IGNORECASE)
NUMBER_LIKE = re.compile(r"\W*\d.*")
_GROUPED = re.compile(r"[-+]?\d{1,3}([,'’\s]\d{3})+(\.\d*)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_SWAP_MARKS = str.maketrans(",.", ".,")
_LEAD_IN = re.compile(r"^\s*(#+|//|%)?\s*([a-z ]{3,20}[:=]\s+)?", re.IGNORECASE)
# Between blanks, a unit in brackets or the end of "Point ID" would pass for a column.
_SECOND_WORD = re.compile(r"\s*[(\[].*?[)\]]|\b(point|pt) (id|no|nr|number|name)\b", re.IGNORECASE)
_LONGEST_HEADING = 4000
# Words that titles and comments use, and the names of columns do not.
_PROSE = re.compile(
    r"(?<!\S)(the|of|by|from|for|with|and|as|on|at|is|are|this|cloud|scan|data|file|poses|trajectory"
    r"|\w+[^e\W]ed|\d[\d./:-]*),?(?!\S)|\w[.:!](\s|$)",
    re.IGNORECASE,
)


class Table(NamedTuple):
    """The lines above a table, and its cells under their line numbers."""

    preamble: list[str]
    rows: dict[int, list[str]]

    @property
    def width(self) -> int:
        return len(next(iter(self.rows.values())))

    def numbers(self, places: list[int]) -> Float[np.ndarray, "rows places"]:
        cells = [row[place] for row in self.rows.values() for place in places]
        return parse_numbers(cells, list(self.rows), len(places))


def read_lines(path: Path) -> list[str]:
    lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    if "\0" in lines[0]:
        raise SpflowError("it is not UTF-8 text. Save it as that.")
    return lines


def split_cells(line: str, separator: str | None) -> list[str]:
    """Stripped and unquoted cells. A separator of None is any run of blanks."""
    if '"' in line:
        text = line if separator else line.strip().replace("\t", " ")
        row = next(csv.reader([text], delimiter=separator or " ", skipinitialspace=True))
    else:
        row = line.split(separator)
    return [cell.strip() for cell in row]


def is_comment(cells: list[str]) -> bool:
    return cells[0].startswith(("#", "//", "%")) and not MISSING.fullmatch(cells[0])


def headings(line: str, prose: bool = False) -> Iterator[tuple[str | None, list[str]]]:
    """The names that a line holds under each separator. A line that reads as a sentence needs `prose`."""
    if len(line) > _LONGEST_HEADING:
        return
    text = _LEAD_IN.sub("", line)
    for separator in SEPARATORS:
        joined = text if separator else _SECOND_WORD.sub(lambda word: "".join(word[0].split()), text)
        if separator or prose or not _PROSE.search(joined):
            names = split_cells(joined, separator)
            if sum(map(bool, names)) > (separator is not None):
                yield separator, names


def split_table(lines: list[str]) -> Table:
    """A small table whose rows are equally wide and at least half numbers."""
    preamble: list[str] = []
    rows: dict[int, list[str]] = {}
    separator, width = None, 0
    for number, line in enumerate(lines, 1):
        if not line.strip(' \t,;|"'):
            continue
        if not rows:
            shares = {separator: _share_of_numbers(_trimmed(line, separator)) for separator in SEPARATORS}
            separator = max(shares, key=shares.__getitem__)
            cells = _trimmed(line, separator)
            if shares[separator][0] < 0.5 or is_comment(cells) or _is_title(cells):
                preamble.append(line)
                continue
            width = len(cells)
        cells = _trimmed(line, separator)
        if is_comment(cells) or line in preamble:
            continue
        if len(cells) != width:
            raise SpflowError(f"line {number} has {len(cells)} values, not {width}: {line[:80]!r}.")
        rows[number] = cells
    if not rows:
        raise SpflowError("it has no line of numbers.")
    return Table(preamble, rows)


def _trimmed(line: str, separator: str | None) -> list[str]:
    cells = split_cells(line, separator)
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _share_of_numbers(cells: list[str]) -> tuple[float, int]:
    numbers = sum(bool(NUMBER.fullmatch(cell)) and cell.count(",") < 2 and cell[-1] != "," for cell in cells)
    return numbers / max(len(cells), 1), numbers


def _is_title(cells: list[str]) -> bool:
    """A word and a number, such as "Drive 5". A row may start with a scan's name, but that has a digit."""
    is_value = MISSING.fullmatch(cells[0]) or NUMBER.fullmatch(cells[0]) or any(map(str.isdigit, cells[0]))
    return not is_value and len(cells) < 7


def parse_numbers(cells: list[str], lines: list[int], width: int) -> Float[np.ndarray, "rows width"]:
    """`width` cells from each of the numbered `lines`. A missing value gives NaN."""
    plain = [cell.translate(_SWAP_MARKS) for cell in cells] if _has_decimal_commas(cells, width) else cells
    values = np.full(len(cells), np.nan)
    for index, cell in enumerate(plain):
        try:
            values[index] = float(cell)
        except ValueError:
            cell = cell.replace("−", "-")
            if _GROUPED.fullmatch(cell) and (plain is not cells or "." in cell):
                cell = re.sub(r"[^-.\d]", "", cell)
            try:
                values[index] = np.nan if MISSING.fullmatch(cell) else float(cell)
            except ValueError:
                raise SpflowError(
                    f"line {lines[index // width]} has {cells[index][:40]!r} where a number belongs. "
                    "Write plain numbers with one kind of decimal mark, or start the line with #."
                ) from None
    return values.reshape(-1, width)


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
