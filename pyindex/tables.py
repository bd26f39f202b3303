"""Results as JSON for programs and as CSV for spreadsheets, for the command and the server."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from datetime import datetime
from functools import cache
from itertools import chain
from typing import Any

from pyindex.results import Answer, StoredSample

_SAMPLE_COLUMNS = ("identity", "key", "source", "box", "time", "taken", "added", "group")
_ANSWER_COLUMNS = ("query", "box", "time", "status", "identity", "best", "score", "risk", "sample")


def to_json(value: Any) -> str:
    return _encoder.encode(value)


def plain(value: Any) -> Any:
    """A time as text, or a dataclass's fields less the pictures and the items."""
    if isinstance(value, datetime):
        return value.isoformat()
    return {name: getattr(value, name) for name in _shown_fields(value.__class__)}


@cache
def _shown_fields(kind: Any) -> list[str]:
    return [field.name for field in fields(kind) if field.compare or field.repr]


_encoder = json.JSONEncoder(default=plain, check_circular=False)


def samples_csv(samples: Sequence[StoredSample]) -> Iterator[str]:
    """A row for each sample, with a column for each name in the metadata."""
    names = list(dict.fromkeys(name for sample in samples for name in sample.metadata))
    header = [*_SAMPLE_COLUMNS, *(f"metadata.{n}" if n in _SAMPLE_COLUMNS else n for n in names)]
    rows = (
        [*(getattr(sample, name) for name in _SAMPLE_COLUMNS), *map(sample.metadata.get, names)]
        for sample in samples
    )
    return csv_lines(header, rows)


def answers_csv(answers: Iterable[tuple[str, Answer]]) -> Iterator[str]:
    """A row for each answer. `identity` is empty unless it is known, and `best` never is."""

    def row(query: str, a: Answer) -> list[Any]:
        best, score, key = next(((m.identity, m.score, m.sample) for m in a.matches), (None,) * 3)
        return [query, a.box, a.time, a.status, a.identity, best, score, a.risk, key]

    return csv_lines(_ANSWER_COLUMNS, (row(*pair) for pair in answers))


def csv_lines(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    """Text is always quoted, so that no other delimiter can split it."""
    for row in chain([header], rows):
        csv.writer(line := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC).writerow(map(_cell, row))
        yield line.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.replace(tzinfo=None).isoformat(" ", "seconds")
    if isinstance(value, tuple):
        value = " ".join(map(str, value))
    elif isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return round(value, 6) if isinstance(value, float) else value
    text = value.encode(errors="backslashreplace").decode()  # A path may not be valid Unicode.
    # A spreadsheet would run this as a formula, unless an apostrophe comes first.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
