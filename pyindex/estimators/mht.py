"""The index's fitting and ranking of vectors, as a classifier."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from pyindex.arrays import Floats, Ints, dense_labels, take_per_row, top_k
from pyindex.descriptors.feature import SearchSpace
from pyindex.descriptors.vectors import views_of
from pyindex.estimators.base import VectorClassifier
from pyindex.learning.fold_fitter import FoldFitter
from pyindex.learning.folds import subsample
from pyindex.learning.groups import GroupIndex
from pyindex.learning.hyperparameters import Overrides
from pyindex.learning.mht.local_models import RERANKED, inside_first
from pyindex.learning.model import Model
from pyindex.learning.scoring import IdentityScorer
from pyindex.learning.selection.search import choose
from pyindex.learning.sittings import Sittings
from pyindex.learning.transforms.embedding import Descriptors

# As for an index of vectors: more give a steadier choice and a slower fit.
_SELECTION_SAMPLES = 4000


class MHTClassifier(VectorClassifier):
    """A discriminant subspace, with a Model Hierarchical Tree (MHT) of local ones.

    A parameter left as None is chosen by cross-validation. The scores of `decision_function` are
    the root's cosines. Where a local model reorders the best classes, they trade their scores.

    Parameters
    ----------
    height : int from 0 to 8, optional
        The tree has up to 2 ** height cells. With 0, one global model answers.
    shrinkage : float, optional
        The subspace's ridge, from 0.0001 up. With infinity there is no subspace.
    dimension : int from 2 to 4096, optional
        The subspace's largest dimension.
    scoring : {"mean", "nearest"}, optional
        Whether a class is scored by its mean or by its nearest sample.

    Attributes
    ----------
    choice_ : Hyperparameters
        The values that were given or chosen.
    mht_ : Mht
        The fitted tree.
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
        """Choose the open hyperparameters, then fit the subspace and the tree.

        Parameters
        ----------
        X : array of shape (n_samples, n_features), or SPD matrices (n_samples, ..., D, D)
            The gallery.
        y : array of shape (n_samples,)
            Each sample's class.
        groups : array of shape (n_samples,), optional
            Samples of one group are held out together.

        Returns
        -------
        self
            The fitted classifier.

        Raises
        ------
        ValueError
            If `X` is not a finite table, or `y` is not one class per row.
        InputError
            If a parameter is out of range.
        """
        overrides = Overrides(**self.get_params())
        points, labels = self._gallery(X, y)
        rows = np.arange(len(labels))
        units = Sittings(rows if groups is None else dense_labels(groups))
        views, some = (
            views_of(points),
            subsample(labels, _SELECTION_SAMPLES, _SELECTION_SAMPLES // 8),
        )
        candidates = {
            name: Descriptors(view.of(points[some]), False) for name, view in views.items()
        }
        search_space = SearchSpace(dict(views), tuple(views)[:1])
        self.choice_ = choose(candidates, labels[some], units[some], search_space, overrides)
        self.view_ = views[self.choice_.features[0]]

        described = self.view_.of(points)
        fitter = FoldFitter(
            [Descriptors(described, False)], labels, units, self.choice_, rows, np.unique(labels)
        )
        model, vectors, _ = Model.fit(fitter, search_space, overrides)
        self.embedding_, self.mht_, by_label = model.embedding, model.mht, GroupIndex.of(labels)
        self.leaves_ = self.mht_.leaves_of(by_label.sums(vectors))
        self.enrolled_ = {
            node: IdentityScorer.of(local.embed([described], vectors), by_label)
            for node, local in self.mht_.local_models.items()
        } | {self.mht_.root: IdentityScorer.of(vectors, by_label)}
        return self

    def answering_nodes(self, X: ArrayLike) -> Ints:
        """Find the node whose model classifies each probe.

        Parameters
        ----------
        X : array of shape (n_samples, n_features), or SPD matrices (n_samples, ..., D, D)
            The probes.

        Returns
        -------
        array of shape (n_samples,)
            Positions in `mht_.nodes`, where the root is last.

        Raises
        ------
        NotFittedError
            If `fit` has not been called.
        ValueError
            If `X` is not finite, or has other columns than in `fit`.
        """
        return self._nodes(self._at_root(self._probes(X))[2])

    def _at_root(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """The probes' descriptors, their vectors, and their scores against every class."""
        vectors = self.embedding_([described := self.view_.of(points)])
        scores = self.enrolled_[self.mht_.root].score_all(vectors, self.choice_.scoring)
        return described, vectors, scores

    def _nodes(self, scores: Floats) -> Ints:
        nodes: Ints = self.mht_.best_nodes[self.leaves_[scores.argmax(axis=1)]]
        return nodes

    def _scores(self, points: Floats) -> Floats:
        described, vectors, scores = self._at_root(points)
        order, nodes = top_k(scores, RERANKED), self._nodes(scores)
        best = take_per_row(scores, order)
        for node, model in self.mht_.local_models.items():
            if len(rows := np.flatnonzero(nodes == node)):
                probes, scoring = (
                    model.embed([described[rows]], vectors[rows]),
                    model.hyperparameters.scoring,
                )
                local = self.enrolled_[node].score(probes, order[rows], scoring)[0]
                inside = np.isin(self.leaves_[order[rows]], self.mht_.nodes[node].leaves)
                keys = inside_first(local, best[rows], inside)
                order[rows] = take_per_row(order[rows], top_k(keys, RERANKED))
        best[:, 0] = np.nextafter(best[:, 0], np.inf)  # The tree's choice also wins a tie.
        np.put_along_axis(scores, order, best, axis=1)
        return scores
