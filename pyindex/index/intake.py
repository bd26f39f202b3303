"""From a source of samples to checked labels and prepared inputs, a batch at a time."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from pyindex.errors import InputError
from pyindex.index.results import Changes
from pyindex.index.work import Work, batched
from pyindex.inputs.contents import content_hash
from pyindex.inputs.corpus import Corpus, list_corpus
from pyindex.inputs.reader import Reader, blaming
from pyindex.inputs.samples import Sample, clean_text, metadata_json, normalised, path_of
from pyindex.kinds import Kind
from pyindex.store.codec import digest, encode

Source: TypeAlias = str | os.PathLike[str] | Iterable[Sample]

_log = logging.getLogger("pyindex")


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


@dataclass
class Intake:
    kind: Kind
    samples: Iterable[Sample]
    corpus: Corpus | None
    skip_bad: bool
    changes: Changes = field(default_factory=Changes)
    unreadable: set[str] = field(default_factory=set)
    """The keys, or the folders above them, that were skipped."""

    @classmethod
    def of(cls, source: Source, kind: Kind, pattern: str | None, skip_bad: bool) -> "Intake":
        if not isinstance(source, str | os.PathLike):
            if not isinstance(source, Iterable):
                raise InputError("source: expected a folder, a manifest or an iterable of Samples.")
            return cls(kind, source, None, skip_bad)
        corpus = list_corpus(source, kind.reader, pattern)
        intake = cls(kind, corpus.samples, corpus, skip_bad, Changes(ignored=corpus.ignored))
        for key, problem in corpus.problems.items():
            intake._reject(key, problem)
        return intake

    def read(self, known: Mapping[str, int], work: Work) -> Iterator[list[Arrival]]:
        """`known` has the content hashes, by key, of files that need not be prepared again."""
        total = len(self.samples) if isinstance(self.samples, Sized) else None
        tasks = (
            [
                (number, sample, known.get(_key_of(sample)) if known else None)
                for number, sample in batch
            ]
            for batch in batched(enumerate(self.samples), self.kind.batch)
        )
        done = 0
        for outcomes in work.map(partial(_read_batch, self.kind.reader), tasks):
            for outcome in outcomes:
                if isinstance(outcome, _Failure):
                    self._reject(*outcome)
            done += len(outcomes)
            work.report("reading", done, total)
            yield [outcome for outcome in outcomes if isinstance(outcome, Arrival)]

    def _reject(self, key: str, problem: str) -> None:
        if not self.skip_bad:
            advice = " Mend it, or pass --skip-bad to go on without it." if self.corpus else ""
            raise InputError(problem + advice)
        _log.warning("Skipped %s", problem)
        self.changes.skipped.append(problem)
        self.unreadable.add(normalised(key))


class _Failure(NamedTuple):
    key: str
    problem: str


def _key_of(sample: Sample) -> str:
    return normalised(sample.key or "")


def _read_batch(
    reader: Reader, tasks: list[tuple[int, Any, int | None]]
) -> list[Arrival | _Failure]:
    outcomes: list[Arrival | _Failure] = []
    for number, sample, known in tasks:
        if not isinstance(sample, Sample):
            raise InputError(f"sample {number}: expected a Sample, not {type(sample).__name__}.")
        try:
            with blaming(sample.item, f"sample {sample.key or number}"):
                outcomes.append(_arrival(reader, sample, known))
        except InputError as error:
            outcomes.append(_Failure(str(sample.key), str(error)))
    return outcomes


def _arrival(reader: Reader, sample: Sample, known: int | None) -> Arrival:
    group = None if sample.group is None else clean_text(sample.group, "the group")
    labels = Labels(
        clean_text(sample.identity, "the identity"), group, metadata_json(sample.metadata)
    )
    key = None if sample.key is None else clean_text(sample.key, "the key")
    path = path_of(sample.item)
    if path is None:
        prepared = encode(reader.prepare(sample.item))
        return Arrival(key, None, labels, digest(prepared), prepared)
    # Hashed first: if the file changes in between, the next sync reads it again.
    content = content_hash(sample.item)
    name = key or clean_text("/".join(Path(path).absolute().parts[-2:]), "the file name")
    if content == known:
        return Arrival(key, name, labels, content, None)
    return Arrival(key, name, labels, content, encode(reader.prepare(sample.item)))
