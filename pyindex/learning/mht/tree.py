"""The Model Hierarchical Tree (MHT) of Zhu Li: which model answers in each cell."""

from dataclasses import dataclass

from pyindex.arrays import Floats, Ints
from pyindex.forking import cached_property
from pyindex.learning.mht.cells import KdCells, VoronoiCells
from pyindex.learning.mht.local_models import LocalModel
from pyindex.learning.transforms.subspaces import to_unit_sphere


@dataclass(frozen=True)
class Node:
    """A set of cells, and how its own model did on held-out samples."""

    parent: int | None
    leaves: tuple[int, ...]
    sample_count: int
    model: LocalModel | None = None
    """None at the root, whose model is the whole working space, and where the node is not used."""
    tested: int = 0
    correct: int = 0
    wins: int = 0
    """The samples that only this node classified correctly; `losses`, those only the root did."""
    losses: int = 0

    @property
    def accuracy(self) -> float | None:
        return self.correct / self.tested if self.tested else None


@dataclass(frozen=True)
class Mht:
    """Cells, and a tree over them. `nodes` lists the leaves, then the merges, and last the root."""

    cells: VoronoiCells | KdCells
    nodes: tuple[Node, ...]
    best_nodes: Ints
    """For each leaf, the node on its path to the root that answers for it."""

    @property
    def root(self) -> int:
        return len(self.nodes) - 1

    @property
    def height(self) -> int:
        """How often the gallery would be halved to make this many cells."""
        return (self.cells.count - 1).bit_length()

    @cached_property
    def local_models(self) -> dict[int, LocalModel]:
        """The models of the nodes below the root that answer for some leaf."""
        used = {index: self.nodes[index].model for index in self.best_nodes.tolist()}
        return {index: model for index, model in used.items() if model}

    def leaves_of(self, sums: Floats) -> Ints:
        """The leaf of each identity, given the sum of its vectors."""
        return self.cells.leaves(to_unit_sphere(sums))
