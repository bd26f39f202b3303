"""The index that users hold, and the three ways to get one."""

import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

from PIL import Image

from pyindex.errors import InputError, NotFoundError, PyIndexError, StorageError
from pyindex.index import building, checking, editing, loading, refitting, summary
from pyindex.index.enrolment import Shipment
from pyindex.index.intake import Intake, Source
from pyindex.index.options import Options
from pyindex.index.queries import Queries
from pyindex.index.replica import discard_cache
from pyindex.index.results import Changes, CheckReport, Info, StoredSample
from pyindex.index.work import Progress, Work
from pyindex.inputs.networks.network import Network
from pyindex.inputs.samples import Prepared, Sample
from pyindex.learning.calibration import FEWEST_PAIRS
from pyindex.store import erasure, identities, models, samples, staging
from pyindex.store.codec import decode, encode
from pyindex.store.database import Database
from pyindex.store.location import Location, Place
from pyindex.store.transaction import State, Transaction

_log = logging.getLogger("pyindex")


class _DryRunError(Exception):
    """Rolls a transaction back."""


class Index(Queries):
    """An identity search index in one database, for any number of threads and processes.

    Each write is one transaction: it is on disk when the call returns, or has not happened.
    """

    built: Changes | None = None
    """What `build` indexed, skipped and ignored, on the index that it returned."""

    _reminded: int | None = None  # The last model that was said to be due for a refit.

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
        self._replica.forget()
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
            show = Options.from_json(txn.state.options).handling.thumbnail
            thumbnail = show and show(decode(samples.prepared_inputs(txn, [row.id])[row.id]))
            return replace(editing.stored_samples(txn, rows)[0], thumbnail=thumbnail)

    def thumbnail(self, item: Any) -> Image.Image | None:
        """A probe as the index sees it, or None for kinds that cannot be looked at."""
        kind = self._options(face="largest").handling
        return (
            kind.thumbnail(kind.reader.prepare(item, "the item", None)) if kind.thumbnail else None
        )

    def export(self, keys: Iterable[str]) -> list[Sample]:
        """Samples with their stored inputs as items, oldest first, to query with or to index."""
        with self._database.reading() as txn:
            rows = editing.rows_of_keys(txn, keys)
            inputs = samples.prepared_inputs(txn, [row.id for row in rows])
            return [
                Sample(Prepared(decode(inputs[row.id])), s.identity, s.key, s.metadata, s.group)
                for row, s in zip(rows, editing.stored_samples(txn, rows), strict=True)
            ]

    def prepare(
        self, source: Source, *, pattern: str | None = None, progress: Progress | None = None
    ) -> Iterator[Sample]:
        """Read a source as `add_many` would, and yield its samples as `export` would."""
        intake = Intake.of(source, self._options(), pattern)
        for number, arrival in enumerate(chain.from_iterable(intake.read({}, Work(progress)))):
            identity, group, metadata = arrival.labels
            key = arrival.key or arrival.file_name or f"sample-{number}"
            item = Prepared(decode(arrival.prepared or b""))
            yield Sample(item, identity, key, json.loads(metadata or "{}"), group)

    def build_alike(self, source: Source, database: Place) -> "Index":
        """Build another index, with the options that this one was given."""
        options = self._options()
        return _make(Intake.of(source, options), database, options, False, Work())

    def info(self) -> Info:
        """Sizes, settings, the accuracy to expect, and what needs attention."""
        with self._replica.reading() as (txn, snapshot):
            gallery, rate = snapshot.gallery, snapshot.options.false_accept_rate
            bar = gallery.threshold(rate) if gallery else None
            return summary.summarise(txn, gallery.fitted if gallery else None, bar)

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
        intake = Intake.of(source, self._options(face), pattern, skip_bad)
        return self._load(intake, Work(progress))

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
        intake = Intake.of(source, self._options(face), pattern, skip_bad)
        if not intake.corpus:
            raise InputError("source: sync needs a folder or a manifest, not a list.")
        if before_removing and not dry_run:
            with self._database.reading() as txn:
                listed = loading.listed_samples(txn, intake.corpus)
            before_removing([row.key for row in loading.vanished(intake, listed)], len(listed))
        self._load(intake, Work(progress), prune=True, dry_run=dry_run)
        return intake.changes

    def remove(self, *keys: str) -> None:
        """Remove samples: all of them, or none if a key is unknown."""
        with self._writing() as txn:
            editing.remove(txn, editing.rows_of_keys(txn, keys))

    def remove_identity(self, *names: str) -> list[str]:
        """Remove identities with all their samples, and return the samples' keys."""
        with self._writing() as txn:
            rows = {row for name in names for row in editing.rows_of_identity(txn, name)}
            return editing.remove(txn, sorted(rows))

    def rename(self, old: str, new: str) -> None:
        with self._writing() as txn:
            editing.rename(txn, old, new)

    def merge(self, identity: str, into: str) -> None:
        """Give all of one identity's samples to another."""
        with self._writing() as txn:
            editing.merge(txn, identity, into)
        self._refit_if_due(txn.state)

    def update(
        self, key: str, identity: str | None = None, metadata: Mapping[str, Any] | None = None
    ) -> None:
        """Correct a sample's identity, replace its metadata, or both."""
        with self._writing() as txn:
            editing.update(txn, key, identity, metadata)

    def configure(
        self, *, false_accept_rate: float | None = None, auto_refit: bool | None = None
    ) -> None:
        """Change the stored defaults that need no new model."""
        given = {"false_accept_rate": false_accept_rate, "auto_refit": auto_refit}
        with self._writing() as txn:
            changes = {name: value for name, value in given.items() if value is not None}
            txn.state.options = Options.from_json(txn.state.options).updated(changes).to_json()

    def refit(
        self, *, progress: Progress | None = None, executor: Executor | None = None, **options: Any
    ) -> None:
        """Fit a new model to the stored samples, while others go on reading and writing.

        `features` and the settings that `build` takes can be changed; None hands one back to the
        automatic choice.
        """
        if "kind" in options:
            raise InputError("kind: an index keeps its kind. Build a new one.")
        refitting.refit(self._database, Work(progress, executor), options)
        self._database.empty_wal()

    def calibrate(self, strangers: Iterable[Any]) -> None:
        """Set the thresholds by items of subjects who are not enrolled.

        They are stored, so that every refit uses them. An empty list deletes them.
        """
        options = self._options()
        prepared = [
            encode(arrays)
            for arrays in options.handling.reader.prepare_all(
                list(strangers), "stranger", 0, options.layout
            )
        ]
        if 0 < len(prepared) < FEWEST_PAIRS:
            raise InputError(
                f"strangers: {len(prepared)} are too few. Give {FEWEST_PAIRS} or more."
            )
        with self._writing() as txn:
            fitted = self._replica.model(txn)
            if fitted is None:
                raise NotFoundError(f"{txn.name}: it is empty. Add samples before calibrating.")
            samples.replace_strangers(txn, prepared)
            refitting.calibrate(txn, fitted)

    def check(self, *, repair: bool = True) -> CheckReport:
        """Test every stored part against its checksum and the others, and mend what is derived."""
        return checking.check(self._database, repair)

    def backup(self, destination: Place, *, overwrite: bool = False) -> None:
        """Copy one consistent snapshot to a SQLite file or to PostgreSQL, while writes go on."""
        staging.copy(self._database, Location.of(destination), overwrite)
        discard_cache(Location.of(destination))

    copy = backup

    def _options(self, face: str | None = None) -> Options:
        with self._database.reading() as txn:
            return Options.from_json(txn.state.options).reading_by(self._network, face)

    @contextmanager
    def _writing(self, work: Work | None = None) -> Iterator[Transaction]:
        """A transaction that leaves a model just when there are samples, and no removed bytes."""
        with self._database.writing() as txn:
            yield txn
            if txn.state.sample_count and txn.state.model_id is None:
                refitting.refit(txn, work or Work(), changes={})
            elif txn.state.model_id and not txn.state.sample_count:
                models.activate(txn, None)
                models.drop_unused(txn, after=0, limit=1)
                txn.state.changes_since_fit = 0
                options = replace(Options.from_json(txn.state.options), layout=None)
                txn.state.options = options.to_json()
            if txn.removed_something:  # Before the commit too, in case nothing runs after it.
                discard_cache(self._database.location)
        if txn.removed_something:
            discard_cache(self._database.location)
        erasure.erase(self._database, txn.state, txn.removed_something)

    def _load(
        self, intake: Intake, work: Work, prune: bool = False, dry_run: bool = False
    ) -> list[str]:
        with self._database.reading() as txn:
            fitted = None if dry_run else self._replica.model(txn)
            known = loading.known_contents(loading.listed_samples(txn, intake.corpus))
        shipments = [Shipment.of(arrivals, fitted) for arrivals in intake.read(known, work)]
        keys: list[str] = []
        with suppress(_DryRunError), self._writing(work) as txn:
            fitted = None if dry_run else self._replica.model(txn)
            keys = loading.write_all(txn, intake, shipments, fitted, prune)
            if dry_run:
                raise _DryRunError
        if not dry_run:
            self._refit_if_due(txn.state)
        return keys

    def _refit_if_due(self, state: State) -> None:
        """The write before it is committed, so a failure here must not look like its failure."""
        if not refitting.is_due(state):
            return
        if refitting.refits_itself(state):
            try:
                refitting.refit(self._database, Work())
            except refitting.LeaseLostError:
                pass
            except PyIndexError as error:
                _log.warning("The change is saved, but the refit after it failed: %s", error)
        elif Options.from_json(state.options).auto_refit and self._reminded != state.model_id:
            self._reminded = state.model_id
            _log.warning("%s: %s", self._database.name, summary.refit_note(state))


