"""The strangers that a user gave to `calibrate`: scoring them, and forgetting removed people."""

from collections.abc import Sequence

import numpy as np

from pyindex.errors import NotFoundError
from pyindex.index import model_rows
from pyindex.index.fitted import Fitted
from pyindex.index.gallery import Gallery
from pyindex.index.options import Options
from pyindex.learning.calibration import Calibration, score_strangers
from pyindex.learning.roster import Roster
from pyindex.learning.scoring import Enrolled
from pyindex.store import models, samples, strangers
from pyindex.store.codec import decode
from pyindex.store.samples import SampleRow
from pyindex.store.transaction import Operation, Transaction


def measure(txn: Transaction, fitted: Fitted, inputs: Sequence[bytes]) -> Calibration | None:
    """Score strangers against the whole gallery. That is slow, so `txn` should only be reading."""
    if not inputs:
        return None
    vectors = fitted.vectors([decode(data) for data in inputs])
    enrolled = Gallery.load(txn, fitted).enrolled
    scores = score_strangers(enrolled, vectors, fitted.model.choice.scoring)
    return fitted.model.calibration.with_own(scores)


def measure_under_current_model(txn: Transaction, inputs: Sequence[bytes]) -> Calibration | None:
    if not inputs:
        return None
    if txn.state.model_id is None:
        raise NotFoundError(f"{txn.name}: it is empty. Add samples before calibrating.")
    return measure(txn, model_rows.load(txn, txn.state.model_id), inputs)


def save(txn: Transaction, inputs: Sequence[bytes], calibration: Calibration | None) -> None:
    strangers.replace(txn, inputs)
    if txn.state.model_id:
        model_rows.save_own_calibration(txn, txn.state.model_id, calibration)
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
    fitted = model_rows.load(txn, txn.state.model_id)
    if not fitted.model.calibration.strangers:  # The gallery is too small to tell.
        return set()
    ((_, labels, _, joined),) = models.vectors(txn, fitted.id, [row.id for row in rows])
    theirs = np.frombuffer(joined, "<f4").reshape(len(labels), -1)
    enrolled = Enrolled.of(theirs, Roster.of(np.unique(labels, return_inverse=True)[1]))
    vectors = fitted.vectors([decode(data) for data in inputs])
    scores = score_strangers(enrolled, vectors, fitted.model.choice.scoring).max(axis=1)
    rate = min(Options.from_json(txn.state.options).false_accept_rate, Options.false_accept_rate)
    threshold = fitted.model.calibration.threshold(rate, fitted.census.identities, 0)
    return {data for data, score in zip(inputs, scores, strict=True) if score >= threshold}
