"""Gathering a model's calibration from its cross-validation folds."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pyindex.arrays import Bools, Floats, Ints, dense_labels, row_blocks
from pyindex.learning.calibration.suspects import Population, cohesion, find_close_identities
from pyindex.learning.calibration.tails import StrangerTails, fisher
from pyindex.learning.fold_fitter import ClosedSetFold, FoldFitter, OpenSetFold
from pyindex.learning.groups import GroupIndex
from pyindex.learning.scoring import IdentityScorer
from pyindex.learning.transforms.embedding import EmbeddingTransform
from pyindex.learning.transforms.subspaces import to_unit_sphere

POOLS = (1, 2, 4, 8)  # The numbers of probes of one subject that are calibrated.
FEWEST_STRANGERS = 20  # Of those that a user gives.
_FEWEST_PAIRS = 100  # With fewer scores, a prior stands in for a scale.
_MOST_SCORES = 20_000_000  # Strangers times identities, which bounds the memory.
_PROBES_AT_ONCE = 256
_USUAL_RATE = 0.01
# These move the shares that are "unknown", and the growth studies, in benchmarks.decisions.
_RIGHT_BUT_UNKNOWN = 0.045  # The share of right held-out matches that may fall below the floor.
_STRANGERS_UNKNOWN = 0.7  # The share of strangers below the floor, if that allows it.
_STRETCHES = (1.4, 1.25, 1.1)
_EASY, _CHEAP = 0.75, 0.04  # The share named from which a gallery is easy, and what it may give up.
_NEWCOMER_SCALE = 0.8  # The prior, for a gallery whose folds hold out one identity each.


class HeldOut(NamedTuple):
    """What became of each held-out sample of an enrolled identity."""

    labels: Ints
    right: Bools
    best: Floats
    runner_up: Floats


def _no_labels() -> Ints:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class Calibration:
    """The evidence for one model's decisions. Labels are positions in `identities`, and scores z.

    With every default it holds none, and a match can be accepted only by its identity's own spread.
    """

    identities: Ints = field(default_factory=_no_labels)
    """The ids of the identities that the model was fitted to."""
    counts: Ints = field(default_factory=_no_labels)
    """How many samples of each it was fitted to."""
    floor: float = -np.inf
    """A best match below this is unknown, unless the strangers' scores suggest a lower floor."""
    strangers_unknown: float = 0
    """The share of strangers that the floor should have below it."""
    known_threshold: float = np.nan
    """A network's published threshold, for a gallery that is too small to have `tails`."""
    tails: StrangerTails | None = None
    median: float = 0
    """A stranger's median score against one identity. The scales below shrink scores towards it."""
    newcomer_scale: float = _NEWCOMER_SCALE
    """A subspace spreads out the identities that it was fitted to, and strangers land between them,
    near the identities that come later. This makes scores against those comparable."""
    pool_scales: Floats = field(default_factory=lambda: np.array(POOLS) ** -0.5)
    """The same for the mean of several probes, which scores higher whoever it is."""
    population: Population | None = None
    handicaps: Floats = field(default_factory=lambda: np.zeros(0))
    """What `population` takes off the scores against each label. It may have no entries."""
    pair_handicaps: Floats = field(default_factory=lambda: np.zeros(0))
    """What a label in a close pair needs in addition, to be known."""
    atypical: Ints = field(default_factory=_no_labels)
    """The labels that have no others like them, so that the `tails` do not hold for them."""
    close_pairs: Ints = field(default_factory=lambda: np.zeros((0, 2), np.int64))
    bins: Ints = field(default_factory=_no_labels)
    held_out: HeldOut | None = None
    testable: int = 0
    """How many identities have samples that could be held out."""

    def with_tails(self, given: StrangerTails | None) -> "Calibration":
        """The same with the tails of a user's strangers, who were scored with no handicaps."""
        return replace(self, tails=given, handicaps=np.zeros(0)) if given else self

    @property
    def is_representative(self) -> bool:
        """Whether the held-out samples stand for the gallery: most identities could be tested."""
        return self.held_out is not None and 2 * self.testable >= len(self.identities)


