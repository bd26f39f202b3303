"""What the classifiers share: scikit-learn's checks of their input, and its form of scores."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from pyindex import spd
from pyindex.arrays import Floats, Ints, row_blocks

_PROBES_AT_ONCE = 256


class VectorClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier of vectors, or of SPD matrices by their packed logs.

    Subclasses implement `fit` and `_scores`.
    """

    classes_: NDArray[Any]

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Classify each probe.

        Parameters
        ----------
        X : array of shape (n_samples, n_features), or SPD matrices (n_samples, ..., D, D)
            The probes.

        Returns
        -------
        array of shape (n_samples,)
            An entry of `classes_` for each probe.

        Raises
        ------
        NotFittedError
            If `fit` has not been called.
        ValueError
            If `X` is not finite, or has other columns than in `fit`.
        """
        blocks = row_blocks(self._probes(X), _PROBES_AT_ONCE)
        best: Ints = np.concatenate([self._scores(block).argmax(axis=1) for block in blocks])
        return self.classes_[best]

    def decision_function(self, X: ArrayLike) -> Floats:
        """Score each probe against each class. `predict` gives the class with the highest score.

        Parameters
        ----------
        X : array of shape (n_samples, n_features), or SPD matrices (n_samples, ..., D, D)
            The probes.

        Returns
        -------
        array of shape (n_samples, n_classes) or (n_samples,)
            Finite scores, in the order of `classes_`. With two classes, the second's score minus
            the first's.

        Raises
        ------
        NotFittedError
            If `fit` has not been called.
        ValueError
            If `X` is not finite, or has other columns than in `fit`.
        """
        blocks = row_blocks(self._probes(X), _PROBES_AT_ONCE)
        scores = np.vstack([self._scores(block) for block in blocks])
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def _scores(self, points: Floats) -> Floats:
        """Return finite scores of shape (probes, classes)."""
        raise NotImplementedError

    def _gallery(self, X: ArrayLike, y: ArrayLike) -> tuple[Floats, Ints]:
        """Check the input of `fit`, set `classes_`, and return the points and integer labels."""
        points, names = validate_data(self, _vectors(X), y, dtype=np.float32, order="C")
        check_classification_targets(names)
        self.classes_, labels = np.unique(names, return_inverse=True)
        return points, labels

    def _probes(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        points: Floats = validate_data(self, _vectors(X), dtype=np.float32, order="C", reset=False)
        return points


def _vectors(X: ArrayLike) -> ArrayLike:
    """Turn each sample's SPD matrices into one row of packed logs, and leave a table as it is."""
    if len(shape := getattr(X, "shape", None) or np.asarray(X).shape) < 3:
        return X
    rows = spd.pack(spd.logm(X, name="X"))
    return rows.reshape(shape[0], np.prod(rows.shape[1:]))
