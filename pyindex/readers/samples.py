"""This module defines the sample types, and validates their names, keys and metadata."""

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
    """One item, labelled with its identity.

    The fields are validated when the sample is added to an index.

    Parameters
    ----------
    item : path, array or other item
        The data, in any form that the index's kind accepts. It may be `Cropped`.
    identity : str
        The name of the subject that the item shows.
    key : str, optional
        A name for this sample that is unique in the index. By default the index chooses one.
    metadata : mapping, optional
        Any JSON object. Queries can filter on it with `where`.
    group : str, optional
        The sitting, recording or burst that the sample is from. Validation holds out a group whole,
        because its samples resemble each other more than later ones will.
    """

    item: Any
    identity: str
    key: str | None = None
    metadata: Mapping[str, Any] | None = None
    group: str | None = None


@dataclass(frozen=True, eq=False)
class Samples(Sequence[Sample]):
    """Many samples given as columns, such as an array of vectors and an array of labels.

    An integer index gives a `Sample`, and a slice gives `Samples`.

    Parameters
    ----------
    items : sequence or array
        The items, one per sample, such as an array of shape (n, d) for vectors.
    identities : sequence or array
        Each sample's identity, as text or an integer.
    keys, groups : sequence or array, optional
        Each sample's key and group, as in `Sample`.

    Raises
    ------
    InputError
        If a column is not a list or array with one entry for each item.
    """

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
            if hasattr(column, "__array__"):  # pandas indexes by label, and we need positions.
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
        """Return an iterator of (identity, key, group), with None for an absent column."""
        return zip(*map(self._listed, (self.identities, self.keys, self.groups)), strict=True)

    def _listed(self, column: Any) -> Any:
        if column is None:
            return [None] * len(self)
        return column.tolist() if isinstance(column, np.ndarray) else column


@dataclass(frozen=True, slots=True)
class Cropped:
    """A part of an item, which is accepted wherever an item is.

    A box that selects nothing raises `InputError` when the item is read.

    Parameters
    ----------
    item : path, array or other item
        The whole image, image set or sequence.
    box : sequence of float
        For images, (left, top, right, bottom) in pixels, after EXIF rotation. For sequences,
        (start, stop) in frames, where `stop` is excluded.
    """

    item: Any
    box: Sequence[float]


@dataclass(frozen=True, slots=True)
class Prepared:
    """An input in the form that an index stores.

    `Index.export` and `Index.prepare` return these. An index of the same kind and network accepts
    them as items, and any other refuses them.

    Parameters
    ----------
    arrays : dict of str to ndarray
        The prepared arrays, by name.
    kind : str
        The kind of the index that prepared them, such as "image".
    fingerprint : tuple of float
        The fingerprint of the network that made the arrays. It is empty if none did.
    """

    arrays: ArrayDict
    kind: str
    fingerprint: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class StackRow:
    """One vector or matrix of a .npy file that holds a stack of them."""

    path: str
    row: int

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return f"{self.path}#{self.row}"


def uncropped(item: Any) -> tuple[Any, Sequence[float] | None]:
    """Return the whole item and its crop box, which is None unless the item is `Cropped`."""
    return (item.item, item.box) if isinstance(item, Cropped) else (item, None)


def path_of(item: Any) -> str | None:
    """Return the path that an item names, or None if the item is held in memory."""
    inner = uncropped(item)[0]
    return os.fsdecode(inner) if isinstance(inner, str | os.PathLike) else None


def several(items: Iterable[Any], what: str) -> Iterable[Any]:
    """Return `items`, or raise `InputError` if one item was given in place of a list."""
    if isinstance(items, str | bytes | os.PathLike) or not np.iterable(items):
        raise InputError(f"{what}: expected a list of items, not one {type(items).__name__}.")
    return items


def normalised(text: str) -> str:
    """Return the text in Unicode NFC, so that a name is the same whichever system typed it."""
    return unicodedata.normalize("NFC", text)


def clean_text(value: object, what: str) -> str:
    """Validate a name or key, and return it as it is stored. Errors call it `what`."""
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
    """Validate metadata, and return it as ASCII JSON, which every database accepts."""
    if metadata is None:
        return None
    if not isinstance(metadata, Mapping) or not all(isinstance(name, str) for name in metadata):
        raise InputError("the metadata must be a mapping whose keys are text.")
    try:
        text = json.dumps(dict(metadata), allow_nan=False, default=_to_json_type)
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
    """Return how deeply objects and lists are nested, without recursion."""
    depth, level = 0, [parsed]
    while level := [value for value in level if isinstance(value, dict | list)]:
        depth += 1
        level = [inner for v in level for inner in (v.values() if isinstance(v, dict) else v)]
    return depth


def _to_json_type(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"{type(value).__name__} is no JSON type")
    return value.tolist()
