"""Array types, and the check that every array from a user passes first."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pyindex.errors import InputError

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.signedinteger[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Bytes: TypeAlias = NDArray[np.uint8]
Random: TypeAlias = "np.random.Generator"  # Quoted, so that a query need not import it.
ArrayDict: TypeAlias = dict[str, NDArray[Any]]


class ArrayRows(Sequence[ArrayDict]):
    """Samples of one shape, kept as whole arrays with a row each."""

    def __init__(self, arrays: ArrayDict) -> None:
        self.arrays = arrays

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def __getitem__(self, position: Any) -> Any:
        return {name: array[position] for name, array in self.arrays.items()}


def stacked(samples: Sequence[ArrayDict], name: str) -> NDArray[Any]:
    if isinstance(samples, ArrayRows):
        return samples.arrays[name]
    return np.array([sample[name] for sample in samples])


def real_array(values: ArrayLike, name: str) -> NDArray[Any]:
    """`values` as an array of real numbers, in the type that they came in."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}: not an array of numbers ({error})") from None
    if array.dtype.kind not in "buif":
        raise InputError(f"{name}: expected real numbers, not {array.dtype.name}.")
    return array


def finite_array(values: ArrayLike, name: str) -> NDArray[Any]:
    array = real_array(values, name)
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        where = np.argwhere(~np.isfinite(array))[0].tolist()
        raise InputError(f"{name}: holds NaN or infinity at {where}.")
    return array


def unit_rows(vectors: Floats, length: float = 1) -> Floats:
    """Scale along the last axis to one length. A zero vector stays zero."""
    scaled: Floats = vectors * (length / np.sqrt(np.vecdot(vectors, vectors) + 1e-36))[..., None]
    return scaled


def centre_of(points: Floats) -> Floats:
    """The mean, summed in float64: in float32 it drifts, and equal points do not cancel it."""
    centre: Floats = points.mean(axis=0, dtype=np.float64).astype(points.dtype)
    return centre


def rounded(values: Floats, whole: type[np.signedinteger[Any]], axis: int) -> tuple[Floats, Ints]:
    """A step for each line along the axis, and the values as whole numbers of it."""
    step = np.abs(values).max(axis=axis, keepdims=True) / np.iinfo(whole).max + 1e-30
    return step, np.rint(values / step).astype(whole)


def dense_labels(values: ArrayLike) -> Ints:
    """Numbers from 0 without gaps, equal where the values are."""
    codes: Ints = np.unique(values, return_inverse=True)[1]
    return codes


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """The integers of every range(start, start + length), end to end."""
    ends = np.cumsum(lengths)
    joined: Ints = np.arange(lengths.sum()) + np.repeat(starts - (ends - lengths), lengths)
    return joined


def top_k(scores: Floats, count: int) -> Ints:
    """The columns of each row's `count` highest scores."""
    if scores.size < 512 or not 0 < 8 * count < len(scores.T):
        return np.argsort(-scores, axis=1, kind="stable")[:, :count]
    some = np.sort(np.argpartition(-scores, count, axis=1)[:, :count])
    return take_per_row(some, top_k(take_per_row(scores, some), count))


def take_per_row(table: NDArray[Any], columns: Ints) -> NDArray[Any]:
    """From each row of `table`, the entries at that row of `columns`."""
    return table[np.arange(len(table))[:, None], columns]
