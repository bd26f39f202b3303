"""Labels that look wrong: two identities of one subject, a bin of many, and single mistakes."""

from typing import NamedTuple, Self

import numpy as np

from pyindex.arrays import Bools, Floats, Ints
from pyindex.learning.calibration.constants import LIKE_A_RIGHT_MATCH, MOST_SUSPECTS
from pyindex.learning.held_out import HeldOut

_FEWEST_IN_BIN = 4


class Suspects(NamedTuple):
    pairs: Ints
    """Pairs of identities that score like one subject, the closest first."""
    bins: Ints
    """Identities whose samples match others better than one another."""
    rows: Bools
    """Marks the table's rows that these explain, and the single samples that look mislabelled."""

    @classmethod
    def of(cls, table: HeldOut, z: Floats) -> Self:
        """Find them in a table of held-out results, whose evidence is `z`."""
        is_stranger, best = table.is_stranger, table.candidates[:, 0]
        if not is_stranger.any():
            return cls(np.zeros((0, 2), np.int64), np.zeros(0, np.int64), is_stranger)
        right = z[table.is_right, 0]
        is_outlier = z[:, 0] > _fence(z[is_stranger, 0], right)
        is_mislabelled = is_outlier & ~table.is_right
        bins = _bins(table[is_stranger], is_mislabelled[is_stranger])
        pairs = _close_pairs(table[is_stranger], z[is_stranger], right)
        pairs = pairs[~np.isin(pairs, bins).any(axis=1)]
        rows = is_mislabelled | (
            (np.isin(table.truth, bins) | np.isin(best, bins)) & ~table.is_right
        )
        for first, second in np.vstack([pairs, pairs[:, ::-1]]):
            rows |= (table.truth == first) & (best == second)
        # A bin is one fault however many it misleads, and any gallery may have one close pair.
        is_faulty = rows & ~np.isin(best, bins) & ~np.isin(table.truth, pairs[:1])
        is_usual = table[is_stranger].share(is_faulty[is_stranger]) > MOST_SUSPECTS
        return cls(pairs, bins, rows & ~np.bool_(is_usual))


def _fence(values: Floats, right: Floats) -> float:
    """The value past which a stranger is far out by Tukey's rule, and like a right match."""
    lower, median, upper = np.quantile(values, [0.25, 0.5, 0.75])
    far_out = upper + 3 * (upper - lower)
    if not len(right):  # With nothing to compare, only a near copy is sure to be the same subject.
        return float(2 * far_out - median)
    return float(max(far_out, median + LIKE_A_RIGHT_MATCH * (np.median(right) - median)))


def _bins(strangers: HeldOut, is_outlier: Bools) -> Ints:
    """Return the identities of which many samples, as strangers, are three or more others."""
    pairs = np.unique(
        np.column_stack([strangers.truth, strangers.candidates[:, 0]])[is_outlier], axis=0
    )
    ids, partners = np.unique(pairs[:, 0], return_counts=True)
    sizes = np.array([np.sum(strangers.truth == id_) for id_ in ids], np.int64)
    return ids[(partners >= 3) & (sizes >= _FEWEST_IN_BIN)]


def _close_pairs(strangers: HeldOut, z: Floats, right: Floats) -> Ints:
    """Average each stranger's evidence for each identity, both ways round, and find the outliers.

    One lucky photo makes two people look alike, and the mean of all of theirs seldom does.
    """
    ids, owners, counts = np.unique(strangers.truth, return_inverse=True, return_counts=True)
    width = int(max(ids.max(), strangers.candidates.max())) + 2
    is_listed = strangers.candidates >= 0
    # An identity that is not among a row's candidates scored no more than the last that is.
    last = np.where(is_listed, z, np.inf).min(axis=1)
    floors = dict(zip(ids.tolist(), np.bincount(owners, last) / counts, strict=True))
    codes, cells = np.unique(
        (strangers.truth[:, None] * width + strangers.candidates)[is_listed], return_inverse=True
    )
    excess = np.bincount(cells, ((z - last[:, None]) / counts[owners, None])[is_listed])
    means = {
        divmod(code, width): floors[code // width] + value
        for code, value in zip(codes.tolist(), excess.tolist(), strict=True)
    }
    mutual = {
        (a, b): (mean + means.get((b, a), floors.get(b, mean))) / 2
        for (a, b), mean in means.items()
    }
    closest: dict[int, float] = {}
    for (owner, _), mean in mutual.items():
        closest[owner] = max(mean, closest.get(owner, -np.inf))
    fence = _fence(np.array(list(closest.values())), right)
    found = sorted((pair for pair in mutual if mutual[pair] > fence), key=lambda p: -mutual[p])
    return np.array(list(dict.fromkeys(map(tuple, map(sorted, found)))), np.int64).reshape(-1, 2)
