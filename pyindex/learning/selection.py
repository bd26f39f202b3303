"""The choice of features and settings, on held-out gallery samples."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache, partial

import numpy as np

from pyindex.arrays import Floats, Ints
from pyindex.descriptors.feature import Menu
from pyindex.learning.embedding import Described, Unreduced, fit_subspace
from pyindex.learning.folds import Fold, sample_folds
from pyindex.learning.model import FEWEST_IDENTITIES, Fitter
from pyindex.learning.roster import Roster
from pyindex.learning.scoring import SCORINGS, Enrolled, combine
from pyindex.learning.settings import Choice, Settings
from pyindex.learning.subspaces import on_sphere
from pyindex.parallel import side_by_side

_KEEPS = (0.6, 0.8)
_SHRINKAGES = (0.003, 0.03, 0.3, 3.0)
_DIMENSIONS = (256, 128, 64, 32, 16, 8)
_MOST_FEATURES = 3
_FEWEST_PROBES = 12
_ENOUGH_PROBES = 350
_SOFTNESS = 0.5  # Of the margins' spread: a margin beyond it is nearly a sure thing.


def choose(
    described: Mapping[str, Described], labels: Ints, groups: Ints, menu: Menu, given: Settings
) -> Choice:
    """Choose what `given` leaves open: the features, then the subspace, then Lie-LPP's size."""
    choice = Choice(menu.prior, shrinkage=menu.shrinkage or Choice.shrinkage)
    if not any(feature.are_logs for feature in described.values()):
        # Ready vectors were made to be compared as they are, so that is the method to beat.
        choice = replace(choice, shrinkage=math.inf, scoring="nearest")
    fixed = {f.name: getattr(given, f.name, None) for f in fields(Choice)}
    choice = replace(choice, **{name: value for name, value in fixed.items() if value is not None})
    labels = np.unique(labels, return_inverse=True)[1]
    folds = sample_folds(labels, groups, enough=max(_ENOUGH_PROBES, len(labels) // 3))
    if menu.threshold and labels.max() + 1 < FEWEST_IDENTITIES:
        return choice
    if not labels.any() or sum(len(fold.held) for fold in folds) < _FEWEST_PROBES:
        return choice
    judge = _Judge(described, labels, folds, [given.scoring] if given.scoring else SCORINGS)
    choice = replace(choice, features=_choose_features(judge, choice, menu))
    choice = _choose_subspace(judge, choice, given)
    if menu.last_resort and not given.shrinkage:
        choice = _or_plain_search(judge, choice, menu.last_resort)
    if given.keep is None and any(described[name].are_logs for name in choice.features):
        choice = _choose_keep(judge, choice)
    return choice


@dataclass(frozen=True)
class _Merits:
    """How surely each held-out sample was named, from 0 to 1: less noisy than right or wrong."""

    values: Floats

    @classmethod
    def of(cls, margins: Sequence[Floats]) -> "_Merits":
        joined = np.concatenate(margins)
        return cls((1 + np.tanh(joined / (_SOFTNESS * joined.std() + 1e-12))) / 2)

    def __lt__(self, other: "_Merits") -> bool:
        return bool(self.values.mean() < other.values.mean())

    def errs_less_than(self, other: "_Merits") -> bool:
        """By McNemar's test; or it makes next to no errors, which leaves the margins to judge."""
        right, theirs = self.values > 0.5, other.values > 0.5
        wins, losses = int(np.sum(right & ~theirs)), int(np.sum(theirs & ~right))
        return bool(wins - losses > 2 * math.sqrt(wins + losses) or right.mean() >= 0.998)

    def beats(self, other: "_Merits", errors: float = 1, gain: float = -0.002) -> bool:
        """Whether it leads by that many standard errors, and names that much more of them."""
        lead = self.values - other.values
        named = np.mean(self.values > 0.5) - np.mean(other.values > 0.5)
        noise = lead.std() / math.sqrt(len(lead))
        return bool(lead.mean() > errors * noise + 1e-4 and named > gain)


class _Judge:
    """Scores choices on the folds."""

    def __init__(
        self,
        described: Mapping[str, Described],
        labels: Ints,
        folds: Sequence[Fold],
        scorings: Sequence[str],
    ) -> None:
        self.described, self.labels = described, labels
        self._folds, self.scorings = folds, scorings
        self._unreduced = Unreduced(described)

    def without_lie_lpp(self, choice: Choice, dimensions: Sequence[int]) -> dict[Choice, _Merits]:
        points, margins = self._unreduced.points(choice.features), dict[Choice, list[Floats]]()
        for fold in self._folds:
            subspace = fit_subspace(points[fold.kept], self.labels[fold.kept], choice, fill=False)
            projected = subspace.project(points) if subspace else points
            for dimension in dimensions if subspace else dimensions[:1]:
                vectors = on_sphere(projected[:, :dimension] if subspace else projected)
                for scoring, found in self._margins(fold, vectors[fold.kept], vectors[fold.held]):
                    tried = replace(choice, dimension=dimension, scoring=scoring)
                    margins.setdefault(tried, []).append(found)
        return {tried: _Merits.of(found) for tried, found in margins.items()}

    def with_lie_lpp(self, choice: Choice) -> _Merits:
        fitter = Fitter([self.described[name] for name in choice.features], self.labels, choice)

        def margins(fold: Fold) -> Floats:
            return dict(self._margins(fold, *fitter.hold_out(fold)))[choice.scoring]

        return _Merits.of(side_by_side(margins, self._folds))

    def _margins(self, fold: Fold, gallery: Floats, probes: Floats) -> Iterator[tuple[str, Floats]]:
        """By how much each probe's own identity leads the best other, under each scoring."""
        cosines = Enrolled.of(gallery, Roster.of(self.labels[fold.kept])).cosines(probes)
        own = np.arange(len(probes)), self.labels[fold.held]
        for scoring in self.scorings:
            scores = combine(*cosines, scoring).copy()
            lead, scores[own] = scores[own], -np.inf
            yield scoring, lead - scores.max(axis=1)


def _choose_features(judge: _Judge, choice: Choice, menu: Menu) -> tuple[str, ...]:
    """Keep the best variant of each preset; then add presets one by one while that helps."""
    width = min(choice.dimension, max(32, int(judge.labels.max())))

    @cache
    def merits(features: tuple[str, ...]) -> _Merits:
        tried = replace(choice, features=features, dimension=width)
        return max(judge.without_lie_lpp(tried, [width]).values())

    presets: dict[str, list[tuple[str, ...]]] = {}
    whole, names = menu.whole, [name for name in judge.described if name != menu.last_resort]
    for name in names:
        presets.setdefault(name.partition(":")[0], []).append((name,))
    if len(names) == len(presets) and (whole or len(presets) == 1):
        return choice.features
    side_by_side(merits, list({choice.features, *((name,) for name in names)}))
    rest = sorted((max(variants, key=merits) for variants in presets.values()), key=merits)
    chosen = rest.pop()
    while rest and (whole or len(chosen) < _MOST_FEATURES):
        longer = [chosen + extra for extra in rest]
        scores = side_by_side(merits, longer)
        best = max(range(len(rest)), key=scores.__getitem__)
        if not whole and not scores[best].beats(merits(chosen)):
            break
        chosen += rest.pop(best)
    convincing = merits(chosen).beats(merits(choice.features), 0 if choice.leaves_alone else 2)
    return chosen if convincing else choice.features


def _choose_subspace(judge: _Judge, choice: Choice, given: Settings) -> Choice:
    shrinkages = [choice.shrinkage]
    if not given.shrinkage:
        shrinkages += [value for value in _SHRINKAGES if value != choice.shrinkage]
    if given.dimension and len(shrinkages) * len(judge.scorings) == 1:
        return choice
    dimensions = [given.dimension] if given.dimension else _DIMENSIONS
    rivals = [replace(choice, shrinkage=shrinkage) for shrinkage in shrinkages]
    found = side_by_side(partial(judge.without_lie_lpp, dimensions=dimensions), rivals)
    tried = {option: merits for each in found for option, merits in each.items()}
    if choice.leaves_alone and not given.shrinkage:
        tried = {c: m for c, m in tried.items() if c == choice or m.errs_less_than(tried[choice])}
    widest = max((c for c in tried if c.dimension == dimensions[0]), key=tried.__getitem__)
    if tried[widest].beats(tried[choice], 2):
        choice = widest
    # A wide space serves strangers and later identities better, which the folds cannot show.
    best = max(tried, key=tried.__getitem__)
    return best if tried[best].beats(tried[choice], 3, gain=0.005) else choice


def _or_plain_search(judge: _Judge, choice: Choice, feature: str) -> Choice:
    ours = judge.without_lie_lpp(choice, [choice.dimension])[choice]
    rival = replace(choice, features=(feature,), shrinkage=math.inf)
    tried = judge.without_lie_lpp(rival, [rival.dimension])
    best = max(tried, key=tried.__getitem__)
    convincing = tried[best].errs_less_than(ours) and tried[best].beats(ours, 0, gain=0.02)
    return best if convincing else choice


def _choose_keep(judge: _Judge, choice: Choice) -> Choice:
    """The smallest size that is within noise of the best."""
    tried = {keep: judge.with_lie_lpp(replace(choice, keep=keep)) for keep in (*_KEEPS, 1.0)}
    best = max(tried.values())
    return replace(choice, keep=next(keep for keep in tried if not best.beats(tried[keep], 0.5)))
