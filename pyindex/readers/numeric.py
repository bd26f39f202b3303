"""These readers take vectors and SPD matrices, as arrays or .npy files."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyindex import spd
from pyindex.arrays import ArrayDict, ArrayRows, Bools, Floats, Random, real_array, stacked
from pyindex.errors import InputError
from pyindex.readers.reader import Layout, Reader, has_suffix
from pyindex.readers.samples import Cropped, StackRow

# These limits protect the memory and time of fitting, which grow with an item's size.
MAX_VECTOR_LENGTH = 65_536
MAX_MATRIX_SIZE = 512


def unstack(dimensions: int, item: Any) -> list[StackRow]:
    """Return the rows of a file that has one axis more than a sample, and otherwise none."""
    if isinstance(item, str | Path):
        with suppress(InputError, OSError):  # Reading it as one sample will report this.
            shape = load_array(item).shape
            # A single row or column of numbers is one vector.
            if len(shape) == dimensions + 1 and (dimensions > 1 or 1 not in shape):
                return [StackRow(str(item), row) for row in range(shape[0])]
    return []


def load_array(item: Any) -> NDArray[Any]:
    """Return the item as a real array. A file is mapped, so its shape can be checked unread."""
    if isinstance(item, Cropped):
        raise InputError("only images and sequences can be cropped.")
    if isinstance(item, str | os.PathLike):
        try:
            mapped = np.lib.format.open_memmap(Path(item), mode="r")
            item = mapped[item.row] if isinstance(item, StackRow) else mapped
        except ValueError as error:
            raise InputError(f"it is not a .npy file of numbers ({error}).") from None
        except (TokenError, SyntaxError, TypeError, LookupError, OverflowError, RecursionError):
            raise InputError("its .npy header is damaged. Save the array again.") from None
    return real_array(item, "the array")


def single_precision(array: NDArray[Any]) -> Floats:
    with np.errstate(over="ignore"):
        values = np.array(array, "<f4", order="C")
    if not np.isfinite(values).all():
        where = np.argwhere(~np.isfinite(values))[0].tolist()
        raise InputError(f"it holds NaN, infinity or a number past 3e38 at {where}.")
    return values


def prepare_vector(item: Any) -> ArrayDict:
    array = load_array(item)
    if array.ndim == 2 and len(array) == 1:
        array = array[0]
    if array.ndim != 1 or not 0 < len(array) <= MAX_VECTOR_LENGTH:
        raise InputError(
            f"expected a vector of 1 to {MAX_VECTOR_LENGTH} numbers, not shape {array.shape}."
        )
    return {"vector": single_precision(array)}


def prepare_vectors(rows: NDArray[Any]) -> Sequence[ArrayDict]:
    return ArrayRows({"vector": single_precision(real_array(rows, "rows")).reshape(len(rows), -1)})


def prepare_matrix(item: Any) -> ArrayDict:
    array = load_array(item)
    if array.ndim != 2 or array.shape[0] != array.shape[1] or len(array) > MAX_MATRIX_SIZE:
        raise InputError(
            f"expected a square matrix of up to {MAX_MATRIX_SIZE} rows, not {array.shape}."
        )
    return {"matrix": _validated_spd(array)}


def prepare_matrices(stack: NDArray[Any]) -> Sequence[ArrayDict]:
    return ArrayRows({"matrix": _validated_spd(stack)})


def _validated_spd(matrices: NDArray[Any]) -> Floats:
    spd.raw_logm(matrices, name="")
    return np.array(matrices, "<f4" if matrices.dtype == np.float32 else "<f8", order="C")


def noise_vector(like: ArrayDict, random: Random) -> ArrayDict:
    vector = like["vector"].astype(np.float64)
    size = np.sqrt(np.square(vector).mean()) or 1
    return {"vector": random.normal(0, size, vector.shape).clip(-3e38, 3e38).astype(np.float32)}


def noise_matrix(like: ArrayDict, random: Random) -> ArrayDict:
    size = len(like["matrix"])
    frames = random.normal(size=(size, random.integers(size + 1, 4 * size + 2)))
    return {"matrix": frames @ frames.T * (np.trace(like["matrix"]) / frames.size)}


def zero_vectors(inputs: Sequence[ArrayDict]) -> Bools:
    """A failed embedding is often filled with zeros."""
    return np.logical_not(stacked(inputs, "vector").any(axis=1))


def vector_layout(prepared: ArrayDict) -> Layout:
    return Layout(len(prepared["vector"]), "numbers")


def matrix_layout(prepared: ArrayDict) -> Layout:
    return Layout(len(prepared["matrix"]), "rows")


_is_npy = partial(has_suffix, [".npy"])
VECTORS = Reader(
    "vector",
    prepare_vector,
    _is_npy,
    noise_vector,
    vector_layout,
    prepare_vectors,
    zero_vectors,
    unstack=partial(unstack, 1),
)
MATRICES = Reader(
    "spd",
    prepare_matrix,
    _is_npy,
    noise_matrix,
    matrix_layout,
    prepare_matrices,
    unstack=partial(unstack, 2),
)
