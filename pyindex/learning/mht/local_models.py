"""The model of one node of the MHT, and how it reorders the root's candidates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pyindex.arrays import Bools, Floats, quantise
from pyindex.learning.calibration.calibration import Calibration
from pyindex.learning.hyperparameters import Hyperparameters
from pyindex.learning.transforms.embedding import EmbeddingTransform

RERANKED = 16  # Local models reorder this many of the root's best candidates.


@dataclass(frozen=True)
class LocalModel:
    """Maps the root's reduced descriptors into a node's own subspace.

    The node holds a whole population, and identifies as an index of that population alone would.
    """

    hyperparameters: Hyperparameters
    features: tuple[int, ...]
    """The positions of the root's features that it reads. With none, it reads the root's vector."""
    embedding: EmbeddingTransform
    width: int
    """The dimension of its vectors."""
    calibration: Calibration

    def reduce(self, reduced: Sequence[Floats], vectors: Floats) -> list[Floats]:
        """The node's own reduced descriptors, from the root's descriptors and vectors."""
        stages = zip(self.features, self.embedding.stages, strict=False)
        inputs = [as_stored(reduced[i]) if stage.lie_lpp else reduced[i] for i, stage in stages]
        return self.embedding.reduce(inputs or [vectors[:, None]])

    def embed(self, reduced: Sequence[Floats], vectors: Floats) -> Floats:
        return self.embedding.embed(self.reduce(reduced, vectors))


def inside_first(local_scores: Floats, root_scores: Floats, inside: Bools) -> Floats:
    """What to order the root's candidates by. `inside` marks those in the node's cells."""
    return np.where(inside, local_scores, root_scores - 2)


def as_stored(logs: Floats) -> Floats:
    """Round a probe's descriptors as the stored ones are, so that a copy still scores 1."""
    step, steps = quantise(logs, np.int8, axis=2)
    return step * steps
