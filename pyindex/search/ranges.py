"""Filtering samples by a range of numbers or of times."""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from numbers import Real
from typing import Any

from pyindex.errors import InputError
from pyindex.readers.samples import normalised
from pyindex.store import samples
from pyindex.store.transaction import Transaction

BUILT_IN = ("taken", "added", "time")


@dataclass(frozen=True)
class Range:
    """A value of `where` that matches the numbers or the times between two bounds.

    It applies to a sample's `taken`, `added` and `time`, and under any other name to its metadata.

    Parameters
    ----------
    low, high : number, date, datetime or text in ISO 8601, optional
        The bounds. A date stands for its whole day. `added` is in UTC, and `taken` has no zone.
    exclude_low, exclude_high : bool
        Whether a value that equals the bound is left out.

    Raises
    ------
    InputError
        If there is no bound, if one is neither a number nor a time, or if they differ in that.
    """

    low: Any = None
    high: Any = None
    exclude_low: bool = field(default=False, kw_only=True)
    exclude_high: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        kinds = {type(_comparable(bound)) for bound in (self.low, self.high) if bound is not None}
        if kinds not in ({float}, {datetime}):
            raise InputError(
                f"the range from {self.low!r} to {self.high!r}: expected numbers, or times such as"
                " 2024-05-31 or 2024-05-31T18:00."
            )


def matching(txn: Transaction, name: str, wanted: Range) -> set[int]:
    """Return the ids of the samples whose value of this name is in the range."""
    low = _comparable(wanted.low, at_end_of_day=wanted.exclude_low)
    high = _comparable(wanted.high, at_end_of_day=not wanted.exclude_high)
    kind = type(high if low is None else low)
    if name in BUILT_IN and (kind is float) != (name == "time"):
        raise InputError(f"where: {name} takes {'seconds' if kind is datetime else 'times'}.")
    return {
        id_
        for id_, raw in _values(txn, name)
        if type(value := _comparable(raw)) is kind
        and (low is None or (value > low if wanted.exclude_low else value >= low))
        and (high is None or (value < high if wanted.exclude_high else value <= high))
    }


def _values(txn: Transaction, name: str) -> Iterator[tuple[int, Any]]:
    if name == "taken":
        yield from samples.values_of(txn, name)
    elif name in ("time", "added"):
        for id_, milliseconds in samples.values_of(txn, name):
            seconds = milliseconds / 1000
            yield id_, seconds if name == "time" else datetime.fromtimestamp(seconds, UTC)
    else:
        for id_, text in samples.values_of(txn, "metadata"):
            value = {normalised(key): v for key, v in json.loads(text).items()}.get(
                normalised(name)
            )
            yield from ((id_, each) for each in (value if isinstance(value, list) else [value]))


def _comparable(value: Any, at_end_of_day: bool = False) -> Any:
    """A float, a time with no zone, or None. Text is parsed, since a manifest has nothing else."""
    if isinstance(value, str):
        for parse in (float, date.fromisoformat, datetime.fromisoformat):
            with suppress(ValueError):
                return _comparable(parse(value.strip()), at_end_of_day)
    if isinstance(value, datetime):
        return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
    if isinstance(value, date):
        last_moment = timedelta(days=1, microseconds=-1)
        return datetime(value.year, value.month, value.day) + last_moment * at_end_of_day
    is_number = isinstance(value, Real) and not isinstance(value, bool) and not math.isnan(value)
    return float(value) if is_number else None
