"""What the rest of the package needs to know about one kind of input."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pyindex.arrays import ArrayDict, Bools, Random
from pyindex.errors import InputError
from pyindex.readers.samples import Prepared, StackRow, path_of, uncropped

# Bytes. Smaller pictures are read no faster on two threads than on one, and the smallest slower.
_LARGE_FILE = 50_000

Box: TypeAlias = tuple[int, int, int, int]
"""Left, top, right and bottom, in the pixels of the upright picture."""

Columns: TypeAlias = tuple[str | int, ...]
"""The columns of a table that are its channels, by name or by position from 1."""


class Layout(NamedTuple):
    """What all the samples of one index must have in common."""

    size: int
    unit: str
    names: tuple[str, ...] = ()
    left_out: tuple[str, ...] | None = ()
    """The columns of its tables that are not channels. It is None if that was not recorded."""

    def joined(self, other: "Layout") -> "Layout":
        """This layout, with the other's names if it has none. Raises if the two disagree."""
        if other.size != self.size:
            odd = sorted(set(self.names) ^ set(other.names)) if self.names and other.names else []
            raise InputError(
                f"it has {other.size} {self.unit}, and the index's samples have {self.size}."
                + (f" Only one of them has {odd[0]!r}." if odd else "")
            )
        for position, (ours, theirs) in enumerate(zip(self.names, other.names, strict=False), 1):
            if ours != theirs and _plain(ours, self.names) != _plain(theirs, other.names):
                raise InputError(
                    f"its channel {position} is {theirs!r}, and the index's is {ours!r}."
                )
        if self.names or (not other.names and self.left_out != ()):
            return self
        return other


def _plain(name: str, names: tuple[str, ...]) -> str:
    """A channel's name in any case, without its rig's prefix, as in "mixamorig7:Hips.x"."""
    is_joint = ":" in name and name.endswith((".x", ".y", ".z"))
    return (name.rpartition(":")[2] if is_joint and _has_one_prefix(names) else name).casefold()


@lru_cache(maxsize=16)
def _has_one_prefix(names: tuple[str, ...]) -> bool:
    """Several prefixes tell bodies or sensors apart, so they must match."""
    return len({name.rpartition(":")[0] for name in names} - {""}) == 1


def same_network(stored: Sequence[float], found: Sequence[float]) -> bool:
    """Whether two fingerprints agree to 1%, which allows for other hardware and libraries."""
    return len(stored) == len(found) and math.dist(stored, found) <= 0.01 * math.hypot(*stored)


def _none_blank(inputs: Sequence[ArrayDict]) -> Bools:
    return np.zeros(len(inputs), bool)


def _no_layout(_prepared: ArrayDict) -> None:
    return None


