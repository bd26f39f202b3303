"""A labelled sample, and the rules for the text that comes with one."""

import json
import numbers
import os
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyindex.arrays import ArrayDict
from pyindex.errors import InputError

MAX_TEXT_BYTES = 2000  # PostgreSQL cannot index much more.
MAX_METADATA_DEPTH = 100  # Python's JSON, copies and pickles all recurse.


@dataclass(frozen=True, slots=True)
class Sample:
    """One labelled item. Samples of one sitting, recording or burst should share a `group`."""

    item: Any
    identity: str
    key: str | None = None
    metadata: Mapping[str, Any] | None = None
    group: str | None = None


@dataclass(frozen=True, eq=False)
class Samples(Sequence[Sample]):
    """Samples as columns, such as an array of vectors and an array of their labels."""

    items: Any
    identities: Any
    keys: Any = None
    groups: Any = None

    def __post_init__(self) -> None:
        for name, column in vars(self).items():
            if column is None:
                continue
            is_column = isinstance(column, Sized) and not isinstance(column, str)
            if not is_column or len(column) != len(self.items):
                raise InputError(f"{name}: expected a list or array with an entry for each item.")
            if hasattr(column, "__array__"):  # A data frame's are indexed by label, not position.
                object.__setattr__(self, name, np.asarray(column))

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, position: Any) -> Any:
        items, identities, keys, groups = (
            c if c is None else c[position] for c in vars(self).values()
        )
        if isinstance(position, slice):
            return Samples(items, identities, keys, groups)
        return Sample(items, self.identities[position], keys, group=groups)

    def columns(self) -> Iterator[tuple[Any, ...]]:
        """Each sample's identity, key and group."""
        return zip(*map(self._listed, (self.identities, self.keys, self.groups)), strict=True)

    def _listed(self, column: Any) -> Any:
        if column is None:
            return [None] * len(self)
        return column.tolist() if isinstance(column, np.ndarray) else column


@dataclass(frozen=True, slots=True)
class Cropped:
    """A part of an item, accepted wherever an item is.

    For images `box` is (left, top, right, bottom), in pixels of the upright picture. For
    sequences it is (start, stop), in frames.
    """

    item: Any
    box: Sequence[float]


@dataclass(frozen=True, slots=True)
class Prepared:
    """An input as an index stores it. `Index.export` gives these, and they serve as items."""

    arrays: ArrayDict
    kind: str
    fingerprint: tuple[float, ...]
    """That of the network which made the arrays. It is empty if none did."""


def uncropped(item: Any) -> tuple[Any, Sequence[float] | None]:
    return (item.item, item.box) if isinstance(item, Cropped) else (item, None)


def path_of(item: Any) -> str | None:
    """The path that an item names, or None if it is held in memory."""
    inner = uncropped(item)[0]
    return os.fsdecode(inner) if isinstance(inner, str | os.PathLike) else None


def several(items: Iterable[Any], what: str) -> Iterable[Any]:
    """The items, unless one was given in place of a list: a path could be iterated too."""
    if isinstance(items, str | bytes | os.PathLike) or not np.iterable(items):
        raise InputError(f"{what}: expected a list of items, not one {type(items).__name__}.")
    return items


def normalised(text: str) -> str:
    """NFC, so that one spelling is one name whichever system typed it."""
    return unicodedata.normalize("NFC", text)


def clean_text(value: object, what: str) -> str:
    """A name or key as it is stored and compared."""
    if not isinstance(value, str | numbers.Integral):
        raise InputError(f"{what} {value!r}: expected text, not {type(value).__name__}.")
    text = normalised(str(value))
    if not text.strip():
        raise InputError(f"{what} {text!r}: it must not be blank.")
    if not text.isprintable() and any(c == "\0" or "\ud800" <= c <= "\udfff" for c in text):
        raise InputError(f"{what} {text!r}: it holds NUL or bytes that are not valid Unicode.")
    if len(text.encode()) > MAX_TEXT_BYTES:
        raise InputError(f"{what} {text[:40]!r}...: it is longer than {MAX_TEXT_BYTES} bytes.")
    return text


def metadata_json(metadata: Mapping[str, Any] | None) -> str | None:
    """Metadata as it is stored: JSON in ASCII, which every database accepts."""
    if metadata is None:
        return None
    if not isinstance(metadata, Mapping) or not all(isinstance(name, str) for name in metadata):
        raise InputError("the metadata must be a mapping whose keys are text.")
    try:
        text = json.dumps(dict(metadata), allow_nan=False, default=_plain)
        may_be_deep = text.count("{") + text.count("[") > MAX_METADATA_DEPTH
        too_deep = may_be_deep and _depth(json.loads(text)) > MAX_METADATA_DEPTH
    except RecursionError:
        too_deep = True
    except (TypeError, ValueError) as error:
        raise InputError(f"the metadata cannot be stored as JSON ({error}).") from None
    if too_deep:
        raise InputError(
            f"the metadata is nested over {MAX_METADATA_DEPTH} levels deep. Flatten it."
        )
    return text if metadata else None


def _depth(parsed: Any) -> int:
    """How many objects and lists lie inside each other, counted without recursion."""
    depth, level = 0, [parsed]
    while level := [value for value in level if isinstance(value, dict | list)]:
        depth += 1
        level = [inner for v in level for inner in (v.values() if isinstance(v, dict) else v)]
    return depth


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"{type(value).__name__} is no JSON type")
    return value.tolist()
