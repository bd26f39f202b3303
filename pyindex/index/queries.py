"""The half of `Index` that answers questions about probes."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from typing import Any, Unpack

from pyindex.arrays import Floats
from pyindex.configuration import check_rate
from pyindex.errors import InputError, NotFoundError
from pyindex.ingest import editing
from pyindex.networks.network import Network
from pyindex.query.query import EmptyQuery, Query
from pyindex.readers.reader import ErrorContext
from pyindex.readers.samples import several
from pyindex.results import Answer, Match, Ranking, Verification
from pyindex.search.filters import Filter, QueryOptions
from pyindex.search.snapshots import Snapshot, SnapshotLoader
from pyindex.store.database import Database
from pyindex.store.samples import input_source


class Queries:
    """Each call answers from one snapshot, which has every commit that came before it."""

    def __init__(self, database: Database, network: Network | None) -> None:
        self._database, self._network, self._snapshots = database, network, SnapshotLoader(database)
        self._last_filtered: tuple[tuple[Any, Filter], Snapshot] | None = None

    def identify(self, item: Any, k: int = 5, **options: Unpack[QueryOptions]) -> Answer:
        """Who or what is this? The answer has the `k` best identities, and may name the first."""
        return self.identify_many([item], k, **options)[0]

    def identify_many(
        self, items: Iterable[Any], k: int = 5, **options: Unpack[QueryOptions]
    ) -> list[Answer]:
        """An answer for each item, in order; faster than a loop over `identify`."""
        return self._inquiry(k, options).answers(items)

    def identify_together(
        self, items: Iterable[Any], k: int = 5, **options: Unpack[QueryOptions]
    ) -> Answer:
        """One answer for several probes of one subject, and a far surer one than each would get."""
        if not (probes := list(several(items, "items"))):
            raise InputError("items: there are none. Give at least one probe.")
        return self._inquiry(k, options).pooled_answer(probes)

    def identify_faces(
        self, photo: Any, k: int = 5, **options: Unpack[QueryOptions]
    ) -> list[Answer]:
        """With `features="face"`: an answer for each face, largest first, each with its `box`."""
        inquiry = self._inquiry(k, options)
        network = inquiry.options.network
        if network is None or network.name != "face":
            raise InputError(f'{self._database.name}: it was not built with features="face".')
        with ErrorContext(photo, "the photo"):
            faces = network.read_faces(photo, only_largest=options.get("face") == "largest")
        as_item = inquiry.options.kind_spec.reader.as_item
        answers = inquiry.answers([as_item(face) for face in faces.values()])
        return [replace(answer, box=box) for answer, box in zip(answers, faces, strict=True)]

    def rank(self, items: Iterable[Any], k: int = 5, **options: Unpack[QueryOptions]) -> Ranking:
        """What `identify_many` finds, as arrays with a row per item."""
        return self._inquiry(k, options).ranking(items)

    def search(self, item: Any, k: int = 10, **options: Unpack[QueryOptions]) -> list[Match]:
        """The `k` nearest samples, whatever their identities."""
        return self._inquiry(k, options).nearest_samples(item)

    def verify(self, item: Any, identity: str, **options: Unpack[QueryOptions]) -> Verification:
        """Is this that identity? The rate is the share of false claims that are accepted."""
        with self._database.reading() as txn:
            label = editing.identity_id(txn, identity)
        verification = self._inquiry(1, options).verify(item, label)
        if verification is None:
            raise NotFoundError(f"identity {identity!r}: none of its samples is eligible.")
        return verification

    def embed(self, items: Iterable[Any], *, face: str | None = None) -> Floats:
        """The items' unit vectors in the current model's working space, a row each."""
        inquiry = self._inquiry(1, {"face": face})
        if isinstance(inquiry, EmptyQuery):
            raise NotFoundError(f"{self._database.name}: it is empty, so it has no model yet.")
        return inquiry.vectors(items)

    def _inquiry(self, k: int, asked: QueryOptions) -> Query | EmptyQuery:
        if not isinstance(k, Integral) or k < 1:
            raise InputError(f"k={k!r}: expected a whole number from 1 up.")
        snapshot, rate = self._snapshot(Filter.of(asked)), asked.get("false_accept_rate")
        options = snapshot.options.reading_by(self._network, asked.get("face"))
        rate = options.false_accept_rate if rate is None else check_rate(rate)
        if snapshot.gallery is None:
            return EmptyQuery(options)
        return Query(options, input_source(self._database), snapshot.gallery, int(k), rate)

    def _snapshot(self, wanted: Filter | None) -> Snapshot:
        snapshot = self._snapshots.current()
        if wanted is None or snapshot.gallery is None:
            return snapshot
        last = self._last_filtered
        if last is None or last[0] != (snapshot.commit_id, wanted):
            with self._snapshots.reading() as (txn, snapshot):
                gallery = snapshot.gallery and wanted.apply(txn, snapshot.gallery)
            filtered = replace(snapshot, gallery=gallery)
            last = self._last_filtered = (snapshot.commit_id, wanted), filtered
        return last[1]
