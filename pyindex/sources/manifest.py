"""This module reads a manifest, which is a CSV file with one row for each sample."""

from itertools import zip_longest
from pathlib import Path, PurePosixPath

from pyindex.errors import InputError
from pyindex.readers.samples import Cropped, Sample
from pyindex.readers.tables import DELIMITERS, read_text, split_rows

_BOXES = (("left", "top", "right", "bottom"), ("start", "stop"))


def read_manifest(manifest: Path) -> list[Sample]:
    header, rows = _find_table(read_text(manifest))
    names = {name.lower() for name in header}
    box = next((box for box in _BOXES if names.issuperset(box)), ())
    reserved = {"path", "identity", "group", *box}
    header = [name.lower() if name.lower() in reserved else name for name in header]
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"two columns are called {repeated[0]!r}.")

    samples, lines = [], dict[str | None, int]()
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(
                f"line {line} has more cells than the header. Quote names with commas."
            )
        row = {name: cell for name, cell in zip_longest(header, cells) if name and cell}
        sample = _sample(row, box, manifest.parent, line)
        if (first := lines.setdefault(sample.key, line)) != line:
            raise InputError(f"lines {first} and {line} both list {sample.key}.")
        samples.append(sample)
    return samples


def _find_table(text: str) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """Return the header and the rows below it. The header is the first with path and identity."""
    for delimiter in DELIMITERS:
        rows = split_rows(text, delimiter)
        for position, (_, cells) in enumerate(rows):
            if {"path", "identity"} <= {cell.lower() for cell in cells}:
                return cells, rows[position + 1 :]
    raise InputError("expected a folder, or a CSV manifest with the columns path and identity.")


def _sample(row: dict[str, str], box: tuple[str, ...], folder: Path, line: int) -> Sample:
    for required in ("path", "identity"):
        if required not in row:
            raise InputError(f"line {line} has no {required}.")
    key = str(PurePosixPath(row.pop("path").replace("\\", "/")))
    item: Path | Cropped = folder / key
    corners = [row.pop(name, "") for name in box]
    if any(corners):
        try:
            numbers = [float(corner) for corner in corners]
        except ValueError:
            raise InputError(f"line {line}: {', '.join(box)} are not all numbers.") from None
        item = Cropped(item, numbers)
        key += "#" + ",".join(f"{number:.10g}" for number in numbers)
    identity, group = row.pop("identity").replace("\N{NO-BREAK SPACE}", " "), row.pop("group", None)
    return Sample(item, identity, key, row or None, group)
