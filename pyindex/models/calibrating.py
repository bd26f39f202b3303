"""Calibrating a model after its fit: by a user's strangers, or because its format is older."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pyindex.arrays import ArrayDict, Floats, Ints, dense_labels
from pyindex.configuration import Configuration
from pyindex.errors import InputError, NotFoundError, StorageError
from pyindex.jobs import Job
from pyindex.learning.calibration.fitting import FEWEST_STRANGERS, score_all
from pyindex.learning.calibration.tails import StrangerTails
from pyindex.learning.groups import GroupIndex
from pyindex.models import persistence
from pyindex.models.stored import StoredSamples
from pyindex.models.training import SampleLabels, Trainer
from pyindex.models.version import GivenTails, ModelVersion
from pyindex.store import models, samples, strangers
from pyindex.store.codec import decode, encode
from pyindex.store.database import Database
from pyindex.store.samples import SampleRow
from pyindex.store.transaction import Operation, Transaction

_FEWEST_LEFT = FEWEST_STRANGERS // 2  # After removals, or of those who come to one node.


def load_calibrated(txn: Transaction, model_id: int) -> ModelVersion:
    """Load a model. One from format 0001 has no calibration that can be used, and gets one here."""
    version = persistence.load(txn, model_id)
    if persistence.has_calibration(txn, model_id):
        return version
    config, everyone = (
        Configuration.from_json(txn.state.options),
        SampleLabels.of(samples.labelling(txn)),
    )
    trainer = Trainer(samples.input_source(txn), config, Job())
    version = replace(version, fitted_calibration=trainer.recalibrate(version, everyone))
    return replace(version, given_tails=measure(txn, version, strangers.inputs(txn)))


def store_missing_calibration(database: Database) -> None:
    """Save what `load_calibrated` would make each time, if the database can be written now."""
    with suppress(StorageError):  # Damage is for the next query or `check` to report.
        with database.reading() as txn:
            model_id = txn.state.model_id
            if database.is_unmigrated or not model_id or persistence.has_calibration(txn, model_id):
                return
            version, given = load_calibrated(txn, model_id), strangers.inputs(txn)
        with database.writing() as txn:
            if txn.state.model_id == model_id and strangers.inputs(txn) == given:
                persistence.save_calibration(txn, version)


def encode_strangers(prepared: Sequence[ArrayDict]) -> list[bytes]:
    if 0 < len(prepared) < FEWEST_STRANGERS:
        raise InputError(
            f"strangers: {len(prepared)} are too few. Give {FEWEST_STRANGERS} or more."
        )
    return list(map(encode, prepared))


def measure(txn: Transaction, version: ModelVersion, inputs: Sequence[bytes]) -> GivenTails:
    """Score strangers against the whole gallery. That is slow, so `txn` should only be reading.

    A node with its own calibration takes those who would come to it, if they are enough.
    """
    if len(inputs) < _FEWEST_LEFT:
        return {}
    ids, labels, vectors = _gallery(txn, version, None)
    model, reduced = version.model, version.reduce(list(map(decode, inputs)))
    mht, probes = model.mht, model.embedding.embed(reduced)
    z = score_all(vectors, labels, probes, model.hyperparameters.scoring)
    tails = {mht.root: StrangerTails.fit(z, np.arange(len(z)))}
    leaves = mht.leaves_of(GroupIndex.of(labels).sums(vectors))
    for node, local in mht.local_models.items():
        comers = np.flatnonzero(mht.best_nodes[leaves[z.argmax(axis=1)]] == node)
        if local.calibration and len(comers) >= _FEWEST_LEFT:
            rows = np.flatnonzero(np.isin(leaves, mht.nodes[node].leaves)[labels])
            gallery = StoredSamples.of(txn).local_vectors(version, local, ids[rows], vectors[rows])
            theirs, scoring = local.embed(reduced, probes)[comers], local.hyperparameters.scoring
            local_z = score_all(gallery, dense_labels(labels[rows]), theirs, scoring)
            tails[node] = StrangerTails.fit(local_z, comers)
    return tails


def measure_under_current_model(txn: Transaction, inputs: Sequence[bytes]) -> GivenTails:
    if not inputs:
        return {}
    if txn.state.model_id is None:
        raise NotFoundError(f"{txn.name}: it is empty. Add samples before calibrating.")
    return measure(txn, persistence.load(txn, txn.state.model_id), inputs)


def save(txn: Transaction, inputs: Sequence[bytes], tails: GivenTails) -> None:
    strangers.replace(txn, inputs)
    if txn.state.model_id:
        persistence.save_given_tails(txn, txn.state.model_id, tails)
    txn.log(Operation.MODEL)


def forget_strangers(
    txn: Transaction, rows: Sequence[SampleRow], lookalikes: Collection[bytes]
) -> None:
    """Before samples are removed, delete the strangers that are copies of them, and these too."""
    if rows and strangers.exist(txn):
        copies = samples.unchecked_inputs(txn, [row.id for row in rows])
        strangers.delete(txn, copies.union(lookalikes))


def strangers_matching(txn: Transaction, rows: Sequence[SampleRow]) -> set[bytes]:
    """The stored strangers whom the model would name as someone whose every sample is in `rows`.

    Someone may have been a stranger before they were enrolled.
    """
    inputs, removed = strangers.inputs(txn), {row.id for row in rows}
    owners = samples.find(txn, "identity_id", {row.identity_id for row in rows}) if inputs else []
    staying = {row.identity_id for row in owners if row.id not in removed}
    ids = [row.id for row in rows if row.identity_id and row.identity_id not in staying]
    if not inputs or not ids or txn.state.model_id is None:
        return set()
    version = persistence.load(txn, txn.state.model_id)
    if not (tails := version.fitted_calibration.tails):  # The gallery is too small to tell.
        return set()
    rule = tails.among(version.training_counts.identities, Configuration.false_accept_rate)
    (_, labels, vectors), probes = (
        _gallery(txn, version, ids),
        version.embed(list(map(decode, inputs))),
    )
    best = score_all(vectors, labels, probes, version.model.hyperparameters.scoring).max(axis=1)
    return {data for data, z in zip(inputs, best, strict=True) if z >= rule.threshold}


def _gallery(
    txn: Transaction, version: ModelVersion, ids: Sequence[int] | None
) -> tuple[Ints, Ints, Floats]:
    """The ids, labels and vectors of these samples, or of all."""
    found, labels, _, vectors = zip(*models.vectors(txn, version.id, ids), strict=True)
    return np.concatenate(found), dense_labels(np.concatenate(labels)), np.concatenate(vectors)
