"""Ready vectors, compared by their angles or by their distances."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from pyindex.arrays import ArrayDict, Floats, stacked
from pyindex.descriptors.feature import Batch, Feature, SearchSpace, StoredAs, search_space_for

_HEIGHT = 6  # In radii of the data: high enough for the sphere to be nearly flat where they land.
_WIDE = 32  # Vectors this long are mostly embeddings, which are made for angles.


@dataclass(frozen=True)
class Direction(Feature, stored_as="Direction"):
    """A vector that is compared by its angle to others (the cosine)."""

    gives_logs = False

    def describe(self, batch: Batch) -> Floats:
        return self.of(stacked(batch.inputs, "vector"))

    def of(self, vectors: Floats) -> Floats:
        largest = np.abs(vectors).max(axis=1, keepdims=True)  # So that no square overflows.
        scaled: Floats = vectors / np.maximum(largest, 1e-37)
        return scaled[:, None]


@dataclass(frozen=True)
class Position(Feature, stored_as="Position"):
    """A vector that is compared by Euclidean distance.

    It is mapped to ((x - centre) / radius, h). Seen from the origin, angles between points on that
    high plane follow their distances.
    """

    gives_logs = False
    centre: Annotated[tuple[float, ...], StoredAs("centre")]
    radius: Annotated[float, StoredAs("radius")]

    @classmethod
    def around(cls, examples: Floats) -> "Position":
        """Take the centre and radius from the mean and spread of `examples`."""
        centre = examples.mean(axis=0, dtype=np.float64)
        spread = np.sqrt(np.square(examples - centre).sum(axis=1).mean())
        return cls(tuple(centre.tolist()), float(spread or np.linalg.norm(centre) or 1))

    def describe(self, batch: Batch) -> Floats:
        return self.of(stacked(batch.inputs, "vector"))

    def of(self, vectors: Floats) -> Floats:
        lifted = np.full((len(vectors), 1, len(self.centre) + 1), _HEIGHT, np.float32)
        lifted[:, 0, :-1] = ((vectors - np.array(self.centre)) / self.radius).clip(-1e9, 1e9)
        return lifted


def views_of(examples: Floats) -> dict[str, Direction | Position]:
    """Return the two ways to compare vectors like these, with the prior first."""
    views: dict[str, Direction | Position] = {
        "vector:direction": Direction(),
        "vector:position": Position.around(examples),
    }
    return views if examples.shape[1] >= _WIDE else dict(reversed(views.items()))


def vector_search_space(features: str, inputs: Sequence[ArrayDict]) -> SearchSpace:
    """Offer comparison by direction and by position."""
    views = views_of(stacked(inputs, "vector") if inputs else np.ones((1, 1)))
    return search_space_for(features, dict(views), (next(iter(views)),))
