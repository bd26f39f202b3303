"""Fitting a node's model to the reduced descriptors of its samples, and testing it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pyindex.arrays import Bools, Floats, Ints, dense_labels
from pyindex.descriptors.feature import SearchSpace
from pyindex.forking import cached_property
from pyindex.learning.calibration.fitting import calibrate_on_folds
from pyindex.learning.fold_fitter import ClosedSetFold, FoldFitter
from pyindex.learning.folds import Fold, holding_units, subsample
from pyindex.learning.groups import GroupIndex
from pyindex.learning.hyperparameters import Hyperparameters, Overrides
from pyindex.learning.mht.local_models import LocalModel
from pyindex.learning.mht.validation import Comparison, Shortlist
from pyindex.learning.scoring import IdentityScorer
from pyindex.learning.selection.cross_validation import SoftAccuracy
from pyindex.learning.selection.search import choose
from pyindex.learning.transforms.embedding import Descriptors, EmbeddingTransform, fit_subspace

# A population has this many more dimensions than identities, for strangers and newcomers. Each one
# adds to the model's size and to a query's time (benchmarks.mixed).
_SPARE_DIMENSIONS = 64
_CHOOSING = 800  # A population's hyperparameters are chosen on this many samples.
# A second opinion helps most when it is narrower and smoother than the root (benchmarks.papers).
_OPINION_DIMENSION = 64
_OPINION_SHRINKAGE = 0.1
_OPINION_SPARE_DIMENSIONS = 4


class PopulationTrial(NamedTuple):
    """A population's own choice of hyperparameters, fitted on the root's folds."""

    fitter: FoldFitter
    folds: list[ClosedSetFold]
    comparison: Comparison | None
    """None if the root held out none of its samples."""


@dataclass(frozen=True)
class LocalFitter:
    """Fits models to parts of the root's gallery. A part is given as a mask over the labels."""

    root: FoldFitter
    embedding: EmbeddingTransform
    vectors: Floats
    folds: list[ClosedSetFold]
    identities: Ints
    search_space: SearchSpace
    overrides: Overrides

    @cached_property
    def shortlists(self) -> list[Shortlist]:
        """The root's answers in each fold."""
        labels, scoring = self.root.labels, self.root.hyperparameters.scoring
        return [
            Shortlist.of(fold.gallery, labels[fold.kept], fold.probes, labels[fold.held], scoring)
            for fold in self.folds
        ]

    def points(self, rows: Ints) -> Floats:
        reduced = self.embedding.reduce([d.values[rows] for d in self.root.described])
        return self.embedding.normalise(reduced)

    def try_population(self, members: Bools) -> PopulationTrial:
        """Choose as an index of the members alone would."""
        inside = members[self.root.labels]
        rows, position = np.flatnonzero(inside), np.cumsum(inside) - 1
        folds, root_margins = [], []
        for (kept, held, *_), shortlist in zip(self.folds, self.shortlists, strict=True):
            if inside[held].any():
                folds.append(Fold(position[kept[inside[kept]]], position[held[inside[held]]]))
                root_margins.append(shortlist.margins[inside[held]])
        fitter = self._population_fitter(rows)
        if not folds:
            return PopulationTrial(fitter, fitter.closed_set_folds(), None)
        fitted, labels = fitter.closed_set_folds(folds), fitter.labels
        scoring = fitter.hyperparameters.scoring
        margins = [
            Shortlist.of(f.gallery, labels[f.kept], f.probes, labels[f.held], scoring).margins
            for f in fitted
        ]
        comparison = Comparison(SoftAccuracy.of(margins), SoftAccuracy.of(root_margins))
        return PopulationTrial(fitter, fitted, comparison)

    def fit_population(self, members: Bools, trial: PopulationTrial) -> LocalModel:
        model = self._fit(members, trial.fitter.hyperparameters)
        # Remoteness is measured in the descriptors that the model reads, which are reduced.
        described = self._inputs(np.flatnonzero(members[self.root.labels]), model.features)
        reduced = model.embedding.reduce([d.values for d in described])
        calibration = calibrate_on_folds(
            self.identities[members], model.embedding.remoteness(reduced), trial.fitter, trial.folds
        )
        return replace(model, calibration=calibration)

    def try_opinion(self, points: Floats, members: Bools) -> Comparison | None:
        """Add the members' subspace to the root's scores, for the probes that would come here."""
        labels, chosen = self.root.labels, self._opinion(members)
        margins, root_margins = [], []
        for (kept, held, *_), shortlist in zip(self.folds, self.shortlists, strict=True):
            if not (here := members[shortlist.candidates[:, 0]]).any():
                continue
            root, own = Shortlist._make(part[here] for part in shortlist), members[labels[kept]]
            project = fit_subspace(points[kept[own]], labels[kept[own]], chosen, fill=False)
            assert project
            compared = kept[np.isin(labels[kept], root.candidates)]
            scorer = IdentityScorer.of(project(points[compared]), GroupIndex.of(labels[compared]))
            local = scorer.score(project(points[held[here]]), root.candidates, chosen.scoring)[0]
            margins.append(root._replace(scores=root.scores + local).margins)
            root_margins.append(root.margins)
        if not margins:
            return None
        return Comparison(SoftAccuracy.of(margins), SoftAccuracy.of(root_margins))

    def fit_opinion(self, members: Bools) -> LocalModel:
        return self._fit(members, self._opinion(members))

    def _opinion(self, members: Bools) -> Hyperparameters:
        needed = int(members.sum()) + _OPINION_SPARE_DIMENSIONS
        dimension = min(needed, _OPINION_DIMENSION, self.vectors.shape[1] // 2)
        return replace(
            self.root.hyperparameters,
            keep=1,
            shrinkage=_OPINION_SHRINKAGE,
            dimension=max(2, dimension),
        )

    def _population_fitter(self, rows: Ints) -> FoldFitter:
        """It has the logs and not the root's reduction of them, which has seen every label."""
        root = self.root.hyperparameters
        labels = dense_labels(self.root.labels[rows])
        groups = holding_units(labels, self.root.groups[rows], rows)
        described = {n: d[rows] for n, d in zip(root.features, self.root.described, strict=True)}
        some = subsample(labels, _CHOOSING, _CHOOSING // 8)
        overrides = replace(self.overrides, keep=root.keep) if root.keep < 1 else self.overrides
        dimension = min(root.dimension, int(labels.max()) + 1 + _SPARE_DIMENSIONS)
        chosen = choose(
            {name: descriptors[some] for name, descriptors in described.items()},
            labels[some],
            groups[some],
            replace(self.search_space, prior=root.features),
            replace(overrides, dimension=overrides.dimension or dimension),
        )
        return FoldFitter([described[name] for name in chosen.features], labels, groups, chosen)

    def _fit(self, members: Bools, chosen: Hyperparameters) -> LocalModel:
        root, rows = self.root.hyperparameters, np.flatnonzero(members[self.root.labels])
        # Plain vectors with no subspace are in memory as they are, so nothing need be read.
        is_plain = self.embedding.is_plain
        features = () if is_plain else tuple(map(root.features.index, chosen.features))
        remaining = replace(chosen, keep=1) if root.keep < 1 else chosen
        embedding, vectors = EmbeddingTransform.fit(
            self._inputs(rows, features), self.root.labels[rows], remaining
        )
        return LocalModel(chosen, features, embedding.rounded(), len(vectors.T))

    def _inputs(self, rows: Ints, features: tuple[int, ...]) -> list[Descriptors]:
        stages, described = self.embedding.stages, self.root.described
        return [
            Descriptors(stages[i].reduce(described[i].values[rows]), described[i].are_logs)
            for i in features
        ] or [Descriptors(self.vectors[rows, None], are_logs=False)]
