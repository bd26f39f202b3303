"""The index's way from a vector to an identity, as a classifier."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from pyindex.arrays import Floats, Ints, dense_labels, take_per_row, top_k
from pyindex.descriptors.feature import SearchSpace
from pyindex.descriptors.vectors import views_of
from pyindex.estimators.base import VectorClassifier
from pyindex.learning.folds import subsample
from pyindex.learning.groups import GroupIndex
from pyindex.learning.hyperparameters import Overrides
from pyindex.learning.mht.local_models import RERANKED
from pyindex.learning.mht.tree import Mht
from pyindex.learning.model import FoldFitter
from pyindex.learning.scoring import IdentityScorer
from pyindex.learning.selection.search import choose
from pyindex.learning.transforms.embedding import Descriptors

_CHOOSING = 4000
_PROBES_AT_ONCE = 256


class MHTClassifier(VectorClassifier):
    """A discriminant subspace, and the Model Hierarchical Tree of local ones inside it.

    A parameter left as None is chosen on held-out samples, and shows in `choice_` and `mht_`.
    """

    def __init__(
        self,
        *,
        height: int | None = None,
        shrinkage: float | None = None,
        dimension: int | None = None,
        scoring: str | None = None,
    ) -> None:
        self.height, self.shrinkage = height, shrinkage
        self.dimension, self.scoring = dimension, scoring

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Samples that share one of `groups` are held out together."""
        given = Overrides(**self.get_params())
        points, labels = self._gallery(X, y)
        units = np.arange(len(labels)) if groups is None else dense_labels(groups)
        views, some = views_of(points), subsample(labels, _CHOOSING, _CHOOSING // 8)
        offered = {name: Descriptors(view.of(points[some]), False) for name, view in views.items()}
        self.choice_ = choose(
            offered, labels[some], units[some], SearchSpace(dict(views), tuple(views)[:1]), given
        )
        self.view_ = views[self.choice_.features[0]]

        fitter = FoldFitter([Descriptors(self.view_.of(points), False)], labels, self.choice_)
        self.embedding_, vectors = fitter.fit(np.arange(len(labels)))
        self.mht_ = Mht.fit(
            vectors, labels, fitter.trials(units), self.choice_.scoring, self.height
        )
        self.enrolled_ = IdentityScorer.of(vectors, GroupIndex.of(labels))
        return self

    def answering_nodes(self, X: ArrayLike) -> Ints:
        """The position in `mht_.nodes` of the model that names each sample. The root is last."""
        points = self._probes(X)
        return self.mht_.best_nodes[self.mht_.tree.leaves(self.embedding_([self.view_.of(points)]))]

    def _predict(self, points: Floats) -> Ints:
        blocks = np.split(points, range(_PROBES_AT_ONCE, len(points), _PROBES_AT_ONCE))
        return np.concatenate([self._name(self.embedding_([self.view_.of(b)])) for b in blocks])

    def _name(self, probes: Floats) -> Ints:
        scores = self.enrolled_.score_all(probes, self.choice_.scoring)
        candidates = top_k(scores, RERANKED)
        order, _ = self.mht_.rerank(
            probes,
            self.enrolled_,
            candidates,
            take_per_row(scores, candidates),
            self.choice_.scoring,
        )
        return take_per_row(candidates, order)[:, 0]
