"""What the parts of `Index` share: an open database, its snapshots and its writer."""

from numbers import Integral
from typing import Self

from pyindex.configuration import Configuration, QueryOptions, check_rate
from pyindex.errors import InputError
from pyindex.ingest import edits
from pyindex.ingest.following import Planner
from pyindex.ingest.plan import Plan
from pyindex.ingest.writer import Writer
from pyindex.models.stored import StoredSamples
from pyindex.networks.network import Network
from pyindex.query.query import EmptyQuery, Query
from pyindex.results import Expected
from pyindex.search.filters import Filter
from pyindex.search.snapshots import SnapshotLoader
from pyindex.store.database import Database
from pyindex.store.transaction import Transaction


class IndexBase:
    def __init__(
        self, database: Database, network: Network | None, defer_upkeep: bool = False
    ) -> None:
        self._database, self._network = database, network
        self._snapshots = SnapshotLoader(database)
        self._writer, self._stored = (
            Writer(database, self._snapshots, defer_upkeep),
            StoredSamples.of(database),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        with self._database.reading() as txn:
            return txn.state.sample_count

    def __repr__(self) -> str:
        return f"<pyindex.Index {self.name}>"

    @property
    def name(self) -> str:
        """The database's path or URL, without any password."""
        return self._database.name

    @property
    def kind(self) -> str:
        """What one sample is, such as "image"."""
        return self._config().kind

    @property
    def features(self) -> str:
        """What the index was asked to describe samples by: "auto", presets, or a network."""
        return self._config().features

    @property
    def finds_faces(self) -> bool:
        """Whether the index finds faces in its photos, so that `identify_faces` can be called."""
        return self._config().kind_spec.reader.find_regions is not None

    def close(self) -> None:
        """Close the database's connections, and free the gallery's memory."""
        self._database.close()
        self._snapshots.forget()

    def _config(self, face: str | None = None) -> Configuration:
        with self._database.reading() as txn:
            return Configuration.from_json(txn.state.options).for_call(self._network, face)

    def _edit(self, planner: Planner, expected: Expected | None) -> Plan:
        """Commit a person's edit, if the index is as they saw it."""

        def checked(txn: Transaction) -> Plan:
            edits.check(txn, expected or Expected())
            return planner(txn)

        return self._writer.commit(checked)

    def _query(self, k: int, options: QueryOptions) -> Query | EmptyQuery:
        if not isinstance(k, Integral) or k < 1:
            raise InputError(f"k={k!r}: expected a whole number from 1 up.")
        snapshot, rate = (
            self._snapshots.current(Filter.of(options)),
            options.get("false_accept_rate"),
        )
        config = snapshot.config.for_call(self._network, options.get("face"))
        rate = config.false_accept_rate if rate is None else check_rate(rate)
        if snapshot.gallery is None:
            return EmptyQuery(config)
        return Query(config, snapshot.gallery, self._stored, int(k), rate)
