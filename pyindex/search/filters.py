"""Restricting a query by metadata, or to or away from some identities."""

import json
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pyindex.configuration import QueryOptions
from pyindex.errors import InputError
from pyindex.readers.reader import ErrorContext
from pyindex.readers.samples import clean_text, metadata_json
from pyindex.search import ranges
from pyindex.search.gallery import Gallery
from pyindex.search.ranges import Range
from pyindex.store import identities, samples
from pyindex.store.transaction import Transaction

_log = logging.getLogger("pyindex")


@dataclass(frozen=True)
class Where:
    """Conditions on samples, in a form that can be hashed."""

    equal: str | None
    """Metadata, as JSON."""
    ranges: tuple[tuple[str, Range], ...]

    @classmethod
    def of(cls, where: Mapping[str, Any] | None) -> "Where | None":
        pairs = where.items() if isinstance(where, Mapping) else ()
        within = {name: value for name, value in pairs if isinstance(value, Range)}
        with ErrorContext(None, "where"):
            equal = metadata_json({n: v for n, v in pairs if n not in within} if within else where)
        return cls(equal, tuple(within.items())) if equal or within else None

    def matching(self, txn: Transaction) -> set[int]:
        """The ids of the samples that meet every condition."""
        equal = json.loads(self.equal or "{}")
        each = [ranges.matching(txn, *pair) for pair in self.ranges]
        found = set.intersection(*each, *([samples.matching(txn, equal)] if equal else ()))
        for name in () if found else [*equal, *dict(self.ranges).keys() - set(ranges.BUILT_IN)]:
            if not samples.has_metadata_name(txn, name):
                _log.warning("where: no sample has metadata called %r, so none matches.", name)
        return found


@dataclass(frozen=True)
class Filter:
    where: Where | None
    among: frozenset[str] | None
    excluding: frozenset[str] | None

    @classmethod
    def of(cls, filters: QueryOptions) -> "Filter | None":
        if unknown := set(filters) - set(QueryOptions.__annotations__):
            raise InputError(f"{min(unknown)}: a query takes no such argument.")
        if all(filters.get(name) is None for name in ("where", "among", "excluding")):
            return None
        where = Where.of(filters.get("where"))
        return cls(where, _names(filters.get("among")), _names(filters.get("excluding")))

    def apply(self, txn: Transaction, gallery: Gallery) -> Gallery:
        """Restrict a gallery. An unknown name, or a value that no sample has, matches nothing."""
        labels = gallery.samples.labels
        allowed = np.ones(len(labels), bool)
        if self.where:
            allowed &= np.isin(gallery.sample_ids, list(self.where.matching(txn)))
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
