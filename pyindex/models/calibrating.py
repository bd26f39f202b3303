"""The strangers that a user gave to `calibrate`: scoring them, and forgetting removed people."""

from collections.abc import Sequence

import numpy as np

from pyindex.arrays import ArrayDict, dense_labels
from pyindex.configuration import Configuration
from pyindex.errors import InputError, NotFoundError
from pyindex.learning.calibration.thresholds import FEWEST_PAIRS, Calibration, score_strangers
from pyindex.learning.groups import GroupIndex
from pyindex.learning.scoring import IdentityScorer
from pyindex.models import persistence
from pyindex.models.version import ModelVersion
from pyindex.store import models, samples, strangers
from pyindex.store.codec import decode, encode
from pyindex.store.samples import SampleRow
from pyindex.store.transaction import Operation, Transaction


def encode_strangers(prepared: Sequence[ArrayDict]) -> list[bytes]:
    if 0 < len(prepared) < FEWEST_PAIRS:
        raise InputError(f"strangers: {len(prepared)} are too few. Give {FEWEST_PAIRS} or more.")
    return list(map(encode, prepared))


def measure(txn: Transaction, version: ModelVersion, inputs: Sequence[bytes]) -> Calibration | None:
    """Score strangers against the whole gallery. That is slow, so `txn` should only be reading."""
    if not inputs:
        return None
    vectors = version.embed([decode(data) for data in inputs])
    scorer = _scorer(txn, version, None)
    scores = score_strangers(scorer, vectors, version.model.hyperparameters.scoring)
    return version.model.calibration.with_own(scores)


def measure_under_current_model(txn: Transaction, inputs: Sequence[bytes]) -> Calibration | None:
    if not inputs:
        return None
    if txn.state.model_id is None:
        raise NotFoundError(f"{txn.name}: it is empty. Add samples before calibrating.")
    return measure(txn, persistence.load(txn, txn.state.model_id), inputs)


def save(txn: Transaction, inputs: Sequence[bytes], calibration: Calibration | None) -> None:
    strangers.replace(txn, inputs)
    if txn.state.model_id:
        persistence.save_own_calibration(txn, txn.state.model_id, calibration)
    txn.log(Operation.EVERYTHING)


def forget_strangers_among(txn: Transaction, rows: Sequence[SampleRow]) -> None:
    """Before samples are removed, delete the strangers that are copies of them."""
    if rows and strangers.exist(txn):
        strangers.delete(txn, samples.unchecked_inputs(txn, [row.id for row in rows]))


def strangers_matching(txn: Transaction, rows: Sequence[SampleRow]) -> set[bytes]:
    """The stored strangers whom the model would name as someone whose every sample is in `rows`.

    Someone may have been a stranger before they were enrolled.
    """
    inputs, removed = strangers.inputs(txn), {row.id for row in rows}
    owners = samples.find(txn, "identity_id", {row.identity_id for row in rows})
    staying = {row.identity_id for row in owners if row.id not in removed}
    rows = [row for row in rows if row.identity_id not in staying]
    if not inputs or not rows or txn.state.model_id is None:
        return set()
    version = persistence.load(txn, txn.state.model_id)
    if not version.model.calibration.strangers:  # The gallery is too small to tell.
        return set()
    scorer = _scorer(txn, version, [row.id for row in rows])
    vectors = version.embed([decode(data) for data in inputs])
    scores = score_strangers(scorer, vectors, version.model.hyperparameters.scoring).max(axis=1)
    rate = min(
        Configuration.from_json(txn.state.options).false_accept_rate,
        Configuration.false_accept_rate,
    )
    threshold = version.model.calibration.threshold(rate, version.training_counts.identities, 0)
    return {data for data, score in zip(inputs, scores, strict=True) if score >= threshold}


def _scorer(txn: Transaction, version: ModelVersion, ids: Sequence[int] | None) -> IdentityScorer:
    """A scorer for these samples, or for all."""
    _, labels, _, vectors = zip(*models.vectors(txn, version.id, ids), strict=True)
    group_index = GroupIndex.of(dense_labels(np.concatenate(labels)))
    return IdentityScorer.of(np.concatenate(vectors), group_index)
