"""Array types, checks of users' arrays, and small operations that several layers share."""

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
    """A sequence of samples of one shape, stored as whole arrays with a row per sample."""

    def __init__(self, arrays: ArrayDict) -> None:
        self.arrays = arrays

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def __getitem__(self, position: Any) -> Any:
        return {name: array[position] for name, array in self.arrays.items()}


def stacked(samples: Sequence[ArrayDict], name: str) -> NDArray[Any]:
    """Return every sample's array called `name`, stacked along a new first axis."""
    if isinstance(samples, ArrayRows):
        return samples.arrays[name]
    return np.array([sample[name] for sample in samples])


def real_array(values: ArrayLike, name: str) -> NDArray[Any]:
    """Return `values` as an array of their own real type, or raise `InputError` about `name`."""
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}: not an array of numbers ({error})") from None
    if array.dtype.kind not in "buif":
        raise InputError(f"{name}: expected real numbers, not {array.dtype.name}.")
    return array


def finite_array(values: ArrayLike, name: str) -> NDArray[Any]:
    """Do as `real_array` does, and also refuse NaN and infinity."""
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
    """Return the mean row. It is summed in float64, so that equal points cancel it exactly."""
    centre: Floats = points.mean(axis=0, dtype=np.float64).astype(points.dtype)
    return centre


def quantise(values: Floats, whole: type[np.signedinteger[Any]], axis: int) -> tuple[Floats, Ints]:
    """Quantise to the integer type `whole`: return (step, q), with step * q close to `values`.

    Each line along `axis` has its own step.
    """
    step = np.abs(values).max(axis=axis, keepdims=True) / np.iinfo(whole).max + 1e-30
    return step, np.rint(values / step).astype(whole)


def dense_labels(values: ArrayLike) -> Ints:
    """Number the distinct values from 0 in sorted order, and return each entry's number."""
    codes: Ints = np.unique(values, return_inverse=True)[1]
    return codes


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """Concatenate range(start, start + length) for every start and length."""
    ends = np.cumsum(lengths)
    joined: Ints = np.arange(lengths.sum()) + np.repeat(starts - (ends - lengths), lengths)
    return joined


def top_k(scores: Floats, count: int) -> Ints:
    """Return the columns of each row's `count` highest scores, best first."""
    if scores.size < 512 or not 0 < 8 * count < len(scores.T):
        return np.argsort(-scores, axis=1, kind="stable")[:, :count]
    some = np.sort(np.argpartition(-scores, count, axis=1)[:, :count])
    return take_per_row(some, top_k(take_per_row(scores, some), count))


def take_per_row(table: NDArray[Any], columns: Ints) -> NDArray[Any]:
    """Return `table[i, columns[i]]` for each row i."""
    return table[np.arange(len(table))[:, None], columns]


def row_blocks(array: NDArray[Any], size: int) -> list[NDArray[Any]]:
    """Split an array into views of at most `size` rows. An empty array gives one empty block."""
    return np.split(array, range(size, len(array), size))
