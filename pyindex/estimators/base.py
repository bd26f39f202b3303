"""What the classifiers share: scikit-learn's checks of their input."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from pyindex.arrays import Floats, Ints


class VectorClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier of vectors. Subclasses implement `fit` and `_predict`."""

    classes_: NDArray[Any]

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Classify each probe.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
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
        points = self._probes(X)
        return self.classes_[self._predict(points)]

    def _predict(self, points: Floats) -> Ints:
        raise NotImplementedError

    def _gallery(self, X: ArrayLike, y: ArrayLike) -> tuple[Floats, Ints]:
        """Check the input of `fit`, set `classes_`, and return the points and integer labels."""
        points, names = validate_data(self, X, y, dtype=np.float32, order="C")
        check_classification_targets(names)
        self.classes_, labels = np.unique(names, return_inverse=True)
        return points, labels

    def _probes(self, X: ArrayLike) -> Floats:
        check_is_fitted(self)
        points: Floats = validate_data(self, X, dtype=np.float32, order="C", reset=False)
        return points
