"""A model: the embedding transform and the MHT of one gallery."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pyindex.arrays import Floats
from pyindex.descriptors.feature import SearchSpace
from pyindex.learning.fold_fitter import FoldFitter
from pyindex.learning.held_out import HeldOut
from pyindex.learning.hyperparameters import Hyperparameters, Overrides
from pyindex.learning.mht.growing import grow
from pyindex.learning.mht.local_fitting import LocalFitter
from pyindex.learning.mht.tree import Mht
from pyindex.learning.transforms.embedding import EmbeddingTransform


@dataclass(frozen=True)
class Model:
    """Everything that is learned from a gallery."""

    hyperparameters: Hyperparameters
    embedding: EmbeddingTransform
    mht: Mht

    @property
    def width(self) -> int:
        """The working space's dimension."""
        return self.mht.cells.width

    @classmethod
    def fit(
        cls, fitter: FoldFitter, search_space: SearchSpace, overrides: Overrides
    ) -> tuple[Self, Floats, HeldOut]:
        """Fit to all of the fitter's samples. Also return their vectors, and the root's results.

        The MHT's nodes choose their own hyperparameters from `search_space`, where `overrides`
        leaves them open.
        """
        embedding, vectors = fitter.fit(np.arange(len(fitter.labels)))
        results = fitter.test(fitter.closed_set_folds)
        local = LocalFitter(fitter, embedding, vectors, results, search_space, overrides)
        return cls(fitter.hyperparameters, embedding.rounded(), grow(local)), vectors, results