def open(database: Place, *, features: Any = None, weights: Any = None) -> Index:
    """Open the index in a SQLite file, or at a SQLAlchemy URL. A wrong path creates nothing.

    An index with a pretrained network is given it again as `features` if it is a callable or has
    moved, and dlib's `weights` if they have.
    """
    return _open(database, Network.named("face" if weights else features, weights))


def create(database: Place, *, overwrite: bool = False, **options: Any) -> Index:
    """Make an empty index. It takes the options of `build`."""
    return _make(None, database, Options.new(options), overwrite, Work())


def build(
    source: Source,
    database: Place,
    *,
    overwrite: bool = False,
    pattern: str | None = None,
    skip_bad: bool = False,
    progress: Progress | None = None,
    executor: Executor | None = None,
    **options: Any,
) -> Index:
    """Index a folder with a subfolder per identity, a manifest, or an iterable of Samples.

    The options are `kind`, `features`, `weights`, `face`, `false_accept_rate`, `auto_refit`, and the
    settings that are otherwise chosen on held-out samples: `mirror`, `colour`, `keep`, `shrinkage`, `dimension`,
    `scoring` and `height`.
    """
    checked = Options.new(options)
    if executor and isinstance(source, str | os.PathLike):
        source = Path(source).absolute()  # Its workers have their own working directories.
    intake = Intake.of(source, checked, pattern, skip_bad)
    return _make(intake, database, checked, overwrite, Work(progress, executor))


def _make(
    intake: Intake | None, place: Place, options: Options, overwrite: bool, work: Work
) -> Index:
    building.build(intake, Location.of(place), options, overwrite, work)
    index = _open(place, options.network)
    index.built = intake.changes if intake else None
    index._replica.current()  # Replaces the cache of an overwritten index.
    return index


def _open(place: Place, network: Network | None) -> Index:
    database = Database.open(Location.of(place))
    try:
        with database.reading() as txn:
            if not txn.state.ready:
                raise StorageError(f"{txn.name}: its build did not finish. Run the build again.")
            if network and not Options.from_json(txn.state.options).network:
                raise InputError(f"features: {txn.name} was built without a network.")
    except BaseException:
        database.close()
        raise
    return Index(database, network)
