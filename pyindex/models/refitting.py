"""Replacing the model while others read and write.

A refit takes a lease, writes the next model's rows in short transactions, catches up with the
samples that came meanwhile, and flips one pointer. A later refit takes the lease over, so one that
was killed holds nobody up.
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from pyindex.arrays import Floats, Ints, row_blocks
from pyindex.configuration import Configuration
from pyindex.errors import BusyError, NotFoundError
from pyindex.jobs import Job
from pyindex.models import calibrating, estimates, persistence
from pyindex.models.training import GalleryEmptiedError, SampleLabels, Trainer
from pyindex.models.version import ModelVersion, describe_stored
from pyindex.results import RefitPreview
from pyindex.store import models, samples, strangers
from pyindex.store.transaction import CommitId, State, Transaction, Transactions

Prepare: TypeAlias = Callable[[ModelVersion, CommitId], Callable[[Transaction], None]]
"""Readies the search for a model before it goes live. See `SnapshotLoader.prepare`."""

_log = logging.getLogger("pyindex")
# A refit is due when as many samples have changed as would grow the gallery by this factor. Less
# keeps the accuracy of `benchmarks.accuracy enrolment` nearer a build's, and refits more often.
GROWTH = 1.15
_LEASE_SECONDS = 60  # Automatic refits leave a lease this young to its holder.
_DELETED_AT_ONCE = 2000  # More rows in a transaction would hold other writers up for longer.


class LeaseLostError(BusyError):
    """A later refit, or the removal of every sample, has taken this refit's lease."""


def is_due(state: State) -> bool:
    changed = state.changes_since_fit > (1 - 1 / GROWTH) * state.sample_count
    return state.sample_count > 0 and (changed or state.refit_after is not None)


def is_automatic(state: State, any_size: bool) -> bool:
    config = Configuration.from_json(state.options)
    quick = config.kind_spec.quick_refit
    # Only a write of most of the gallery can outgrow a small model, so a refit is in proportion.
    is_outgrown = state.sample_count - state.changes_since_fit <= quick // 2
    is_urgent = any_size or state.model_holds_removed
    return config.auto_refit and (is_urgent or state.sample_count <= quick or is_outgrown)


def reminder(state: State) -> str:
    """Tell the user why a refit is due."""
    if state.refit_after:
        return (
            "A refit is due: the model was fitted to an identity that has since been removed or"
            " merged, and holds traces of it. Run `pyindex refit`."
        )
    return (
        f"A refit is due: {state.changes_since_fit} samples were added, moved or removed since the"
        " model was fitted. Run `pyindex refit`."
    )


def refit(
    store: Transactions, job: Job, changes: dict[str, object] | None, prepare: Prepare | None = None
) -> bool:
    """Fit a new model under the options with these `changes`, which are saved along with it.

    With `changes` of None the refit is automatic, and happens only if it is due. Its model is
    then dropped if it is clearly worse, unless the old one holds traces of a removed identity.
    Returns whether a model was fitted.
    """
    with store.writing() as txn:
        state = txn.state
        taken = state.lease_model_id and abs(time.time() - state.lease_time) < _LEASE_SECONDS
        if changes is None and (taken or not is_due(state)):
            return False
        config = Configuration.from_json(state.options).updated(changes or {})
        if not state.sample_count:
            state.options = config.to_json()
            return False
        model_id = _lease(state)
    try:
        is_guarded = changes is None and state.refit_after is None
        _Refit(store, config, job, model_id).run(changes or {}, prepare, is_guarded)
    except GalleryEmptiedError:
        raise _overtaken(txn) from None
    finally:
        _clear_up(store, model_id, erase=state.model_holds_removed)
    return True


def preview(store: Transactions, job: Job, changes: dict[str, object]) -> RefitPreview:
    with store.reading() as txn:
        if txn.state.model_id is None:
            raise NotFoundError(f"{txn.name}: it is empty, so there is nothing to fit.")
        current, rate = _current(txn), Configuration.from_json(txn.state.options).false_accept_rate
    return estimates.compare(current, trial(store, job, changes), rate)


def trial(store: Transactions, job: Job, changes: dict[str, object]) -> ModelVersion:
    """Fit a model as `refit` would, and store nothing."""
    with store.reading() as txn:
        config = Configuration.from_json(txn.state.options).updated(changes)
        everyone = SampleLabels.of(samples.labelling(txn))
    try:
        version = Trainer(samples.input_source(store), config, job).train(0, everyone)[0]
    except GalleryEmptiedError:
        raise _overtaken(txn) from None
    with store.reading() as txn:
        given = calibrating.measure(txn, version, strangers.inputs(txn), is_stored=False)
    return replace(version, given=given)


def _current(txn: Transaction) -> ModelVersion:
    return calibrating.load_calibrated(txn, txn.state.model_id or 0)


def fit_first(store: Transactions, job: Job) -> None:
    """Fit a build's model. After an interruption, this goes on from what had been saved."""
    with store.writing() as txn:
        model_id = txn.state.model_id or txn.state.lease_model_id or _lease(txn.state)
    _Refit(store, Configuration.from_json(txn.state.options), job, model_id).run({})
    _clear_up(store, model_id)


