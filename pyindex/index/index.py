"""The index that users hold. Its methods check their arguments, and call the other packages."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from itertools import chain
from typing import Any, Unpack

from PIL import Image

from pyindex.arrays import Floats
from pyindex.configuration import Configuration, QueryOptions, RefitOptions
from pyindex.errors import InputError, NotFoundError
from pyindex.index import checking, summary
from pyindex.index.catalogue import Catalogue
from pyindex.index.listings import Listings
from pyindex.ingest import edits, lookups
from pyindex.ingest.draft import ADD, SYNC
from pyindex.ingest.reading import Source, SourceReader
from pyindex.jobs import Job, Progress
from pyindex.models import refitting
from pyindex.query.query import EmptyQuery
from pyindex.readers.reader import place_of
from pyindex.readers.samples import Sample, several
from pyindex.results import (
    Answer,
    Changes,
    CheckReport,
    Edit,
    Expected,
    Info,
    Match,
    Ranking,
    RefitPreview,
    Verification,
)
from pyindex.search.erasing import erase_local_copies
from pyindex.store import samples, staging
from pyindex.store.codec import decode
from pyindex.store.location import Location, Place


class Index(Catalogue, Listings):
    """An identity search index in one database, for any number of threads and processes.

    Get one from `build`, `create` or `open`. It is a context manager, and `len` counts the
    samples that have an identity.

    An *item* is anything that the index's kind reads, such as a path, bytes, an array or a PIL
    image. A query answers from one snapshot, which has every commit that came before the call. A
    write is one transaction: it is on disk when the call returns, or it has not happened.

    Besides the errors that it lists, any method raises `InputError` for an item or an argument that
    cannot be used, and `StorageError` if the database is closed, damaged or out of reach. A write
    raises `BusyError` if another writer holds the database for 30 seconds.
    """

    built: Changes | None = None
    """What `build` indexed, skipped and ignored. It is None on an index from `open` or `create`."""

    # Queries

    def identify(self, item: Any, k: int = 5, **options: Unpack[QueryOptions]) -> Answer:
        """Say who or what an item is.

        Parameters
        ----------
        item : item
            The probe.
        k : int
            How many identities to list.
        **options
            A false-accept rate for this call, and filters. See `QueryOptions`.

        Returns
        -------
        Answer
            The decision, and the `k` best identities.
        """
        return self._query(k, options).answers([item])[0]

    def identify_many(
        self, items: Iterable[Any], k: int = 5, **options: Unpack[QueryOptions]
    ) -> list[Answer]:
        """Identify several items, faster than a loop over `identify` would.

        Parameters
        ----------
        items : iterable of items
            The probes. An array holds one in each row.
        k, **options
            As for `identify`.

        Returns
        -------
        list of Answer
            An answer for each item, in order.
        """
        return self._query(k, options).answers(items)

    def identify_together(
        self, items: Iterable[Any], k: int = 5, **options: Unpack[QueryOptions]
    ) -> Answer:
        """Identify one subject from several probes, which is surer than from any one of them.

        Parameters
        ----------
        items : iterable of items
            One or more probes of the same subject.
        k, **options
            As for `identify`.

        Returns
        -------
        Answer
            The answer for the mean of the probes' vectors.
        """
        if not (probes := list(several(items, "items"))):
            raise InputError("items: there are none. Give at least one probe.")
        return self._query(k, options).pooled_answer(probes)

    def identify_faces(
        self, photo: Any, k: int = 5, **options: Unpack[QueryOptions]
    ) -> list[Answer]:
        """Identify every face in a photo.

        Parameters
        ----------
        photo : item
            An image with any number of faces, or the path of a video.
        k, **options
            As for `identify`.

        Returns
        -------
        list of Answer
            An answer for each face, largest first, each with its `box`. A video gives one for each
            appearance, with its `time`.

        Raises
        ------
        InputError
            If the index was not built with `features="face"`.
        """
        query = self._query(k, options)
        reader = query.config.kind_spec.reader
        if reader.find_regions is None:
            raise InputError(f'{self.name}: it was not built with features="face".')
        regions = reader.regions(photo, "the photo")[: 1 if options.get("face") else None]
        answers = query.answers(list(map(reader.as_item, regions)))
        places = zip(answers, map(place_of, regions), strict=True)
        return [replace(answer, box=box, time=time) for answer, (box, time) in places]

    def rank(self, items: Iterable[Any], k: int = 5, **options: Unpack[QueryOptions]) -> Ranking:
        """Find what `identify_many` finds, and return it as arrays.

        Parameters
        ----------
        items, k, **options
            As for `identify_many`.

        Returns
        -------
        Ranking
            Arrays with a row for each item.
        """
        return self._query(k, options).ranking(items)

    def search(self, item: Any, k: int = 10, **options: Unpack[QueryOptions]) -> list[Match]:
        """Find the samples that are nearest to an item, whatever their identities.

        Parameters
        ----------
        item : item
            The probe.
        k : int
            How many samples to list.
        **options
            Filters. See `QueryOptions`.

        Returns
        -------
        list of Match
            Up to `k` samples, nearest first. Each score is a cosine.
        """
        return self._query(k, options).nearest_samples(item)

    def verify(self, item: Any, identity: str, **options: Unpack[QueryOptions]) -> Verification:
        """Test the claim that an item shows an identity.

        Parameters
        ----------
        item : item
            The probe.
        identity : str
            The name that is claimed.
        **options
            See `QueryOptions`. The false-accept rate here is the share of false claims accepted.

        Returns
        -------
        Verification
            The decision, which is true in a condition if the claim is accepted.

        Raises
        ------
        NotFoundError
            If there is no such identity, or the filters leave none of its samples.
        """
        with self._database.reading() as txn:
            identity_id = lookups.identity_id(txn, identity)
        verification = self._query(1, options).verify(item, identity_id)
        if verification is None:
            raise NotFoundError(f"identity {identity!r}: none of its samples is eligible.")
        return verification

    def embed(self, items: Iterable[Any], *, face: str | None = None) -> Floats:
        """Map items to the vectors that the index compares. A refit changes the mapping.

        Parameters
        ----------
        items : iterable of items
        face : {"largest", None}
            Which face to take from a photo that has several. With None, such a photo is refused.

        Returns
        -------
        ndarray of shape (items, dimension)
            A unit vector for each item.

        Raises
        ------
        NotFoundError
            If the index is empty, and so has no model.
        """
        query = self._query(1, {"face": face})
        if isinstance(query, EmptyQuery):
            raise NotFoundError(f"{self.name}: it is empty, so it has no model yet.")
        return query.vectors(items)

    # Reading samples out

    def thumbnail(self, item: Any) -> Image.Image | None:
        """Show an item as the index sees it: upright, cropped and shrunk.

        Parameters
        ----------
        item : item
            Any item. It need not be enrolled.

        Returns
        -------
        PIL.Image.Image or None
            The picture, or None if the index's kind has no pictures.
        """
        kind = self._config(face="largest").kind_spec
        if kind.thumbnail is None:
            return None
        return kind.thumbnail(kind.reader.prepare(item, "the item", None))

    def export(self, keys: Iterable[str]) -> list[Sample]:
        """Read samples out, to query with or to put in another index of the same kind.

        Parameters
        ----------
        keys : iterable of str
            The samples' keys.

        Returns
        -------
        list of Sample
            The samples, oldest first. Each item is the stored input, so no original file is needed.
            An unlabelled one has an empty identity.

        Raises
        ------
        NotFoundError
            If a key is unknown.
        """
        as_item = self._config().kind_spec.reader.as_item
        with self._database.reading() as txn:
            rows = lookups.rows_of_keys(txn, keys)
            inputs = samples.prepared_inputs(txn, [row.id for row in rows])
            return [
                Sample(
                    as_item(decode(inputs[row.id])), s.identity or "", s.key, s.metadata, s.group
                )
                for row, s in zip(rows, lookups.stored_samples(txn, rows), strict=True)
            ]

    def prepare(
        self,
        source: Source,
        *,
        pattern: str | None = None,
        skip_bad: bool = False,
        progress: Progress | None = None,
    ) -> Iterator[Sample]:
        """Read a source as `add_many` would, but enrol nothing.

        Parameters
        ----------
        source, pattern, skip_bad, progress
            As for `add_many`.

        Yields
        ------
        Sample
            Each sample, in the form that `export` gives.
        """
        reader = SourceReader.of(source, self._config(), pattern, skip_bad)
        files = chain.from_iterable(reader.read(reader.samples, Job(progress)))
        for number, file in enumerate(files):
            identity, group, metadata = file.labels
            for region in file.regions or ():
                item = reader.kind.reader.as_item(decode(region.input))
                yield Sample(
                    item, identity, file.wanted_key(number), json.loads(metadata or "{}"), group
                )

    def info(self) -> Info:
        """Return the sizes, the settings, the accuracy to expect, and what needs attention."""
        with self._snapshots.reading() as (txn, snapshot):
            return summary.summarise(txn, snapshot.gallery, self._stored)

    # Writes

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
        """Enrol one sample. A picture that the index holds is not stored again.

        Parameters
        ----------
        item : item
            The sample's file or data.
        identity : str
            Whose it is. A new name makes a new identity.
        key : str, optional
            A unique name for it. By default that is the file's folder and name, or `sample-N`.
        metadata : mapping, optional
            Values that JSON can hold, to keep with the sample and to filter by.
        group : str, optional
            The sitting or recording that it is from. A group is held out as a whole.
        face : {"largest", None}
            Which face to take from a photo that has several. With None, such a photo is refused.

        Returns
        -------
        str
            The sample's key.

        Raises
        ------
        ConflictError
            If another sample has the `key`; or if none is given and another identity has the file.
        """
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
        """Enrol many samples in one transaction.

        Parameters
        ----------
        source : path, Samples, or iterable of Sample
            A folder with a subfolder for each identity, a CSV manifest, or the samples themselves.
        pattern : str, optional
            For a flat folder, a regular expression whose group finds the identity in a file's name.
        skip_bad : bool
            Whether to leave out, with a warning, the items that cannot be read.
        face : {"largest", None}
            As for `add`.
        progress : callable, optional
            Called with a stage's name, the number of samples done, and their total or None.

        Returns
        -------
        list of str
            The samples' keys, in order.

        Raises
        ------
        ConflictError
            As for `add`. Nothing is enrolled then.
        """
        reader = SourceReader.of(source, self._config(face), pattern, skip_bad)
        return self._writer.write(reader, ADD, Job(progress)).keys

    def sync(
        self,
        source: str | os.PathLike[str],
        *,
        dry_run: bool = False,
        prune: bool = False,
        pattern: str | None = None,
        skip_bad: bool = False,
        face: str | None = None,
        progress: Progress | None = None,
        before_removing: Callable[[list[str], int], None] | None = None,
    ) -> Changes:
        """Add, replace, move and remove the samples of one corpus, so that they match its files.

        Files are compared by their contents. A correction follows its picture, and its sample stays
        when the file is gone. Pictures that were removed from the index are left out.

        Parameters
        ----------
        source : path
            The folder or the manifest.
        dry_run : bool
            Whether only to report what would change.
        prune : bool
            Whether to remove the corpus's samples that are missing, with all that was decided.
        pattern, skip_bad, face, progress
            As for `add_many`.
        before_removing : callable, optional
            Called with the keys that are about to be removed, and the number of samples that the
            corpus had. It can raise an exception to stop the sync.

        Returns
        -------
        Changes
            The keys of the samples, by what happened to them.
        """
        reader = SourceReader.of(source, self._config(face), pattern, skip_bad)
        if not reader.corpus:
            raise InputError("source: sync needs a folder or a manifest, not a list.")
        return self._writer.write(
            reader,
            SYNC,
            Job(progress),
            prune=prune,
            dry_run=dry_run,
            before_removing=before_removing,
        ).changes

    def remove(self, *keys: str, expect: Expected | None = None) -> Edit | None:
        """Remove samples, which only `add` brings back. An identity goes with its last sample.

        Parameters
        ----------
        *keys : str
            The samples' keys.
        expect : Expected, optional
            What the caller saw. If it has changed, the edit is refused with a `ConflictError`.

        Returns
        -------
        Edit or None
            Its entry in the history, or None if no key was given.

        Raises
        ------
        NotFoundError
            If a key is unknown. Nothing is removed then.
        """
        return self._edit(lambda txn: edits.remove(txn, keys), expect).entry

    def remove_identity(self, *names: str, expect: Expected | None = None) -> list[str]:
        """Remove identities with all their samples, and erase them from the database's files.

        Parameters
        ----------
        *names : str
            The identities. A refit follows the call, so it is quicker to remove many at once.
        expect : Expected, optional
            What the caller saw. If it has changed, the edit is refused with a `ConflictError`.

        Returns
        -------
        list of str
            The keys of the samples that were removed.

        Raises
        ------
        NotFoundError
            If a name is unknown. Nothing is removed then.
        """
        plan = self._edit(lambda txn: edits.remove(txn, names=names), expect)
        return [row.key for row in plan.removals]

    # Upkeep

    def configure(
        self, *, false_accept_rate: float | None = None, auto_refit: bool | None = None
    ) -> None:
        """Change the stored defaults that need no new model. One that is not given stays as it is.

        Parameters
        ----------
        false_accept_rate : float, optional
            The share of strangers that may be given a name, above 0 and up to 1.
        auto_refit : bool, optional
            Whether a write that makes a refit due also carries it out.
        """
        given = {"false_accept_rate": false_accept_rate, "auto_refit": auto_refit}
        changes = {name: value for name, value in given.items() if value is not None}
        with self._writer.transaction() as txn:
            if changes == given:  # Giving them all is the way to mend damaged options.
                txn.accept_options()
            txn.state.options = (
                Configuration.from_json(txn.state.options).updated(changes).to_json()
            )

    def refit(
        self,
        *,
        progress: Progress | None = None,
        executor: Executor | None = None,
        dry_run: bool = False,
        **options: Unpack[RefitOptions],
    ) -> RefitPreview | None:
        """Fit a new model to the stored samples, while others go on reading and writing.

        Parameters
        ----------
        progress : callable, optional
            As for `add_many`.
        executor : concurrent.futures.Executor, optional
            Where to describe the samples, in place of this machine's threads.
        dry_run : bool
            Whether only to compare the new model's held-out figures with the current one's.
        **options
            Settings to fix from now on. None hands one back to the automatic choice. See
            `RefitOptions`.

        Returns
        -------
        RefitPreview or None
            That comparison, after a dry run.

        Raises
        ------
        BusyError
            If a later refit takes over from this one.
        """
        if "kind" in options:
            raise InputError("kind: an index keeps its kind. Build a new one.")
        if dry_run:
            return refitting.preview(self._database, Job(progress, executor), dict(options))
        self._writer.refit(Job(progress, executor), dict(options))
        return None

    def upkeep(self) -> None:
        """Refit and tune the search, if either is due, however large the index is.

        Call it now and then in a process of its own, if writers use `defer_upkeep`.
        """
        self._writer.maintain(self._writer.upkeep())

    def calibrate(self, strangers: Iterable[Any]) -> None:
        """Set the thresholds by your own strangers, in place of held-out identities.

        Parameters
        ----------
        strangers : iterable of items
            At least 20 items of subjects who are not enrolled. They are stored, replace any given
            before, and serve every later model. An empty list deletes them.

        Raises
        ------
        NotFoundError
            If strangers are given to an empty index.
        """
        config, items = self._config(), list(several(strangers, "strangers"))
        self._writer.calibrate(
            config.kind_spec.reader.following(config.layout, config.columns).prepare_all(
                items, "stranger", 0, config.layout
            )
        )

    def check(self, *, repair: bool = True) -> CheckReport:
        """Test every stored row against its checksum and against the other rows.

        Parameters
        ----------
        repair : bool
            Whether to make again the damaged parts that can be derived from the rest.

        Returns
        -------
        CheckReport
            What is still wrong, and what was repaired.
        """
        return checking.check(self._database, repair)

    def backup(self, destination: Place, *, overwrite: bool = False) -> None:
        """Copy one consistent snapshot of the index, while writes go on. `copy` is the same.

        Parameters
        ----------
        destination : path or URL
            A SQLite file, or a PostgreSQL database.
        overwrite : bool
            Whether to replace an index that is there, which is how a backup is restored.

        Raises
        ------
        ConflictError
            If the destination is this index, or is taken and `overwrite` is false.
        """
        staging.copy(self._database, Location.of(destination), overwrite)
        erase_local_copies(Location.of(destination))

    copy = backup
