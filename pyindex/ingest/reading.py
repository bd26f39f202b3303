"""Reading a source into checked labels and encoded inputs, a batch at a time.

Nothing here touches the database, so the batches can be read on any executor.
"""

import json
import logging
import os
from collections.abc import Collection, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from pyindex.arrays import ArrayDict, ArrayRows
from pyindex.configuration import Configuration
from pyindex.errors import InputError
from pyindex.jobs import Job, numbered_batches
from pyindex.kinds import KindSpec
from pyindex.readers import likeness
from pyindex.readers.memo import FileMemo
from pyindex.readers.reader import Columns, ErrorContext, Layout, Reader, place_of
from pyindex.readers.samples import (
    Sample,
    Samples,
    clean_text,
    metadata_json,
    normalised,
    path_of,
    several,
    uncropped,
)
from pyindex.results import Changes
from pyindex.sources.contents import content_hash, stamp_of
from pyindex.sources.corpus import Corpus, list_corpus, list_unlabelled
from pyindex.store.codec import digest, encode, encode_rows, row_digest
from pyindex.store.links import Listing

Source: TypeAlias = str | os.PathLike[str] | Iterable[Sample]

_log = logging.getLogger("pyindex")
_SURVEYED = 8  # How many of its first source's files settle an index's channels.


class Labels(NamedTuple):
    identity: str
    group: str | None
    metadata: str | None


class Region(NamedTuple):
    """A file's whole picture, or a part of it that is a sample of its own, such as a face."""

    input: bytes
    digest: int
    sketch: bytes | None = None
    box: str | None = None
    time: int | None = None
    is_part: bool = False

    @classmethod
    def of(cls, prepared: ArrayDict, crop: Sequence[float] | None = None) -> "Region":
        blob, (box, seconds) = encode(prepared), place_of(prepared)
        edges = box or (None if crop is None else np.rint(crop).astype(int).tolist())
        sketch = likeness.sketch_of(prepared)
        # A network's outputs differ in their last digits between machines, and pixels do not.
        planes = [prepared[name].tobytes() for name in ("luma", "chroma") if name in prepared]
        return cls(
            input=blob,
            digest=digest(b"".join(planes), prepared["luma"].shape[-1]) if planes else digest(blob),
            sketch=None if sketch is None else sketch.tobytes(),
            box=json.dumps(edges) if edges else None,
            time=None if seconds is None else round(1000 * seconds),
            is_part=box is not None,
        )


class File(NamedTuple):
    """One item of a source: a file, or else data in memory, which has no `name`."""

    key: str | None
    """The key that the caller gave it, or its path in its corpus."""
    labels: Labels
    content_hash: int
    regions: Sequence[Region] | None
    """None if it was only hashed."""
    layout: Layout | None = None
    name: str | None = None
    """Its key, or else the last two parts of its path."""
    source: str | None = None
    taken: str | None = None
    stamp: int = 0
    size: int = 0
    path_hash: int = 0
    listing: str | None = None
    copy_of: int | None = None
    """The hash of a path at which its corpus had the same content."""

    def wanted_key(self, number: int) -> str:
        return self.key or self.name or f"sample-{number}"


label_digest = lru_cache(1024)(row_digest)


def path_hash(key: str | None) -> int:
    """Two names that differ only in their Unicode form are two files, so this is of the raw one."""
    return row_digest(key)


