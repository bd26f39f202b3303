"""The ways to get an `Index`."""

import os
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from pyindex.configuration import Configuration
from pyindex.errors import InputError, StorageError
from pyindex.index.index import Index
from pyindex.ingest import building
from pyindex.ingest.reading import Source, SourceReader
from pyindex.jobs import Job, Progress
from pyindex.networks.network import Network
from pyindex.store.database import Database
from pyindex.store.location import Location, Place


def open(database: Place, *, features: Any = None, weights: Any = None) -> Index:
    """Open the index in a SQLite file, or at a SQLAlchemy URL. A wrong path creates nothing.

    An index with a pretrained network is given it again as `features` if it is a callable or has
    moved, and dlib's `weights` if they have.
    """
    return _open(database, Network.named("face" if weights else features, weights))


def create(database: Place, *, overwrite: bool = False, **options: Any) -> Index:
    """Make an empty index. It takes the options of `build`."""
    return _make(None, database, Configuration.new(options), overwrite, Job())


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

    The options are `kind`, `features`, `weights`, `face`, `false_accept_rate`, `auto_refit`, and
    the settings that are otherwise chosen on held-out samples: `mirror`, `colour`, `keep`,
    `shrinkage`, `dimension`, `scoring` and `height`.
    """
    checked = Configuration.new(options)
    if executor and isinstance(source, str | os.PathLike):
        source = Path(source).absolute()  # Its workers have their own working directories.
    source_reader = SourceReader.of(source, checked, pattern, skip_bad)
    return _make(source_reader, database, checked, overwrite, Job(progress, executor))


def _make(
    source_reader: SourceReader | None,
    place: Place,
    options: Configuration,
    overwrite: bool,
    job: Job,
) -> Index:
    building.build(source_reader, Location.of(place), options, overwrite, job)
    index = _open(place, options.network)
    index.built = source_reader.changes if source_reader else None
    index._writer.maintain()
    index._snapshots.current()  # Replaces the cache of an overwritten index.
    return index


def _open(place: Place, network: Network | None) -> Index:
    database = Database.open(Location.of(place))
    try:
        with database.reading() as txn:
            if not (txn.options_are_whole and txn.counters_are_whole):
                return Index(database, network)  # So that `check` can be called.
            if not txn.state.ready:
                raise StorageError(f"{txn.name}: its build did not finish. Run the build again.")
            if network and not Configuration.from_json(txn.state.options).network:
                raise InputError(f"features: {txn.name} was built without a network.")
    except BaseException:
        database.close()
        raise
    return Index(database, network)
