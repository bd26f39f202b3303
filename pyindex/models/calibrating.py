"""The strangers that a user gave to `calibrate`: scoring them, and forgetting removed people."""

from collections.abc import Sequence

import numpy as np

from pyindex.configuration import Configuration
from pyindex.errors import NotFoundError
from pyindex.learning.calibration.thresholds import Calibration, score_strangers
from pyindex.learning.groups import GroupIndex
from pyindex.learning.scoring import IdentityScorer
from pyindex.models import persistence
from pyindex.models.version import ModelVersion
from pyindex.search.gallery import Gallery
from pyindex.store import models, samples, strangers
from pyindex.store.codec import decode
from pyindex.store.samples import SampleRow
from pyindex.store.transaction import Operation, Transaction


def measure(txn: Transaction, version: ModelVersion, inputs: Sequence[bytes]) -> Calibration | None:
    """Score strangers against the whole gallery. That is slow, so `txn` should only be reading."""
    if not inputs:
        return None
    vectors = version.vectors([decode(data) for data in inputs])
    scorer = Gallery.load(txn, version).scorer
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
    """The stored strangers whom the model would name as the owners of these samples.

    Someone may have been a stranger before they were enrolled.
    """
    inputs = strangers.inputs(txn)
    if not inputs or not rows or txn.state.model_id is None:
        return set()
    version = persistence.load(txn, txn.state.model_id)
    if not version.model.calibration.strangers:  # The gallery is too small to tell.
        return set()
    ((_, labels, _, joined),) = models.vectors(txn, version.id, [row.id for row in rows])
    theirs = np.frombuffer(joined, "<f4").reshape(len(labels), -1)
    scorer = IdentityScorer.of(theirs, GroupIndex.of(np.unique(labels, return_inverse=True)[1]))
    vectors = version.vectors([decode(data) for data in inputs])
    scores = score_strangers(scorer, vectors, version.model.hyperparameters.scoring).max(axis=1)
    rate = min(
        Configuration.from_json(txn.state.options).false_accept_rate,
        Configuration.false_accept_rate,
    )
    threshold = version.model.calibration.threshold(rate, version.training_counts.identities, 0)
    return {data for data, score in zip(inputs, scores, strict=True) if score >= threshold}
