"""Gathering a model's calibration from its cross-validation folds."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pyindex.arrays import Floats, Ints, dense_labels
from pyindex.learning.calibration import own_spread
from pyindex.learning.calibration.calibration import Calibration
from pyindex.learning.calibration.constants import COHESION_OFFSET, NOISE_MARGIN
from pyindex.learning.calibration.own_spread import Hull, Population, cohesion
from pyindex.learning.calibration.rule import fisher
from pyindex.learning.fold_fitter import FoldFitter, OpenSetFold
from pyindex.learning.groups import GroupIndex
from pyindex.learning.held_out import HeldOut
from pyindex.learning.scoring import IdentityScorer
from pyindex.learning.transforms.embedding import EmbeddingTransform

_MOST_SCORES = 20_000_000  # Strangers times identities, which bounds the time.


def calibrate(
    fitter: FoldFitter, probes: HeldOut, remoteness: Floats, points_of: Callable[[Ints], Floats]
) -> Calibration:
    """Calibrate the model that was fitted to all of a fitter's samples.

    `probes` are its closed-set results, and `remoteness` has an entry for each sample. `points_of`
    gives some rows' normalised descriptors.
    """
    labels, counts, identities = fitter.labels, np.bincount(fitter.labels), fitter.identity_ids
    calibration = Calibration(
        identities=identities,
        counts=counts,
        offsets=np.zeros(len(counts)),
        is_representative=len(counts) > 1 and fitter.sittings.can_test(labels),
        spans_sittings=fitter.sittings.are_known,
    )
    table, outliers = probes, np.arange(len(counts))
    if not fitter.has_few_identities:
        folds = fitter.open_set_folds(most_strangers=max(500, _MOST_SCORES // len(counts)))
        strangers = HeldOut.joined([fold.results for fold in folds])
        cohesions = _cohesions(folds, labels)
        traits = cohesions, _medians(remoteness, labels)
        population = Population.of(*traits)
        table = HeldOut.joined([probes, strangers])
        outliers = np.flatnonzero(population.is_outlier(*traits))
        # A cohesion of two samples is one noisy cosine, and counts for nothing.
        above = np.fmax(cohesions - population.centres[0], -population.deviations[0])
        above *= np.isfinite(cohesions) * (1 - 1 / np.maximum(counts - 1, 1))
        calibration = replace(
            calibration,
            offsets=COHESION_OFFSET * np.nan_to_num(above),
            newcomer_offset=_newcomer_offset(folds, strangers, fitter),
            rivals=float(np.mean([fold.rivals for fold in folds])),
            population=population,
            outliers=identities[outliers],
        )
    ratios = np.zeros(len(labels))
    for label in outliers:
        rows = np.flatnonzero(labels == label)
        some = rows[:: -(-len(rows) // own_spread.MOST_SAMPLES)]
        hull = Hull.of(points_of(some))
        ratios[rows] = np.resize(hull.held_out_ratios(), len(rows))
    return replace(
        calibration,
        table=table.renumbered(fitter.sample_ids, identities),
        spread_ratios=ratios[table.samples],
    )


def calibrate_root(
    fitter: FoldFitter, probes: HeldOut, embedding: EmbeddingTransform, published: float | None
) -> Calibration:
    """As `calibrate`. A gallery that is too small for strangers is compared with noise too."""
    reduced = embedding.reduce([descriptors.values for descriptors in fitter.described])

    def points_of(rows: Ints) -> Floats:
        return embedding.normalise([each[rows] for each in reduced])

    calibration = calibrate(fitter, probes, embedding.remoteness(reduced), points_of)
    if not fitter.has_few_identities:
        return calibration
    if published and fitter.hyperparameters.no_projection:
        z = float(np.arctanh(published))
        return replace(calibration, noise_floor=z - 2 * NOISE_MARGIN, published_threshold=z)
    scorer = IdentityScorer.of(embedding.embed(reduced), GroupIndex.of(fitter.labels))
    noise = embedding([descriptors.values for descriptors in fitter.decoys or ()])
    loudest = fisher(scorer.score_all(noise, fitter.hyperparameters.scoring)).max() + NOISE_MARGIN
    # In a few dimensions noise looks like data, so the right matches must pass too.
    weakest = fisher(probes.own[probes.is_right]).min(initial=np.inf) - NOISE_MARGIN
    return replace(calibration, noise_floor=float(min(loudest, weakest)))


def _cohesions(folds: list[OpenSetFold], labels: Ints) -> Floats:
    """Each identity's cohesion under a model that never saw it, or NaN if it was not held out."""
    values = np.full(labels.max() + 1, np.nan)
    for fold in folds:
        scorer = IdentityScorer.of(fold.vectors, GroupIndex.of(fold.results.truth))
        present = scorer.group_index.present
        values[present] = cohesion(scorer.group_index.counts, scorer.lengths)[present]
    return values


def _newcomer_offset(folds: list[OpenSetFold], strangers: HeldOut, fitter: FoldFitter) -> float:
    """A fold's strangers meet one another as they would a newcomer, so compare the high scores."""
    among = [np.zeros(0)]
    for fold in folds:
        labels = dense_labels(fold.results.truth)
        scorer = IdentityScorer.of(fold.vectors, GroupIndex.of(labels))
        scores = scorer.score_all(fold.vectors, fitter.hyperparameters.scoring)
        among.append(scores[labels[:, None] != np.arange(scores.shape[1])])
    # A stranger's best score is about the highest among as many as it has rivals.
    share, best = 1 / folds[0].rivals, fisher(strangers.scores[:, 0])
    if share * len(scores := np.concatenate(among)) < 1:  # They are too few, so be cautious.
        return float(best.std())
    return max(0.0, float(np.quantile(fisher(scores), 1 - share / 2) - np.median(best)))


def _medians(values: Floats, labels: Ints) -> Floats:
    groups = GroupIndex.of(labels)
    by_label = np.split(values[groups.members], groups.starts[1:-1])
    return np.array([np.median(own) for own in by_label])
