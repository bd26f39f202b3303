"""Keeps the gallery in memory in step with the database, which any process may change."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np

from pyindex.arrays import ArrayDict
from pyindex.configuration import Configuration
from pyindex.errors import StorageError
from pyindex.models import calibrating, persistence
from pyindex.models.version import ModelVersion
from pyindex.search import cache
from pyindex.search.erasing import SUFFIX, erase_local_copies
from pyindex.search.filters import Filter
from pyindex.search.gallery import Gallery
from pyindex.search.nearest.table import RETIRED, is_large, with_room
from pyindex.search.tuning import tune, tune_like, tuning_of
from pyindex.store import models
from pyindex.store.codec import encode
from pyindex.store.database import Database
from pyindex.store.transaction import CommitId, Operation, State, Transaction

_RETUNING_GROWTH = 1.5  # Less keeps the search nearer its best, and reloads galleries more often.
_FILTERS_KEPT = 8
SMALLEST_CACHED = 5000  # Fewer samples come from SQL as fast as from a file.


@dataclass(frozen=True)
class Snapshot:
    commit_id: CommitId
    config: Configuration
    gallery: Gallery | None
    """None while the index is empty."""


class SnapshotLoader:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._cache = database.location.companion(SUFFIX)
        self._snapshot: Snapshot | None = None
        self._model: tuple[tuple[int, ...], ModelVersion] | None = None
        self._filtered: dict[Filter, Snapshot] = {}
        self._locks: dict[tuple[int, str], threading.Lock] = {}

    def current(self, wanted: Filter | None = None) -> Snapshot:
        """A snapshot with every commit that returned before this call, and perhaps a filter."""
        snapshot = self._snapshot
        if snapshot is None or snapshot.commit_id.token != self._database.token():
            with self.reading() as (_, snapshot):
                pass
            if snapshot.gallery and snapshot.gallery.is_fragmented:
                self._compact()
        if wanted is None or snapshot.gallery is None:
            return snapshot
        filtered = self._filtered.get(wanted)
        if filtered is None or filtered.commit_id != snapshot.commit_id:
            with self.reading() as (txn, snapshot):
                gallery = snapshot.gallery and wanted.apply(txn, snapshot.gallery)
            filtered = replace(snapshot, gallery=gallery)
            recent = [*self._filtered.items()][1 - _FILTERS_KEPT :]
            current = {key: each for key, each in recent if each.commit_id == snapshot.commit_id}
            self._filtered = current | {wanted: filtered}
        return filtered

    @contextmanager
    def reading(self) -> Iterator[tuple[Transaction, Snapshot]]:
        """A transaction, and the snapshot of the same revision."""
        with ExitStack() as stack:
            with self._lock():
                txn = stack.enter_context(self._database.reading())
                if self._snapshot is None or self._snapshot.commit_id != txn.state.commit_id:
                    config = Configuration.from_json(txn.state.options)
                    self._snapshot = Snapshot(txn.state.commit_id, config, self._gallery_at(txn))
                snapshot = self._snapshot
            yield txn, snapshot

    def model(self, txn: Transaction) -> ModelVersion | None:
        """The model in force. Writers need only this, and so need not load the gallery."""
        if txn.state.model_id is None:
            return None
        known, fingerprint = self._model, models.fingerprint(txn, txn.state.model_id)
        if known is None or known[0] != fingerprint:
            known = self._model = fingerprint, calibrating.load_calibrated(txn, txn.state.model_id)
        return known[1]

    def forget(self) -> None:
        self._snapshot, self._model, self._filtered = None, None, {}

    def tune_if_due(self, state: State) -> None:
        """Tune the search of a gallery that has become large or much larger, and store the result.

        Writers call this after they commit, so that readers never have to write.
        """
        if state.sample_count <= _RETUNING_GROWTH * state.tuned_for:
            return
        known = self._model
        if known and known[1].id == state.model_id and not _is_large(state, known[1]):
            return
        with self._database.reading() as txn:
            state, version = txn.state, self.model(txn)
            if version is None or not _is_large(state, version):
                return
            gallery = self._loaded(txn, version, tuning=None)
        with self._database.writing() as txn:
            if txn.state.model_id == version.id and txn.state.tuned_for == state.tuned_for:
                persistence.save_tuning(txn, version.id, tuning_of(gallery))
                txn.state.tuned_for = state.sample_count
                txn.log(Operation.TUNING)
        self._replace_snapshot(state, gallery)

    def prepare(self, version: ModelVersion, since: CommitId) -> Callable[[Transaction], None]:
        """Load, tune and cache the gallery of a model that is about to go live.

        Readers then only map a file. Every sample that the model lacks must have come after
        `since`. The result stores the tuning, in the transaction that flips the model.
        """
        with self._database.reading() as txn:
            state = txn.state
            if state.sample_count < SMALLEST_CACHED:
                return lambda _: None
            gallery = _read_gallery(txn, version, tuning=None)
        self._save(gallery, since)
        tuning = tuning_of(gallery)

        def store_tuning(txn: Transaction) -> None:
            if _is_large(state, version):
                persistence.save_tuning(txn, version.id, tuning)
                txn.state.tuned_for = state.sample_count

        return store_tuning

    def _compact(self) -> None:
        """Load the gallery afresh on this thread, while the others go on with the one they have."""
        if not (lock := self._lock("compacting")).acquire(blocking=False):
            return
        try:
            with self._database.reading() as txn:
                state, version = txn.state, self.model(txn)
                if version is None:
                    return
                gallery = self._from_cache(txn, version)
                if gallery is None or gallery.is_fragmented:
                    gallery = self._loaded(txn, version, persistence.load_tuning(txn, version.id))
            self._replace_snapshot(state, gallery)
        finally:
            lock.release()

    def _replace_snapshot(self, state: State, gallery: Gallery) -> None:
        """It may be behind by now, and the next call then brings it up to date."""
        with self._lock():
            self._snapshot = Snapshot(
                state.commit_id, Configuration.from_json(state.options), gallery
            )

    def _lock(self, purpose: str = "updating") -> threading.Lock:
        """A lock for each process, since a fork may copy one while another thread holds it."""
        return self._locks.setdefault((os.getpid(), purpose), threading.Lock())

    def _gallery_at(self, txn: Transaction) -> Gallery | None:
        version, old, gallery = self.model(txn), self._snapshot, None
        if version is None:
            self._erase_if_possible()
            return None
        if old and old.gallery and old.gallery.version.id == version.id:
            gallery = self._advance(txn, replace(old.gallery, version=version), old.commit_id)
        return (
            gallery
            or self._from_cache(txn, version)
            or self._loaded(txn, version, persistence.load_tuning(txn, version.id))
        )

    def _loaded(self, txn: Transaction, version: ModelVersion, tuning: ArrayDict | None) -> Gallery:
        """Read the gallery from the database, tune its search unless told how, and cache it."""
        self._erase_if_possible()
        gallery = _read_gallery(txn, version, tuning)
        if len(gallery.sample_ids) >= SMALLEST_CACHED and self._save(gallery, txn.state.commit_id):
            del gallery  # Go on from the file's pages, which processes share.
            return self._from_cache(txn, version) or _read_gallery(txn, version, tuning)
        return gallery

    def _advance(self, txn: Transaction, gallery: Gallery, since: CommitId) -> Gallery | None:
        """Apply the changes made `since`, or return None if the gallery must be loaded afresh."""
        changes = txn.changes_since(since)
        if changes is None or Operation.EVERYTHING in changes:
            return None
        if Operation.TUNING in changes and not _tuned_as_stored(txn, gallery):
            return None
        if Operation.REMOVAL in changes:  # The remover may have been on another machine.
            self._erase_if_possible(txn)
        return gallery.updated(txn, changes)

    def _from_cache(self, txn: Transaction, version: ModelVersion) -> Gallery | None:
        if (loaded := cache.load(self._cache)) is None or loaded[0][2] != version.id:
            return None
        (revision, token, _), parts = loaded
        erased = np.flatnonzero(parts["samples"]["erased"])
        gallery = self._advance(txn, Gallery.from_arrays(version, parts), CommitId(revision, token))
        # A file that was put back from a backup may have samples that were erased here.
        return gallery if gallery and (gallery.samples.labels[erased] == RETIRED).all() else None

    def _save(self, gallery: Gallery, commit_id: CommitId) -> bool:
        tag = [*commit_id, gallery.version.id]
        saved = cache.save(self._cache, tag, gallery.to_arrays(), _capacity)
        with self._database.reading() as txn:  # Someone may have been removed meanwhile.
            changes = txn.changes_since(commit_id)
            if changes is None or changes.keys() & {Operation.REMOVAL, Operation.EVERYTHING}:
                self._erase_if_possible(txn)
                return False
        return saved

    def _erase_if_possible(self, txn: Transaction | None = None) -> None:
        with suppress(StorageError):  # A reader may have no right to.
            erase_local_copies(self._database.location, txn)


def _read_gallery(txn: Transaction, version: ModelVersion, tuning: ArrayDict | None) -> Gallery:
    gallery = Gallery.load(txn, version)
    if tuning is not None:
        return tune_like(gallery, tuning)
    by_hand = Configuration.from_json(txn.state.options).overrides.scoring
    return tune(gallery, may_cluster=not by_hand)


def _is_large(state: State, version: ModelVersion) -> bool:
    return is_large(state.sample_count, version.model.width)


def _tuned_as_stored(txn: Transaction, gallery: Gallery) -> bool:
    stored = persistence.load_tuning(txn, gallery.version.id)
    return stored is not None and encode(stored) == encode(tuning_of(gallery))


def _capacity(array: str, rows: int) -> int:
    return with_room(rows) if array == "vectors" else rows