class _Failure(NamedTuple):
    key: str
    problem: str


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
        source: Source | Iterable[Any],
        config: Configuration,
        pattern: str | None = None,
        skip_bad: bool = False,
        is_scan: bool = False,
    ) -> Self:
        kind = config.kind_spec
        new = partial(cls, kind, config.layout, columns=config.columns, is_scan=is_scan)
        if not isinstance(source, str | os.PathLike):
            if not isinstance(source, Iterable):
                raise InputError("source: expected a folder, a manifest or an iterable of Samples.")
            samples: Any = _unnamed(source) if is_scan else source
            return new(samples, skip_bad)
        if is_scan:
            corpus = list_unlabelled(source, kind.reader)
        else:
            corpus = list_corpus(source, kind.reader, pattern)
        corpus.samples[:] = [row for s in corpus.samples for row in unstacked(s, kind.reader)]
        changes = Changes(ignored=corpus.ignored)
        reader = new(corpus.samples, skip_bad, corpus, changes, root=str(Path(source)))
        for key, problem in corpus.problems.items():
            reader.reject(key, problem)
        return reader

    def read(
        self, samples: Iterable[Sample], job: Job, decode: bool = True
    ) -> Iterator[list[File]]:
        """Yield some of the source's samples in batches. Without `decode` they are only hashed."""
        total, done = len(samples) if isinstance(samples, Sized) else None, 0

        def is_heavy(batch: tuple[int, Sequence[Sample]]) -> bool:
            return self.kind.reader.gains_from_threads(getattr(batch[1][0], "item", None))

        batches = numbered_batches(samples, self.kind.batch)
        if (first := next(batches, None)) is None:
            return
        read = _BatchReader(self._reader(first[1]), FileMemo(), self.root, self.is_scan, decode)
        for items in job.map_reading(read, chain([first], batches), is_heavy):
            admitted = [item for n, item in enumerate(items, done) if self._admits(item, n)]
            done += len(items)
            job.report("reading" if decode else "comparing", done, total)
            yield [outcome for outcome in admitted if isinstance(outcome, File)]

    def decoded(self, files: Collection[File]) -> list[File]:
        """Read again, in full, files of the corpus that were only hashed."""
        paths = {file.path_hash for file in files}
        samples = [sample for sample in self.samples if path_hash(sample.key) in paths]
        return list(chain.from_iterable(self.read(samples, Job())))

    def in_order(self, files: Iterable[File]) -> list[File]:
        listed = self.corpus.samples if self.corpus else ()
        positions = {path_hash(sample.key): number for number, sample in enumerate(listed)}
        return sorted(files, key=lambda file: positions.get(file.path_hash, 0))

    def _reader(self, first_batch: Sequence[Sample]) -> Reader:
        """Return the reader for this call. An empty index gets its layout from a few samples."""
        reader = self.kind.reader.following(self.layout, self.columns)
        if reader.survey and self.layout is None:
            samples = self.samples if isinstance(self.samples, Sequence) else first_batch
            spread = [samples[i] for i in range(0, len(samples), -(-len(samples) // _SURVEYED))]
            self.layout = reader.survey(reader.convert, [getattr(s, "item", None) for s in spread])
        return reader

    def _admits(self, outcome: File | _Failure, number: int) -> bool:
        if isinstance(outcome, _Failure):
            self.reject(*outcome)
            return False
        if outcome.layout and outcome.layout != self.layout:
            try:
                self.layout = (self.layout or outcome.layout).joined(outcome.layout)
            except InputError as error:
                name = outcome.key or outcome.name or number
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


def _source(path: str, root: str | None) -> str:
    """A path is kept relative to its corpus, so that it follows when that moves."""
    if root and path.startswith(root + os.sep):
        return path[len(root) + 1 :]
    return os.path.relpath(path, root) if root else os.path.abspath(path)  # noqa: PTH100


def _unnamed(items: Iterable[Any]) -> Iterable[Sample]:
    """Wrap the items of a scan, which may be bare, as samples."""
    if isinstance(items, np.ndarray | Samples):
        return items if isinstance(items, Samples) else Samples(items, np.zeros(len(items), int))
    samples = (x if isinstance(x, Sample) else Sample(x, "") for x in several(items, "source"))
    return list(samples) if isinstance(items, Sized) else samples


@dataclass(frozen=True)
class _BatchReader:
    """Reads a batch, given with its first sample's position. It is sent to executors."""

    reader: Reader
    memo: FileMemo
    root: str | None
    is_scan: bool
    decodes: bool

    def __call__(self, batch: tuple[int, Sequence[Sample]]) -> Sequence[File | _Failure]:
        first, samples = batch
        if isinstance(samples, Samples) and (files := self._read_columns(samples)):
            return files
        return [self._read_one(number, sample) for number, sample in enumerate(samples, first)]

    def _read_columns(self, table: Samples) -> list[File] | None:
        """Read whole arrays at once. On any error return None, so that `_read_one` names it."""
        rows = self.reader.prepare_rows(table.items, None)
        if not isinstance(rows, ArrayRows):
            return None
        layout, labels = self.reader.layout(rows[0]), cache(self._labels)
        regions = [Region(blob, digest(blob)) for blob in encode_rows(rows)]
        try:
            return [
                File(_key(key), labels(name, group), region.digest, (region,), layout)
                for region, (name, key, group) in zip(regions, table.columns(), strict=True)
            ]
        except (InputError, TypeError):
            return None

    def _read_one(self, number: int, sample: Any) -> File | _Failure:
        if not isinstance(sample, Sample):
            raise InputError(f"sample {number}: expected a Sample, not {type(sample).__name__}.")
        name, item, reader = f"sample {sample.key or number}", sample.item, self.reader
        try:
            with ErrorContext(item, name):
                file = self._hashed(sample)
            if not self.decodes:
                return file
            found = (
                reader.regions(item, name) if self.is_scan else [reader.prepare(item, name, None)]
            )
        except InputError as error:
            return _Failure(str(sample.key), str(error))
        regions = [Region.of(prepared, uncropped(item)[1]) for prepared in found]
        taken = reader.capture_time(item) if reader.capture_time and found else None
        return file._replace(
            content_hash=file.content_hash or digest(regions[0].input if regions else b""),
            regions=regions,
            layout=reader.layout(found[0]) if found else None,
            taken=taken.isoformat() if taken else None,
        )

    def _hashed(self, sample: Sample) -> File:
        """A file is stamped and hashed first, so that if it changes meanwhile it is read again."""
        key, labels = _key(sample.key), self._labels(sample.identity, sample.group, sample.metadata)
        if (path := path_of(sample.item)) is None:
            return File(key, labels, 0, None)
        stamp, size = stamp_of(path)
        digests = () if self.is_scan else map(label_digest, labels)
        return File(
            key=key,
            labels=labels,
            content_hash=content_hash(sample.item, self.memo),
            regions=None,
            name=key or clean_text(_file_name(path), "the name"),
            source=json.dumps(_source(path, self.root)),
            stamp=stamp,
            size=size,
            path_hash=path_hash(sample.key) if self.root else 0,
            listing=json.dumps(Listing(key or "", *digests)) if self.root else None,
        )

    def _labels(self, identity: Any, group: Any, metadata: Any = None) -> Labels:
        name = "" if self.is_scan else clean_text(identity, "the identity")
        sitting = None if group is None else clean_text(group, "the group")
        return Labels(name, sitting, metadata_json(metadata))


def _key(key: Any) -> str | None:
    return None if key is None else clean_text(key, "the key")
