"""Making a new index."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from pyindex.errors import InputError, StorageError
from pyindex.index.applying import apply_plan, read_existing, record_layout, report_twins
from pyindex.index.arrivals import Arrival
from pyindex.index.intake import Intake
from pyindex.index.options import Options
from pyindex.index.plan import plan_write
from pyindex.index.refitting import fit_first
from pyindex.index.results import Changes
from pyindex.index.tracking import TrackedCorpus, track
from pyindex.index.work import Work
from pyindex.store import corpora, models, staging
from pyindex.store.database import Database
from pyindex.store.location import Location
from pyindex.store.samples import SampleRow
from pyindex.store.transaction import State, Transaction


def build(
    intake: Intake | None, destination: Location, options: Options, overwrite: bool, work: Work
) -> None:
    """An interrupted build of a corpus goes on from the files that it had read and indexed."""
    with staging.staged(destination, overwrite) as scratch:
        if not (intake and _resumes(scratch, intake, options)):
            staging.clear(scratch)
            scratch.initialise(State(options.to_json()))
        if intake:
            _fill(scratch, intake, work)
            fit_first(scratch, work)
        with scratch.writing() as txn:
            txn.state.ready = True


def _resumes(scratch: Database, intake: Intake, options: Options) -> bool:
    with suppress(StorageError), scratch.reading() as txn:
        places = [row.location for row in corpora.everything(txn)]
        same_corpus = intake.corpus is not None and places == [intake.corpus.location]
        begun = replace(Options.from_json(txn.state.options), layout=None)
        return same_corpus and begun.to_json() == options.to_json()
    return False


def _fill(scratch: Database, intake: Intake, work: Work) -> None:
    """Write the samples a batch at a time, so that memory is bounded and a crash loses little."""
    with scratch.reading() as txn:
        corpus = track(txn, intake.corpus) if intake.corpus else None
    for batch in intake.read(corpus.listed if corpus else {}, work):
        with scratch.writing() as txn:
            record_layout(txn, intake.layout)
            intake.changes.extend(_write(txn, batch, corpus))
    with scratch.writing() as txn:
        if corpus:  # An interrupted run may have read files that are now gone or damaged.
            damaged = [row for path, row in corpus.listed.items() if path in intake.unreadable]
            _write(txn, [], corpus, vanished=[*corpus.vanished(intake.unreadable), *damaged])
        if not txn.state.sample_count:
            raise InputError(
                "source: it has no samples that can be read. `create` makes an empty index."
            )


def _write(
    txn: Transaction,
    batch: Sequence[Arrival],
    corpus: TrackedCorpus | None,
    vanished: Sequence[SampleRow] = (),
) -> Changes:
    plan = plan_write(batch, read_existing(txn, batch, corpus, vanished), prune=True)
    report_twins(txn, plan, batch, refuse=False)
    apply_plan(txn, plan, batch, corpus)
    if txn.changed_samples:  # An interrupted run's model is then of another corpus.
        models.activate(txn, None)
    return plan.changes
