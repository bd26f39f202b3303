"""Reading one batch of samples. It touches no database, so any executor can run it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pyindex.arrays import Rows
from pyindex.errors import InputError
from pyindex.inputs.contents import content_hash
from pyindex.inputs.reader import Blame, Layout, Reader
from pyindex.inputs.samples import Sample, Samples, clean_text, metadata_json, path_of
from pyindex.store.codec import digest, encode, encode_rows


class Labels(NamedTuple):
    identity: str
    group: str | None
    metadata: str | None


class Arrival(NamedTuple):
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

    def read(self, reader: Reader) -> Sequence[Arrival | Failure]:
        return self._all_at_once(reader) or [
            _outcome(reader, number, sample, known)
            for number, (sample, known) in enumerate(
                zip(self.samples, self.known, strict=True), self.first
            )
        ]

    def _all_at_once(self, reader: Reader) -> list[Arrival] | None:
        table = self.samples
        rows = reader.prepare_rows(table.items, None) if isinstance(table, Samples) else None
        if not isinstance(table, Samples) or not isinstance(rows, Rows):
            return None
        layout, labels = reader.layout(rows[0]), cache(_labels)
        try:
            return [
                Arrival(
                    _optional(key, "the key"),
                    None,
                    labels(identity, group),
                    digest(blob),
                    blob,
                    layout,
                )
                for blob, (identity, key, group) in zip(
                    encode_rows(rows), table.columns(), strict=True
                )
            ]
        except (InputError, TypeError):
            return None


def _outcome(reader: Reader, number: int, sample: Any, known: int | None) -> Arrival | Failure:
    if not isinstance(sample, Sample):
        raise InputError(f"sample {number}: expected a Sample, not {type(sample).__name__}.")
    name, path = f"sample {sample.key or number}", path_of(sample.item)
    try:
        with Blame(sample.item, name):
            labels = _labels(sample.identity, sample.group, sample.metadata)
            key, file_name, content = _optional(sample.key, "the key"), None, None
            if path is not None:
                file_name = key or clean_text(
                    "/".join(Path(path).absolute().parts[-2:]), "the name"
                )
                # Hashed first: if the file changes in between, the next sync reads it again.
                if (content := content_hash(sample.item)) == known:
                    return Arrival(key, file_name, labels, content, None)
        prepared = reader.prepare(sample.item, name, None)
    except InputError as error:
        return Failure(str(sample.key), str(error))
    blob = encode(prepared)
    return Arrival(key, file_name, labels, content or digest(blob), blob, reader.layout(prepared))


def _labels(identity: Any, group: Any, metadata: Any = None) -> Labels:
    return Labels(
        clean_text(identity, "the identity"), _optional(group, "the group"), metadata_json(metadata)
    )


def _optional(text: Any, what: str) -> str | None:
    return None if text is None else clean_text(text, what)
