"""Making a new index."""

from contextlib import suppress
from dataclasses import replace

from pyindex.errors import InputError, StorageError
from pyindex.index import loading
from pyindex.index.enrolment import Enrolment, Shipment
from pyindex.index.intake import Intake
from pyindex.index.options import Options
from pyindex.index.refitting import refit
from pyindex.index.results import Changes
from pyindex.index.work import Work
from pyindex.store import samples, staging
from pyindex.store.database import Database
from pyindex.store.location import Location
from pyindex.store.transaction import State


def build(
    intake: Intake | None, destination: Location, options: Options, overwrite: bool, work: Work
) -> None:
    """An interrupted build of a corpus goes on from the files that it had read."""
    with staging.staged(destination, overwrite) as scratch:
        if not (intake and _resumes(scratch, intake, options)):
            staging.clear(scratch)
            scratch.initialise(State(options.to_json()))
        if intake:
            _fill(scratch, intake, work)
            refit(scratch, work, changes={})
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
        with scratch.writing() as txn:
            enrolment = Enrolment(txn, intake.changes, corpus_id, listed)
            loading.record_layout(txn, intake.layout)
            enrolment.write(Shipment(arrivals), None)
            enrolment.finish()
    with scratch.writing() as txn:
        enrolment = Enrolment(txn, Changes())
        unread = [row for path, row in listed.items() if path in intake.unreadable]
        enrolment.remove([*loading.vanished(intake, listed), *unread])
        enrolment.finish()
        if not txn.state.sample_count:
            raise InputError(
                "source: it has no samples that can be read. `create` makes an empty index."
            )