@dataclass(frozen=True)
class Reader:
    """The functions that read one kind of item. They are pickled, so none may be a lambda."""

    kind: str
    convert: Callable[[Any], ArrayDict]
    """Turns an item into its prepared input, or raises an InputError that gives the cause."""
    claims: Callable[[Path], bool]
    """Whether a file or folder found in a corpus is meant as a sample, damaged or not."""
    noise: Callable[[ArrayDict, Random], ArrayDict]
    """A prepared input of pure noise, in the shape of a real one."""
    layout: Callable[[ArrayDict], Layout | None] = _no_layout
    convert_rows: Callable[[NDArray[Any]], Sequence[ArrayDict]] | None = None
    """Converts an array with an item per row, all at once. Its first has been accepted."""
    are_blank: Callable[[Sequence[ArrayDict]], Bools] = _none_blank
    """Marks the prepared inputs that show nothing, such as a black frame or a zero vector."""
    takes_folders: bool = False
    decodes_natively: bool = False
    """Whether its files are decoded by a library that releases the GIL."""
    fingerprint: tuple[float, ...] = ()
    """That of the network which `convert` runs, if it runs one."""
    find_regions: Callable[[Any], Iterable[ArrayDict]] | None = None
    """Finds the parts of an item that are samples of their own, such as the faces in a photo or a
    video. Each has its place in the arrays `box` and, in a video, `time`."""
    has_regions: Callable[[Path], bool] | None = None
    """As `claims`, for `find_regions`."""
    capture_time: Callable[[Any], datetime | None] | None = None
    for_call: Callable[[Layout | None, Columns | None], Callable[[Any], ArrayDict]] | None = None
    """Makes a `convert` for one call, which follows an index's layout and choice of columns."""
    survey: Callable[[Any, Sequence[Any]], Layout | None] | None = None
    """Finds an empty index's layout from some items, and adapts the call's `convert` to it."""
    unstack: Callable[[Any], Sequence[Any]] | None = None
    """Returns the items in a file that is a stack of them, and none for any other item."""

    def following(self, layout: Layout | None, columns: Columns | None) -> "Reader":
        """The reader to use for one call on an index."""
        return replace(self, convert=self.for_call(layout, columns)) if self.for_call else self

    def regions(self, item: Any, name: str) -> list[ArrayDict]:
        """Each sample that an item holds."""
        if self.find_regions is None or isinstance(item, Prepared):
            return [self.prepare(item, name, None)]
        with ErrorContext(item, name):
            return list(self.find_regions(item))

    def gains_from_threads(self, item: Any) -> bool:
        """Whether reading an item is mostly native code: a network, or decoding a large picture."""
        if self.fingerprint or not self.decodes_natively:
            return bool(self.fingerprint)
        source = uncropped(item)[0]
        with suppress(OSError, TypeError, ValueError):
            size = len(source) if isinstance(source, bytes) else Path(source).stat().st_size
            return size > _LARGE_FILE
        return False

    def as_item(self, prepared: ArrayDict) -> Prepared:
        """An input that this reader prepared, marked so that only a reader like it accepts it."""
        return Prepared(prepared, self.kind, self.fingerprint)

    def prepare(self, item: Any, name: str, layout: Layout | None) -> ArrayDict:
        """Convert one item. An error starts with its path, or with `name` if it has none."""
        with ErrorContext(item, name):
            prepared = self._accepted(item) if isinstance(item, Prepared) else self.convert(item)
            if layout and (found := self.layout(prepared)):
                layout.joined(found)
            return prepared

    def prepare_rows(
        self, items: Sequence[Any], layout: Layout | None
    ) -> Sequence[ArrayDict] | None:
        """Convert items as one array. On any error return None, so that `prepare` names it."""
        if self.convert_rows and len(items) and (isinstance(items, np.ndarray) or _alike(items)):
            with suppress(InputError):
                self.prepare(items[0], "", layout)
                return self.convert_rows(np.asarray(items))
        return None

    def prepare_all(
        self, items: Sequence[Any], what: str, first: int, layout: Layout | None
    ) -> Sequence[ArrayDict]:
        return self.prepare_rows(items, layout) or [
            self.prepare(item, f"{what} {number}", layout)
            for number, item in enumerate(items, first)
        ]

    def _accepted(self, item: Prepared) -> ArrayDict:
        if item.kind != self.kind:
            raise InputError(
                f"it comes from an index of kind {item.kind}, and this one's is {self.kind}."
                " Give the original item."
            )
        if not same_network(self.fingerprint, item.fingerprint):
            raise InputError(
                "it comes from an index that does not use the same network as this one."
                " Give the original image."
            )
        return item.arrays


def place_of(prepared: ArrayDict) -> tuple[Box | None, float | None]:
    """A region's box, and its time in a video."""
    box = tuple(prepared["box"].tolist()) if "box" in prepared else None
    return box, prepared["time"].item() if "time" in prepared else None


class ErrorContext:
    """A block whose errors are made to start with an item's path, or else with `name`."""

    def __init__(self, item: Any, name: str) -> None:
        self._item, self._name = item, name

    def __enter__(self) -> None:
        if "\0" in (path := path_of(self._item) or ""):
            raise InputError(f"{path!r}: a path cannot hold NUL.")

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, InputError):
            row = f"#{self._item.row}" if isinstance(self._item, StackRow) else ""
            raise InputError(f"{path_of(self._item) or self._name}{row}: {error}") from None
        if isinstance(error, OSError):
            culprit = error.filename or path_of(self._item) or self._name
            raise InputError(f"{culprit}: cannot be read ({error.strerror or error}).") from None


def _alike(items: Sequence[Any]) -> bool:
    """Whether they are several arrays of one shape and type."""
    are_arrays = len(items) > 1 and all(isinstance(item, np.ndarray) for item in items)
    return are_arrays and len({(item.shape, item.dtype) for item in items}) == 1


def has_suffix(suffixes: Collection[str], path: Path) -> bool:
    return path.suffix.lower() in suffixes