def describe_missing(store: Transactions, version: ModelVersion, job: Job, after: int = 0) -> int:
    """Describe the samples that have no descriptor under a model; return the last position."""
    with store.reading() as txn:
        size = Configuration.from_json(txn.state.options).kind_spec.batch
        total = txn.state.sample_count
        done = models.described_count(txn, version.id) if job.progress else 0
    batches: list[list[int]] = []

    def blobs() -> Iterator[list[bytes]]:
        nonlocal after
        while True:
            with store.reading() as txn:
                ids = models.undescribed_after(txn, version.id, after, size)
                stored = samples.prepared_inputs(txn, ids.values())
            if not ids:
                return
            after = max(ids)
            if stored:
                batches.append(list(stored))
                yield list(stored.values())

    for descriptors in job.map(partial(describe_stored, version.features), blobs()):
        _write(store, version, batches.pop(0), descriptors)
        done += len(descriptors[0])
        job.report("indexing", min(done, total), total)
    return after


class _Refit:
    def __init__(self, store: Transactions, config: Configuration, job: Job, model_id: int) -> None:
        self._store, self._config, self._job, self._model_id = store, config, job, model_id

    def run(
        self, changes: dict[str, object], prepare: Prepare | None = None, is_guarded: bool = False
    ) -> None:
        store = self._store
        with _leased(store, self._model_id, write=False) as txn:
            start, saved = txn.state, models.exists(txn, self._model_id)
            source = (
                persistence.load(txn, self._model_id)
                if saved
                else SampleLabels.of(samples.labelling(txn))
            )
        if isinstance(source, SampleLabels):
            trainer = Trainer(samples.input_source(store), self._config, self._job)
            version, ids, descriptors = trainer.train(self._model_id, source)
            if is_guarded and self._is_refused(version, start):
                return None
            self._save(version, ids, descriptors, len(source.ids))
            del descriptors
        else:
            version = source
        last = describe_missing(store, version, self._job)
        while True:
            with _leased(store, version.id, write=False) as txn:
                since, given = txn.state.commit_id, strangers.inputs(txn)
            last = describe_missing(store, version, self._job, last)
            with _leased(store, version.id, write=False) as txn:
                measured = calibrating.measure(txn, version, given)
            finish = prepare and prepare(version, since)
            with _leased(store, version.id) as txn:
                if strangers.inputs(txn) == given:
                    describe_missing(txn, version, Job(), last)
                    persistence.save_given(txn, version.id, measured)
                    _go_live(txn, version.id, start, changes)
                    return finish(txn) if finish else None

    def _is_refused(self, version: ModelVersion, start: State) -> bool:
        """A refusal is recorded for `info`, and the next try waits for as many changes again."""
        with _leased(self._store, version.id, write=False) as txn:
            found = estimates.compare(_current(txn), version, self._config.false_accept_rate)
        if not found.is_worse:
            return False
        note = (
            f"An automatic refit was not used: its held-out rank-1 was"
            f" {found.proposed.accuracy:.0%}, against {found.current.accuracy:.0%}. Look for wrong"
            " labels with `pyindex evaluate`, or run `pyindex refit` to use it anyway."
        )
        with _leased(self._store, version.id) as txn:
            persistence.save_refusal(txn, txn.state.model_id or 0, note)
            txn.state.changes_since_fit -= start.changes_since_fit
        _log.warning("%s: %s", txn.name, note)
        return True

    def _save(
        self, version: ModelVersion, ids: Ints, descriptors: Sequence[Floats], total: int
    ) -> None:
        """Save a new model, and the descriptors of the samples that it was fitted to."""
        with _leased(self._store, version.id) as txn:
            persistence.save(txn, version)
        done, size = 0, self._config.kind_spec.batch
        for rows in row_blocks(np.argsort(ids), size):
            _write(self._store, version, ids[rows].tolist(), [whole[rows] for whole in descriptors])
            self._job.report("indexing", done := done + len(rows), total)


def _go_live(txn: Transaction, model_id: int, start: State, changes: dict[str, object]) -> None:
    """Put a model in force that was fitted to the samples as they were at `start`."""
    state = txn.state
    models.activate(txn, model_id)
    state.options = Configuration.from_json(state.options).updated(changes).to_json()
    state.changes_since_fit -= start.changes_since_fit
    if state.refit_after == start.refit_after:
        state.refit_after, state.model_holds_removed = None, False


def _lease(state: State) -> int:
    model_id = state.lease_model_id = state.next_model_id
    state.next_model_id, state.lease_time = model_id + 1, time.time()
    return model_id


@contextmanager
def _leased(store: Transactions, model_id: int, write: bool = True) -> Iterator[Transaction]:
    with store.writing() if write else store.reading() as txn:
        if model_id not in (txn.state.lease_model_id, txn.state.model_id):
            raise _overtaken(txn)
        if write and model_id == txn.state.lease_model_id:
            txn.state.lease_time = time.time()
        yield txn


def _overtaken(txn: Transaction) -> LeaseLostError:
    return LeaseLostError(
        f"{txn.name}: another refit or a removal overtook this one, which stopped."
    )


def _write(
    store: Transactions, version: ModelVersion, ids: list[int], values: Sequence[Floats]
) -> None:
    embedded = dict(zip(ids, version.encode(values), strict=True))
    with _leased(store, version.id) as txn:
        wanted = models.undescribed_among(txn, version.id, ids)
        models.insert_descriptors(txn, version.id, {id_: embedded[id_] for id_ in wanted})


def _clear_up(store: Transactions, model_id: int, erase: bool = False) -> None:
    """Give up the lease if it is still held, and delete every model that nobody uses.

    With `erase` they held traces of a removed person, and the file must be scrubbed.
    """
    after: int | None = 0
    while after is not None:
        with store.writing() as txn:
            if txn.state.lease_model_id == model_id:
                txn.state.lease_model_id = None
            after = models.drop_unused(txn, after, _DELETED_AT_ONCE)
            if erase:
                txn.require_erasure()
