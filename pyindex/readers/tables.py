"""This module parses a CSV file of frames into a `Table`, whatever stands above its numbers."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np

from pyindex.arrays import Floats, Ints
from pyindex.errors import InputError
from pyindex.readers.cells import (
    DELIMITERS,
    delimiter_of,
    is_number,
    may_be_thousands,
    number,
    read_text,
    split_rows,
    trimmed,
)
from pyindex.readers.headers import column_names, header_rows
from pyindex.readers.numeric import MAX_MATRIX_SIZE

_Rows = list[tuple[int, list[str]]]

_SAMPLED = 20  # This many rows show the delimiter, and which columns hold numbers.
_TALLEST_HEADER = 8
# A number with a unit or with grouped digits is not text, and must not be left out as if it were.
_DRESSED_NUMBER = re.compile(r"(?!\d+\.\d+\.\d+$)[-+($€£]*\d[\d.,'\s]*[^\d:_]{0,5}")


@dataclass(frozen=True)
class Table:
    """All the columns of a file, before any is chosen as a channel."""

    values: Floats
    """The numbers, with NaN for a cell that is missing or is text."""
    lines: Ints
    """Each row's line in the file."""
    header: list[list[str]]
    names: list[str]
    """Each column's name. The list is empty if there is no header."""
    texts: frozenset[int]
    """The columns that hold text, such as labels or dates."""
    faults: dict[int, tuple[int, str]]
    """The line and the cause, for each column that cannot be used as a channel."""

    def label(self, column: int) -> str:
        return (self.names and self.names[column]) or f"column {column + 1}"


