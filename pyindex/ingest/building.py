"""Building a new index in a scratch database, through the same plan as any other write."""

from contextlib import suppress
from dataclasses import replace

from pyindex.configuration import Configuration
from pyindex.errors import InputError, StorageError
from pyindex.ingest.applying import apply_plan
from pyindex.ingest.draft import BUILD
from pyindex.ingest.following import Planner, SourceWrite
from pyindex.ingest.plan import Plan
from pyindex.ingest.reading import SourceReader
from pyindex.jobs import Job
from pyindex.models.refitting import fit_first
from pyindex.store import corpora, models, staging
from pyindex.store.database import Database
from pyindex.store.location import Location
from pyindex.store.transaction import State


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

    def commit(planner: Planner) -> Plan:
        with scratch.writing() as txn:
            apply_plan(txn, plan := planner(txn), is_in_model=lambda _: False)
            if txn.changed_samples:  # An interrupted run's model is then of another corpus.
                models.activate(txn, None)
        return plan

    source = SourceWrite(scratch, reader, BUILD, job)
    source.finish(commit(source.write_batches(commit)))
    with scratch.reading() as txn:
        if not txn.state.sample_count:
            raise InputError(
                "source: it has no samples that can be read. `create` makes an empty index."
            )
