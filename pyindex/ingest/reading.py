"""From a source of samples to checked labels and prepared inputs, a batch at a time."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from functools import partial
from itertools import starmap
from typing import TypeAlias

from pyindex.configuration import Configuration
from pyindex.errors import InputError
from pyindex.ingest.prepared import Failure, PreparedSample, Task
from pyindex.jobs import Job, numbered_batches
from pyindex.kinds import KindSpec
from pyindex.readers.reader import Layout
from pyindex.readers.samples import Sample, normalised
from pyindex.results import Changes
from pyindex.sources.corpus import Corpus, list_corpus
from pyindex.store.samples import SampleRow

Source: TypeAlias = str | os.PathLike[str] | Iterable[Sample]

_log = logging.getLogger("pyindex")


@dataclass
class SourceReader:
    kind: KindSpec
    layout: Layout | None
    samples: Iterable[Sample]
    skip_bad: bool
    corpus: Corpus | None = None
    changes: Changes = field(default_factory=Changes)
    unreadable: set[str] = field(default_factory=set)
    """The keys, or the folders above them, that were skipped."""

    @classmethod
    def of(
        cls,
        source: Source,
        options: Configuration,
        pattern: str | None = None,
        skip_bad: bool = False,
    ) -> "SourceReader":
        kind = options.kind_spec
        if not isinstance(source, str | os.PathLike):
            if not isinstance(source, Iterable):
                raise InputError("source: expected a folder, a manifest or an iterable of Samples.")
            return cls(kind, options.layout, source, skip_bad)
        corpus = list_corpus(source, kind.reader, pattern)
        changes = Changes(ignored=corpus.ignored)
        source_reader = cls(kind, options.layout, corpus.samples, skip_bad, corpus, changes)
        for key, problem in corpus.problems.items():
            source_reader._reject(key, problem)
        return source_reader

    def read(self, listed: Mapping[str, SampleRow], job: Job) -> Iterator[list[PreparedSample]]:
        """`listed` has the corpus's samples by path. Unchanged files are not prepared again."""
        known = {path: row.content_hash for path, row in listed.items()}
        total = len(self.samples) if isinstance(self.samples, Sized) else None

        def task(first: int, batch: Sequence[Sample]) -> Task:
            hashes = [known.get(normalised(s.key or "")) for s in batch] if known else []
            return Task(first, batch, hashes or [None] * len(batch))

        done = 0
        tasks = starmap(task, numbered_batches(self.samples, self.kind.batch))
        for outcomes in job.map_if_slow(partial(Task.read, reader=self.kind.reader), tasks):
            admitted = [o for number, o in enumerate(outcomes, done) if self._admits(o, number)]
            done += len(outcomes)
            job.report("reading", done, total)
            yield [outcome for outcome in admitted if isinstance(outcome, PreparedSample)]

    def _admits(self, outcome: PreparedSample | Failure, number: int) -> bool:
        if isinstance(outcome, Failure):
            self._reject(*outcome)
            return False
        if outcome.layout and outcome.layout != self.layout:
            try:
                self.layout = (self.layout or outcome.layout).joined(outcome.layout)
            except InputError as error:
                name = outcome.key or outcome.file_name or number
                self._reject(str(outcome.key), f"sample {name}: {error}")
                return False
        return True

    def _reject(self, key: str, problem: str) -> None:
        if not self.skip_bad:
            advice = " With --skip-bad, the work goes on without it." if self.corpus else ""
            raise InputError(problem + advice)
        _log.warning("Skipped %s", problem)
        self.changes.skipped.append(problem)
        self.unreadable.add(normalised(key))
