"""The codec turns array dictionaries into bytes, and checksums rows. Decoding never runs code.

A blob starts with one line of JSON that gives each array's [name, dtype, shape]. The arrays' bytes
follow in that order. A uint8 array is treated as planes of pixels: it is delta-coded down and
across, and stored as a 4-byte length and a Zstandard frame.
"""

import json
import math
import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import zstandard
from xxhash import xxh3_64_intdigest

from pyindex.arrays import ArrayDict, ArrayRows
from pyindex.errors import StorageError
from pyindex.kernels import native


class _Contexts(threading.local):
    """Zstandard contexts are slow to create and not thread-safe, so each thread keeps its own."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


_zstandard = _Contexts()


def encode(arrays: ArrayDict) -> bytes:
    parts = [_header(_layout_of(arrays))]
    for array in arrays.values():
        if _is_pixels(array.dtype, array.size):
            deltas = array.copy()
            deltas[..., 1:, :] -= array[..., :-1, :]
            deltas[..., 1:] -= deltas[..., :-1].copy()
            frame = _zstandard.compressor.compress(deltas.data)
            parts += [len(frame).to_bytes(4, "little"), frame]
        else:
            parts.append(array.tobytes())
    return b"".join(parts)


def decode(blob: bytes) -> ArrayDict:
    offset, arrays = blob.index(b"\n") + 1, {}
    for name, dtype, shape, size in _layout(blob[:offset]):
        if _is_pixels(dtype, size):
            start = offset + 4
            offset = start + int.from_bytes(blob[offset:start], "little")
            deltas = np.frombuffer(_zstandard.decompressor.decompress(blob[start:offset]), np.uint8)
            arrays[name] = native.integrate(deltas.reshape(-1, *shape[-2:])).reshape(shape)
        else:
            arrays[name] = np.frombuffer(blob, dtype, size, offset).reshape(shape)
            offset += size * dtype.itemsize
    return arrays


def encode_rows(rows: ArrayRows) -> list[bytes]:
    """Encode every row as `encode` would, in one pass. No array may hold pixels."""
    header = np.frombuffer(_header(_layout_of(rows[0])), np.uint8)
    columns = [array.reshape(len(array), -1).view(np.uint8) for array in rows.arrays.values()]
    table = np.hstack([np.broadcast_to(header, (len(rows), len(header))), *columns])
    blobs: list[bytes] = np.frombuffer(table.tobytes(), f"V{table.shape[1]}").tolist()
    return blobs


def decode_all(blobs: Sequence[bytes]) -> Sequence[ArrayDict]:
    """Decode many blobs, in one pass if they share a layout and hold no pixels."""
    header = blobs[0][: blobs[0].index(b"\n") + 1]
    fields = [(name, dtype, tuple(shape)) for name, dtype, shape, _ in _layout(header)]
    if any(dtype == np.uint8 or 0 in shape for _, dtype, shape in fields) or not all(
        blob.startswith(header) for blob in blobs
    ):
        return [decode(blob) for blob in blobs]
    table = np.frombuffer(b"".join(blobs), [("", f"V{len(header)}"), *fields])
    return ArrayRows({name: table[name] for name, _, _ in fields})


def digest(data: bytes, seed: int = 0) -> int:
    """Return a 63-bit hash, which fits a signed SQL integer.

    Callers pass the row's id as `seed`, so that data in the wrong row fails its check.
    """
    return xxh3_64_intdigest(data, seed) >> 1


def row_digest(*values: str | float | None) -> int:
    return digest(ascii(values).encode())


def is_intact(data: object, checksum: int, seed: int) -> bool:
    return isinstance(data, bytes) and digest(data, seed) == checksum


def verified(data: bytes, checksum: int, seed: int, what: str) -> bytes:
    """Return `data`, or raise a `StorageError` that names `what` if the checksum is wrong."""
    if not is_intact(data, checksum, seed):
        raise damaged(what)
    return data


def damaged(what: str) -> StorageError:
    return StorageError(f"{what} is damaged. Run `pyindex check`, or restore a backup.")


def _is_pixels(dtype: np.dtype[Any], size: int) -> bool:
    return dtype == np.uint8 and size > 0


def _layout_of(arrays: ArrayDict) -> tuple[tuple[str, str, tuple[int, ...]], ...]:
    return tuple((name, array.dtype.str, array.shape) for name, array in arrays.items())


@lru_cache(64)
def _header(layout: tuple[tuple[str, str, tuple[int, ...]], ...]) -> bytes:
    # Padded, so that the numbers after it are aligned.
    line = json.dumps(layout, separators=(",", ":"))
    return (line + " " * (-(len(line) + 1) % 8) + "\n").encode()


@lru_cache(64)
def _layout(header: bytes) -> list[tuple[str, np.dtype[Any], list[int], int]]:
    return [(n, np.dtype(dtype), shape, math.prod(shape)) for n, dtype, shape in json.loads(header)]
