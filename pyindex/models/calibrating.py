"""Calibrating a model after its fit: by a user's strangers, or because its format is older."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pyindex.arrays import ArrayDict, Floats, Ints
from pyindex.configuration import Configuration
from pyindex.errors import InputError, NotFoundError, StorageError
from pyindex.jobs import Job, batched
from pyindex.learning.calibration.calibration import GivenStrangers
from pyindex.learning.groups import GroupIndex
from pyindex.learning.held_out import HeldOut
from pyindex.models import persistence
from pyindex.models.stored import StoredSamples
from pyindex.models.training import SampleLabels, Trainer
from pyindex.models.version import Given, ModelVersion
from pyindex.store import models, samples, strangers
from pyindex.store.codec import decode, encode
from pyindex.store.database import Database
from pyindex.store.samples import SampleRow
from pyindex.store.transaction import Operation, Transaction

_EMBEDDED_AT_ONCE = 512
FEWEST_STRANGERS = 20  # Of those that a user gives.
_FEWEST_LEFT = FEWEST_STRANGERS // 2  # After removals, or of those who come to one node.


def load_calibrated(txn: Transaction, model_id: int) -> ModelVersion:
    """Load a model. One from before format 0004 has no usable calibration, and gets one here."""
    version = persistence.load(txn, model_id)
    if persistence.has_calibration(txn, model_id):
        return version
    config = Configuration.from_json(txn.state.options)
    everyone = SampleLabels.of(samples.labelling(txn))
    trainer = Trainer(samples.input_source(txn), config, Job())
    version = trainer.recalibrate(version, everyone)
    return replace(version, given=measure(txn, version, strangers.inputs(txn)))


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
    distinct = list(dict.fromkeys(map(encode, prepared)))
    if 0 < len(distinct) < FEWEST_STRANGERS:
        raise InputError(
            f"strangers: {len(distinct)} are too few. Give {FEWEST_STRANGERS} or more that differ."
        )
    return distinct


def measure(
    txn: Transaction, version: ModelVersion, inputs: Sequence[bytes], is_stored: bool = True
) -> Given:
    """Score strangers against the whole gallery. That is slow, so `txn` should only be reading.

    A node with its own calibration takes those who would come to it, if they are enough.
    """
    if len(inputs) < _FEWEST_LEFT:
        return {}
    ids, owners, vectors = _gallery(txn, version, None) if is_stored else _embedded(txn, version)
    model, reduced = version.model, version.reduce(list(map(decode, inputs)))
    mht, probes = model.mht, model.embedding.embed(reduced)
    given = {
        mht.root: _scored(
            vectors, owners, probes, np.arange(len(probes)), model.hyperparameters.scoring
        )
    }
    leaves = mht.leaves_of(GroupIndex.of(owners).sums(vectors))
    nodes = mht.best_nodes[leaves[given[mht.root].table.candidates[:, 0]]]
    for node, local in mht.local_models.items():
        if len(some := np.flatnonzero(nodes == node)) >= _FEWEST_LEFT:
            rows = np.flatnonzero(np.isin(leaves, mht.nodes[node].leaves)[owners])
            gallery = StoredSamples.of(txn).local_vectors(version, local, ids[rows], vectors[rows])
            theirs = local.embed(reduced, probes)[some]
            given[node] = _scored(
                gallery, owners[rows], theirs, some, local.hyperparameters.scoring
            )
    return given


def _scored(
    gallery: Floats, owners: Ints, probes: Floats, numbers: Ints, scoring: str
) -> GivenStrangers:
    """Each stranger is a sample and an identity of its own, with an id that no other can have."""
    ids, labels = np.unique(owners, return_inverse=True)
    absent = np.full(len(probes), len(ids))
    table = HeldOut.scored(gallery, labels, probes, numbers, absent, scoring)
    table = table.renumbered(None, np.append(ids, 0))
    return GivenStrangers(replace(table, samples=-2 - numbers, truth=-2 - numbers), len(ids))


def measure_under_current_model(txn: Transaction, inputs: Sequence[bytes]) -> Given:
    if not inputs:
        return {}
    if txn.state.model_id is None:
        raise NotFoundError(f"{txn.name}: it is empty. Add samples before calibrating.")
    return measure(txn, persistence.load(txn, txn.state.model_id), inputs)


def save(txn: Transaction, inputs: Sequence[bytes], given: Given) -> None:
    strangers.replace(txn, inputs)
    if txn.state.model_id:
        persistence.save_given(txn, txn.state.model_id, given)
    txn.log(Operation.MODEL)


def forget_strangers(
    txn: Transaction, rows: Sequence[SampleRow], lookalikes: Collection[bytes]
) -> None:
    """Before samples are removed, delete `lookalikes` and the strangers that are exact copies."""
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
    judge = version.fitted_calibration.judge(Configuration.false_accept_rate)
    if not judge.rule:  # The gallery is too small to tell.
        return set()
    _, theirs, vectors = _gallery(txn, version, ids)
    probes, scoring = (
        version.embed(list(map(decode, inputs))),
        version.model.hyperparameters.scoring,
    )
    best = _scored(vectors, theirs, probes, np.arange(len(probes)), scoring).table.scores[:, 0]
    return {data for data, score in zip(inputs, best, strict=True) if score >= judge.threshold}


def _embedded(txn: Transaction, version: ModelVersion) -> tuple[Ints, Ints, Floats]:
    """As `_gallery`, for a trial model, which has no stored vectors."""
    everyone = SampleLabels.of(samples.labelling(txn))
    everyone = everyone[np.argsort(everyone.ids)]
    stored, embed = StoredSamples.of(txn), version.model.embedding.embed
    batches = batched(everyone.ids.tolist(), _EMBEDDED_AT_ONCE)
    vectors = [embed(stored.described(version, batch)[1]) for batch in batches]
    return everyone.ids, everyone.identity_ids, np.concatenate(vectors)


def _gallery(
    txn: Transaction, version: ModelVersion, ids: Sequence[int] | None
) -> tuple[Ints, Ints, Floats]:
    """The ids, identity ids and vectors of these samples, or of all."""
    found, labels, _, vectors = zip(*models.vectors(txn, version.id, ids), strict=True)
    return np.concatenate(found), np.concatenate(labels), np.concatenate(vectors)
