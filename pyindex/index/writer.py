"""What every write to an index must also do: keep its model, its cache and its file in order."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from pyindex.errors import PyIndexError
from pyindex.index import loading, refitting, summary
from pyindex.index.enrolment import Shipment
from pyindex.index.intake import Intake
from pyindex.index.options import Options
from pyindex.index.replica import Replica, discard_cache
from pyindex.index.work import Work
from pyindex.store import erasure, models
from pyindex.store.database import Database
from pyindex.store.transaction import State, Transaction

_log = logging.getLogger("pyindex")


class _DryRunError(Exception):
    """Rolls a transaction back."""


class Writer:
    def __init__(self, database: Database, replica: Replica) -> None:
        self._database, self._replica = database, replica
        self._reminded: int | None = None  # The last model that was said to be due for a refit.

    @contextmanager
    def transaction(self, work: Work | None = None) -> Iterator[Transaction]:
        """It leaves a model just when there are samples, and no removed bytes."""
        with self._database.writing() as txn:
            yield txn
            state = txn.state
            if state.sample_count and state.model_id is None:
                refitting.refit(txn, work or Work(), changes={})
            elif state.model_id and not state.sample_count:
                models.activate(txn, None)
                models.drop_unused(txn, after=0, limit=1)
                state.changes_since_fit = 0
                state.options = replace(Options.from_json(state.options), layout=None).to_json()
            if txn.removed_something:  # Before the commit too, in case nothing runs after it.
                discard_cache(self._database.location)
        if txn.removed_something:
            discard_cache(self._database.location)
        erasure.erase(self._database, state, txn.removed_something)

    def load(
        self, intake: Intake, work: Work, prune: bool = False, dry_run: bool = False
    ) -> list[str]:
        """Read and embed a source with no lock held, then write it in one transaction."""
        with self._database.reading() as txn:
            fitted = None if dry_run else self._replica.model(txn)
            known = loading.known_contents(loading.listed_samples(txn, intake.corpus))
        shipments = [Shipment.of(arrivals, fitted) for arrivals in intake.read(known, work)]
        keys: list[str] = []
        with suppress(_DryRunError), self.transaction(work) as txn:
            fitted = None if dry_run else self._replica.model(txn)
            keys = loading.write_all(txn, intake, shipments, fitted, prune)
            if dry_run:
                raise _DryRunError
        if not dry_run:
            self.refit_if_due(txn.state)
        return keys

    def refit_if_due(self, state: State) -> None:
        """The write before it is committed, so a failure here must not look like its failure."""
        if not refitting.is_due(state):
            return
        if refitting.refits_itself(state):
            try:
                with suppress(refitting.LeaseLostError):
                    refitting.refit(self._database, Work())
            except PyIndexError as error:
                _log.warning("The change is saved, but the refit after it failed: %s", error)
        elif Options.from_json(state.options).auto_refit and self._reminded != state.model_id:
            self._reminded = state.model_id
            _log.warning("%s: %s", self._database.name, summary.refit_note(state))
