"""These functions split a CSV file into cells, and read a cell as a number."""

import csv
import io
import math
import re
from pathlib import Path

from pyindex.errors import InputError

DELIMITERS = ",;\t"
_MISSING = {"", "na", "n/a", "#n/a", "null", "none", "-", "--", "?", "."}
_DIGITS = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[-+\d.,eE' \N{NO-BREAK SPACE}]*")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"byte {error.start} is not UTF-8. Save it as CSV UTF-8.") from None


def split_rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """Return (line number, cells) for each row that is not empty."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [(reader.line_num, list(map(str.strip, row))) for row in reader]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} is not CSV ({error}).") from None
    return [(line, cells) for line, cells in rows if any(cells)]


def trimmed(cells: list[str]) -> list[str]:
    """Return a row without its trailing empty cells."""
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end]


def delimiter_of(lines: list[str]) -> str:
    """Return the mark that splits some lines of data into the most numbers."""

    def numbers(mark: str) -> int:
        rows = csv.reader((line[:100_000] for line in lines), delimiter=mark, skipinitialspace=True)
        return sum(bool(_DIGITS.fullmatch(cell.strip())) for row in rows for cell in row)

    marks = [mark for mark in ";\t," if any(mark in line for line in lines)]
    return max(marks, key=numbers, default=" " if " " in lines[-1].strip() else ";")


def number(cell: str) -> float | None:
    """Return a cell's number, NaN if it is marked as missing, or None if it is text.

    A comma inside a cell is a decimal point.
    """
    try:
        return None if "_" in cell else float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan if cell.lower() in _MISSING else None


def may_be_thousands(cell: str, mark: str) -> bool:
    """Return whether a cell is like 1,200 or 1.200, whose `mark` has two readings."""
    return mark in cell and bool(_GROUPED.fullmatch(cell))


def is_number(cell: str) -> bool:
    value = number(cell)
    return value is not None and not math.isnan(value)
