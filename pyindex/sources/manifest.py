"""This module reads a manifest, which is a CSV file with one row for each sample."""

import logging
import re
from collections import Counter
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path, PurePosixPath

from pyindex.errors import InputError
from pyindex.readers.cells import (
    DELIMITERS,
    is_number,
    may_be_thousands,
    number,
    read_text,
    split_rows,
    trimmed,
)
from pyindex.readers.samples import Cropped, Sample

_BOXES = (("left", "top", "right", "bottom"), ("start", "stop"))

_log = logging.getLogger("pyindex")


def read_manifest(manifest: Path) -> list[Sample]:
    header, rows = _find_table(read_text(manifest))
    names = {name.lower() for name in header}
    box = next((box for box in _BOXES if names.issuperset(box)), ())
    reserved = {"path", "identity", "group", *box}
    bbox = None if box else next((name for name in header if name.lower() == "bbox"), None)
    header = [name.lower() if name.lower() in reserved else name for name in header]
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise InputError(f"two columns are called {repeated[0]!r}.")

    edges = (c for _, cells in rows for name, c in zip(header, cells, strict=False) if name in box)
    has_commas = any("," in edge for edge in edges)
    samples, lines = list[Sample](), dict[str | None, int]()
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(
                f"line {line} has more cells than the header. Quote names with commas."
            )
        row = {name: cell for name, cell in zip_longest(header, cells) if name and cell}
        sample = _sample(row, box, manifest.parent, line, has_commas)
        if bbox and bbox in row and sample.item.suffix.lower() != ".npy":
            sample = _cropped(sample, _corners(row[bbox], line))
        if (first := lines.setdefault(sample.key, line)) != line:
            raise InputError(
                f"lines {first} and {line} both list {sample.key}. Remove one, or give each its own"
                " crop in the columns left, top, right, bottom (or start, stop)."
            )
        samples.append(sample)
    return _with_bbox_keys(samples, manifest) if bbox else samples


def _find_table(text: str) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """Return the header and the rows below it. The header is the first with path and identity."""
    problem = InputError("expected a folder, or a CSV manifest with the columns path and identity.")
    for delimiter in DELIMITERS:
        try:
            rows = split_rows(text, delimiter)
        except InputError as error:  # Quoted cells are well formed only under the right delimiter.
            if re.search(f'(?i)(path|identity)"? *{delimiter}', text):
                problem = error
            continue
        for position, (_, cells) in enumerate(rows):
            if {"path", "identity"} <= {cell.lower() for cell in cells}:
                return trimmed(cells), rows[position + 1 :]
    raise problem


def _sample(
    row: dict[str, str], box: tuple[str, ...], folder: Path, line: int, has_commas: bool
) -> Sample:
    for required in ("path", "identity"):
        if required not in row:
            raise InputError(f"line {line} has no {required}.")
    key = str(PurePosixPath(row.pop("path").replace("\\", "/")))
    corners = [row.pop(name, "") for name in box]
    identity, group = row.pop("identity").replace("\N{NO-BREAK SPACE}", " "), row.pop("group", None)
    sample = Sample(folder / key, identity, key, row or None, group)
    if not any(corners) or set(corners) == {"NA"}:
        return sample
    if not all(map(is_number, corners)):
        raise InputError(f"line {line}: {', '.join(box)} are not all numbers.")
    for name, cell in zip(box, corners, strict=True):
        if may_be_thousands(cell, ",") or (has_commas and may_be_thousands(cell, ".")):
            raise InputError(
                f"line {line}, column {name}: the mark in {cell!r} may be for decimals or"
                " thousands. Write the crops with decimal points, and no other marks."
            )
    return _cropped(sample, [number(corner) or 0.0 for corner in corners])


def _cropped(sample: Sample, box: list[float]) -> Sample:
    key = f"{sample.key}#" + ",".join(f"{edge:.10g}" for edge in box)
    return replace(sample, item=Cropped(sample.item, box), key=key)


def _corners(bbox: str, line: int) -> list[float]:
    """Return the left, top, right and bottom of a box in COCO's form, [x, y, width, height]."""
    cells = re.split(r"\s*[,;]\s*|\s+", bbox.strip("[]() "))
    numbers = [number(cell) or 0.0 for cell in cells if is_number(cell)]
    if not len(cells) == len(numbers) == 4 or min(numbers[2:]) <= 1:
        raise InputError(
            f"line {line}, column bbox: {bbox!r} is not [x, y, width, height] in pixels. Mend it,"
            " or rename the column to keep it as metadata."
        )
    x, y, width, height = numbers
    return [x, y, x + width, y + height]


def _with_bbox_keys(samples: list[Sample], manifest: Path) -> list[Sample]:
    """Key a photo that has one box by its path alone, and warn if the boxes could be corners."""
    crops = [sample.item for sample in samples if isinstance(sample.item, Cropped)]
    if crops and all(c.box[2] > 2 * c.box[0] and c.box[3] > 2 * c.box[1] for c in crops):
        _log.warning(
            "%s: bbox is read as [x, y, width, height]. If it holds corners, put them in the"
            " columns left, top, right, bottom.",
            manifest,
        )
    paths = [
        str(s.key).rpartition("#")[0] if isinstance(s.item, Cropped) else s.key for s in samples
    ]
    counts = Counter(paths)
    return [replace(s, key=p) if counts[p] == 1 else s for s, p in zip(samples, paths, strict=True)]
