"""The search for features and other hyperparameters, by cross-validation."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import cache, partial
from itertools import chain

import numpy as np

from pyindex.arrays import Ints, dense_labels
from pyindex.descriptors.feature import SearchSpace
from pyindex.learning.calibration.constants import FEWEST_IDENTITIES
from pyindex.learning.folds import Fold, sample_folds
from pyindex.learning.hyperparameters import Hyperparameters, Overrides
from pyindex.learning.mht.partition import Partition
from pyindex.learning.scoring import SCORINGS
from pyindex.learning.selection.cross_validation import CrossValidator, SoftAccuracy
from pyindex.learning.sittings import Sittings
from pyindex.learning.transforms.embedding import Descriptors, fit_subspace
from pyindex.parallel import parallel_map

# The grids that are searched. More values fit a gallery more closely (benchmarks.accuracy), and
# make a build slower.
_KEEPS = (0.6, 0.8)
_DIMENSIONS = (256, 128, 64, 32, 16, 8)
_FEWEST_PROBES = 12  # With fewer held-out samples, the priors stand.
_ENOUGH_PROBES = 350  # More held-out samples give a steadier choice and a slower build.


def choose(
    described: Mapping[str, Descriptors],
    labels: Ints,
    sittings: Sittings,
    search_space: SearchSpace,
    overrides: Overrides,
    for_mixtures: bool = False,
) -> Hyperparameters:
    """Choose what `overrides` leaves open: the features, the subspace, then Lie-LPP's size.

    `described` holds the samples' descriptors for every feature in `search_space`. Each step keeps
    the prior unless another value beats it by more than noise, on most of the identities.
    With `for_mixtures`, features are added for the MHT's nodes.
    """
    hyperparameters = Hyperparameters(
        search_space.prior, shrinkage=search_space.shrinkages[0], euclidean=search_space.euclidean
    )
    if not any(described[name].are_logs for name in search_space.prior):
        # Ready vectors were made to be compared as they are, so that is the method to beat.
        hyperparameters = replace(hyperparameters, shrinkage=math.inf, scoring="nearest")
    fixed = {f.name: getattr(overrides, f.name, None) for f in fields(Hyperparameters)}
    hyperparameters = replace(
        hyperparameters, **{name: value for name, value in fixed.items() if value is not None}
    )
    labels = dense_labels(labels)
    folds = sample_folds(labels, sittings, enough=max(_ENOUGH_PROBES, len(labels) // 3))
    folds = _without_zero_probes(folds, described)
    if search_space.threshold and labels.max() + 1 < FEWEST_IDENTITIES:
        return hyperparameters
    probes = sum(len(fold.held) for fold in folds)
    if not labels.any() or probes < _FEWEST_PROBES or not sittings.can_test(labels):
        return hyperparameters
    validator = CrossValidator(
        described,
        labels,
        sittings,
        folds,
        [overrides.scoring] if overrides.scoring else SCORINGS,
        search_space.euclidean,
    )
    hyperparameters = _choose_features(validator, hyperparameters, search_space, overrides)
    if for_mixtures and overrides.height != 0:
        wanted = _wanted_by_populations(validator, hyperparameters, search_space, overrides)
        room = search_space.most_features + 1 - len(hyperparameters.features)
        hyperparameters = replace(
            hyperparameters, features=(*hyperparameters.features, *wanted[:room])
        )
    hyperparameters = _choose_subspace(validator, hyperparameters, search_space, overrides)
    if overrides.keep is None and any(
        described[name].are_logs for name in hyperparameters.features
    ):
        hyperparameters = _choose_keep(validator, hyperparameters, search_space)
    return hyperparameters


def _without_zero_probes(folds: Sequence[Fold], described: Mapping[str, Descriptors]) -> list[Fold]:
    """A zero vector is a failed embedding. Its error would otherwise count against the cosine."""
    for feature in described.values():
        if not feature.are_logs:
            usable = np.abs(feature.values).max(axis=(1, 2)) > 0
            folds = [Fold(kept, held[usable[held]]) for kept, held in folds]
    return [fold for fold in folds if len(fold.held)]


def _choose_features(
    validator: CrossValidator,
    hyperparameters: Hyperparameters,
    search_space: SearchSpace,
    overrides: Overrides,
) -> Hyperparameters:
    """Keep the best variant of each preset; then add presets one by one while that helps."""
    width = min(hyperparameters.dimension, max(32, int(validator.labels.max())))

    def using(features: tuple[str, ...]) -> Hyperparameters:
        """Logs need a subspace, even where the prior is a plain vector that has none."""
        has_logs = any(validator.described[name].are_logs for name in features)
        if has_logs and hyperparameters.no_projection and not overrides.shrinkage:
            return replace(hyperparameters, features=features, shrinkage=search_space.shrinkages[0])
        return replace(hyperparameters, features=features)

    @cache
    def soft_accuracy(features: tuple[str, ...]) -> SoftAccuracy:
        tried = replace(using(features), dimension=width)
        return max(validator.without_lie_lpp(tried, [width]).values())

    presets: dict[str, list[tuple[str, ...]]] = {}
    whole, names = search_space.whole, list(validator.described)
    for name in names:
        presets.setdefault(name.partition(":")[0], []).append((name,))
    if len(names) == len(presets) and (whole or len(presets) == 1):
        return hyperparameters
    parallel_map(soft_accuracy, list({hyperparameters.features, *((name,) for name in names)}))
    rest = sorted(
        (max(variants, key=soft_accuracy) for variants in presets.values()), key=soft_accuracy
    )
    chosen = rest.pop()
    while rest and (whole or len(chosen) < search_space.most_features):
        longer = [chosen + extra for extra in rest]
        scores = parallel_map(soft_accuracy, longer)
        best = max(range(len(rest)), key=scores.__getitem__)
        if not whole and not scores[best].beats(soft_accuracy(chosen)):
            break
        chosen += rest.pop(best)
    significant = soft_accuracy(chosen).beats(
        soft_accuracy(hyperparameters.features), 0 if using(chosen).no_projection else 2
    )
    return using(chosen) if significant else hyperparameters


def _wanted_by_populations(
    validator: CrossValidator,
    hyperparameters: Hyperparameters,
    search_space: SearchSpace,
    overrides: Overrides,
) -> list[str]:
    """The features that some population does clearly better with, the most wanted first.

    A node reads only the root's features, which the largest population would otherwise dictate.
    """
    labels, chosen = validator.labels, hyperparameters.features
    if (
        search_space.whole
        or hyperparameters.no_projection
        or len(validator.described) == len(chosen)
    ):
        return []
    points = validator.points(chosen)
    subspace = fit_subspace(points, labels, hyperparameters, fill=False)
    assert subspace
    shape = Partition(subspace(points), labels, points.__getitem__, overrides.height)
    # With only two populations, each already weighs heavily in the root's choice.
    if len(populations := shape.populations()) < 3:
        return []

    def own_choice(node: int) -> list[tuple[str, float]]:
        rows = np.flatnonzero(shape.members(node)[labels])
        own, sittings = dense_labels(labels[rows]), validator.sittings[rows]
        if not (folds := sample_folds(own, sittings)) or not sittings.can_test(own):
            return []
        described = {name: d[rows] for name, d in validator.described.items()}
        theirs = CrossValidator(
            described, own, sittings, folds, validator.scorings, search_space.euclidean
        )
        found = _choose_features(theirs, hyperparameters, search_space, overrides).features
        return [(name, 1 / rank) for rank, name in enumerate(found, 1) if name not in chosen]

    votes = defaultdict[str, float](float)
    for name, weight in chain.from_iterable(parallel_map(own_choice, populations)):
        votes[name] += weight
    return sorted(votes, key=lambda name: -votes[name])


def _choose_subspace(
    validator: CrossValidator,
    hyperparameters: Hyperparameters,
    search_space: SearchSpace,
    overrides: Overrides,
) -> Hyperparameters:
    """Choose the shrinkage and scoring at full dimension; go narrower only for a clear gain."""
    shrinkages = [hyperparameters.shrinkage]
    if not overrides.shrinkage:
        shrinkages += [
            value for value in search_space.shrinkages if value != hyperparameters.shrinkage
        ]
    if overrides.dimension and len(shrinkages) * len(validator.scorings) == 1:
        return hyperparameters
    dimensions = [overrides.dimension] if overrides.dimension else _DIMENSIONS
    alternatives = [replace(hyperparameters, shrinkage=shrinkage) for shrinkage in shrinkages]
    found = parallel_map(partial(validator.without_lie_lpp, dimensions=dimensions), alternatives)
    tried = {option: score for each in found for option, score in each.items()}
    if hyperparameters.no_projection and not overrides.shrinkage:
        tried = {
            option: score
            for option, score in tried.items()
            if option == hyperparameters or score.errs_less_than(tried[hyperparameters])
        }
    widest = max(
        (option for option in tried if option.dimension == dimensions[0]), key=tried.__getitem__
    )
    if tried[widest].beats(tried[hyperparameters], 2):
        hyperparameters = widest
    # A wide space serves strangers and later identities better, which the folds cannot show.
    best = max(tried, key=tried.__getitem__)
    return best if tried[best].beats(tried[hyperparameters], 3, min_gain=0.005) else hyperparameters


def _choose_keep(
    validator: CrossValidator, hyperparameters: Hyperparameters, search_space: SearchSpace
) -> Hyperparameters:
    """Choose the smallest Lie-LPP size that is within noise of the best.

    Projected features lose more by it than the folds show, so they stay whole on a tie.
    """
    if set(hyperparameters.features) & set(search_space.projected):
        reduced = replace(hyperparameters, keep=_KEEPS[0])
        whole = validator.without_lie_lpp(hyperparameters, [hyperparameters.dimension])
        gains = validator.with_lie_lpp(reduced).beats(whole[hyperparameters], 2)
        return reduced if gains else hyperparameters
    tried = {
        keep: validator.with_lie_lpp(replace(hyperparameters, keep=keep)) for keep in (*_KEEPS, 1.0)
    }
    best = max(tried.values())
    return replace(
        hyperparameters, keep=next(keep for keep in tried if not best.beats(tried[keep], 0.5))
    )
