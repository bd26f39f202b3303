"""Cross-validation folds, and subsamples of a gallery that is too large to fit."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pyindex.arrays import Bools, Ints, dense_labels
from pyindex.learning.sittings import Sittings


class Fold(NamedTuple):
    """The rows that a fold fits on (`kept`), and the rows that it holds out (`held`)."""

    kept: Ints
    held: Ints


def sample_folds(
    labels: Ints, sittings: Sittings, count: int = 4, enough: int = 2000
) -> list[Fold]:
    """Make closed-set folds, which hold out whole sittings of an identity but never its only one.

    There are at most `count` folds. No more are made once `enough` samples have been held out.
    """
    width = sittings.numbers.max() + 1
    pairs, unit = np.unique(labels * width + sittings.numbers, return_inverse=True)
    unit_label = dense_labels(pairs // width)
    sizes = np.bincount(unit_label)
    if sittings.are_dated:
        later = np.cumsum(sizes)[unit_label] - 1 - np.arange(len(pairs))
        return _forward_folds(later[unit], sizes[unit_label][unit], count)
    fold = (_shuffled_ranks(unit_label) + unit_label) % count
    fold[sizes[unit_label] == 1] = -1
    return list(_folds_from((fold[unit] == number for number in range(count)), enough))


def _forward_folds(later: Ints, sittings: Ints, count: int) -> list[Fold]:
    """Test each identity's last block of sittings, and then the one before, on earlier ones alone.

    For each sample, `later` counts its identity's sittings after its own, and `sittings` all.
    """
    length = -(-sittings // count)
    block, first = later // length, (sittings - 1) // length
    folds = (
        Fold(
            np.flatnonzero((block > n) | (block == first)),
            np.flatnonzero((block == n) & (n < first)),
        )
        for n in range(count // 2)
    )
    return [fold for fold in folds if len(fold.held)]


def identity_folds(labels: Ints, count: int = 10, enough: int = 1500) -> list[Fold]:
    """Make open-set folds, which hold out whole identities to act as strangers.

    Only some samples of a very large identity are used as strangers, so that it does not stand for
    all of them. The others are in neither part of its fold.
    """
    codes = dense_labels(labels)
    fold = np.random.default_rng(0).permutation(codes.max() + 1)[codes] % count
    used = _shuffled_ranks(codes) < max(5, 2 * np.median(np.bincount(codes)))
    return list(_folds_from((fold == number for number in range(count)), enough, used))


def subsample(labels: Ints, limit: int, identities: int) -> Ints:
    """Choose at most `limit` rows, ascending, and keep each chosen identity as whole as possible.

    Large identities are thinned until about `identities` of them fit. Identities with one sample
    come last, since nothing of theirs can be held out.
    """
    if len(labels) <= limit:
        return np.arange(len(labels))
    codes = dense_labels(labels)
    sizes = np.bincount(codes)
    priority = np.random.default_rng(0).random(len(sizes)) + (sizes == 1)
    ranks = _shuffled_ranks(codes)
    surplus = np.where(ranks < max(2, limit // identities), 0, ranks)
    return np.sort(np.lexsort((priority[codes], surplus))[:limit])


def _shuffled_ranks(codes: Ints) -> Ints:
    """Number the entries of each code from 0, in a fixed random order."""
    order = np.argsort(codes + np.random.default_rng(0).random(len(codes)))
    sizes = np.bincount(codes)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(codes)) - (np.cumsum(sizes) - sizes)[codes[order]]
    return ranks


def _folds_from(masks: Iterator[Bools], enough: int, used: Bools | bool = True) -> Iterator[Fold]:
    for mask in masks:
        if mask.any() and not mask.all() and enough > 0:
            held = np.flatnonzero(mask & used)
            yield Fold(np.flatnonzero(~mask), held)
            enough -= len(held)
