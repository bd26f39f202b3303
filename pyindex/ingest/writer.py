"""The write path. `Writer._write` calls its stages in order, and `Writer.maintain` follows it."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from pyindex.arrays import ArrayDict
from pyindex.configuration import Configuration
from pyindex.errors import InputError, PyIndexError
from pyindex.ingest import editing
from pyindex.ingest.applying import apply_plan, read_existing, report_twins
from pyindex.ingest.plan import Plan, plan_write
from pyindex.ingest.reading import PreparedSample, SourceReader
from pyindex.ingest.tracking import TrackedCorpus, track
from pyindex.jobs import Job
from pyindex.models import calibrating, persistence, refitting
from pyindex.models.training import train_in_memory
from pyindex.models.version import ModelVersion
from pyindex.search.erasing import erase_local_copies
from pyindex.search.snapshots import SnapshotLoader
from pyindex.store import erasure, models, samples, strangers
from pyindex.store.database import Database
from pyindex.store.models import EncodedVectors
from pyindex.store.samples import SampleRow
from pyindex.store.transaction import CommitId, State, Transaction

_log = logging.getLogger("pyindex")


@dataclass(frozen=True)
class Embedded:
    """Incoming samples, embedded before the write lock is taken."""

    version: ModelVersion
    vectors: dict[int, EncodedVectors]
    """By the sample's position, or by its id."""
    commit_id: CommitId
    """The state of the database when the model was read, or fitted as its first."""


class Writer:
    def __init__(self, database: Database, snapshots: SnapshotLoader, defers_upkeep: bool) -> None:
        self.database, self._snapshots, self._defers_upkeep = database, snapshots, defers_upkeep
        self._reminded: int | None = None  # The last model that was said to be due for a refit.

    def enrol(self, reader: SourceReader, job: Job) -> list[str]:
        """Enrol a source in one transaction, and return its samples' keys."""
        return self._write(reader, self._read(reader, job), job, prune=False)

    def sync(
        self,
        reader: SourceReader,
        job: Job,
        dry_run: bool,
        before_removing: Callable[[list[str], int], None] | None,
    ) -> None:
        """Enrol a corpus, and remove the samples whose files it no longer has."""
        incoming = self._read(reader, job)
        if dry_run or before_removing:
            with self.database.writing() as txn:  # Planning needs today's format.
                plan, corpus = _plan(txn, reader, incoming, prune=True)
            if dry_run:
                return reader.changes.extend(plan.changes)
            assert before_removing
            before_removing(plan.changes.removed, len(corpus.listed if corpus else ()))
        self._write(reader, incoming, job, prune=True)
        return None

    def _read(self, reader: SourceReader, job: Job) -> list[PreparedSample]:
        with self.database.reading() as txn:
            listed = track(txn, reader.corpus).listed if reader.corpus else {}
        incoming = [sample for batch in reader.read(listed, job) for sample in batch]
        if reader.corpus and not incoming:
            raise InputError(f"{reader.corpus.location}: none of its samples can be read.")
        return incoming

    def _write(
        self, reader: SourceReader, incoming: Sequence[PreparedSample], job: Job, prune: bool
    ) -> list[str]:
        """Embed with no lock held. Then take the lock to plan, apply and store the vectors."""
        while incoming:
            embedded = self._embed(reader, incoming, job)
            with self.transaction() as txn:
                if not self.is_current(txn, embedded):
                    continue
                plan, corpus = _plan(txn, reader, incoming, prune)
                report_twins(txn, plan, incoming, refuse=corpus is None)
                apply_plan(txn, plan, incoming, corpus, reader.layout)
                self.store_vectors(txn, {row.id: i for i, row in plan.inserts.items()}, embedded)
            reader.changes.extend(plan.changes)
            return plan.keys
        return []

    def _embed(
        self, reader: SourceReader, incoming: Sequence[PreparedSample], job: Job
    ) -> Embedded:
        """Embed the samples under the model in force, or else fit a first model to them."""
        with self.database.reading() as txn:
            state, version = txn.state, self._snapshots.model(txn)
            rows = {} if version else _plan(txn, reader, incoming, prune=False)[0].inserts
        inputs = {
            position: sample.input for position, sample in enumerate(incoming) if sample.input
        }
        if version:
            return Embedded(
                version, version.encode_inputs(inputs, reader.kind.batch, job), state.commit_id
            )
        config = Configuration.from_json(state.options)
        by_id = {row.id: inputs[position] for position, row in rows.items()}
        version, vectors = train_in_memory(
            state.next_model_id, [*rows.values()], by_id, config, job
        )
        return Embedded(version, {i: vectors[row.id] for i, row in rows.items()}, state.commit_id)

    def is_current(self, txn: Transaction, embedded: Embedded) -> bool:
        """False if another writer has changed the model since the samples were embedded."""
        if txn.state.model_id is None:
            return txn.state.commit_id == embedded.commit_id
        return self._snapshots.model(txn) is embedded.version

    def model(self, txn: Transaction) -> ModelVersion | None:
        return self._snapshots.model(txn)

    def store_vectors(self, txn: Transaction, places: dict[int, int], embedded: Embedded) -> None:
        """Store new samples' vectors, and their model if it is the index's first.

        `places` has, by each sample's id, its key in `embedded.vectors`.
        """
        version = embedded.version
        vectors = {id_: embedded.vectors[place] for id_, place in places.items()}
        models.insert_descriptors(txn, version.id, vectors)
        if txn.state.model_id is None:
            persistence.save(txn, version)
            models.activate(txn, version.id)
            txn.state.next_model_id, txn.state.changes_since_fit = version.id + 1, 0
            if strangers.exist(txn):  # They outlived an earlier gallery, and a refit uses them.
                txn.require_refit()

    def remove(self, select: Callable[[Transaction], list[SampleRow]]) -> list[str]:
        """Remove the samples that `select` finds, and the stored strangers who are those people."""
        with self.database.reading() as txn:
            lookalikes = (
                calibrating.strangers_matching(txn, select(txn)) if strangers.exist(txn) else ()
            )
        with self.transaction() as txn:
            strangers.delete(txn, lookalikes)
            return editing.remove(txn, select(txn))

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
    def transaction(self, maintain: bool = True) -> Iterator[Transaction]:
        """Open a write transaction, and call `maintain` once it has committed."""
        with self.database.writing() as txn:
            yield txn
            if txn.state.model_id and not txn.state.sample_count:
                _drop_model(txn)
        if txn.removed_something:
            with self.database.reading() as after:
                erase_local_copies(self.database.location, after)
        if maintain or txn.removed_something:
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


def _plan(
    txn: Transaction, reader: SourceReader, incoming: Sequence[PreparedSample], prune: bool
) -> tuple[Plan, TrackedCorpus | None]:
    corpus = track(txn, reader.corpus) if reader.corpus else None
    vanished = corpus.vanished(reader.unreadable) if corpus else []
    return plan_write(incoming, read_existing(txn, incoming, corpus, vanished), prune), corpus


def _drop_model(txn: Transaction) -> None:
    """An emptied index forgets its model, and the shape of its samples unless others have it."""
    models.activate(txn, None)
    models.drop_unused(txn, after=0, limit=1)
    txn.state.changes_since_fit, txn.state.refit_after = 0, None
    if not strangers.exist(txn) and not samples.unlabelled_count(txn):
        config = Configuration.from_json(txn.state.options)
        txn.state.options = replace(config, layout=None).to_json()
