"""Where and when a sample is from: from an item to the columns that hold it, and back."""

import json
import os
import time
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from pyindex.arrays import ArrayDict
from pyindex.readers.reader import Reader, place_of
from pyindex.readers.samples import path_of, uncropped


class Origin(NamedTuple):
    """These are columns of `SampleRow`, in its order."""

    source: str | None = None
    box: str | None = None
    taken: str | None = None
    time: int | None = None


def origin_of(item: Any, prepared: ArrayDict, reader: Reader, corpus: str | None) -> Origin:
    """`corpus` is the path that the user gave for the item's folder or manifest."""
    (box, seconds), crop = place_of(prepared), uncropped(item)[1]
    edges = box or (None if crop is None else np.rint(crop).astype(int).tolist())
    taken = reader.capture_time and reader.capture_time(item)
    return Origin(
        source_of(item, corpus),
        json.dumps(edges) if edges else None,
        taken.isoformat() if taken else None,
        None if seconds is None else round(1000 * seconds),
    )


def source_of(item: Any, corpus: str | None) -> str | None:
    """A path is kept relative to its corpus, so that it follows when that moves."""
    if (path := path_of(item)) is None:
        return None
    return json.dumps(os.path.relpath(path, corpus) if corpus else os.path.abspath(path))  # noqa: PTH100


def full_path(source: str, corpus: str | None) -> str:
    return os.path.normpath(os.path.join(corpus or "", json.loads(source)))  # noqa: PTH118


def now() -> int:
    return time.time_ns() // 1_000_000


def as_datetime(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)
