"""Proposing new identities among unlabelled samples."""

from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise

import numpy as np

from pyindex.arrays import Floats, Ints, dense_labels
from pyindex.descriptors.feature import Feature
from pyindex.jobs import batched
from pyindex.learning.clustering.linkage import Linkage
from pyindex.learning.clustering.metric import ClusterMetric
from pyindex.learning.folds import subsample
from pyindex.learning.groups import GroupIndex
from pyindex.models.training import SampleLabels, Trainer
from pyindex.models.version import ModelVersion, describe_stored
from pyindex.query.suggesting import photos_of
from pyindex.results import Cluster
from pyindex.search.neighbour_graph import nearest_rows
from pyindex.store.samples import SampleRow

# The metric is fitted to this many labelled samples and as many others (benchmarks.clusters).
_FITTED = 1200
# One sample stands in for each set of near copies if that leaves under this share of them. Fewer
# copies do too little harm to be worth describing every sample again.
_MOST_STAND_INS = 2 / 3
_MOST_CLUSTERS = 0.9  # For each set of near copies. With more, those sets are the subjects.


def propose(
    rows: Sequence[SampleRow],
    labelled: SampleLabels | None,
    version: ModelVersion | None,
    trainer: Trainer,
) -> list[Cluster]:
    """Put each of the rows in one cluster. Their order of enrolment changes nothing."""
    rows = sorted(rows, key=lambda row: (row.content_hash, row.box or "", row.time or 0))
    features, metric = _fit_metric(rows, labelled, version, trainer)
    rows, vectors = _embed(rows, features, metric, trainer)
    trainer.job.report("clustering")
    linkage = Linkage(vectors, nearest_rows, _apart(rows))
    labels = linkage.clusters(metric.strictness)
    if rows and _are_bursts(copies := linkage.near_copies(), labels):
        # The metric has learned how a burst's frames differ, and not how a subject's photos do.
        copies_by_id = dict(zip((row.id for row in rows), copies.tolist(), strict=True))
        stand_ins = [rows[position] for position in _first_of_each(copies)]
        features, metric = _fit_metric(stand_ins, labelled, version, trainer)
        rows, vectors = _embed(rows, features, metric, trainer)
        copies = dense_labels(np.array([copies_by_id[row.id] for row in rows], np.int64))
        trainer.job.report("clustering")
        linkage = Linkage(vectors[_first_of_each(copies)], nearest_rows, copies[_apart(rows)])
        labels = linkage.clusters(metric.strictness)[copies]
    groups = GroupIndex.of(labels)
    typicality = np.vecdot(vectors, groups.sums(vectors)[labels])
    keys = [rows[row].key for row in np.lexsort((-typicality, labels)).tolist()]
    clusters = [Cluster(keys[start:stop]) for start, stop in pairwise(groups.starts.tolist())]
    return sorted(clusters, key=lambda cluster: (-len(cluster.keys), cluster.keys[0]))


def _apart(rows: Sequence[SampleRow]) -> Ints:
    """Return the pairs of rows that are two faces of one photo."""
    pairs = [
        pair
        for photo in photos_of(rows)
        for pair in combinations(photo, 2)
        if rows[pair[0]].box != rows[pair[1]].box
    ]
    return np.array(pairs, np.int64).reshape(-1, 2)


def _are_bursts(copies: Ints, clusters: Ints) -> bool:
    """Whether near copies are common, and are not simply all the samples of clear-cut subjects."""
    count = len(np.unique(copies))
    is_common = count < _MOST_STAND_INS * len(copies)
    return is_common and len(np.unique(clusters)) < _MOST_CLUSTERS * count


def _first_of_each(copies: Ints) -> Ints:
    return np.unique(copies, return_index=True)[1]


def _fit_metric(
    rows: Sequence[SampleRow],
    labelled: SampleLabels | None,
    version: ModelVersion | None,
    trainer: Trainer,
) -> tuple[Sequence[Feature], ClusterMetric]:
    ids = np.array([row.id for row in rows[:_FITTED]])  # Sorted by hash, so these are random.
    labels: Ints = np.full(len(ids), -1)
    if labelled:
        labelled = labelled[subsample(labelled.labels, _FITTED, _FITTED // 40)]
        ids, labels = np.append(ids, labelled.ids), np.append(labels, labelled.labels)
    if version:
        features, euclidean = version.features, version.model.hyperparameters.euclidean
    else:
        space = trainer.search_space(ids)
        features, euclidean = tuple(space.features[name] for name in space.prior), space.euclidean
    found, described = trainer.describe(features, SampleLabels.bare(ids, labels))
    return features, ClusterMetric.fit(described, found.labels, euclidean, nearest_rows)


def _embed(
    rows: Sequence[SampleRow], features: Sequence[Feature], metric: ClusterMetric, trainer: Trainer
) -> tuple[list[SampleRow], Floats]:
    """The rows that have not been labelled or removed meanwhile, and their vectors."""
    assert metric.embedding.subspace
    vectors = np.empty((len(rows), metric.embedding.subspace.projection.shape[1]), np.float32)
    found: list[SampleRow] = []

    def blobs() -> Iterator[list[bytes]]:
        for batch in batched(rows, trainer.config.kind_spec.batch):
            if stored := trainer.inputs([row.id for row in batch]):
                found.extend(row for row in batch if row.id in stored)
                yield [stored[row.id] for row in batch if row.id in stored]

    done = 0
    for part in trainer.job.map(lambda b: metric.embedding(describe_stored(features, b)), blobs()):
        vectors[done : done + len(part)] = part
        trainer.job.report("describing", done := done + len(part), len(rows))
    return found, vectors[:done]
