"""Features from a pretrained network: its embedding, and the covariance of its patch tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

from pyindex.arrays import ArrayDict, Floats, stacked
from pyindex.descriptors.feature import Batch, Feature, SearchSpace
from pyindex.descriptors.vectors import Direction, vector_search_space

_SAME_FACE = 0.92  # About dlib's own limit, a distance of 0.6, at its vectors' usual length.


@dataclass(frozen=True)
class Tokens(Feature, stored_as="Tokens"):
    """The packed log of the patch tokens' covariance, which comes with the network's output."""

    def describe(self, batch: Batch) -> Floats:
        return stacked(batch.inputs, "tokens")[:, None]


def network_search_space(outputs: Sequence[ArrayDict], faces: bool) -> SearchSpace:
    """Offer the network's embedding, and its tokens if it has any."""
    if faces:
        return SearchSpace({"embedding": Direction()}, ("embedding",), threshold=_SAME_FACE)
    if not outputs or "tokens" not in outputs[0]:
        return vector_search_space("auto", outputs)
    return SearchSpace({"embedding": Direction(), "tokens": Tokens()}, ("embedding", "tokens"))
