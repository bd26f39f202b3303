"""Finding the sittings: the samples that are too alike to test one another."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pyindex.arrays import Floats, Ints, dense_labels, unit_rows
from pyindex.learning.calibration.constants import NEAR_COPY, NEAR_COPY_OF_PICTURE, SITTING_GAP
from pyindex.learning.groups import GroupIndex

_MOST_COMPARED = 256  # An identity's samples are compared in blocks of this many.


@dataclass(frozen=True)
class Sittings:
    numbers: Ints
    """Samples of one identity that share a number are held out together."""
    are_known: bool = False
    """Whether most come from groups or times, so that a held-out sample is of another occasion."""
    are_dated: bool = False
    """Whether the numbers rise with time."""

    def __getitem__(self, rows: Ints) -> Self:
        return replace(self, numbers=self.numbers[rows])

    @classmethod
    def of(cls, labels: Ints, groups: Ints, times: Floats, *copies: Ints) -> Self:
        """Join each identity's samples that share a group, follow closely in time, or are copies.

        A sample's group is 0 and its time NaN if it has none. If no identity would have a second
        sitting, nothing could be tested, so only the `copies` stay together.
        """
        own = np.arange(len(labels))
        is_timed = np.isfinite(times)
        order = np.lexsort((times, labels))
        is_apart = ~(np.diff(times[order]) <= SITTING_GAP)
        visits = np.empty_like(own)
        visits[order] = np.cumsum(np.append(False, is_apart))
        # A group that was given overrules the clock.
        given = np.where(groups != 0, dense_labels(groups), len(own) + visits)
        numbers = _joined(labels, [given, *copies])
        if len(np.unique(numbers)) == len(np.unique(labels)):
            return cls(_joined(labels, list(copies)))
        are_known, are_dated = np.mean((groups != 0) | is_timed) > 0.5, is_timed.mean() > 0.5
        if are_dated:
            latest = np.full(len(own), -np.inf)
            np.fmax.at(latest, numbers, times)
            numbers = np.argsort(np.argsort(latest, kind="stable"))[numbers]
        return cls(numbers, bool(are_known), bool(are_dated))

    def counts(self, labels: Ints) -> Ints:
        """How many sittings each label has."""
        pairs = np.unique(labels * (self.numbers.max() + 1) + self.numbers)
        return np.bincount(pairs // (self.numbers.max() + 1))

    def can_test(self, labels: Ints) -> bool:
        """Whether most identities have a second sitting, so that held-out ones stand for all."""
        return bool(np.mean(self.counts(dense_labels(labels)) > 1) >= 0.5)


def near_copies(points: Floats, labels: Ints, are_sketches: bool) -> Ints:
    """Number the samples so that near copies within one identity share a number.

    Sketches are compared at equal brightness and contrast. Descriptors are compared in units of the
    distance that is usual within an identity.
    """
    if are_sketches:  # The first entry is the brightness.
        points = unit_rows(points[:, 1:])
    index, blocks = GroupIndex.of(labels), []
    for own in np.split(index.members, index.starts[1:-1]):
        for rows in np.split(own, range(_MOST_COMPARED, len(own), _MOST_COMPARED)):
            if len(rows) > 1:
                offsets = points[rows] - points[rows[0]]
                gram = offsets @ offsets.T
                squares = gram.diagonal()[:, None] + gram.diagonal() - 2 * gram
                blocks.append((rows, np.sqrt(np.maximum(squares, 0))))
    numbers = np.arange(len(labels))
    usual = np.median([distances.max() for _, distances in blocks] or 0)
    radius = NEAR_COPY_OF_PICTURE if are_sketches else NEAR_COPY * usual
    for rows, distances in blocks:
        is_near = distances <= radius
        while (
            (lowest := np.where(is_near, numbers[rows], len(labels)).min(1)) < numbers[rows]
        ).any():
            numbers[rows] = lowest
        if not are_sketches:  # In few dimensions, a chain of near samples spans a whole identity.
            is_stretched = ((numbers[rows] == numbers[rows, None]) & ~is_near).any(axis=1)
            chained = rows[np.isin(numbers[rows], numbers[rows[is_stretched]])]
            numbers[chained] = chained
    return numbers


def _joined(labels: Ints, partitions: list[Ints]) -> Ints:
    """The connected components of one identity's samples that share a number in any partition."""
    numbers = np.arange(len(labels))
    parts = [
        dense_labels(dense_labels(each) * len(labels) + dense_labels(labels)) for each in partitions
    ]
    while True:
        before = numbers
        for part in parts:
            lowest = np.full(len(labels), len(labels))
            np.minimum.at(lowest, part, numbers)
            numbers = lowest[part]
        if (numbers == before).all():
            return numbers
