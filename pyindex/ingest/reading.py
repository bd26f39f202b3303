"""Reading a source into checked labels and encoded inputs, a batch at a time.

Nothing here touches the database, so the batches can be read on any executor.
"""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, starmap
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

from pyindex.arrays import ArrayRows
from pyindex.configuration import Configuration
from pyindex.errors import InputError
from pyindex.ingest.origins import Origin, origin_of
from pyindex.jobs import Job, numbered_batches
from pyindex.kinds import KindSpec
from pyindex.readers.memo import FileMemo
from pyindex.readers.reader import Columns, ErrorContext, Layout, Reader
from pyindex.readers.samples import Sample, Samples, clean_text, metadata_json, normalised, path_of
from pyindex.results import Changes
from pyindex.sources.contents import content_hash
from pyindex.sources.corpus import Corpus, list_corpus
from pyindex.store.codec import digest, encode, encode_rows
from pyindex.store.samples import SampleRow

Source: TypeAlias = str | os.PathLike[str] | Iterable[Sample]

_log = logging.getLogger("pyindex")
_SURVEYED = 8  # How many of its first source's files settle an index's channels.


class Labels(NamedTuple):
    identity: str
    group: str | None
    metadata: str | None


class PreparedSample(NamedTuple):
    key: str | None
    """The key that the caller gave it, or its path in its corpus."""
    file_name: str | None
    """The last two parts of its file's path, or None for an item in memory."""
    labels: Labels
    content_hash: int
    input: bytes | None
    """The encoded input, or None if the index already has this content at this path."""
    layout: Layout | None = None
    origin: Origin = Origin()

    def wanted_key(self, number: int) -> str:
        return self.key or self.file_name or f"sample-{number}"


class _Failure(NamedTuple):
    key: str
    problem: str


class _Batch(NamedTuple):
    first: int
    """The first sample's position in its source."""
    samples: Sequence[Sample]
    known_hashes: Sequence[int | None]
    """The content hash that the index has for each sample's path, if any."""


