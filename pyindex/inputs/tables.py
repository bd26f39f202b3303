"""CSV files, as spreadsheets save them."""

import csv
import io
from pathlib import Path

from pyindex.errors import InputError

DELIMITERS = ",;\t"


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"byte {error.start} is not UTF-8. Save it as CSV UTF-8.") from None


def split_rows(text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """The rows that are not empty, each with its line number, and their cells stripped."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} is not CSV ({error}).") from None
    return [(line, cells) for line, cells in rows if any(cells)]
