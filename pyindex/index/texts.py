"""A million names or keys, without a Python object for each."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pyindex.arrays import Bytes, Ints


@dataclass(frozen=True)
class Texts:
    """Text i is the UTF-8 in data[edges[i] : edges[i + 1]], unless it has been set since."""

    data: Bytes
    edges: Ints
    later: Mapping[int, str] = field(default_factory=dict)

    @classmethod
    def of(cls, texts: Iterable[str]) -> Self:
        encoded = [text.encode() for text in texts]
        edges = np.cumsum([0, *map(len, encoded)])
        return cls(np.frombuffer(b"".join(encoded), np.uint8), edges)

    def updated(self, texts: Mapping[int, str]) -> Self:
        return replace(self, later={**self.later, **texts}) if texts else self

    def array(self, positions: Ints) -> NDArray[Any]:
        distinct, where = np.unique(positions, return_inverse=True)
        return np.array(self.take(distinct), "T")[where].reshape(positions.shape)

    def take(self, positions: Ints) -> list[str]:
        data, later = self.data.data, self.later
        starts, stops = (
            self.edges.take(p, mode="clip").tolist() for p in (positions, positions + 1)
        )
        return [
            later.get(position) or str(data[start:stop], "utf-8")
            for position, start, stop in zip(positions.tolist(), starts, stops, strict=True)
        ]
