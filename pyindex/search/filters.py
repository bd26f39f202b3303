"""Restricting a query by metadata, or to or away from some identities."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from pyindex.errors import InputError
from pyindex.readers.reader import ErrorContext
from pyindex.readers.samples import clean_text, metadata_json
from pyindex.search.gallery import Gallery
from pyindex.store import identities, samples
from pyindex.store.transaction import Transaction


class QueryOptions(TypedDict, total=False):
    """The keyword arguments that every query takes."""

    false_accept_rate: float | None
    """The share of strangers that may be named, in place of the index's own. 1 is a closed set."""
    face: str | None
    """With `features="face"`, "largest" picks one face from a photo with several."""
    where: Mapping[str, Any] | None
    """Metadata that a sample must have. A list stands for any of its values."""
    among: Iterable[str] | None
    excluding: Iterable[str] | None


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
        """A name that the index lacks matches nothing, like a value that no sample has."""
        labels = gallery.samples.labels
        allowed = np.ones(len(labels), bool)
        if self.where:
            matching = samples.matching(txn, json.loads(self.where))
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
