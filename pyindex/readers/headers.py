"""These functions name a table's columns, from the rows that stand above its numbers."""

import re
from collections import Counter
from itertools import accumulate

_UNIT = re.compile(r"|[(\[].*[)\]]|[mµunck]?([smgvnt]|hz|pa)|(deg|rad|sec|°|%).?|\w+/s.{0,2}", re.I)


def header_rows(above: list[tuple[int, list[str]]], width: int) -> list[list[str]]:
    """Return the last block of rows that span the table, each `width` long, without any titles."""
    rows, below = list[list[str]](), 0
    for line, cells in reversed(above):
        spans = not cells[0] or (len(cells) >= width and 2 * sum(map(bool, cells)) > width)
        if rows and (not spans or line < below - 1):
            break
        if spans:
            rows.insert(0, (cells + [""] * width)[:width])
            below = line
    return rows


def column_names(rows: list[list[str]]) -> list[str]:
    """Return a distinct name for each column, or "" for one that the header leaves unnamed."""
    rows = [row for row in rows if not all(map(_UNIT.fullmatch, row))] or rows
    if whole := [row for row in rows if len(set(row)) == len(row) and all(row[1:])]:
        return whole[-1]
    # In a stacked header, a row is part of the names only if it tells more columns apart. That
    # leaves out the scorer, units and serial numbers, which may differ from file to file.
    names = [""] * len(rows[0])
    for row in rows:
        spread = accumulate(_without_subject(row), _or_left)
        longer = [f"{name} {cell}".strip() for name, cell in zip(names, spread, strict=True)]
        if len(set(longer[1:])) > len(set(names[1:])):
            names = longer
    seen, distinct = Counter[str](), []
    for name, cells in zip(names, zip(*rows, strict=True), strict=True):
        name = (name or max(cells)) if any(cells) else ""
        seen[name] += 1
        distinct.append(f"{name} ({seen[name]})" if name and seen[name] > 1 else name)
    return distinct


def _or_left(left: str, cell: str) -> str:
    """A heading that spans several columns is written only above the first."""
    return cell or left


def _without_subject(row: list[str]) -> list[str]:
    """Motion capture systems write a marker as "Ann:Heel", which must match "Bob:Heel"."""
    subjects = {cell.partition(":")[0] for cell in row if ":" in cell}
    return [cell.split(":", 1)[-1] for cell in row] if len(subjects) == 1 else row
