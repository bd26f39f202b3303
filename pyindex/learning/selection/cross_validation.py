"""Cross-validation: how well a set of hyperparameters classifies held-out gallery samples."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pyindex.arrays import Floats, Ints
from pyindex.learning.fold_fitter import FoldFitter, project_fold
from pyindex.learning.folds import Fold
from pyindex.learning.groups import GroupIndex
from pyindex.learning.held_out import HeldOut, is_gain
from pyindex.learning.hyperparameters import Hyperparameters
from pyindex.learning.scoring import IdentityScorer, combine
from pyindex.learning.sittings import Sittings
from pyindex.learning.transforms.embedding import Descriptors, Unreduced
from pyindex.learning.transforms.subspaces import to_unit_sphere
from pyindex.parallel import parallel_map


@dataclass(frozen=True)
class SoftAccuracy:
    """The soft accuracy of each held-out sample, and the unit that it was held out with."""

    values: Floats
    units: Ints

    @classmethod
    def of(cls, table: HeldOut, sittings: Sittings) -> "SoftAccuracy":
        return cls(table.soft_accuracy, sittings.numbers[table.samples])

    def __lt__(self, other: "SoftAccuracy") -> bool:
        return bool(self.values.mean() < other.values.mean())

    @property
    def right(self) -> Floats:
        return (self.values > 0.5).astype(float)

    def errs_less_than(self, other: "SoftAccuracy") -> bool:
        """Whether this makes clearly fewer errors, or too few errors to test."""
        return is_gain(self.right - other.right, self.units, 2) or bool(self.right.mean() >= 0.998)

    def beats(
        self, other: "SoftAccuracy", standard_errors: float = 1, min_gain: float = -0.002
    ) -> bool:
        """Whether this leads by `standard_errors`, and gains over `min_gain` in plain accuracy."""
        is_ahead = is_gain(self.values - other.values, self.units, standard_errors)
        return is_ahead and bool(np.mean(self.right - other.right) > min_gain)


class CrossValidator:
    """Measures the soft accuracy of hyperparameters on fixed folds."""

    def __init__(
        self,
        described: Mapping[str, Descriptors],
        labels: Ints,
        sittings: Sittings,
        folds: Sequence[Fold],
        scorings: Sequence[str],
        euclidean: bool,
    ) -> None:
        self.described, self.labels = described, labels
        self.sittings = sittings
        self._folds, self.scorings = folds, scorings
        self._unreduced = Unreduced(described, euclidean)

    def points(self, features: Sequence[str]) -> Floats:
        return self._unreduced.points(features)

    def without_lie_lpp(
        self, hyperparameters: Hyperparameters, dimensions: Sequence[int]
    ) -> dict[Hyperparameters, SoftAccuracy]:
        """Evaluate each of `dimensions` under each scoring, with no Lie-LPP reduction.

        Each fold fits one subspace, and a smaller dimension takes its leading columns.
        """
        points = self.points(hyperparameters.features)
        tables: dict[Hyperparameters, list[HeldOut]] = {}
        projects = not hyperparameters.no_projection
        for fold in self._folds:
            sides = project_fold(points, self.labels, fold, hyperparameters, fill=False)
            for dimension in dimensions if projects else dimensions[:1]:
                columns = slice(dimension if projects else None)
                gallery, probes = (to_unit_sphere(side[:, columns]) for side in sides)
                for scoring, found in self._results(fold, gallery, probes):
                    tried = replace(hyperparameters, dimension=dimension, scoring=scoring)
                    tables.setdefault(tried, []).append(found)
        return {tried: self._soft_accuracy(found) for tried, found in tables.items()}

    def with_lie_lpp(self, hyperparameters: Hyperparameters) -> SoftAccuracy:
        """Evaluate one set of hyperparameters, refitting every stage in each fold."""
        described = [self.described[name] for name in hyperparameters.features]
        rows = np.arange(len(self.labels))
        fitter = FoldFitter(described, self.labels, self.sittings, hyperparameters, rows, rows)

        def test(fold: Fold) -> HeldOut:
            return dict(self._results(fold, *fitter.hold_out(fold)))[hyperparameters.scoring]

        return self._soft_accuracy(parallel_map(test, self._folds))

    def _results(
        self, fold: Fold, gallery: Floats, probes: Floats
    ) -> Iterator[tuple[str, HeldOut]]:
        cosines = IdentityScorer.of(gallery, GroupIndex.of(self.labels[fold.kept])).cosines(probes)
        for scoring in self.scorings:
            yield scoring, HeldOut.of(combine(*cosines, scoring), fold.held, self.labels[fold.held])

    def _soft_accuracy(self, tables: Sequence[HeldOut]) -> SoftAccuracy:
        return SoftAccuracy.of(HeldOut.joined(tables), self.sittings)
