"""Many names or keys in one string, since a Python object for each would slow a large load."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from pyindex.arrays import ArrayDict, Ints


@dataclass(frozen=True)
class StringPool:
    """String i is `later[i]` if it was set since, or else `joined[edges[i]:edges[i + 1]]`."""

    joined: str
    edges: Ints
    later: Mapping[int, str] = field(default_factory=dict)

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        return cls("".join(texts), np.cumsum([0, *map(len, texts)]))

    def updated(self, texts: Mapping[int, str]) -> Self:
        return replace(self, later={**self.later, **texts}) if texts else self

    def take(self, positions: Ints) -> list[str]:
        joined, edges = self.joined, self.edges
        starts, stops = edges.take(positions, mode="clip"), edges.take(positions + 1, mode="clip")
        texts = [joined[a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)]
        return list(map(self.later.get, positions.tolist(), texts)) if self.later else texts

    def to_arrays(self) -> ArrayDict:
        return {"utf-8": np.frombuffer(self.joined.encode(), np.uint8), "edges": self.edges}

    @classmethod
    def from_arrays(cls, arrays: ArrayDict) -> Self:
        return cls(str(arrays["utf-8"].data, "utf-8"), arrays["edges"])
