"""Features from a pretrained network: its embedding, and covariances of its patch tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pyindex.arrays import ArrayDict, Floats, stacked
from pyindex.descriptors.feature import Batch, Feature, SearchSpace, StoredAs
from pyindex.descriptors.vectors import Direction

_SAME_FACE = 0.92  # About dlib's own limit, a distance of 0.6, at its vectors' usual length.
_MOST_FEATURES = 4


@dataclass(frozen=True)
class TokenLogs(Feature, stored_as="TokenLogs"):
    """The packed logs that `networks.tokens` made of one layer, which are stored with the input."""

    array: Annotated[str, StoredAs("array")]

    def describe(self, batch: Batch) -> Floats:
        logs: Floats = stacked(batch.inputs, self.array) * stacked(
            batch.inputs, f"{self.array} step"
        )
        return logs


@dataclass(frozen=True)
class Tokens(Feature, stored_as="Tokens"):
    """The one log that an index of format 0001 has of its network's tokens."""

    def describe(self, batch: Batch) -> Floats:
        return stacked(batch.inputs, "tokens")[:, None]


_OF_TOKENS: dict[str, Feature] = {
    name: TokenLogs(name) for name in ("middle", "middle:strips", "last", "last:strips")
} | {"tokens": Tokens()}


def network_search_space(inputs: Sequence[ArrayDict], pixels: SearchSpace) -> SearchSpace:
    """Offer all that the network gives, which is the prior, and the pixels' presets too."""
    offered: dict[str, Feature] = {"embedding": Direction()}
    offered |= {name: f for name, f in _OF_TOKENS.items() if inputs and name in inputs[0]}
    prior = tuple(name for name in offered if ":" not in name)
    return SearchSpace(
        offered | pixels.features, prior, most_features=_MOST_FEATURES, projected=tuple(_OF_TOKENS)
    )


def face_search_space(is_dlib: bool) -> SearchSpace:
    """A face network is far better than pixels, so only its embedding is offered."""
    threshold = _SAME_FACE if is_dlib else None
    return SearchSpace({"embedding": Direction()}, ("embedding",), threshold=threshold)
