"""Cross-validation: how well a set of hyperparameters classifies held-out gallery samples."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pyindex.arrays import Floats, Ints
from pyindex.learning.fold_fitter import FoldFitter, project_fold
from pyindex.learning.folds import Fold
from pyindex.learning.groups import GroupIndex
from pyindex.learning.hyperparameters import Hyperparameters
from pyindex.learning.scoring import IdentityScorer, combine
from pyindex.learning.transforms.embedding import Descriptors, Unreduced
from pyindex.learning.transforms.subspaces import to_unit_sphere
from pyindex.parallel import parallel_map

# In standard deviations of the margins. Lower is closer to plain accuracy, and noisier.
_SOFTNESS = 0.5


@dataclass(frozen=True)
class SoftAccuracy:
    """A score from 0 to 1 for each held-out sample, which is less noisy than right or wrong.

    The score is (1 + tanh(m / s)) / 2. The margin m is the lead of the sample's own identity over
    the best other one, and s is a share of the margins' spread. Above 0.5, the sample is correct.
    """

    values: Floats

    @classmethod
    def of(cls, margins: Sequence[Floats]) -> "SoftAccuracy":
        joined = np.concatenate(margins)
        return cls((1 + np.tanh(joined / (_SOFTNESS * joined.std() + 1e-12))) / 2)

    def __lt__(self, other: "SoftAccuracy") -> bool:
        return bool(self.values.mean() < other.values.mean())

    def errs_less_than(self, other: "SoftAccuracy") -> bool:
        """Whether this makes fewer errors by McNemar's test, or too few errors to test."""
        right, theirs = self.values > 0.5, other.values > 0.5
        wins, losses = int(np.sum(right & ~theirs)), int(np.sum(theirs & ~right))
        return bool(wins - losses > 2 * math.sqrt(wins + losses) or right.mean() >= 0.998)

    def beats(
        self, other: "SoftAccuracy", standard_errors: float = 1, min_gain: float = -0.002
    ) -> bool:
        """Whether this leads by `standard_errors`, and gains over `min_gain` in plain accuracy."""
        lead = self.values - other.values
        accuracy_gain = np.mean(self.values > 0.5) - np.mean(other.values > 0.5)
        noise = lead.std() / math.sqrt(len(lead))
        return bool(lead.mean() > standard_errors * noise + 1e-4 and accuracy_gain > min_gain)


class CrossValidator:
    """Measures the soft accuracy of hyperparameters on fixed folds."""

    def __init__(
        self,
        described: Mapping[str, Descriptors],
        labels: Ints,
        folds: Sequence[Fold],
        scorings: Sequence[str],
        euclidean: bool,
    ) -> None:
        self.described, self.labels = described, labels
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
        margins: dict[Hyperparameters, list[Floats]] = {}
        projects = not hyperparameters.no_projection
        for fold in self._folds:
            sides = project_fold(points, self.labels, fold, hyperparameters, fill=False)
            for dimension in dimensions if projects else dimensions[:1]:
                columns = slice(dimension if projects else None)
                gallery, probes = (to_unit_sphere(side[:, columns]) for side in sides)
                for scoring, found in self._margins(fold, gallery, probes):
                    tried = replace(hyperparameters, dimension=dimension, scoring=scoring)
                    margins.setdefault(tried, []).append(found)
        return {tried: SoftAccuracy.of(found) for tried, found in margins.items()}

    def with_lie_lpp(self, hyperparameters: Hyperparameters) -> SoftAccuracy:
        """Evaluate one set of hyperparameters, refitting every stage in each fold."""
        fitter = FoldFitter(
            [self.described[name] for name in hyperparameters.features],
            self.labels,
            np.arange(len(self.labels)),  # The folds are already made.
            hyperparameters,
        )

        def margins(fold: Fold) -> Floats:
            return dict(self._margins(fold, *fitter.hold_out(fold)))[hyperparameters.scoring]

        return SoftAccuracy.of(parallel_map(margins, self._folds))

    def _margins(self, fold: Fold, gallery: Floats, probes: Floats) -> Iterator[tuple[str, Floats]]:
        """Yield, for each scoring, the lead of each probe's own identity over the best other."""
        cosines = IdentityScorer.of(gallery, GroupIndex.of(self.labels[fold.kept])).cosines(probes)
        own = np.arange(len(probes)), self.labels[fold.held]
        for scoring in self.scorings:
            scores = combine(*cosines, scoring).copy()
            lead, scores[own] = scores[own], -np.inf
            yield scoring, lead - scores.max(axis=1)
