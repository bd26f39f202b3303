"""The gallery in memory at one revision. A change makes a new one; queries keep the old."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from pyindex.arrays import ArrayDict, Bools, Floats, Ints
from pyindex.forking import cached_property
from pyindex.learning.groups import GroupIndex
from pyindex.learning.scoring import IdentityScorer
from pyindex.models.version import ModelVersion
from pyindex.search.nearest.table import RETIRED, VectorTable, with_room
from pyindex.search.prototypes import Prototypes
from pyindex.search.string_pool import StringPool
from pyindex.store import identities, models
from pyindex.store.codec import damaged
from pyindex.store.samples import members_after
from pyindex.store.transaction import Operation, Transaction


@dataclass(frozen=True)
class Gallery:
    """Every sample's vector, labelled with its identity's id.

    Rows are loaded in the order of the samples' ids, and later members of the gallery are appended.
    """

    version: ModelVersion
    samples: VectorTable
    sample_ids: Ints
    keys: StringPool
    names: StringPool
    scorer: IdentityScorer
    prototypes: Prototypes | None = None
    """Candidates come from these if there are any, and otherwise from the samples."""
    local_vectors: dict[int, Any] = field(default_factory=dict)
    """What `search.local` has cached for each node. Later revisions and filters share it."""
    rows_by_id: Ints | None = None
    """The rows in the order of their ids, or None while they lie in that order."""

    @classmethod
    def load(cls, txn: Transaction, version: ModelVersion) -> Self:
        vectors = np.empty((with_room(txn.state.sample_count), version.model.width), np.float32)
        ids, labels, keys = list[int](), list[int](), list[str]()
        for found, owners, found_keys, batch in models.vectors(txn, version.id, None):
            if len(ids) + len(found) > len(vectors):
                raise damaged(f"{txn.name}: the count of samples")
            vectors[len(ids) : len(ids) + len(found)] = batch
            ids += found
            labels += owners
            keys += found_keys
        return cls.of(version, vectors, ids, labels, keys, identities.names_of(txn))

    @classmethod
    def of(
        cls,
        version: ModelVersion,
        vectors: Floats,
        ids: Sequence[int],
        labels: Sequence[int],
        keys: Sequence[str],
        names: Mapping[int, str],
    ) -> Self:
        """Make a gallery from columns with an entry for each sample. `vectors` may be longer."""
        samples = VectorTable(vectors, np.array(labels, np.int64))
        by_label = StringPool.of([names.get(id_, "") for id_ in range(max(names, default=0) + 1)])
        scorer = IdentityScorer.of(samples.vectors, GroupIndex.of(samples.labels))
        return cls(version, samples, np.array(ids), StringPool.of(keys), by_label, scorer)

    def score(self, probes: Floats, identities: Ints) -> tuple[Floats, Ints]:
        """Score each probe's row of identities, and give the id of each one's nearest sample."""
        scores, rows = self.scorer.score(probes, identities, self.scoring)
        return scores, self.sample_ids[rows]

    def samples_of(self, identity_id: int) -> Ints:
        """The ids of one identity's samples."""
        return self.sample_ids[self.scorer.group_index.only(np.array([identity_id])).members]

    @property
    def counts(self) -> Ints:
        """How many samples each identity id has."""
        return self.scorer.group_index.counts

    @property
    def sum_lengths(self) -> Floats:
        """The length of the sum of each identity id's vectors."""
        return self.scorer.lengths

    @cached_property
    def derived(self) -> dict[Any, Any]:
        """A place for what others work out from this gallery, and want to keep as long as it."""
        return {}

    def without_derived(self) -> Self:
        """A copy for those values to refer to, so that no cycle keeps the vectors in memory."""
        return replace(self)

    def names_of(self, identity_ids: Ints) -> list[str]:
        return self.names.take(identity_ids)

    def keys_of(self, sample_ids: Ints) -> list[str]:
        return self.keys.take(self.rows_of(sample_ids))

    def rows_of(self, sample_ids: Ints) -> Ints:
        """The row of each sample. For an id that has none, it is some other row."""
        if (order := self.rows_by_id) is None:
            return self.sample_ids.searchsorted(sample_ids)
        return order.take(self.sample_ids.searchsorted(sample_ids, sorter=order), mode="clip")

    def updated(self, txn: Transaction, changes: dict[Operation, set[int]]) -> Self:
        names = identities.names_of(txn, changes.get(Operation.NAME, ()))
        gallery = replace(self, names=self.names.updated(names))
        touched = changes.get(Operation.SAMPLE, set()) | changes.get(Operation.REMOVAL, set())
        if Operation.APPENDED in changes:
            touched |= set(members_after(txn, int(self.sample_ids.max())))
        return gallery._with_samples(txn, touched) if touched else gallery

    def restricted(self, allowed: Bools) -> Self:
        """The gallery as it would be if only the `allowed` rows had been enrolled."""
        samples = self.samples.filtered(np.where(allowed, self.samples.labels, RETIRED))
        group_index, before = GroupIndex.of(samples.labels), self.scorer.group_index
        thinned = np.flatnonzero(group_index.counts != before.counts[: len(group_index.counts)])
        scorer = self.scorer.updated(samples.vectors, group_index, thinned)
        prototypes = self.prototypes and self.prototypes.restricted(
            samples.vectors, group_index, before
        )
        return replace(self, samples=samples, scorer=scorer, prototypes=prototypes)

    def without(self, identity_ids: Collection[int]) -> Self:
        return self.restricted(~np.isin(self.samples.labels, list(identity_ids)))

    @property
    def scoring(self) -> str:
        return self.version.model.hyperparameters.scoring

    @property
    def ranks_by_prototypes(self) -> bool:
        """Whether identities are ordered by their nearest prototype, and not by their score."""
        return self.scoring == "nearest" and self.prototypes is not None

    @property
    def identities(self) -> Ints:
        return self.scorer.group_index.present

    @property
    def searched(self) -> VectorTable:
        """The table that candidates come from."""
        return self.prototypes.table if self.prototypes else self.samples

    @property
    def is_fragmented(self) -> bool:
        """Whether so many rows were removed or added that loading it again pays."""
        mostly_removed = any(
            len(t.labels) > 2 * len(t.live) + 1000 for t in (self.samples, self.searched)
        )
        return mostly_removed or len(self.keys.later) > max(5000, len(self.keys.edges) // 4)

    def _with_samples(self, txn: Transaction, touched: Collection[int]) -> Self:
        """Retire every touched row, then bring back or append those that the database has."""
        sample_ids, keys, order = self.sample_ids, self.keys, self.rows_by_id
        samples = self.samples.without(np.flatnonzero(np.isin(sample_ids, list(touched))))
        for found, owners, new_keys, vectors in models.vectors(txn, self.version.id, touched):
            ids, labels = np.array(found), np.array(owners, np.int64)
            rows = self.rows_of(ids)
            is_new = sample_ids.take(rows, mode="clip") != ids
            samples.labels[rows[~is_new]] = labels[~is_new]
            rows[is_new] = len(sample_ids) + np.arange(is_new.sum())
            keys = keys.updated(dict(zip(rows.tolist(), new_keys, strict=True)))
            is_in_order = order is None and (ids[is_new] > sample_ids[-1]).all()
            samples = samples.appended(vectors[is_new], labels[is_new])
            sample_ids = np.append(sample_ids, ids[is_new])
            order = None if is_in_order else np.argsort(sample_ids, kind="stable")
        return replace(self.with_table(samples), sample_ids=sample_ids, keys=keys, rows_by_id=order)

    def with_table(self, samples: VectorTable) -> Self:
        """The gallery with a later version of its samples' table, and all that follows from it."""
        before = np.full(len(samples.labels), RETIRED)
        before[: len(self.samples.labels)] = self.samples.labels
        moved = before != samples.labels
        changed = np.setdiff1d(np.append(before[moved], samples.labels[moved]), RETIRED)
        change = samples.vectors, GroupIndex.of(samples.labels), changed
        return replace(
            self,
            samples=samples,
            scorer=self.scorer.updated(*change),
            prototypes=self.prototypes and self.prototypes.updated(*change),
        )

    def to_arrays(self) -> dict[str, ArrayDict]:
        """The arrays to cache. The gallery must be as it was loaded, with no later changes."""
        return {
            "samples": self.samples.to_arrays()
            | {"ids": self.sample_ids, "erased": np.zeros(len(self.sample_ids), bool)},
            "keys": self.keys.to_arrays(),
            "names": self.names.to_arrays(),
            "enrolled": self.scorer.to_arrays(),
            **({"prototypes": self.prototypes.to_arrays()} if self.prototypes else {}),
        }

    @classmethod
    def from_arrays(cls, version: ModelVersion, parts: dict[str, ArrayDict]) -> Self:
        samples = VectorTable.from_arrays(parts["samples"])
        return cls(
            version,
            samples,
            parts["samples"]["ids"],
            StringPool.from_arrays(parts["keys"]),
            StringPool.from_arrays(parts["names"]),
            IdentityScorer.from_arrays(samples.vectors, parts["enrolled"]),
            Prototypes.from_arrays(parts["prototypes"]) if "prototypes" in parts else None,
        )