@dataclass
class SourceReader:
    """Reads one source, and keeps the record of what was skipped."""

    kind: KindSpec
    layout: Layout | None
    """What all samples must have in common. In an empty index, the first sample sets it."""
    samples: Iterable[Sample]
    skip_bad: bool
    corpus: Corpus | None = None
    changes: Changes = field(default_factory=Changes)
    unreadable: set[str] = field(default_factory=set)
    """The paths of the files and folders that were skipped."""
    columns: Columns | None = None
    root: str | None = None
    """The corpus's path as it was given."""
    is_scan: bool = False
    """Whether identities are ignored, and an item gives a sample for each of its regions."""

    @classmethod
    def of(
        cls,
        source: Source,
        config: Configuration,
        pattern: str | None = None,
        skip_bad: bool = False,
    ) -> Self:
        kind = config.kind_spec
        if not isinstance(source, str | os.PathLike):
            if not isinstance(source, Iterable):
                raise InputError("source: expected a folder, a manifest or an iterable of Samples.")
            return cls(kind, config.layout, source, skip_bad, columns=config.columns)
        corpus = list_corpus(source, kind.reader, pattern)
        corpus.samples[:] = [row for s in corpus.samples for row in unstacked(s, kind.reader)]
        changes = Changes(ignored=corpus.ignored)
        reader = cls(
            kind,
            config.layout,
            corpus.samples,
            skip_bad,
            corpus,
            changes,
            columns=config.columns,
            root=os.fspath(source),
        )
        for key, problem in corpus.problems.items():
            reader.reject(key, problem)
        return reader

    def read(self, listed: Mapping[str, SampleRow], job: Job) -> Iterator[list[PreparedSample]]:
        """Yield batches. A file that is unchanged since it was `listed` is only hashed."""
        known = {path: row.content_hash for path, row in listed.items()}
        total = len(self.samples) if isinstance(self.samples, Sized) else None

        def batch(first: int, samples: Sequence[Sample]) -> _Batch:
            hashes = [known.get(normalised(s.key or "")) for s in samples] if known else []
            return _Batch(first, samples, hashes or [None] * len(samples))

        def is_heavy(batch: _Batch) -> bool:
            return self.kind.reader.gains_from_threads(getattr(batch.samples[0], "item", None))

        done = 0
        batches = starmap(batch, numbered_batches(self.samples, self.kind.batch))
        if (first := next(batches, None)) is None:
            return
        read = _BatchReader(self._reader(first.samples), FileMemo(), self.root, self.is_scan)
        for items in job.map_reading(read, chain([first], batches), is_heavy):
            admitted = [o for n, item in enumerate(items, done) for o in item if self._admits(o, n)]
            done += len(items)
            job.report("reading", done, total)
            yield [outcome for outcome in admitted if isinstance(outcome, PreparedSample)]

    def _reader(self, first_batch: Sequence[Sample]) -> Reader:
        """Return the reader for this call. An empty index gets its layout from a few samples."""
        reader = self.kind.reader.following(self.layout, self.columns)
        if reader.survey and self.layout is None:
            samples = self.samples if isinstance(self.samples, Sequence) else first_batch
            spread = [samples[i] for i in range(0, len(samples), -(-len(samples) // _SURVEYED))]
            self.layout = reader.survey(reader.convert, [getattr(s, "item", None) for s in spread])
        return reader

    def _admits(self, outcome: PreparedSample | _Failure, number: int) -> bool:
        if isinstance(outcome, _Failure):
            self.reject(*outcome)
            return False
        if outcome.layout and outcome.layout != self.layout:
            try:
                self.layout = (self.layout or outcome.layout).joined(outcome.layout)
            except InputError as error:
                name = outcome.key or outcome.file_name or number
                self.reject(str(outcome.key), f"sample {name}: {error}")
                return False
        return True

    def reject(self, key: str, problem: str) -> None:
        if not self.skip_bad:
            advice = " With --skip-bad, the work goes on without it." if self.corpus else ""
            raise InputError(problem + advice)
        _log.warning("Skipped %s", problem)
        self.changes.skipped.append(problem)
        self.unreadable.add(normalised(key))


def unstacked(sample: Sample, reader: Reader) -> list[Sample]:
    """Return a sample for each row of a file that is a stack, or else the sample itself."""
    rows = reader.unstack(sample.item) if reader.unstack else ()
    if not rows:
        return [sample]
    key = sample.key or _file_name(sample.item)
    return [replace(sample, item=row, key=f"{key}#{n}") for n, row in enumerate(rows)]


def _file_name(path: str) -> str:
    return "/".join(Path(path).absolute().parts[-2:])


@dataclass(frozen=True)
class _BatchReader:
    """Reads a batch into a list of outcomes for each item. It is sent to executors."""

    reader: Reader
    memo: FileMemo
    root: str | None
    is_scan: bool

    def __call__(self, batch: _Batch) -> Sequence[Sequence[PreparedSample | _Failure]]:
        if isinstance(batch.samples, Samples) and (prepared := self._read_columns(batch.samples)):
            return prepared
        pairs = enumerate(zip(batch.samples, batch.known_hashes, strict=True), batch.first)
        return [self._read_one(number, sample, known) for number, (sample, known) in pairs]

    def _read_columns(self, table: Samples) -> list[tuple[PreparedSample]] | None:
        """Read whole arrays at once. On any error return None, so that `_read_one` names it."""
        rows = self.reader.prepare_rows(table.items, None)
        if not isinstance(rows, ArrayRows):
            return None
        layout, labels, blobs = self.reader.layout(rows[0]), cache(self._labels), encode_rows(rows)
        try:
            return [
                (PreparedSample(_key(key), None, labels(name, group), digest(blob), blob, layout),)
                for blob, (name, key, group) in zip(blobs, table.columns(), strict=True)
            ]
        except (InputError, TypeError):
            return None

    def _read_one(
        self, number: int, sample: Any, known_hash: int | None
    ) -> list[PreparedSample] | list[_Failure]:
        """An item that is known, or in which a scan finds nothing, gives a sample with no input."""
        if not isinstance(sample, Sample):
            raise InputError(f"sample {number}: expected a Sample, not {type(sample).__name__}.")
        name, item, reader = f"sample {sample.key or number}", sample.item, self.reader
        try:
            with ErrorContext(item, name):
                labels = self._labels(sample.identity, sample.group, sample.metadata)
                bare = PreparedSample(_key(sample.key), None, labels, 0, None)
                if (path := path_of(item)) is not None:
                    # It is hashed first, so that if it changes meanwhile the next sync reads it.
                    bare = bare._replace(
                        file_name=bare.key or clean_text(_file_name(path), "the name"),
                        content_hash=content_hash(item, self.memo),
                    )
            if bare.content_hash == known_hash:
                return [bare]
            found = (
                reader.regions(item, name) if self.is_scan else [reader.prepare(item, name, None)]
            )
        except InputError as error:
            return [_Failure(str(sample.key), str(error))]
        return [
            bare._replace(
                content_hash=bare.content_hash or digest(blob),
                input=blob,
                layout=reader.layout(prepared),
                origin=origin_of(item, prepared, reader, self.root),
            )
            for prepared, blob in zip(found, map(encode, found), strict=True)
        ] or [bare]

    def _labels(self, identity: Any, group: Any, metadata: Any = None) -> Labels:
        name = "" if self.is_scan else clean_text(identity, "the identity")
        sitting = None if group is None else clean_text(group, "the group")
        return Labels(name, sitting, metadata_json(metadata))


def _key(key: Any) -> str | None:
    return None if key is None else clean_text(key, "the key")
