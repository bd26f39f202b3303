"""The half of `Index` that answers questions about probes."""

import os
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any, Unpack

import numpy as np

from pyindex.arrays import Floats
from pyindex.errors import InputError, NotFoundError
from pyindex.index import editing, matching
from pyindex.index.filters import Filter, Filters
from pyindex.index.gallery import Gallery
from pyindex.index.options import check_rate
from pyindex.index.replica import Replica, Snapshot
from pyindex.index.results import Answer, Match, Verification
from pyindex.index.work import Work, batched
from pyindex.learning.subspaces import on_sphere
from pyindex.store.database import Database


class Queries:
    """Each call answers from one snapshot, which has every commit that came before it.

    `false_accept_rate` is the share of strangers that may be given a name. It defaults to the
    index's own, and 1 asks for a closed set, where the best match is always named.
    """

    def __init__(self, database: Database) -> None:
        self._database, self._replica = database, Replica(database)
        self._last_filtered: tuple[tuple[Any, Filter], Snapshot] | None = None

    def identify(
        self,
        item: Any,
        k: int = 5,
        *,
        false_accept_rate: float | None = None,
        **filters: Unpack[Filters],
    ) -> Answer:
        """Who or what is this? The answer has the `k` best identities, and may name the first."""
        return self.identify_many([item], k, false_accept_rate=false_accept_rate, **filters)[0]

    def identify_many(
        self,
        items: Iterable[Any],
        k: int = 5,
        *,
        false_accept_rate: float | None = None,
        **filters: Unpack[Filters],
    ) -> list[Answer]:
        """An answer for each item, in order; faster than a loop over `identify`."""
        snapshot = self._snapshot(filters, k)
        gallery, rate = snapshot.gallery, _rate(snapshot, false_accept_rate)
        if gallery is None:
            return [
                Answer(None, [], None, None) for batch in _probes(snapshot, items) for _ in batch
            ]
        bar = matching.threshold(gallery, rate)
        return [
            answer
            for probes in _probes(snapshot, items)
            for answer in matching.answers(gallery, probes, k, bar)
        ]

    def identify_together(
        self,
        items: Iterable[Any],
        k: int = 5,
        *,
        false_accept_rate: float | None = None,
        **filters: Unpack[Filters],
    ) -> Answer:
        """One answer for several probes of one subject, and a far surer one than each would get."""
        snapshot = self._snapshot(filters, k)
        gallery, rate = snapshot.gallery, _rate(snapshot, false_accept_rate)
        probes = _all_probes(snapshot, items)
        if not len(probes):
            raise InputError("items: there are none. Give at least one probe.")
        if gallery is None:
            return Answer(None, [], None, None)
        pooled = on_sphere(probes.sum(axis=0, keepdims=True))
        return matching.answers(gallery, pooled, k, matching.threshold(gallery, rate, len(probes)))[
            0
        ]

    def search(self, item: Any, k: int = 10, **filters: Unpack[Filters]) -> list[Match]:
        """The `k` nearest samples, whatever their identities."""
        snapshot = self._snapshot(filters, k)
        probe = _all_probes(snapshot, [item])
        return matching.nearest_samples(snapshot.gallery, probe, k) if snapshot.gallery else []

    def verify(
        self, item: Any, identity: str, *, false_accept_rate: float | None = None
    ) -> Verification:
        """Is this that identity? The rate is the share of false claims that are accepted."""
        with self._database.reading() as txn:
            label = editing.identity_id(txn, identity)
        snapshot = self._replica.current()
        gallery, rate = snapshot.gallery, _rate(snapshot, false_accept_rate)
        if gallery is None or label not in gallery.prototypes.labels:
            raise NotFoundError(f"identity {identity!r}: it has just been removed.")
        return matching.verify(gallery, _all_probes(snapshot, [item]), label, rate)

    def embed(self, items: Iterable[Any]) -> Floats:
        """The items' unit vectors in the current model's working space, a row each."""
        snapshot = self._replica.current()
        if snapshot.gallery is None:
            raise NotFoundError(f"{self._database.name}: it is empty, so it has no model yet.")
        return _all_probes(snapshot, items)

    def _snapshot(self, filters: Filters, k: int) -> Snapshot:
        if not isinstance(k, Integral) or k < 1:
            raise InputError(f"k={k!r}: expected a whole number from 1 up.")
        snapshot, wanted = self._replica.current(), Filter.of(filters)
        if wanted is None or snapshot.gallery is None:
            return snapshot
        last = self._last_filtered
        if last is None or last[0] != (snapshot.stamp, wanted):
            with self._replica.reading() as (txn, snapshot):
                gallery = snapshot.gallery and wanted.apply(txn, snapshot.gallery)
            last = (snapshot.stamp, wanted), Snapshot(snapshot.stamp, snapshot.options, gallery)
            self._last_filtered = last
        return last[1]


def _rate(snapshot: Snapshot, asked: float | None) -> float:
    return snapshot.options.false_accept_rate if asked is None else check_rate(asked)


def _probes(snapshot: Snapshot, items: Iterable[Any]) -> Iterator[Floats]:
    """Batches of vectors. An empty index still checks its probes, and gives rows of no numbers."""
    if isinstance(items, str | bytes | os.PathLike) or not isinstance(items, Iterable):
        raise InputError(f"items: expected a list of probes, not one {type(items).__name__}.")
    kind, gallery = snapshot.options.handling, snapshot.gallery

    def embed(batch: list[tuple[int, Any]]) -> Floats:
        inputs = [kind.reader.read(item, f"probe {number}") for number, item in batch]
        return gallery.fitted.vectors(inputs) if gallery else np.zeros((len(batch), 0))

    return Work().map(embed, batched(enumerate(items), kind.batch))


def _all_probes(snapshot: Snapshot, items: Iterable[Any]) -> Floats:
    gallery: Gallery | None = snapshot.gallery
    none = np.zeros((0, gallery.fitted.model.width if gallery else 0), np.float32)
    return np.concatenate([none, *_probes(snapshot, items)])
