"""The choice of features and settings, on held-out gallery samples."""

import math
from collections.abc import Mapping
from dataclasses import fields, replace
from functools import cache, partial

from pyindex.arrays import Ints, codes_of
from pyindex.descriptors.feature import Menu
from pyindex.learning.embedding import Described
from pyindex.learning.folds import sample_folds
from pyindex.learning.judge import Judge, Merits
from pyindex.learning.model import FEWEST_IDENTITIES
from pyindex.learning.scoring import SCORINGS
from pyindex.learning.settings import Choice, Settings
from pyindex.parallel import side_by_side

_KEEPS = (0.6, 0.8)
_SHRINKAGES = (0.003, 0.03, 0.3, 3.0)
_DIMENSIONS = (256, 128, 64, 32, 16, 8)
_MOST_FEATURES = 3
_FEWEST_PROBES = 12
_ENOUGH_PROBES = 350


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
    labels = codes_of(labels)
    folds = sample_folds(labels, groups, enough=max(_ENOUGH_PROBES, len(labels) // 3))
    if menu.threshold and labels.max() + 1 < FEWEST_IDENTITIES:
        return choice
    if not labels.any() or sum(len(fold.held) for fold in folds) < _FEWEST_PROBES:
        return choice
    judge = Judge(described, labels, folds, [given.scoring] if given.scoring else SCORINGS)
    choice = replace(choice, features=_choose_features(judge, choice, menu))
    choice = _choose_subspace(judge, choice, given)
    if menu.last_resort and not given.shrinkage:
        choice = _or_plain_search(judge, choice, menu.last_resort)
    if given.keep is None and any(described[name].are_logs for name in choice.features):
        choice = _choose_keep(judge, choice)
    return choice


def _choose_features(judge: Judge, choice: Choice, menu: Menu) -> tuple[str, ...]:
    """Keep the best variant of each preset; then add presets one by one while that helps."""
    width = min(choice.dimension, max(32, int(judge.labels.max())))

    @cache
    def merits(features: tuple[str, ...]) -> Merits:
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


def _choose_subspace(judge: Judge, choice: Choice, given: Settings) -> Choice:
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


def _or_plain_search(judge: Judge, choice: Choice, feature: str) -> Choice:
    ours = judge.without_lie_lpp(choice, [choice.dimension])[choice]
    rival = replace(choice, features=(feature,), shrinkage=math.inf)
    tried = judge.without_lie_lpp(rival, [rival.dimension])
    best = max(tried, key=tried.__getitem__)
    convincing = tried[best].errs_less_than(ours) and tried[best].beats(ours, 0, gain=0.02)
    return best if convincing else choice


def _choose_keep(judge: Judge, choice: Choice) -> Choice:
    """The smallest size that is within noise of the best."""
    tried = {keep: judge.with_lie_lpp(replace(choice, keep=keep)) for keep in (*_KEEPS, 1.0)}
    best = max(tried.values())
    return replace(choice, keep=next(keep for keep in tried if not best.beats(tried[keep], 0.5)))
