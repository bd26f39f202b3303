"""The index that users hold."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from itertools import chain
from typing import Any, Self

from PIL import Image

from pyindex.configuration import Configuration
from pyindex.errors import InputError
from pyindex.index import checking, summary
from pyindex.index.queries import Queries
from pyindex.ingest import editing
from pyindex.ingest.reading import Source, SourceReader
from pyindex.ingest.writer import Writer
from pyindex.jobs import Job, Progress
from pyindex.learning.calibration.thresholds import FEWEST_PAIRS
from pyindex.models import calibrating, refitting
from pyindex.networks.network import Network
from pyindex.readers.samples import Sample, several
from pyindex.results import Changes, CheckReport, Info, StoredSample
from pyindex.search.snapshots import discard_cache
from pyindex.store import identities, samples, staging
from pyindex.store import strangers as stranger_rows
from pyindex.store.codec import decode, encode
from pyindex.store.database import Database
from pyindex.store.location import Location, Place


class Index(Queries):
    """An identity search index in one database, for any number of threads and processes.

    Each write is one transaction: it is on disk when the call returns, or has not happened.
    """

    built: Changes | None = None
    """What `build` indexed, skipped and ignored, on the index that it returned."""

    def __init__(self, database: Database, network: Network | None) -> None:
        super().__init__(database, network)
        self._writer = Writer(database, self._snapshots)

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
    def features(self) -> str:
        """What it was asked to describe samples by: "auto", presets, or a network."""
        return self._options().features

    def close(self) -> None:
        self._database.close()
        self._snapshots.forget()
        self._last_filtered = None

    def identities(self) -> Iterator[str]:
        """The names, in order."""
        with self._database.reading() as txn:
            return iter(sorted(identities.names_of(txn).values()))

    def counts(self) -> dict[str, int]:
        """How many samples each identity has, by name and in order."""
        with self._database.reading() as txn:
            return dict(sorted(identities.sample_counts(txn).items()))

    def samples(self, identity: str | None = None) -> list[StoredSample]:
        """One identity's samples, or everyone's, oldest first and without thumbnails."""
        with self._database.reading() as txn:
            if identity is None:
                return editing.stored_samples(txn, list(samples.everything(txn)))
            return editing.stored_samples(txn, editing.rows_of_identity(txn, identity))

    def get(self, key: str) -> StoredSample:
        """One sample, with its thumbnail."""
        with self._database.reading() as txn:
            (row,) = rows = editing.rows_of_keys(txn, [key])
            show = Configuration.from_json(txn.state.options).kind_spec.thumbnail
            thumbnail = show and show(decode(samples.prepared_inputs(txn, [row.id])[row.id]))
            return replace(editing.stored_samples(txn, rows)[0], thumbnail=thumbnail)

    def thumbnail(self, item: Any) -> Image.Image | None:
        """A probe as the index sees it, or None for kinds that cannot be looked at."""
        kind = self._options(face="largest").kind_spec
        if kind.thumbnail is None:
            return None
        return kind.thumbnail(kind.reader.prepare(item, "the item", None))

    def export(self, keys: Iterable[str]) -> list[Sample]:
        """Samples with their stored inputs as items, oldest first, to query with or to index."""
        as_item = self._options().kind_spec.reader.as_item
        with self._database.reading() as txn:
            rows = editing.rows_of_keys(txn, keys)
            inputs = samples.prepared_inputs(txn, [row.id for row in rows])
            return [
                Sample(as_item(decode(inputs[row.id])), s.identity, s.key, s.metadata, s.group)
                for row, s in zip(rows, editing.stored_samples(txn, rows), strict=True)
            ]

    def prepare(
        self,
        source: Source,
        *,
        pattern: str | None = None,
        skip_bad: bool = False,
        progress: Progress | None = None,
    ) -> Iterator[Sample]:
        """Read a source as `add_many` would, and yield its samples as `export` would."""
        source_reader = SourceReader.of(source, self._options(), pattern, skip_bad)
        for number, arrival in enumerate(
            chain.from_iterable(source_reader.read({}, Job(progress)))
        ):
            identity, group, metadata = arrival.labels
            key = arrival.key or arrival.file_name or f"sample-{number}"
            item = source_reader.kind.reader.as_item(decode(arrival.prepared or b""))
            yield Sample(item, identity, key, json.loads(metadata or "{}"), group)

    def info(self) -> Info:
        """Sizes, settings, the accuracy to expect, and what needs attention."""
        with self._snapshots.reading() as (txn, snapshot):
            return summary.summarise(txn, snapshot.gallery)

    def add(
        self,
        item: Any,
        identity: str,
        key: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        group: str | None = None,
        *,
        face: str | None = None,
    ) -> str:
        """Enrol one sample, and return its key. Adding the same file again changes nothing."""
        return self.add_many([Sample(item, identity, key, metadata, group)], face=face)[0]

    def add_many(
        self,
        source: Source,
        *,
        pattern: str | None = None,
        skip_bad: bool = False,
        face: str | None = None,
        progress: Progress | None = None,
    ) -> list[str]:
        """Enrol Samples, a folder or a manifest in one transaction, and return their keys."""
        source_reader = SourceReader.of(source, self._options(face), pattern, skip_bad)
        return self._writer.enrol(source_reader, Job(progress))

    def sync(
        self,
        source: str | os.PathLike[str],
        *,
        dry_run: bool = False,
        pattern: str | None = None,
        skip_bad: bool = False,
        face: str | None = None,
        progress: Progress | None = None,
        before_removing: Callable[[list[str], int], None] | None = None,
    ) -> Changes:
        """Make the samples that came from a folder or manifest match it, by their contents.

        `before_removing` gets the keys about to go and the corpus's size, and may raise to stop.
        """
        source_reader = SourceReader.of(source, self._options(face), pattern, skip_bad)
        if not source_reader.corpus:
            raise InputError("source: sync needs a folder or a manifest, not a list.")
        self._writer.enrol(source_reader, Job(progress), True, dry_run, before_removing)
        return source_reader.changes

    def remove(self, *keys: str) -> None:
        """Remove samples: all of them, or none if a key is unknown."""
        with self._writer.transaction() as txn:
            editing.remove(txn, editing.rows_of_keys(txn, keys))

    def remove_identity(self, *names: str) -> list[str]:
        """Remove identities with all their samples, and return the samples' keys."""
        with self._database.reading() as txn:
            lookalikes = calibrating.strangers_matching(txn, editing.rows_of_identities(txn, names))
        with self._writer.transaction() as txn:
            stranger_rows.delete(txn, lookalikes)
            return editing.remove(txn, editing.rows_of_identities(txn, names))

    def rename(self, old: str, new: str) -> None:
        with self._writer.transaction() as txn:
            editing.rename(txn, old, new)

    def merge(self, identity: str, into: str) -> None:
        """Give all of one identity's samples to another."""
        with self._writer.transaction() as txn:
            editing.merge(txn, identity, into)

    def update(
        self, key: str, identity: str | None = None, metadata: Mapping[str, Any] | None = None
    ) -> None:
        """Correct a sample's identity, replace its metadata, or both."""
        with self._writer.transaction() as txn:
            editing.update(txn, key, identity, metadata)

    def configure(
        self, *, false_accept_rate: float | None = None, auto_refit: bool | None = None
    ) -> None:
        """Change the stored defaults that need no new model."""
        given = {"false_accept_rate": false_accept_rate, "auto_refit": auto_refit}
        with self._writer.transaction() as txn:
            changes = {name: value for name, value in given.items() if value is not None}
            if changes == given:  # Giving them all is the way to mend damaged options.
                txn.accept_options()
            txn.state.options = (
                Configuration.from_json(txn.state.options).updated(changes).to_json()
            )

    def refit(
        self, *, progress: Progress | None = None, executor: Executor | None = None, **options: Any
    ) -> None:
        """Fit a new model to the stored samples, while others go on reading and writing.

        `features` and the settings that `build` takes can be changed; None hands one back to the
        automatic choice.
        """
        if "kind" in options:
            raise InputError("kind: an index keeps its kind. Build a new one.")
        refitting.refit(self._database, Job(progress, executor), options)
        self._database.empty_wal()
        self._writer.maintain()

    def calibrate(self, strangers: Iterable[Any]) -> None:
        """Set the thresholds by items of subjects who are not enrolled.

        They are stored, so that every refit uses them. An empty list deletes them.
        """
        options, items = self._options(), list(several(strangers, "strangers"))
        inputs = options.kind_spec.reader.prepare_all(items, "stranger", 0, options.layout)
        prepared = list(map(encode, inputs))
        if 0 < len(prepared) < FEWEST_PAIRS:
            raise InputError(
                f"strangers: {len(prepared)} are too few. Give {FEWEST_PAIRS} or more."
            )
        while True:  # They are scored with no lock held, so a refit may come in between.
            with self._database.reading() as txn:
                model_id = txn.state.model_id
                calibration = calibrating.measure_under_current_model(txn, prepared)
            with self._writer.transaction() as txn:
                if txn.state.model_id == model_id:
                    return calibrating.save(txn, prepared, calibration)

    def check(self, *, repair: bool = True) -> CheckReport:
        """Test every stored part against its checksum and the others, and mend what is derived."""
        return checking.check(self._database, repair)

    def backup(self, destination: Place, *, overwrite: bool = False) -> None:
        """Copy one consistent snapshot to a SQLite file or to PostgreSQL, while writes go on."""
        staging.copy(self._database, Location.of(destination), overwrite)
        discard_cache(Location.of(destination))

    copy = backup

    def _options(self, face: str | None = None) -> Configuration:
        with self._database.reading() as txn:
            return Configuration.from_json(txn.state.options).reading_by(self._network, face)