def read_table(path: Path, check_size: Callable[[int, int], None]) -> Table:
    """Parse a file. `check_size(rows, columns)` is called before the work begins."""
    text = read_text(path)
    tail = text.rstrip(DELIMITERS + " \n").rsplit("\n", _SAMPLED)[-_SAMPLED:]
    delimiter = delimiter_of(tail[len(tail) // 2 :])
    check_size(text.count("\n") or 1, min(tail[-1].count(delimiter) + 1, MAX_MATRIX_SIZE))
    rows = split_rows(text, delimiter)
    first = _first_data_row(rows)
    above, rows = rows[:first], rows[first:]
    header = _header(above, rows, delimiter)
    width = len(header[0]) if header else _usual_width(rows)
    for line, cells in rows:
        if any(cells[width:]):
            raise InputError(
                f"line {line} has {len(trimmed(cells))} cells, and the table has {width} columns."
                " Mend the line, or save one table to a file."
            )
    values, texts, faults = np.empty((len(rows), width), order="F"), set(), {}
    has_commas = any("," in c and is_number(c) for _, cells in rows[:_SAMPLED] for c in cells)
    grouping = "," if delimiter == "," else "." if has_commas else None
    columns = zip_longest(*(cells for _, cells in rows), [""] * width, fillvalue="")
    for column, (*cells, _) in zip(range(width), columns, strict=False):
        values[:, column], is_text, fault = _read_column(cells, grouping)
        texts |= {column} if is_text else set()
        if fault:
            faults[column] = rows[fault[0]][0], fault[1]
    for line, cells in rows:
        for column in range(len(cells), width):
            faults.setdefault(column, (line, f"the line ends after {len(cells)} of {width} cells"))
    lines, names = np.array([line for line, _ in rows]), column_names(header) if header else []
    return Table(values, lines, header, names, frozenset(texts), faults)


def _first_data_row(rows: _Rows) -> int:
    """Return where the data starts. A row with a gap or a typo counts, so that it is reported."""
    lower = rows[len(rows) // 2 :]
    sampled = [cells for _, cells in [*lower[:: len(lower) // _SAMPLED + 1], *rows[-1:]]]
    columns = enumerate(zip_longest(*sampled, fillvalue=""))
    numeric = [i for i, cells in columns if _mostly_numbers(cells)]

    def count(row: int) -> tuple[int, int]:
        """Return how many numbers and how many texts a row has in the numeric columns."""
        cells = [rows[row][1][i] for i in numeric if i < len(rows[row][1])]
        return sum(map(is_number, cells)), sum(number(cell) is None for cell in cells)

    def is_data(row: int) -> bool:
        numbers = count(row)[0]
        if _numbers_columns(rows[row][1], rows[row + 1 : row + _SAMPLED]):
            return False
        # A line such as "Rate,100" is known by the header that follows it.
        later = map(count, range(row + 1, min(row + _TALLEST_HEADER, len(rows) - 1)))
        is_title = any(texts > max(found, len(numeric) / 2) for found, texts in later)
        return numbers == len(numeric) > 1 or (2 * numbers >= len(numeric) > 0 and not is_title)

    if (first := next(filter(is_data, range(len(rows))), None)) is None:
        raise InputError("it has no row of numbers.")
    while first and not count(first - 1)[1] and 0 < count(first - 1)[0] < len(numeric):
        if _numbers_columns(rows[first - 1][1], rows[first : first + _SAMPLED]):
            break
        first -= 1
    return first


def _mostly_numbers(cells: Sequence[str]) -> bool:
    return sum(map(is_number, cells)) >= max(1, sum(number(cell) is None for cell in cells))


def _numbers_columns(cells: list[str], below: _Rows) -> bool:
    """Return whether a row is a header like 0, 1, 2, which pandas gives to unnamed columns."""
    named = [cell for cell in cells if cell]
    counting = [str(i) for i in range(len(named) + 1)]
    if named == counting[:-1] and len(trimmed(cells)) > 2:
        return bool(below)
    fractions = [not cell.lstrip("-").isdigit() for _, row in below for cell in row if cell]
    is_counting = len(named) > 1 and named in (counting[:-1], counting[1:])
    return is_counting and bool(fractions) and all(fractions)


def _usual_width(rows: _Rows) -> int:
    """Return the length of most rows, less the empty cells that end all of those."""
    usual = np.bincount([len(cells) for _, cells in rows]).argmax()
    return max(len(trimmed(cells)) for _, cells in rows if len(cells) == usual)


def _header(above: _Rows, rows: _Rows, delimiter: str) -> list[list[str]]:
    width, last = _usual_width(rows), trimmed(above[-1][1]) if above else []
    if (len(last), width, delimiter) == (1, 2, ",") and all(
        re.fullmatch(r"-?\d+(,\d+)?", ",".join(cells)) for _, cells in rows
    ):
        raise InputError(
            f"line {rows[0][0]}, column 1: {','.join(rows[0][1])!r} may be one number or two."
            " Save it with decimal points, or name both columns."
        )
    if header := header_rows(above, width):
        return header_rows(above, max(width, min(len(last), len(rows[0][1])))) or header
    # R's write.table gives no heading to its row numbers.
    is_numbered = all(cells[0] == str(n) for n, (_, cells) in enumerate(rows, 1))
    return [["", *last]] if is_numbered and len(last) == width - 1 > 1 else []


def _read_column(
    cells: list[str], grouping: str | None
) -> tuple[Floats, bool, tuple[int, str] | None]:
    """Return a column's numbers, whether it is text, and the row and cause of its first fault.

    `grouping` is the mark that would separate thousands in this file, if that is known.
    """
    try:
        values = np.array(cells, float)
        if not np.isinf(values).any() and "_" not in cells[0] and grouping != ".":
            return values, False, None
    except ValueError:
        pass
    numbers = list(map(number, cells))
    values = np.array(numbers, float)
    if bad := [row for row, value in enumerate(numbers) if value is None or abs(value) == np.inf]:
        words = sum(
            numbers[row] is None and not _DRESSED_NUMBER.fullmatch(cells[row]) for row in bad
        )
        is_text = 2 * words > len(bad) + np.isfinite(values).sum()
        return values, bool(is_text), (bad[0], f"{cells[bad[0]][:40]!r} is not a plain number")
    commas, points = ([row for row, c in enumerate(cells) if mark in c[1:]] for mark in ",.")
    marked = commas if grouping == "," else points
    is_grouped = grouping and marked and all(may_be_thousands(cells[r], grouping) for r in marked)
    if is_grouped or (commas and points):
        row = (marked or commas)[0]
        return values, False, (row, f"the mark in {cells[row]!r} may be for decimals or thousands")
    return values, False, None
