"""Fitting a node's model to the reduced descriptors of its samples, and testing it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pyindex.arrays import Bools, Floats, Ints, dense_labels
from pyindex.descriptors.feature import SearchSpace
from pyindex.learning.calibration.calibration import Calibration
from pyindex.learning.calibration.fitting import calibrate
from pyindex.learning.fold_fitter import FoldFitter
from pyindex.learning.folds import Fold, subsample
from pyindex.learning.held_out import HeldOut, is_gain
from pyindex.learning.hyperparameters import Hyperparameters, Overrides
from pyindex.learning.mht.local_models import LocalModel
from pyindex.learning.selection.cross_validation import SoftAccuracy
from pyindex.learning.selection.search import choose
from pyindex.learning.transforms.embedding import Descriptors, EmbeddingTransform

# A population has this many more dimensions than identities, for strangers and newcomers. Each one
# adds to the model's size and to a query's time (benchmarks.mixed).
_SPARE_DIMENSIONS = 64
_CHOOSING = 800  # A population's hyperparameters are chosen on this many samples.
# Nodes choose their settings on the samples that test them, so a slight lead proves nothing.
_CLEAR_LEAD = 1.5  # Standard errors.
_TOLERATED_LOSS = 0.02  # Of rank-1, at two standard errors.


class Comparison(NamedTuple):
    """The soft accuracy of one or more nodes, and that of the root on the same samples."""

    local: SoftAccuracy
    root: SoftAccuracy

    @classmethod
    def pooled(cls, parts: list["Comparison"]) -> "Comparison":
        units = np.concatenate([part.local.units for part in parts])
        sides = (
            np.concatenate([each.values for each in side]) for side in zip(*parts, strict=True)
        )
        return cls(*(SoftAccuracy(values, units) for values in sides))

    @property
    def is_no_worse(self) -> bool:
        """Whether the nodes are superior to the root, or lead and pass a non-inferiority test."""
        local, root = self
        is_close = is_gain(local.right - root.right + _TOLERATED_LOSS, local.units, 2)
        return local.beats(root, _CLEAR_LEAD, -_TOLERATED_LOSS) or (is_close and not local < root)

    @property
    def counts(self) -> tuple[int, ...]:
        """`Node.tested`, `correct`, `wins` and `losses`."""
        local, root = self.local.right, self.root.right
        return len(local), *(int(flags.sum()) for flags in (local, local > root, root > local))


class PopulationTrial(NamedTuple):
    """A population's own choice of hyperparameters, tested on the root's folds."""

    fitter: FoldFitter
    results: HeldOut
    comparison: Comparison | None
    """None if the root held out none of its samples."""


@dataclass(frozen=True)
class LocalFitter:
    """Fits models to parts of the root's gallery. A part is given as a mask over the labels."""

    root: FoldFitter
    embedding: EmbeddingTransform
    vectors: Floats
    results: HeldOut
    """The root's, in its closed-set folds."""
    search_space: SearchSpace
    overrides: Overrides

    def points(self, rows: Ints) -> Floats:
        reduced = self.embedding.reduce([d.values[rows] for d in self.root.described])
        return self.embedding.normalise(reduced)

    def try_population(self, members: Bools) -> PopulationTrial:
        """Choose as an index of the members alone would."""
        inside = members[self.root.labels]
        position = np.cumsum(inside) - 1
        folds = [
            Fold(position[kept[inside[kept]]], position[held[inside[held]]])
            for kept, held in self.root.closed_set_folds
            if inside[held].any()
        ]
        fitter = self._population_fitter(members)
        results, at_root = fitter.test(folds), self.results[inside[self.results.samples]]
        if not folds:
            return PopulationTrial(fitter, results, None)
        local = SoftAccuracy.of(results, fitter.sittings)
        return PopulationTrial(
            fitter, results, Comparison(local, SoftAccuracy.of(at_root, self.root.sittings))
        )

    def fit_population(self, members: Bools, trial: PopulationTrial) -> LocalModel:
        root, chosen = self.root.hyperparameters, trial.fitter.hyperparameters
        rows = np.flatnonzero(members[self.root.labels])
        # Plain vectors with no subspace are in memory as they are, so nothing need be read.
        features = (
            () if self.embedding.is_plain else tuple(map(root.features.index, chosen.features))
        )
        remaining = replace(chosen, keep=1) if root.keep < 1 else chosen
        embedding, vectors = EmbeddingTransform.fit(
            self._inputs(rows, features), self.root.labels[rows], remaining
        )
        model = LocalModel(chosen, features, embedding.rounded(), len(vectors.T), Calibration())
        return self.calibrated(model, members, trial)

    def calibrated(
        self, model: LocalModel, members: Bools, trial: PopulationTrial | None = None
    ) -> LocalModel:
        fitter = trial.fitter if trial else self._fitter(members, model.hyperparameters)
        results = trial.results if trial else fitter.test(fitter.closed_set_folds)
        rows = np.flatnonzero(members[self.root.labels])
        # Remoteness is measured in the descriptors that the model reads, which are reduced.
        reduced = model.embedding.reduce([d.values for d in self._inputs(rows, model.features)])
        remoteness = model.embedding.remoteness(reduced)
        found = calibrate(fitter, results, remoteness, lambda some: self.points(rows[some]))
        return replace(model, calibration=found)

    def _population_fitter(self, members: Bools) -> FoldFitter:
        root = self.root.hyperparameters
        whole = self._fitter(members, root)
        some = subsample(whole.labels, _CHOOSING, _CHOOSING // 8)
        overrides = replace(self.overrides, keep=root.keep) if root.keep < 1 else self.overrides
        dimension = min(root.dimension, int(members.sum()) + _SPARE_DIMENSIONS)
        chosen = choose(
            {name: each[some] for name, each in zip(root.features, whole.described, strict=True)},
            whole.labels[some],
            whole.sittings[some],
            replace(self.search_space, prior=root.features),
            replace(overrides, dimension=overrides.dimension or dimension),
        )
        return self._fitter(members, chosen)

    def _fitter(self, members: Bools, chosen: Hyperparameters) -> FoldFitter:
        """It has the logs and not the root's reduction of them, which has seen every label."""
        root, rows = self.root, np.flatnonzero(members[self.root.labels])
        described = dict(zip(root.hyperparameters.features, root.described, strict=True))
        return FoldFitter(
            described=[described[name][rows] for name in chosen.features],
            labels=dense_labels(root.labels[rows]),
            sittings=root.sittings[rows],
            hyperparameters=chosen,
            sample_ids=root.sample_ids[rows],
            identity_ids=root.identity_ids[members],
        )

    def _inputs(self, rows: Ints, features: tuple[int, ...]) -> list[Descriptors]:
        stages, described = self.embedding.stages, self.root.described
        return [
            Descriptors(stages[i].reduce(described[i].values[rows]), described[i].are_logs)
            for i in features
        ] or [Descriptors(self.vectors[rows, None], are_logs=False)]
