"""The vectors of the samples that a plan brings into the gallery, made before the lock is taken."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeAlias

from pyindex.configuration import Configuration
from pyindex.ingest.plan import Plan
from pyindex.jobs import Job
from pyindex.models import persistence
from pyindex.models.training import train_in_memory
from pyindex.models.version import ModelVersion
from pyindex.store import models, samples, strangers
from pyindex.store.models import EncodedVectors
from pyindex.store.samples import SampleRow
from pyindex.store.transaction import State, Transaction

Inputs: TypeAlias = list[tuple[SampleRow, bytes]]


def entering_inputs(txn: Transaction, plan: Plan) -> Inputs:
    rows = plan.entering
    stored = samples.prepared_inputs(txn, [row.id for row in rows if row.id not in plan.inputs])
    return [(row, stored.get(row.id) or plan.inputs[row.id]) for row in rows]


@dataclass(frozen=True)
class Embedded:
    version: ModelVersion | None
    vectors: dict[bytes, EncodedVectors]
    """By input, since a plan that is made again may give the new samples other ids."""
    fitted_to: object = None
    """What the model depends on, if it is the index's first and is not stored yet."""

    @classmethod
    def of(cls, inputs: Inputs, version: ModelVersion | None, state: State, job: Job) -> Self:
        """Embed samples with the current model. If the index has none, fit one to them first."""
        if not inputs:
            return cls(None, {})
        config, blobs = Configuration.from_json(state.options), {r.id: x for r, x in inputs}
        if version:
            vectors, basis = version.encode_inputs(blobs, config.kind_spec.batch, job), None
        else:
            rows, basis = [row for row, _ in inputs], _basis(state, inputs)
            version, vectors = train_in_memory(state.next_model_id, rows, blobs, config, job)
        return cls(version, {blob: vectors[id_] for id_, blob in blobs.items()}, basis)

    def serves(
        self, txn: Transaction, inputs: Inputs, model: Callable[[Transaction], ModelVersion | None]
    ) -> bool:
        """Whether these vectors still do for a plan that was made again after another's write."""
        if not inputs:
            return True
        if txn.state.model_id is None:
            return self.fitted_to == _basis(txn.state, inputs)
        return model(txn) is self.version and all(blob in self.vectors for _, blob in inputs)

    def store(self, txn: Transaction, inputs: Inputs) -> None:
        """Store the samples' vectors, and their model if it is the index's first."""
        if not (inputs and (version := self.version)):
            return
        models.insert_descriptors(txn, version.id, {r.id: self.vectors[x] for r, x in inputs})
        if txn.state.model_id is None:
            persistence.save(txn, version)
            models.activate(txn, version.id)
            txn.state.next_model_id, txn.state.changes_since_fit = version.id + 1, 0
            if strangers.exist(txn):  # They outlived an earlier gallery, and a refit uses them.
                txn.require_refit()


def _basis(state: State, inputs: Inputs) -> object:
    return state.next_model_id, state.options, [(row.identity_id, blob) for row, blob in inputs]
