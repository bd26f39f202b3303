"""The write path, and what every write must also do: keep the model, cache and file in order."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from pyindex.configuration import Configuration
from pyindex.errors import InputError, PyIndexError
from pyindex.index import summary
from pyindex.ingest.applying import apply_plan, read_existing, record_layout, report_twins
from pyindex.ingest.plan import Plan, plan_write
from pyindex.ingest.prepared import PreparedSample
from pyindex.ingest.reading import SourceReader
from pyindex.ingest.tracking import TrackedCorpus, track
from pyindex.jobs import Job
from pyindex.models import calibrating, persistence, refitting
from pyindex.models.training import train_in_memory
from pyindex.models.version import ModelVersion
from pyindex.search.snapshots import SnapshotLoader, discard_cache
from pyindex.store import erasure, models, strangers
from pyindex.store.database import Database
from pyindex.store.models import EncodedVectors
from pyindex.store.transaction import CommitId, State, Transaction

_log = logging.getLogger("pyindex")


class Writer:
    def __init__(self, database: Database, snapshots: SnapshotLoader) -> None:
        self._database, self._snapshots = database, snapshots
        self._reminded: int | None = None  # The last model that was said to be due for a refit.

    def enrol(
        self,
        source_reader: SourceReader,
        job: Job,
        prune: bool = False,
        dry_run: bool = False,
        before_removing: Callable[[list[str], int], None] | None = None,
    ) -> list[str]:
        """Read and embed a source with no lock held, then write it in one transaction."""
        with self._database.reading() as txn:
            known = track(txn, source_reader.corpus).listed if source_reader.corpus else {}
        incoming = [sample for batch in source_reader.read(known, job) for sample in batch]
        if source_reader.corpus and not incoming:
            raise InputError(f"{source_reader.corpus.location}: none of its samples can be read.")
        if dry_run or before_removing:
            with self._database.writing() as txn:
                plan = _plan(txn, source_reader, incoming, prune)[0]
            if dry_run:
                source_reader.changes.extend(plan.changes)
                return plan.keys
            assert before_removing
            before_removing(plan.changes.removed, len(known))
        while incoming:
            commit_id, version, embedded = self._embed(source_reader, incoming, job)
            with self.transaction() as txn:
                is_first = txn.state.model_id is None
                if not (
                    txn.state.commit_id == commit_id
                    if is_first
                    else self._snapshots.model(txn) is version
                ):
                    continue  # Another writer changed the model meanwhile.
                plan, corpus = _plan(txn, source_reader, incoming, prune)
                report_twins(txn, plan, incoming, refuse=corpus is None)
                record_layout(txn, source_reader.layout)
                calibrating.forget_strangers_among(txn, plan.deletes)
                apply_plan(txn, plan, incoming, corpus)
                descriptors = {row.id: embedded[i] for i, row in plan.inserts.items()}
                models.insert_descriptors(txn, version.id, descriptors)
                if is_first:
                    _start_with(txn, version)
            source_reader.changes.extend(plan.changes)
            return plan.keys
        return []

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """A write, then any refit that it calls for, and the erasure of what it removed."""
        with self._database.writing() as txn:
            yield txn
            if txn.state.model_id and not txn.state.sample_count:
                _drop_model(txn)
            if txn.removed_something:  # Before the commit too, in case nothing runs after it.
                discard_cache(self._database.location)
        if txn.removed_something:
            discard_cache(self._database.location)
        self.maintain(txn.state, txn.removed_something)

    def maintain(self, state: State | None = None, removed: bool = False) -> None:
        """It follows a commit, so a failure here is a warning and not the write's failure."""
        if state is None:
            with self._database.reading() as txn:
                state = txn.state
        try:
            state = self._refit_if_due(state)
            self._snapshots.tune_if_due(state)
        except PyIndexError as error:
            _log.warning("The change is saved, but updating the model after it failed: %s", error)
        erasure.erase(self._database, state, removed)

    def _refit_if_due(self, state: State) -> State:
        # A removal during a refit makes another due at once.
        while refitting.is_due(state) and refitting.refits_itself(state):
            refitted = False
            with suppress(refitting.LeaseLostError):
                refitted = refitting.refit(self._database, Job())
            with self._database.reading() as txn:
                state = txn.state
            if not (refitted and state.refit_after):
                return state
        is_wanted = refitting.is_due(state) and Configuration.from_json(state.options).auto_refit
        if is_wanted and self._reminded != state.model_id:
            self._reminded = state.model_id
            _log.warning("%s: %s", self._database.name, summary.refit_note(state))
        return state

    def _embed(
        self, source_reader: SourceReader, incoming: Sequence[PreparedSample], job: Job
    ) -> tuple[CommitId, ModelVersion, dict[int, EncodedVectors]]:
        """Embed the samples, by position, under the model in force or else under a first model."""
        with self._database.reading() as txn:
            state, version = txn.state, self._snapshots.model(txn)
            rows = {} if version else _plan(txn, source_reader, incoming, prune=False)[0].inserts
        inputs = {i: sample.prepared for i, sample in enumerate(incoming) if sample.prepared}
        options = Configuration.from_json(state.options)
        if version is None:
            by_id = {row.id: inputs[position] for position, row in rows.items()}
            version, embedded = train_in_memory(
                state.next_model_id, list(rows.values()), by_id, options, job
            )
            return state.commit_id, version, {i: embedded[row.id] for i, row in rows.items()}
        return state.commit_id, version, version.embed_inputs(inputs, options.kind_spec.batch, job)


def _plan(
    txn: Transaction, source_reader: SourceReader, incoming: Sequence[PreparedSample], prune: bool
) -> tuple[Plan, TrackedCorpus | None]:
    corpus = track(txn, source_reader.corpus) if source_reader.corpus else None
    vanished = corpus.vanished(source_reader.unreadable) if corpus else []
    return plan_write(incoming, read_existing(txn, incoming, corpus, vanished), prune), corpus


def _start_with(txn: Transaction, version: ModelVersion) -> None:
    persistence.save(txn, version)
    models.activate(txn, version.id)
    txn.state.next_model_id, txn.state.changes_since_fit = version.id + 1, 0
    if strangers.exist(txn):  # They outlived an earlier gallery, and a refit calibrates on them.
        txn.require_refit()


def _drop_model(txn: Transaction) -> None:
    models.activate(txn, None)
    models.drop_unused(txn, after=0, limit=1)
    txn.state.changes_since_fit, txn.state.refit_after = 0, None
    if not strangers.exist(txn):
        txn.state.options = replace(
            Configuration.from_json(txn.state.options), layout=None
        ).to_json()
