"""Making a new index."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from pyindex.errors import InputError, StorageError
from pyindex.index import loading
from pyindex.index.enrolment import Enrolment, Shipment
from pyindex.index.intake import Intake
from pyindex.index.options import Options
from pyindex.index.refitting import fit_first
from pyindex.index.results import Changes
from pyindex.index.work import Work
from pyindex.store import models, samples, staging
from pyindex.store.database import Database
from pyindex.store.location import Location
from pyindex.store.samples import SampleRow
from pyindex.store.transaction import State, Transaction

_RARER = 20


def build(
    intake: Intake | None, destination: Location, options: Options, overwrite: bool, work: Work
) -> None:
    """An interrupted build of a corpus goes on from the files that it had read and indexed."""
    with staging.staged(destination, overwrite) as scratch, _rare_full_collections():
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
        places = list(samples.corpus_ids(txn))
        same_corpus = intake.corpus is not None and places == [intake.corpus.location]
        begun = replace(Options.from_json(txn.state.options), layout=None)
        return same_corpus and begun.to_json() == options.to_json()
    return False


def _fill(scratch: Database, intake: Intake, work: Work) -> None:
    with scratch.writing() as txn:
        listed = loading.listed_samples(txn, intake.corpus)
        corpus_id = loading.register(txn, intake.corpus)
    for arrivals in intake.read(loading.known_contents(listed), work):
        with _enrolling(scratch, intake.changes, corpus_id, listed) as (txn, enrolment):
            loading.record_layout(txn, intake.layout)
            enrolment.write(Shipment(arrivals), None)
    with _enrolling(scratch, Changes(), corpus_id, listed) as (txn, enrolment):
        unread = [row for path, row in listed.items() if path in intake.unreadable]
        enrolment.remove([*loading.vanished(intake, listed), *unread])
        if not txn.state.sample_count:
            raise InputError(
                "source: it has no samples that can be read. `create` makes an empty index."
            )


@contextmanager
def _enrolling(
    scratch: Database, changes: Changes, corpus_id: int | None, listed: dict[str, SampleRow]
) -> Iterator[tuple[Transaction, Enrolment]]:
    with scratch.writing() as txn:
        enrolment = Enrolment(txn, changes, corpus_id, listed)
        yield txn, enrolment
        enrolment.finish()
        if txn.changed_samples:  # An interrupted run's model is then of another corpus.
            models.activate(txn, None)


@contextmanager
def _rare_full_collections() -> Iterator[None]:
    """Each batch's rows live just long enough to set one off, at an eighth of a build's time."""
    young, middle, full = gc.get_threshold()
    gc.set_threshold(young, middle, full * _RARER)
    try:
        yield
    finally:  # Read again, so that builds on several threads may end in any order.
        young, middle, full = gc.get_threshold()
        gc.set_threshold(young, middle, full // _RARER)