def fit_calibration(
    identities: Ints,
    embedding: EmbeddingTransform,
    fitter: FoldFitter,
    folds: Sequence[ClosedSetFold],
    known_threshold: float | None,
) -> Calibration:
    """Calibrate `embedding`, which was fitted to the fitter's samples of these `identities`.

    The fitter's decoys set the floor where no identity can be a stranger.
    """
    labels, scoring = fitter.labels, fitter.hyperparameters.scoring
    if not fitter.has_few_identities:
        reduced = embedding.reduce([descriptors.values for descriptors in fitter.described])
        return calibrate_on_folds(identities, embedding.remoteness(reduced), fitter, folds)

    held_out, genuine = _test_folds(folds, fitter, np.zeros(len(identities)))
    calibration = replace(_census(identities, fitter), held_out=held_out)
    vectors = embedding([descriptors.values for descriptors in fitter.described])
    noise = embedding([descriptors.values for descriptors in fitter.decoys or ()])
    # In a few dimensions noise looks like data, so the genuine scores must pass too.
    floor = min(
        score_all(vectors, labels, noise, scoring).max() + 0.05,
        np.quantile(genuine, 0.01) - 0.1 if len(genuine) else np.inf,
    )
    if known_threshold and fitter.hyperparameters.no_projection:
        threshold = float(np.arctanh(known_threshold))
        return replace(calibration, floor=threshold - 0.1, known_threshold=threshold)
    return replace(calibration, floor=float(floor))


def score_all(gallery: Floats, labels: Ints, probes: Floats, scoring: str) -> Floats:
    """The z of each probe against each label, and -inf against a label that has no samples."""
    scorer = IdentityScorer.of(gallery, GroupIndex.of(labels))
    blocks = row_blocks(probes, _PROBES_AT_ONCE)
    z = np.vstack([fisher(scorer.score_all(block, scoring)) for block in blocks])
    z[:, scorer.group_index.counts == 0] = -np.inf
    return z


def _test_folds(
    folds: Sequence[ClosedSetFold], fitter: FoldFitter, handicaps: Floats
) -> tuple[HeldOut | None, Floats]:
    """What became of the held-out samples, and the z of those whose best match was right."""

    def test(fold: ClosedSetFold) -> HeldOut:
        z = score_all(
            fold.gallery, fitter.labels[fold.kept], fold.probes, fitter.hyperparameters.scoring
        )
        first = np.arange(len(z)), z.argmax(axis=1)
        z -= handicaps
        best, z[first] = z[first], -np.inf
        truth = fitter.labels[fold.held]
        return HeldOut(truth, first[1] == truth, best, z.max(axis=1))

    if not folds:
        return None, np.zeros(0)
    held_out = HeldOut(*map(np.concatenate, zip(*map(test, folds), strict=True)))
    return held_out, held_out.best[held_out.right]


def _census(identities: Ints, fitter: FoldFitter) -> Calibration:
    units = np.unique(np.column_stack([fitter.labels, fitter.groups]), axis=0)[:, 0]
    testable = int(np.sum(np.bincount(units) > 1))
    return Calibration(identities, np.bincount(fitter.labels), testable=testable)


