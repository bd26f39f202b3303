"""The ways to get an `Index`."""

import os
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, Unpack

from pyindex.configuration import BuildOptions, Configuration
from pyindex.errors import ConflictError, InputError, StorageError
from pyindex.index.index import Index
from pyindex.ingest import building, upgrading
from pyindex.ingest.reading import Source, SourceReader
from pyindex.jobs import Job, Progress
from pyindex.models import calibrating
from pyindex.networks.network import Network
from pyindex.store import staging
from pyindex.store.database import Database
from pyindex.store.location import Location, Place


def open(
    database: Place, *, features: Any = None, weights: Any = None, defer_upkeep: bool = False
) -> Index:
    """Open an index, and migrate it if its format is older. A wrong path creates nothing.

    Parameters
    ----------
    database : path or URL
        A SQLite file, or a PostgreSQL database.
    features : callable or path, optional
        The pretrained network that the index was built with, if it is a callable or has moved.
    weights : path, optional
        The folder of dlib's weights, if it has moved.
    defer_upkeep : bool
        Whether writes leave refits and tuning to `Index.upkeep`, as a server's should.

    Returns
    -------
    Index

    Raises
    ------
    StorageError
        If there is no index there, if its build did not finish, or if its format is newer.
    InputError
        If a network is given to an index that was built without one.
    """
    return _open(database, Network.named(features or (weights and "face"), weights), defer_upkeep)


def create(
    database: Place,
    *,
    overwrite: bool = False,
    exist_ok: bool = False,
    **options: Unpack[BuildOptions],
) -> Index:
    """Make an empty index. Its first model is fitted to the first samples that are added.

    Parameters
    ----------
    database, overwrite, **options
        As for `build`.
    exist_ok : bool
        Whether to open an index that is there already. `false_accept_rate` and `auto_refit` are
        then stored in it, and any other option must be as it has it.

    Returns
    -------
    Index

    Raises
    ------
    ConflictError, InputError, StorageError
        As for `build`.
    """
    if exist_ok and not overwrite and staging.is_taken(Location.of(database)):
        return _opened_with(database, dict(options))
    return _make(None, database, Configuration.new(options), overwrite, Job())


def _opened_with(database: Place, options: dict[str, Any]) -> Index:
    stored = {n: options.pop(n) for n in ("false_accept_rate", "auto_refit") if n in options}
    with open(database) as index:
        if name := index._config().first_difference(options):
            raise ConflictError(
                f"{index.name}: it has the kind {index.kind} and the features {index.features}, and"
                f" was not made with {name}={options[name]!r}. Leave that option out, change it"
                " with `refit`, or name a new database."
            )
        if stored:
            index.configure(**stored)
    features = options.get("features")
    return open(
        database, features=features if callable(features) else None, weights=options.get("weights")
    )


def build(
    source: Source,
    database: Place,
    *,
    overwrite: bool = False,
    pattern: str | None = None,
    skip_bad: bool = False,
    progress: Progress | None = None,
    executor: Executor | None = None,
    **options: Unpack[BuildOptions],
) -> Index:
    """Index labelled samples. The database appears whole or not at all.

    Parameters
    ----------
    source : path, Samples, or iterable of Sample
        A folder with a subfolder for each identity, a CSV manifest, or the samples themselves.
    database : path or URL
        The SQLite file to make, or a PostgreSQL database.
    overwrite : bool
        Whether to replace what is there, once the new index is whole.
    pattern : str, optional
        For a flat folder, a regular expression whose group finds the identity in a file's name.
    skip_bad : bool
        Whether to leave out, with a warning, the items that cannot be read.
    progress : callable, optional
        Called with a stage's name, the number of samples done, and their total or None.
    executor : concurrent.futures.Executor, optional
        Where to read and describe the samples, in place of this machine's threads.
    **options
        The kind of sample, the features, and any settings to fix. See `BuildOptions`.

    Returns
    -------
    Index
        The open index. Its `built` lists what was indexed, skipped and ignored.

    Raises
    ------
    InputError
        If an option is wrong, if an item cannot be read, or if the source has no samples.
    ConflictError
        If the database is taken and `overwrite` is false.
    StorageError
        If the database cannot be written, or another process is building it.
    """
    config = Configuration.new(options)
    if executor and isinstance(source, str | os.PathLike):
        source = Path(source).absolute()  # Its workers have their own working directories.
    reader = SourceReader.of(source, config, pattern, skip_bad)
    return _make(reader, database, config, overwrite, Job(progress, executor))


def _make(
    reader: SourceReader | None, place: Place, config: Configuration, overwrite: bool, job: Job
) -> Index:
    building.build(reader, Location.of(place), config, overwrite, job)
    index = _open(place, config.network)
    index.built = reader.changes if reader else None
    index._writer.maintain()
    index._snapshots.current()  # This replaces the cache of an overwritten index.
    return index


def _open(place: Place, network: Network | None, defer_upkeep: bool = False) -> Index:
    database = Database.open(Location.of(place))
    try:
        with database.reading() as txn:
            if not (txn.options_are_whole and txn.counters_are_whole):
                return Index(database, network)  # So that `check` can be called.
            if not txn.state.ready:
                raise StorageError(f"{txn.name}: its build did not finish. Run the build again.")
            if network and not Configuration.from_json(txn.state.options).network:
                raise InputError(f"features: {txn.name} was built without a network.")
        calibrating.store_missing_calibration(database)
        upgrading.complete_fingerprints(database)
    except BaseException:
        database.close()
        raise
    return Index(database, network, defer_upkeep)
