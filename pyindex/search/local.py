"""A gallery as the MHT's nodes see it. Their vectors are made when a query first needs them."""

import numpy as np

from pyindex.arrays import Bools, Floats, Ints, ranges
from pyindex.forking import ForkSafeLock, cached_property
from pyindex.learning.groups import GroupIndex
from pyindex.learning.scoring import IdentityScorer, lengths_of
from pyindex.models.stored import StoredSamples
from pyindex.search.gallery import Gallery


class LocalGalleries:
    """Which node answers for each identity, and the gallery in each node's subspace."""

    def __init__(self, gallery: Gallery, stored: StoredSamples) -> None:
        self.gallery, self.stored, self.mht = gallery, stored, gallery.version.model.mht
        self.by_node = {node: LocalGallery(self, node) for node in self.mht.local_models}

    @cached_property
    def leaves(self) -> Ints:
        """The leaf of each identity id."""
        if self.mht.cells.count == 1:
            return np.zeros(len(self.gallery.counts), np.int64)
        scorer = self.gallery.scorer
        return self.mht.leaves_of(scorer.group_index.sums(scorer.vectors))

    def answering(self, identities: Ints) -> Ints:
        """The node that answers a probe whose best match at the root is each of these."""
        if not self.by_node:
            return np.full(len(identities), self.mht.root)
        return self.mht.best_nodes[self.leaves[identities]]

    def inside(self, node: int) -> Bools:
        """Marks the identity ids that lie in a node's cells."""
        return np.isin(self.leaves, self.mht.nodes[node].leaves) & (self.gallery.counts > 0)


class LocalGallery:
    def __init__(self, owner: LocalGalleries, node: int) -> None:
        self.model = owner.mht.local_models[node]
        self._gallery, self._stored = owner.gallery, owner.stored
        self._vectors: _VectorCache = self._gallery.local_vectors.setdefault(node, _VectorCache())
        self.inside = owner.inside(node)
        self.counts: Ints = self._gallery.counts * self.inside
        """How many samples each identity id has in the node's cells."""
        self.sum_lengths: Floats = np.full(len(self.counts), np.nan, np.float32)
        """As in `Gallery`, for the identities that have been scored. The others have NaN."""
        rows = self._gallery.scorer.group_index
        self._slots = GroupIndex(np.zeros(len(rows.members), np.int64), rows.starts)

    def score(self, probes: Floats, identities: Ints) -> tuple[Floats, Ints]:
        """As `Gallery.score`, for probes in the node's subspace. An identity of -1 is skipped."""
        missing = identities[np.isnan(self.sum_lengths[identities]) & (identities >= 0)]
        if len(missing):
            self._load(np.unique(missing))
        table, ids = self._vectors.table
        scorer = IdentityScorer(table, self._slots, self.sum_lengths)
        scores, slots = scorer.score(probes, identities, self.model.hyperparameters.scoring)
        return scores, ids[slots]

    def _load(self, identities: Ints) -> None:
        gallery, rows = self._gallery, self._gallery.scorer.group_index
        places = ranges(rows.starts[identities], rows.counts[identities])
        ids = gallery.sample_ids[rows.members[places]]
        if len(new := self._vectors.missing(ids)):
            in_root = gallery.samples.vectors[gallery.rows_of(new)]
            self._vectors.add(
                new, self._stored.local_vectors(gallery.version, self.model, new, in_root)
            )
        self._slots.members[places] = self._vectors.slots(ids)
        sums = self._slots.only(identities).sums(self._vectors.table[0])
        self.sum_lengths[identities] = lengths_of(sums)  # Last, since it tells others to go on.


class _VectorCache:
    """One node's vectors by sample id. Rows are only ever appended, so readers need no lock."""

    def __init__(self) -> None:
        self.table: tuple[Floats, Ints] = np.zeros((0, 0), np.float32), np.zeros(0, np.int64)
        """Each slot's vector and sample id."""
        self._slots: dict[int, int] = {}
        self._lock = ForkSafeLock()

    def missing(self, ids: Ints) -> Ints:
        return np.array(sorted(set(ids.tolist()).difference(self._slots)), np.int64)

    def slots(self, ids: Ints) -> list[int]:
        return [self._slots[id_] for id_ in ids.tolist()]

    def add(self, ids: Ints, vectors: Floats) -> None:
        with self._lock:
            is_new = [id_ not in self._slots for id_ in ids.tolist()]
            (table, owners), start = self.table, len(self._slots)
            end = start + sum(is_new)
            if end > len(table):
                table, owners = (
                    np.resize(table, (2 * end, len(vectors.T))),
                    np.resize(owners, 2 * end),
                )
            table[start:end], owners[start:end] = vectors[is_new], ids[is_new]
            self.table = table, owners
            self._slots.update(zip(ids[is_new].tolist(), range(start, end), strict=True))
