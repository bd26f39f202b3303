"""Reading one batch of samples. It touches no database, so any executor can run it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pyindex.arrays import ArrayRows
from pyindex.errors import InputError
from pyindex.readers.reader import ErrorContext, Layout, Reader
from pyindex.readers.samples import Sample, Samples, clean_text, metadata_json, path_of
from pyindex.sources.contents import content_hash
from pyindex.store.codec import digest, encode, encode_rows


class Labels(NamedTuple):
    identity: str
    group: str | None
    metadata: str | None


class PreparedSample(NamedTuple):
    key: str | None
    """The key that it was given, or its path in its corpus."""
    file_name: str | None
    """The last two parts of its path, which make a key if it was given none."""
    labels: Labels
    content_hash: int
    prepared: bytes | None
    """None if the index is known to have this content under this key."""
    layout: Layout | None = None


class Failure(NamedTuple):
    key: str
    problem: str


@dataclass(frozen=True)
class Task:
    first: int
    """The first sample's position in its source."""
    samples: Sequence[Sample]
    known: Sequence[int | None]
    """The content hash that the index has for each, if any."""

    def read(self, reader: Reader) -> Sequence[PreparedSample | Failure]:
        if isinstance(self.samples, Samples) and (arrivals := _all_at_once(reader, self.samples)):
            return arrivals
        pairs = enumerate(zip(self.samples, self.known, strict=True), self.first)
        return [_outcome(reader, number, sample, known) for number, (sample, known) in pairs]


def _all_at_once(reader: Reader, table: Samples) -> list[PreparedSample] | None:
    """None if the samples must go one by one, as they must for an error to name one."""
    rows = reader.prepare_rows(table.items, None)
    if not isinstance(rows, ArrayRows):
        return None
    layout, labels, blobs = reader.layout(rows[0]), cache(_labels), encode_rows(rows)
    try:
        return [
            PreparedSample(_key(key), None, labels(identity, group), digest(blob), blob, layout)
            for blob, (identity, key, group) in zip(blobs, table.columns(), strict=True)
        ]
    except (InputError, TypeError):
        return None


def _outcome(
    reader: Reader, number: int, sample: Any, known: int | None
) -> PreparedSample | Failure:
    if not isinstance(sample, Sample):
        raise InputError(f"sample {number}: expected a Sample, not {type(sample).__name__}.")
    name, path = f"sample {sample.key or number}", path_of(sample.item)
    try:
        with ErrorContext(sample.item, name):
            labels = _labels(sample.identity, sample.group, sample.metadata)
            key, file_name, content = _key(sample.key), None, None
            if path is not None:
                ending = "/".join(Path(path).absolute().parts[-2:])
                file_name = key or clean_text(ending, "the name")
                # Hashed first: if the file changes in between, the next sync reads it again.
                if (content := content_hash(sample.item)) == known:
                    return PreparedSample(key, file_name, labels, content, None)
        prepared = reader.prepare(sample.item, name, None)
    except InputError as error:
        return Failure(str(sample.key), str(error))
    blob = encode(prepared)
    return PreparedSample(
        key, file_name, labels, content or digest(blob), blob, reader.layout(prepared)
    )


def _labels(identity: Any, group: Any, metadata: Any = None) -> Labels:
    name = clean_text(identity, "the identity")
    sitting = None if group is None else clean_text(group, "the group")
    return Labels(name, sitting, metadata_json(metadata))


def _key(key: Any) -> str | None:
    return None if key is None else clean_text(key, "the key")
