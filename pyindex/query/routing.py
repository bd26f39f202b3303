"""Sending each probe to the node of the MHT that answers for it, and to that node's decider."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from pyindex.arrays import Ints
from pyindex.forking import cached_property
from pyindex.models.stored import StoredSamples
from pyindex.query.deciding import Decider
from pyindex.search.gallery import Gallery
from pyindex.search.local import LocalGalleries


@dataclass(frozen=True)
class Router:
    local: LocalGalleries
    rate: float

    @classmethod
    def of(cls, gallery: Gallery, stored: StoredSamples, rate: float) -> Self:
        """The gallery's router, which is kept with it for as long as the rate stays the same."""
        router: Self | None = gallery.derived.get(cls)
        if router is None or router.rate != rate:
            local = router.local if router else LocalGalleries(gallery.without_derived(), stored)
            router = gallery.derived[cls] = cls(local, rate)
        return router

    @cached_property
    def deciders(self) -> dict[int, Decider]:
        """A decider for the root, and for each other node that answers."""
        gallery, stored = self.local.gallery, self.local.stored
        return {
            node: Decider.of(gallery, self.local.by_node.get(node), calibration, stored, self.rate)
            for node, calibration in gallery.version.calibrations.items()
        }

    def route(self, candidates: Ints) -> Iterator[tuple[int, Ints | slice]]:
        """Yield each node that some probes' best candidates lead to, with those probes' rows."""
        if not (self.local.by_node and candidates.size):
            yield self.local.mht.root, slice(None)
            return
        nodes = self.local.answering(candidates[:, 0])
        for node in (distinct := set(nodes.tolist())):
            yield node, np.flatnonzero(nodes == node) if len(distinct) > 1 else slice(None)

    def decided_by(self) -> list[tuple[Decider, Ints]]:
        """The deciders that are in use, each with its identities. The one with most comes first."""
        identities = self.local.gallery.identities
        nodes = self.local.answering(identities)
        shares = [(decider, identities[nodes == node]) for node, decider in self.deciders.items()]
        in_use = [share for share in shares if len(share[1])] or shares[-1:]
        return sorted(in_use, key=lambda share: -len(share[1]))

    @cached_property
    def threshold(self) -> float:
        """The score that a typical match needs, in the largest population."""
        return self.decided_by()[0][0].judge.threshold
