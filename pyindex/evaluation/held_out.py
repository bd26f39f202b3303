"""An evaluation from a model's table of held-out results."""

import math
from dataclasses import replace

import numpy as np

from pyindex.arrays import Ints, unit_rows
from pyindex.errors import InputError
from pyindex.evaluation.figures import Evaluation, Outcome
from pyindex.index.index import Index
from pyindex.jobs import Job, batched
from pyindex.learning.calibration.calibration import KNOWN
from pyindex.learning.held_out import HeldOut
from pyindex.models import refitting
from pyindex.models.estimates import Estimate
from pyindex.models.version import ModelVersion
from pyindex.query.deciding import STATUSES
from pyindex.results import Answer, Match
from pyindex.search.neighbour_graph import nearest_rows
from pyindex.store import identities, samples
from pyindex.store.samples import SampleRow

_MOST_COMPARED = 20_000  # Samples that are searched for duplicates.
_PROJECTED = 64  # Their descriptors are compared in this many random directions.
_DUPLICATE = 0.03  # Of the usual squared distance to the nearest other sample.


def cross_validate(index: Index, job: Job) -> Evaluation:
    with index._database.reading() as txn:
        version, has_changed = index._snapshots.model(txn), txn.state.changes_since_fit != 0
    if has_changed or version is None:
        version = refitting.trial(index._database, job, {})
    estimate = Estimate.of(version, index._config().false_accept_rate)
    with index._database.reading() as txn:
        names = identities.names_of(txn)
        rows = samples.page(txn, None, True, slice(0, _MOST_COMPARED))
        tested = samples.find(txn, "id", set(estimate.table.samples.tolist()))
    keys = {row.id: row.key for row in tested}
    probes, strangers = (
        _outcomes(estimate, np.flatnonzero(side), keys, names)
        for side in (estimate.is_probe, ~estimate.is_probe)
    )
    if estimate.figures.accuracy is None:  # Too few identities were tested to stand for the rest.
        probes = []
    if not (probes or strangers):
        raise InputError(f"{index.name}: it has too few samples to hold any out. Give probes.")
    method = f"cross-validation of {len(keys):,} of the {len(index):,} samples"
    method += ", as a refit would fit them" if has_changed else ""
    method += f"; {estimate.caveat}" if estimate.caveat and probes else ""
    found = Evaluation.of(method, probes, strangers, _duplicates(index, version, rows))

    def nearest(key: str, identity: str) -> str:
        (sample,) = index.export([key])
        return index.search(sample.item, 1, among=[identity])[0].sample

    enrolled = set(keys.values())
    return replace(
        found,
        confusions=[replace(c, sample=nearest(c.probe, c.taken_for)) for c in found.confusions],
        suspects=[
            replace(s, sample=nearest(s.probe, s.looks_like))
            for s in found.suspects
            if s.probe in enrolled
        ],
    )


def _outcomes(
    estimate: Estimate, rows: Ints, keys: dict[int, str], names: dict[int, str]
) -> list[Outcome]:
    """A stranger that a user gave has a negative id, and no key."""
    table: HeldOut = estimate.table[rows]
    columns = (table.samples, table.truth, table.candidates, table.scores, table.weights)
    decided = (column[rows] for column in estimate.decisions)
    outcomes = []
    for id_, truth, candidates, scores, weight, status, risk, threshold in zip(
        *(column.tolist() for column in (*columns, *decided)), strict=True
    ):
        pairs = zip(candidates, scores, strict=True)
        matches = [Match(names[each], score, "") for each, score in pairs if each in names]
        if matches and (id_ in keys or id_ < 0):
            answer = Answer(
                identity=matches[0].identity if status == KNOWN else None,
                matches=matches,
                threshold=threshold,
                model=estimate.version.id,
                status=STATUSES[status],
                risk=None if math.isnan(risk) else risk,
            )
            outcomes.append(Outcome(keys.get(id_, ""), names.get(truth, ""), answer, weight))
    return outcomes


def _duplicates(
    index: Index, version: ModelVersion, rows: list[SampleRow]
) -> list[tuple[str, str]]:
    """Return the pairs of samples that are far nearer to each other than neighbours usually are."""
    keys, blocks, directions = {row.id: row.key for row in rows}, [], None
    ids: list[int] = []
    for batch in batched(keys, 512):
        found, reduced = index._stored.described(version, batch)
        points = version.model.embedding.normalise(reduced)
        if directions is None:
            directions = np.random.default_rng(0).standard_normal(
                (points.shape[1], _PROJECTED), np.float32
            )
        ids += found
        blocks.append(points @ directions)
    vectors = unit_rows(np.vstack(blocks))
    nearest = nearest_rows(vectors, min(2, len(vectors)))
    others = np.where(nearest[:, 0] == np.arange(len(ids)), nearest[:, -1], nearest[:, 0])
    squares = np.square(vectors - vectors[others]).sum(axis=1)
    # In a few dimensions, some samples are that near by chance.
    limit = _DUPLICATE * np.median(squares) if points.shape[1] >= _PROJECTED else 0
    is_near = (squares <= limit + 1e-12) & (others != np.arange(len(ids)))
    pairs = (sorted((keys[ids[row]], keys[ids[others[row]]])) for row in np.flatnonzero(is_near))
    return sorted({(first, second) for first, second in pairs})
