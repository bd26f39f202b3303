"""Reading samples back for the later stages of a query, which need more than their vectors."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from pyindex.arrays import Floats, Ints
from pyindex.jobs import batched
from pyindex.learning.mht.local_models import LocalModel
from pyindex.models.version import ModelVersion
from pyindex.store import models, samples
from pyindex.store.codec import decode_all
from pyindex.store.transaction import Transactions

_READ_AT_ONCE = 512


@dataclass(frozen=True)
class StoredSamples:
    """Functions from sample ids to blobs. Each omits the samples that have been removed."""

    inputs: samples.InputSource
    descriptors: Callable[[int, Collection[int]], dict[int, bytes]]
    """The reduced descriptors under the model with the given id."""

    @classmethod
    def of(cls, store: Transactions) -> Self:
        def descriptors(model_id: int, ids: Collection[int]) -> dict[int, bytes]:
            with store.reading() as txn:
                return models.reduced(txn, model_id, ids)

        return cls(samples.input_source(store), descriptors)

    def described(self, version: ModelVersion, ids: list[int]) -> tuple[list[int], list[Floats]]:
        """The ids that still exist, and their exact reduced descriptors, made from the inputs."""
        inputs = self.inputs(ids)
        found = sorted(inputs)
        return found, version.reduce(decode_all([inputs[id_] for id_ in found])) if found else []

    def local_vectors(
        self, version: ModelVersion, model: LocalModel, ids: Ints, root_vectors: Floats
    ) -> Floats:
        """Embed samples in a node's subspace. One that has been removed gets a zero vector."""
        if not model.features:
            return model.embed([], root_vectors)
        vectors = np.zeros((len(ids), model.width), np.float32)
        rows = {id_: row for row, id_ in enumerate(ids.tolist())}
        for batch in batched(rows, _READ_AT_ONCE):
            found, reduced = self._reduced(version, batch)
            if found:
                vectors[[rows[id_] for id_ in found]] = model.embed(reduced, root_vectors)
        return vectors

    def _reduced(self, version: ModelVersion, ids: list[int]) -> tuple[list[int], list[Floats]]:
        """As `described`, from the stored descriptors, which is quicker.

        Plain vectors have none, and a refit deletes those of a model that a query may still be
        using. The inputs stand in for both.
        """
        if all(feature.gives_logs for feature in version.features):
            blobs = self.descriptors(version.id, ids)
            if len(blobs) == len(ids):
                return list(blobs), version.decode(list(blobs.values()))
        return self.described(version, ids)
