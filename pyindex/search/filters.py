"""Restricting a query by metadata, or to or away from some identities."""

import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from pyindex.configuration import QueryOptions
from pyindex.errors import InputError
from pyindex.readers.reader import ErrorContext
from pyindex.readers.samples import clean_text, metadata_json
from pyindex.search.gallery import Gallery
from pyindex.store import identities, samples
from pyindex.store.transaction import Transaction

_log = logging.getLogger("pyindex")


@dataclass(frozen=True)
class Filter:
    where: str | None
    among: frozenset[str] | None
    excluding: frozenset[str] | None

    @classmethod
    def of(cls, filters: QueryOptions) -> "Filter | None":
        if unknown := set(filters) - set(QueryOptions.__annotations__):
            raise InputError(f"{min(unknown)}: a query takes no such argument.")
        if all(filters.get(name) is None for name in ("where", "among", "excluding")):
            return None
        with ErrorContext(None, "where"):
            where = metadata_json(filters.get("where"))
        return cls(where, _names(filters.get("among")), _names(filters.get("excluding")))

    def apply(self, txn: Transaction, gallery: Gallery) -> Gallery:
        """Restrict a gallery. An unknown name, or a value that no sample has, matches nothing."""
        labels = gallery.samples.labels
        allowed = np.ones(len(labels), bool)
        if self.where:
            matching = samples.matching(txn, json.loads(self.where))
            for name in () if matching else json.loads(self.where):
                if not samples.has_metadata_name(txn, name):
                    _log.warning("where: no sample has metadata called %r, so none matches.", name)
            allowed &= np.isin(gallery.sample_ids, list(matching))
        if self.among is not None:
            allowed &= np.isin(labels, list(identities.ids_of(txn, self.among).values()))
        if self.excluding:
            allowed &= ~np.isin(labels, list(identities.ids_of(txn, self.excluding).values()))
        return gallery.restricted(allowed)


def _names(names: Iterable[str] | None) -> frozenset[str] | None:
    if names is None:
        return None
    is_one = isinstance(names, str) or not isinstance(names, Iterable)
    return frozenset(clean_text(name, "identity") for name in ([names] if is_one else names))
