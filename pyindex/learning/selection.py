"""The choice of features and settings, on held-out gallery samples."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache

import numpy as np

from pyindex.arrays import Floats, Ints
from pyindex.learning.embedding import Described, Stage, fit_subspace
from pyindex.learning.folds import Fold, sample_folds
from pyindex.learning.linalg import coordinates
from pyindex.learning.model import Fitter
from pyindex.learning.parallel import side_by_side
from pyindex.learning.roster import Roster
from pyindex.learning.scoring import SCORINGS, Enrolled, combine
from pyindex.learning.settings import Choice, Settings
from pyindex.learning.subspaces import on_sphere

_KEEPS = (0.6, 0.8)
_SHRINKAGES = (0.003, 0.03, 0.15, 1.0)
_DIMENSIONS = (256, 128, 64, 32, 16)
_MOST_FEATURES = 3
_FEWEST_PROBES = 12
_SOFTNESS = 0.5  # Of the other identities' spread: a margin beyond it is nearly a sure thing.


def choose(
    described: Mapping[str, Described],
    labels: Ints,
    groups: Ints,
    prior: tuple[str, ...],
    whole: bool,
    given: Settings,
) -> Choice:
    """Choose what `given` leaves open: the features, then the subspace, then Lie-LPP's size.

    `whole` says that one variant of every preset in `described` must be used.
    """
    names = {field.name for field in fields(Choice)}
    fixed = {name: v for name, v in vars(given).items() if name in names and v is not None}
    # Ready vectors were made to be compared as they are, so that is the method to beat.
    ready = not any(feature.are_logs for feature in described.values())
    choice = Choice(
        prior, **({"shrinkage": math.inf, "scoring": "nearest"} if ready else {}) | fixed
    )
    labels = np.unique(labels, return_inverse=True)[1]
    folds = sample_folds(labels, groups)
    if not labels.any() or sum(len(fold.held) for fold in folds) < _FEWEST_PROBES:
        return choice
    judge = _Judge(described, labels, folds, [given.scoring] if given.scoring else SCORINGS)
    choice = replace(choice, features=_choose_features(judge, choice, whole))
    choice = _choose_subspace(judge, choice, given)
    if given.keep is None and any(described[name].are_logs for name in choice.features):
        choice = _choose_keep(judge, choice)
    return choice


@dataclass(frozen=True)
class _Merits:
    """How surely each held-out sample was named, from 0 to 1: less noisy than right or wrong."""

    values: Floats

    def __lt__(self, other: "_Merits") -> bool:
        return bool(self.values.mean() < other.values.mean())

    def beats(self, other: "_Merits", errors: float = 1) -> bool:
        """Whether it leads on the same samples by that many standard errors, and names as many."""
        lead = self.values - other.values
        named = np.mean(self.values > 0.5) - np.mean(other.values > 0.5)
        return bool(
            lead.mean() > errors * lead.std() / math.sqrt(len(lead)) + 1e-4 and named > -0.002
        )


def _margins(scores: Floats, truth: Ints) -> Floats:
    rows = np.arange(len(truth))
    own, others = scores[rows, truth], scores.copy()
    others[rows, truth] = -np.inf
    margins = own - others.max(axis=1)
    spread = margins.std() + 1e-9
    merits: Floats = (1 + np.tanh(margins / (_SOFTNESS * spread))) / 2
    return merits


class _Judge:
    """Scores choices on the folds, and remembers what it has computed."""

    def __init__(
        self,
        described: Mapping[str, Described],
        labels: Ints,
        folds: Sequence[Fold],
        scorings: Sequence[str],
    ) -> None:
        self.described, self.labels, self.scorings = described, labels, scorings
        self._folds = folds
        self._gram = cache(self._gram_of)

    def without_lie_lpp(self, choice: Choice, dimensions: Iterable[int]) -> dict[Choice, _Merits]:
        """The subspace is then the only supervised stage, so dot products are all it needs."""
        points = self._points(choice.features)

        def fit(fold: Fold) -> tuple[Floats, Floats]:
            subspace = fit_subspace(points[fold.kept], self.labels[fold.kept], choice)
            projected = subspace.project(points) if subspace else points
            return projected[fold.kept], projected[fold.held]

        spaces = side_by_side(fit, self._folds)
        return {
            replace(choice, dimension=dimension, scoring=scoring): merits
            for dimension in dimensions
            for scoring, merits in self._merits(
                spaces, None if choice.leaves_alone else dimension
            ).items()
        }

    def with_lie_lpp(self, choice: Choice) -> _Merits:
        fitter = Fitter([self.described[name] for name in choice.features], self.labels, choice)
        spaces = side_by_side(fitter.hold_out, self._folds)
        return self._merits(spaces, None)[choice.scoring]

    def _merits(
        self, spaces: Sequence[tuple[Floats, Floats]], dimension: int | None
    ) -> dict[str, _Merits]:
        cosines = [
            Enrolled.of(on_sphere(gallery[:, :dimension]), Roster.of(self.labels[kept])).cosines(
                on_sphere(probes[:, :dimension])
            )
            for (kept, _), (gallery, probes) in zip(self._folds, spaces, strict=True)
        ]
        to_mean, to_nearest = map(np.vstack, zip(*cosines, strict=True))
        truth = np.concatenate([self.labels[held] for _, held in self._folds])
        return {
            scoring: _Merits(_margins(combine(to_mean, to_nearest, scoring), truth))
            for scoring in self.scorings
        }

    def _points(self, features: Sequence[str]) -> Floats:
        if sum(self.described[name].values[0].size for name in features) < len(self.labels):
            return np.hstack([self._evened(name) for name in features])
        return coordinates(np.sum([self._gram(name) for name in features], axis=0))

    def _evened(self, name: str) -> Floats:
        return Stage.fit(self.described[name], self.labels, keep=1)[1]

    def _gram_of(self, name: str) -> Floats:
        points = self._evened(name)
        if points.shape[1] < 2 * len(points):  # Near singular: rounding could make it indefinite.
            points = points.astype(np.float64)
        return points @ points.T


def _choose_features(judge: _Judge, choice: Choice, whole: bool) -> tuple[str, ...]:
    """Keep the best variant of each preset; then add presets one by one while that helps."""
    if len(judge.described) == 1:
        return choice.features
    width = min(choice.dimension, max(32, int(judge.labels.max())))

    @cache
    def merits(*features: str) -> _Merits:
        tried = replace(choice, features=features, dimension=width)
        return max(judge.without_lie_lpp(tried, [width]).values())

    presets: dict[str, list[str]] = {}
    for name in judge.described:
        presets.setdefault(name.partition(":")[0], []).append(name)
    rest = [max(names, key=merits) if names[1:] else names[0] for names in presets.values()]
    if whole:
        return tuple(rest)
    chosen: tuple[str, ...] = ()
    while rest and len(chosen) < _MOST_FEATURES:
        best = max(rest, key=lambda name: merits(*chosen, name))
        if chosen and not merits(*chosen, best).beats(merits(*chosen)):
            break
        chosen += (best,)
        rest.remove(best)
    convincing = merits(*chosen).beats(merits(*choice.features), 0 if choice.leaves_alone else 2)
    return chosen if convincing else choice.features


def _choose_subspace(judge: _Judge, choice: Choice, given: Settings) -> Choice:
    shrinkages = [given.shrinkage] if given.shrinkage else list(_SHRINKAGES)
    if not given.shrinkage and not any(judge.described[name].are_logs for name in choice.features):
        shrinkages.append(math.inf)
    dimensions = [given.dimension] if given.dimension else _DIMENSIONS
    tried: dict[Choice, _Merits] = {}
    for shrinkage in shrinkages:
        tried |= judge.without_lie_lpp(replace(choice, shrinkage=shrinkage), dimensions)
    # A wide space serves strangers and later identities better, which the folds cannot show.
    wide = [c for c in tried if c.dimension == dimensions[0]]
    for rivals, errors in ((wide, 2), (list(tried), 3)):
        best = max(rivals, key=tried.__getitem__)
        if tried[best].beats(tried[choice], errors):
            choice = best
    return choice


def _choose_keep(judge: _Judge, choice: Choice) -> Choice:
    """The smallest size that is within noise of the best."""
    tried = {keep: judge.with_lie_lpp(replace(choice, keep=keep)) for keep in (*_KEEPS, 1.0)}
    best = max(tried.values())
    return replace(choice, keep=next(keep for keep in tried if not best.beats(tried[keep])))
