"""These functions read CSV files in the dialects that spreadsheets save."""

import csv
import io
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from pyindex.arrays import Floats
from pyindex.errors import InputError

DELIMITERS = ",;\t"
# Columns that count the rows, and are no signal. pandas leaves its index unnamed.
_TIME_COLUMN = re.compile(r"((time|timestamp|frame|index)( ?[(\[].*|_m?s)?)?", re.IGNORECASE)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"byte {error.start} is not UTF-8. Save it as CSV UTF-8.") from None


def split_rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """Return (line number, cells) for each non-empty row, without trailing empty cells."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} is not CSV ({error}).") from None
    for _, cells in rows:
        while cells and not cells[-1]:
            cells.pop()
    return [(line, cells) for line, cells in rows if cells]


def read_numbers(path: Path, check_size: Callable[[int, int], None]) -> tuple[Floats, list[str]]:
    """Return a table's numbers, and its column names if it has a header.

    Title rows may precede the header. `check_size(rows, columns)` is called before parsing.
    """
    text = read_text(path).rstrip(DELIMITERS + " \n")
    last_line = text.rpartition("\n")[2]
    # With semicolons or tabs between the cells, a comma is a decimal point.
    delimiter = next((mark for mark in ";\t" if mark in last_line), ",")
    check_size(text.count("\n") + 1, last_line.count(delimiter) + 1)
    rows = split_rows(text, delimiter)
    data = (i for i, (_, cells) in enumerate(rows) if _is_data(cells, delimiter, len(rows[-1][1])))
    if (first := next(data, None)) is None:
        raise InputError("it has no row of numbers.")
    # A row of units may stand between the header and the numbers. It repeats itself.
    headers = (
        cells for _, cells in reversed(rows[:first]) if len(set(cells)) >= len(rows[first][1])
    )
    names = next(headers, [])
    width = len(names or rows[first][1])
    values = np.empty((len(rows) - first, width))
    for out, (line, cells) in zip(values, rows[first:], strict=True):
        try:
            if len(cells) != width:
                raise ValueError(f"it has {len(cells)} of the table's {width} cells")
            out[:] = [_number(cell, delimiter) for cell in cells]
        except ValueError as error:
            raise InputError(f"line {line}: {error}.") from None
    signals = [i for i in range(width) if not names or not _TIME_COLUMN.fullmatch(names[i])]
    return values[:, signals], [names[i] for i in signals] if names else []


def _number(cell: str, delimiter: str) -> float:
    return float(cell if delimiter == "," else cell.replace(",", "."))


def _is_data(cells: list[str], delimiter: str, width: int) -> bool:
    """Return whether a row is data. One with a gap or typo counts, so that it is reported."""
    numbers = 0
    for cell in cells:
        with suppress(ValueError):
            _number(cell, delimiter)
            numbers += 1
    # pandas heads unnamed columns 0, 1, 2...
    counting = len(cells) > 2 and [cell for cell in cells if cell] == list(map(str, range(numbers)))
    return (numbers == len(cells) or 2 * numbers >= len(cells) >= width) and not counting
