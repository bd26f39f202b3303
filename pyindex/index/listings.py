"""The part of `Index` that shows what is stored."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

from PIL import Image

from pyindex.configuration import Configuration
from pyindex.errors import InputError
from pyindex.index import originals
from pyindex.index.base import IndexBase
from pyindex.ingest import lookups
from pyindex.readers.samples import clean_text, normalised, several
from pyindex.results import StoredSample
from pyindex.search.filters import Where
from pyindex.store import identities, links, samples
from pyindex.store.codec import decode


class Listings(IndexBase):
    def identities(self) -> Iterator[str]:
        """Return an iterator over the identities' names, in sorted order."""
        with self._database.reading() as txn:
            return iter(sorted(identities.names_of(txn).values()))

    def counts(
        self, *, containing: str = "", offset: int = 0, limit: int | None = None
    ) -> dict[str, int]:
        """Count each identity's samples.

        Parameters
        ----------
        containing : str
            Text that the names must hold, in any case.
        offset, limit : int, optional
            How many identities to skip, and how many to list at most.

        Returns
        -------
        dict of str to int
            The counts, in the sorted order of the names.
        """
        page, wanted = page_of(offset, limit), normalised(containing).casefold()
        with self._database.reading() as txn:
            names = identities.names_of(txn).items()
            found = sorted((name, id_) for id_, name in names if wanted in name.casefold())[page]
            counts = identities.sample_counts(txn, [id_ for _, id_ in found])
        return {name: counts.get(id_, 0) for name, id_ in found}

    def samples(
        self,
        identity: str | None = None,
        *,
        where: Mapping[str, Any] | None = None,
        offset: int = 0,
        limit: int | None = None,
    ) -> list[StoredSample]:
        """List samples that have an identity.

        Parameters
        ----------
        identity : str, optional
            Whose samples to list. By default everyone's are listed.
        where : mapping, optional
            Conditions on the samples, as in `QueryOptions`.
        offset, limit : int, optional
            How many samples to skip, and how many to list at most.

        Returns
        -------
        list of StoredSample
            The samples, in the order in which they got an identity, and without thumbnails.

        Raises
        ------
        NotFoundError
            If there is no such identity.
        """
        return self._listed(identity, True, where, page_of(offset, limit))

    def unlabelled(
        self,
        keys: Iterable[str] | None = None,
        *,
        where: Mapping[str, Any] | None = None,
        offset: int = 0,
        limit: int | None = None,
    ) -> list[StoredSample]:
        """List the samples that have no identity, oldest first.

        Parameters
        ----------
        keys : iterable of str, optional
            The only samples to consider. A key that is not in the index matches nothing.
        where, offset, limit
            As for `samples`.

        Returns
        -------
        list of StoredSample
        """
        return self._listed(None, False, where, page_of(offset, limit), keys)

    def get(self, key: str) -> StoredSample:
        """Look up one sample.

        Parameters
        ----------
        key : str
            The sample's key.

        Returns
        -------
        StoredSample
            The sample, with a thumbnail if its kind has pictures.

        Raises
        ------
        NotFoundError
            If no sample has that key.
        """
        with self._database.reading() as txn:
            (row,) = rows = lookups.rows_of_keys(txn, [key])
            show = Configuration.from_json(txn.state.options).kind_spec.thumbnail
            thumbnail = show and show(decode(samples.prepared_inputs(txn, [row.id])[row.id]))
            return replace(lookups.stored_samples(txn, rows)[0], thumbnail=thumbnail)

    def picture(self, key: str, side: int = 1600) -> Image.Image | None:
        """Show a sample in its original photo or video frame, upright and with its box drawn.

        Parameters
        ----------
        key : str
            The sample's key.
        side : int
            The most pixels that the picture may have on a side.

        Returns
        -------
        PIL.Image.Image or None
            The stored thumbnail if the file has gone or changed, or None if the kind has none.

        Raises
        ------
        NotFoundError
            If no sample has that key.
        """
        sample = self.get(key)
        with self._database.reading() as txn:
            (row,) = lookups.rows_of_keys(txn, [key])
            contents = links.contents_of(txn, row.id) | {row.content_hash}
        return sample.thumbnail and (originals.read(sample, contents, side) or sample.thumbnail)

    def _listed(
        self,
        identity: str | None,
        labelled: bool,
        where: Mapping[str, Any] | None,
        page: slice,
        keys: Iterable[str] | None = None,
    ) -> list[StoredSample]:
        wanted = Where.of(where)
        with self._database.reading() as txn:
            id_ = None if identity is None else lookups.identity_id(txn, identity)
            among = wanted.matching(txn) if wanted else None
            if keys is not None:
                clean = [clean_text(key, "key") for key in several(keys, "keys")]
                ids = {row.id for row in samples.find(txn, "key", clean)}
                among = ids if among is None else among & ids
            rows = samples.page(txn, id_, labelled, page, among)
            return lookups.stored_samples(txn, rows)


def page_of(offset: int, limit: int | None) -> slice:
    for name, value in (("offset", offset), ("limit", limit or 0)):
        if not isinstance(value, Integral) or not 0 <= value < 2**62:
            raise InputError(f"{name}={value!r}: expected a whole number from 0 up.")
    return slice(int(offset), None if limit is None else int(offset + limit))
