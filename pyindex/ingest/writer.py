"""The one way to change an index's samples is `Writer.commit`. `Writer.maintain` follows it."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from pyindex.arrays import ArrayDict
from pyindex.configuration import Configuration
from pyindex.errors import PyIndexError, StorageError
from pyindex.ingest.applying import apply_plan
from pyindex.ingest.draft import Rules
from pyindex.ingest.embedding import Embedded, entering_inputs
from pyindex.ingest.following import BeforeRemoving, Planner, SourceWrite
from pyindex.ingest.plan import Plan
from pyindex.ingest.reading import SourceReader
from pyindex.jobs import Job
from pyindex.models import calibrating, refitting
from pyindex.search.erasing import erase_local_copies
from pyindex.search.snapshots import SnapshotLoader
from pyindex.store import erasure, models, samples, strangers
from pyindex.store.database import Database
from pyindex.store.transaction import State, Transaction

_log = logging.getLogger("pyindex")


class Writer:
    def __init__(self, database: Database, snapshots: SnapshotLoader, defers_upkeep: bool) -> None:
        self.database, self._snapshots, self._defers_upkeep = database, snapshots, defers_upkeep
        self._reminded: int | None = None  # The last model that was said to be due for a refit.

    def commit(
        self,
        planner: Planner,
        job: Job | None = None,
        approve: Callable[[list[str]], None] | None = None,
    ) -> Plan:
        """Plan a write and embed its samples with no lock held, and then apply it under the lock.

        If another writer came first, the plan is made again under the lock. `approve` is given
        the keys that the plan removes, and can raise to stop it.
        """
        while True:
            with self.database.planning() as txn:
                plan, state = planner(txn), txn.state
                inputs = entering_inputs(txn, plan)
                version = self._snapshots.model(txn) if inputs else None
            approved = set(plan.changes.removed)
            if approve:
                approve(plan.changes.removed)
            if not plan:
                return plan
            embedded = Embedded.of(inputs, version, state, job or Job())
            with self.transaction() as txn:
                if txn.state.commit_id != state.commit_id:
                    plan = planner(txn)
                    inputs = entering_inputs(txn, plan)
                    is_approved = not approve or approved.issuperset(plan.changes.removed)
                    if not (is_approved and embedded.serves(txn, inputs, self._snapshots.model)):
                        continue
                apply_plan(txn, plan, partial(self._is_in_model, txn))
                embedded.store(txn, inputs)
            return plan

    def write(
        self,
        reader: SourceReader,
        rules: Rules,
        job: Job,
        *,
        prune: bool = False,
        dry_run: bool = False,
        before_removing: BeforeRemoving | None = None,
    ) -> Plan:
        """Write a source's files. The result is the last plan, with the whole call's changes."""
        source = SourceWrite(self.database, reader, rules, job)
        last = source.write_batches(self.commit, prune)
        if dry_run:
            with self.database.planning() as txn:
                return source.finish(last(txn))

        def approve(keys: list[str]) -> None:
            if before_removing:
                before_removing(keys, source.sample_count)

        return source.finish(self.commit(last, job, approve))

    def _is_in_model(self, txn: Transaction, identity_id: int) -> bool:
        with suppress(StorageError):  # A damaged model must not stop a removal.
            version = self._snapshots.model(txn)
            is_refitting = txn.state.lease_model_id is not None
            return is_refitting or bool(version and version.was_fitted_to(identity_id))
        return True

    def refit(self, job: Job, changes: dict[str, object]) -> None:
        refitting.refit(self.database, job, changes, self._snapshots.prepare)
        self.database.empty_wal()
        self.maintain()

    def calibrate(self, prepared: Sequence[ArrayDict]) -> None:
        inputs = calibrating.encode_strangers(prepared)
        while True:  # They are scored with no lock held, so a refit may come in between.
            with self.database.reading() as txn:
                model_id = txn.state.model_id
                calibration = calibrating.measure_under_current_model(txn, inputs)
            with self.transaction() as txn:
                if txn.state.model_id == model_id:
                    return calibrating.save(txn, inputs, calibration)

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Open a write transaction, and call `maintain` once it has committed."""
        with self.database.writing() as txn:
            yield txn
            if txn.state.model_id and not txn.state.sample_count:
                _drop_model(txn)
        if txn.removed_something:
            with self.database.reading() as after:
                erase_local_copies(self.database.location, after)
        self.maintain(txn.state, txn.removed_something)

    def maintain(self, state: State | None = None, removed: bool = False) -> None:
        """Refit the model, tune the search and erase removed data, as far as each is due.

        The write before it has committed, so a failure here is only a warning.
        """
        state = state or self._state()
        try:
            if not self._defers_upkeep:
                state = self.upkeep(state, any_size=False)
        except PyIndexError as error:
            _log.warning("The change is saved, but updating the model after it failed: %s", error)
        erasure.erase(self.database, state, removed)

    def upkeep(self, state: State | None = None, any_size: bool = True) -> State:
        state = state or self._state()
        while refitting.is_due(state) and refitting.is_automatic(state, any_size):
            refitted = False
            with suppress(refitting.LeaseLostError):
                refitted = refitting.refit(self.database, Job(), None, self._snapshots.prepare)
            state = self._state()
            if not (refitted and state.refit_after):  # A removal during a refit calls for another.
                break
        else:
            self._remind(state)
        self._snapshots.tune_if_due(state)
        return state

    def _remind(self, state: State) -> None:
        is_wanted = refitting.is_due(state) and Configuration.from_json(state.options).auto_refit
        if is_wanted and self._reminded != state.model_id:
            self._reminded = state.model_id
            _log.warning("%s: %s", self.database.name, refitting.reminder(state))

    def _state(self) -> State:
        with self.database.reading() as txn:
            return txn.state


def _drop_model(txn: Transaction) -> None:
    """An emptied index forgets its model, and the shape of its samples unless others have it."""
    models.activate(txn, None)
    models.drop_unused(txn, after=0, limit=1)
    txn.state.changes_since_fit = 0
    txn.state.refit_after, txn.state.model_holds_removed = None, False
    if not strangers.exist(txn) and not samples.unlabelled_count(txn):
        config = Configuration.from_json(txn.state.options)
        txn.state.options = replace(config, layout=None).to_json()
