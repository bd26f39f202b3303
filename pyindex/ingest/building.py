"""Building a new index in a scratch database, through the same plan as any other write."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from pyindex.configuration import Configuration
from pyindex.errors import InputError, StorageError
from pyindex.ingest.applying import apply_plan, read_existing, report_twins
from pyindex.ingest.plan import plan_write
from pyindex.ingest.reading import PreparedSample, SourceReader
from pyindex.ingest.tracking import TrackedCorpus, track
from pyindex.jobs import Job
from pyindex.models.refitting import fit_first
from pyindex.results import Changes
from pyindex.store import corpora, models, staging
from pyindex.store.database import Database
from pyindex.store.location import Location
from pyindex.store.samples import SampleRow
from pyindex.store.transaction import State, Transaction


def build(
    reader: SourceReader | None,
    destination: Location,
    config: Configuration,
    overwrite: bool,
    job: Job,
) -> None:
    """Build and publish an index. An interrupted build of the same corpus is resumed."""
    with staging.staged(destination, overwrite) as scratch:
        if not (reader and _resumes(scratch, reader, config)):
            staging.clear(scratch)
            scratch.initialise(State(config.to_json()))
        if reader:
            _fill(scratch, reader, job)
            fit_first(scratch, job)
        with scratch.writing() as txn:
            txn.state.ready = True


def _resumes(scratch: Database, reader: SourceReader, config: Configuration) -> bool:
    with suppress(StorageError), scratch.reading() as txn:
        places = [row.location for row in corpora.everything(txn)]
        same_corpus = reader.corpus is not None and places == [reader.corpus.location]
        begun = replace(Configuration.from_json(txn.state.options), layout=None)
        return same_corpus and begun.to_json() == config.to_json()
    return False


def _fill(scratch: Database, reader: SourceReader, job: Job) -> None:
    """Write the samples a batch at a time, so that memory is bounded and a crash loses little."""
    with scratch.reading() as txn:
        corpus = track(txn, reader.corpus) if reader.corpus else None
    for batch in reader.read(corpus.listed if corpus else {}, job):
        with scratch.writing() as txn:
            reader.changes.extend(_write(txn, reader, batch, corpus))
    with scratch.writing() as txn:
        if corpus:  # An interrupted run may have read files that are now gone or damaged.
            damaged = [row for path, row in corpus.listed.items() if path in reader.unreadable]
            _write(
                txn, reader, [], corpus, vanished=[*corpus.vanished(reader.unreadable), *damaged]
            )
        if not txn.state.sample_count:
            raise InputError(
                "source: it has no samples that can be read. `create` makes an empty index."
            )


def _write(
    txn: Transaction,
    reader: SourceReader,
    batch: Sequence[PreparedSample],
    corpus: TrackedCorpus | None,
    vanished: Sequence[SampleRow] = (),
) -> Changes:
    plan = plan_write(batch, read_existing(txn, batch, corpus, vanished), prune=True)
    report_twins(txn, plan, batch, refuse=False)
    apply_plan(txn, plan, batch, corpus, reader.layout)
    if txn.changed_samples:  # An interrupted run's model is then of another corpus.
        models.activate(txn, None)
    return plan.changes