def calibrate_on_folds(
    identities: Ints,
    sample_remoteness: Floats,
    fitter: FoldFitter,
    closed_set_folds: Sequence[ClosedSetFold],
) -> Calibration:
    """Calibrate a gallery that has enough identities to hold some out as strangers."""
    calibration = _census(identities, fitter)
    count, scoring = len(identities), fitter.hyperparameters.scoring
    folds = fitter.open_set_folds(most_strangers=max(500, _MOST_SCORES // count))
    cohesions, remoteness = _cohesions(folds, count), _medians(sample_remoteness, fitter.labels)
    population = Population.of(cohesions, remoteness)
    handicaps = population.handicaps(cohesions, calibration.counts, count).astype(np.float32)
    held_out, genuine = _test_folds(closed_set_folds, fitter, handicaps)
    calibration = replace(
        calibration, held_out=held_out, population=population, handicaps=handicaps
    )

    z, owners = _score_strangers(folds, handicaps, 1, scoring)
    close = find_close_identities(z, owners, genuine)

    def ordinary(z: Floats, owners: Ints) -> Floats:
        return np.delete(z[~np.isin(owners, close.set_aside)], close.set_aside, axis=1)

    z, owners = z[~close.copies], owners[~close.copies]
    single = ordinary(z, owners)
    tails = StrangerTails.fit(single, owners[~np.isin(owners, close.set_aside)])
    tails = _as_cautious_as_is_cheap(tails, held_out, count) if held_out else tails
    median = float(np.median(single[np.isfinite(single)]))

    def scale(other: Floats, prior: float) -> float:
        """The factor that brings the top of other scores down to that of the single strangers'."""
        if np.isfinite(other).sum() < _FEWEST_PAIRS:
            return prior
        ours, theirs = (max(_top_mean(scores) - median, 1e-6) for scores in (single, other))
        return min(1.0, ours / theirs)

    pool_scales = [1.0]
    for pool in POOLS[1:]:
        pooled = ordinary(*_score_strangers(folds, handicaps, pool, scoring))
        pool_scales.append(min(pool_scales[-1], scale(pooled, pool_scales[-1] * 2**-0.25)))
    among = np.concatenate([_among_strangers(fold, close.set_aside, scoring) for fold in folds])

    bins = population.bins(cohesions, calibration.counts, close.pairs, median)

    # The tails do not cover a close pair, so each one's threshold rises to its partner's score.
    paired = np.unique(close.pairs[~np.isin(close.pairs, bins).any(axis=1)])
    closest = z[~np.isin(owners, bins)][:, paired].max(axis=0, initial=-np.inf)
    raised = np.zeros(count, np.float32)
    raised[paired] = np.maximum(closest - tails.among(count, _USUAL_RATE).threshold, 0)

    # Few identities, or few that could be tested, say little about how low a right match can score.
    trust = min(1, (count - 4) / 14) * (1 if calibration.is_representative else 0.6)
    return replace(
        calibration,
        floor=float(np.quantile(genuine, _RIGHT_BUT_UNKNOWN)) if len(genuine) else np.inf,
        strangers_unknown=_STRANGERS_UNKNOWN * trust,
        tails=tails,
        median=median,
        newcomer_scale=scale(among, _NEWCOMER_SCALE),
        pool_scales=np.array(pool_scales),
        atypical=np.flatnonzero(population.is_atypical(cohesions, remoteness)),
        close_pairs=close.pairs,
        bins=bins,
        pair_handicaps=raised,
    )


def _as_cautious_as_is_cheap(tails: StrangerTails, held_out: HeldOut, count: int) -> StrangerTails:
    """Lengthen the tail as far as right matches hardly notice.

    A gallery shows only some of the look-alikes to come, and an easy one can afford a margin.
    """

    def share_named(tails: StrangerTails) -> float:
        needed = tails.among(count, _USUAL_RATE).apply(held_out.best, held_out.runner_up)[0]
        return float(np.mean(held_out.right & (held_out.best >= needed)))

    named = share_named(tails)
    longer = map(tails.stretched, _STRETCHES if named > _EASY else ())
    return next((tails for tails in longer if share_named(tails) >= named - _CHEAP), tails)


def _score_strangers(
    folds: Sequence[OpenSetFold], handicaps: Floats, pool: int, scoring: str
) -> tuple[Floats, Ints]:
    """The z against all labels of each mean of `pool` samples of a stranger, and its label."""
    count = len(handicaps)
    blocks, owners = [np.zeros((0, count), np.float32)], [_no_labels()]
    for fold in folds:
        probes, labels = _pooled(fold.strangers, fold.stranger_labels, pool)
        if len(probes):
            z = score_all(fold.gallery, fold.gallery_labels, probes, scoring)
            blocks.append(np.pad(z, ((0, 0), (0, count - z.shape[1])), constant_values=-np.inf))
            owners.append(labels)
    return np.vstack(blocks) - handicaps, np.concatenate(owners)


def _pooled(vectors: Floats, labels: Ints, pool: int) -> tuple[Floats, Ints]:
    """Split each label's samples into sets of `pool`, and give each set's direction and label."""
    order = np.argsort(labels, kind="stable")
    labels = labels[order]
    rank, size = np.arange(len(labels)) - labels.searchsorted(labels), np.bincount(labels)[labels]
    starts = np.flatnonzero((rank % pool == 0) & (rank + pool <= size))
    sums = vectors[order[starts[:, None] + np.arange(pool)]].sum(axis=1)
    return to_unit_sphere(sums), labels[starts]


def _among_strangers(fold: OpenSetFold, set_aside: Ints, scoring: str) -> Floats:
    """The z of a fold's strangers against one another, which is how they would meet a newcomer."""
    rows = ~np.isin(fold.stranger_labels, set_aside)
    if not rows.any():
        return np.zeros(0, np.float32)
    labels, vectors = dense_labels(fold.stranger_labels[rows]), fold.strangers[rows]
    z = score_all(vectors, labels, vectors, scoring)
    others: Floats = z[labels[:, None] != np.arange(z.shape[1])]
    return others


def _top_mean(z: Floats) -> float:
    """The mean of the highest 2% of the scores."""
    scored = z[np.isfinite(z)]
    count = min(len(scored), max(5, len(scored) // 50))
    return float(np.partition(scored, -count)[-count:].mean())


def _cohesions(folds: Sequence[OpenSetFold], count: int) -> Floats:
    values = np.full(count, np.nan)
    for fold in folds:
        scorer = IdentityScorer.of(fold.strangers, GroupIndex.of(fold.stranger_labels))
        present = scorer.group_index.present
        values[present] = cohesion(scorer.group_index.counts, scorer.lengths)[present]
    return values


def _medians(values: Floats, labels: Ints) -> Floats:
    groups = GroupIndex.of(labels)
    by_label = np.split(values[groups.members], groups.starts[1:-1])
    return np.array([np.median(own) for own in by_label])
