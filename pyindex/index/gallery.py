"""The gallery in memory at one revision. A change makes a new one; queries keep the old."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pyindex.arrays import Bools, Floats, Ints, Named, unit_rows
from pyindex.index.fitted import Fitted
from pyindex.index.texts import Texts
from pyindex.learning.roster import Roster
from pyindex.learning.scoring import Enrolled, sum_lengths
from pyindex.retrieval.table import RETIRED, Table, with_room
from pyindex.store import identities, models
from pyindex.store.codec import damaged
from pyindex.store.transaction import Operation, Transaction

_TRIAL_PROBES = 1500


@dataclass(frozen=True)
class Gallery:
    """Labels are the identities' ids. Sample rows are in the order of their ids."""

    fitted: Fitted
    samples: Table
    sample_ids: Ints
    keys: Texts
    names: Texts
    prototypes: Table
    """The direction of each identity's mean."""
    enrolled: Enrolled

    @classmethod
    def load(cls, txn: Transaction, fitted: Fitted) -> Self:
        vectors = np.empty((with_room(txn.state.sample_count), fitted.model.width), np.float32)
        ids, labels, keys = list[int](), list[int](), list[str]()
        for found, owners, found_keys, joined in models.vectors(txn, None):
            if len(ids) + len(found) > len(vectors):
                raise damaged(f"{txn.name}: the count of samples")
            vectors[len(ids) : len(ids) + len(found)] = _rows(joined, len(found))
            ids += found
            labels += owners
            keys += found_keys
        samples = Table(vectors, np.array(labels, np.int64))
        names = identities.names_of(txn)
        by_label = Texts.of(names.get(id_, "") for id_ in range(txn.state.next_identity_id))
        return cls(fitted, samples, np.array(ids), Texts.of(keys), by_label, *_summarise(samples))

    def updated(self, txn: Transaction, changes: dict[Operation, set[int]]) -> Self:
        names = identities.names_of(txn, changes.get(Operation.NAME, ()))
        gallery = replace(self, names=self.names.updated(names))
        touched = changes.get(Operation.SAMPLE, set()) | changes.get(Operation.REMOVAL, set())
        return gallery._with_samples(txn, touched) if touched else gallery

    def restricted(self, allowed: Bools) -> Self:
        """As if the other sample rows had never been enrolled."""
        samples = self.samples.filtered(np.where(allowed, self.samples.labels, RETIRED))
        roster, before = Roster.of(samples.labels), self.enrolled.roster.counts
        left = np.flatnonzero(roster.counts)
        if (roster.counts[left] == before[left]).all():  # Whole identities, so their means stand.
            labels = self.prototypes.labels
            prototypes = self.prototypes.filtered(np.where(np.isin(labels, left), labels, RETIRED))
            enrolled = replace(self.enrolled, roster=roster)
        else:
            prototypes, enrolled = _summarise(samples)
        return replace(self, samples=samples, prototypes=prototypes, enrolled=enrolled)

    @property
    def searched(self) -> Table:
        """The table that candidates come from."""
        return self.prototypes if self.fitted.model.choice.scoring == "mean" else self.samples

    @property
    def needs_index(self) -> bool:
        return self.searched.is_large and self.searched.ivf is None

    @property
    def is_worn(self) -> bool:
        """Most rows are retired, or were added since the load that set the search's effort."""
        retired = any(
            len(t.labels) > 2 * len(t.live) + 1000 for t in (self.samples, self.prototypes)
        )
        return (
            retired
            or self.needs_index
            or len(self.keys.later) > max(5000, len(self.keys.edges) // 4)
        )

    def indexed(self) -> Self:
        """With an approximate index if it needs one, tried on some of its own samples."""
        if not self.needs_index:
            return self
        roster, samples = self.enrolled.roster, self.samples
        rows = np.random.default_rng(0).permutation(samples.live)[:_TRIAL_PROBES]
        if self.searched is samples:
            return replace(
                self, samples=samples.indexed(samples.vectors[rows], rows, samples.vectors[:0])
            )
        labels, first = np.unique(samples.labels[rows], return_index=True)
        probes, hidden = (
            samples.vectors[rows[first]],
            np.searchsorted(self.prototypes.labels, labels),
        )
        others = (roster.only(labels).sums(samples.vectors) - probes)[roster.counts[labels] > 1]
        return replace(self, prototypes=self.prototypes.indexed(probes, hidden, unit_rows(others)))

    def threshold(self, rate: float, pool: int = 1) -> float:
        if (rate, pool) not in self._thresholds:
            self._thresholds[rate, pool] = self.fitted.calibration.threshold(
                rate, *self._eligible(), pool
            )
        return self._thresholds[rate, pool]

    @cached_property
    def _thresholds(self) -> dict[tuple[float, int], float]:
        return {}

    def _eligible(self) -> tuple[float, float]:
        """How many identities a stranger could match: ones the model was fitted to, and others.

        Identities with more samples than they had at the fit give a stranger more chances.
        """
        census, labels = self.fitted.census, self.prototypes.labels[self.prototypes.live]
        growth = max(1, len(self.samples.live) / max(1, len(labels)) / census.samples_per_identity)
        fitted = float(census.fitted_share(labels).sum())
        return growth * fitted, growth * (len(labels) - fitted)

    def _with_samples(self, txn: Transaction, touched: Collection[int]) -> Self:
        """Retire every touched row, then bring back or append those that the database has."""
        labels, sample_ids, keys = self.samples.labels.copy(), self.sample_ids, self.keys
        labels[np.isin(sample_ids, list(touched))] = RETIRED
        samples = self.samples.relabelled(labels)
        for found, new_labels, new_keys, vectors in models.vectors(txn, touched):
            ids, known = np.array(found), int(np.searchsorted(found, sample_ids[-1], "right"))
            labels[np.searchsorted(sample_ids, ids[:known])] = new_labels[:known]
            keys = keys.updated(dict(enumerate(new_keys[known:], len(sample_ids))))
            appended = _rows(vectors, len(ids))[known:], np.array(new_labels[known:], np.int64)
            samples, sample_ids = samples.appended(*appended), np.append(sample_ids, ids[known:])

        before = np.full(len(sample_ids), RETIRED)
        before[: len(labels)] = self.samples.labels
        moved = before != samples.labels
        changed = np.setdiff1d(np.append(before[moved], samples.labels[moved]), RETIRED)
        prototypes, enrolled = self._resummarise(samples, changed)
        return type(self)(self.fitted, samples, sample_ids, keys, self.names, prototypes, enrolled)

    def _resummarise(self, samples: Table, changed: Ints) -> tuple[Table, Enrolled]:
        roster, old = Roster.of(samples.labels), self.prototypes
        lengths = np.resize(self.enrolled.lengths, len(roster.counts))
        left = np.intersect1d(changed, np.flatnonzero(roster.counts), assume_unique=True)
        sums = roster.only(left).sums(samples.vectors)
        lengths[left] = sum_lengths(sums)
        kept = old.relabelled(np.where(np.isin(old.labels, changed), RETIRED, old.labels))
        return kept.appended(unit_rows(sums), left), Enrolled(samples.vectors, roster, lengths)

    def to_arrays(self) -> Named:
        """Of a gallery as it was loaded, with nothing retired or set since."""
        return {
            **{f"samples.{name}": array for name, array in self.samples.to_arrays().items()},
            **{f"prototypes.{name}": array for name, array in self.prototypes.to_arrays().items()},
            "sample_ids": self.sample_ids,
            "keys": self.keys.data,
            "key_edges": self.keys.edges,
            "names": self.names.data,
            "name_edges": self.names.edges,
            "members": self.enrolled.roster.members,
            "starts": self.enrolled.roster.starts,
            "lengths": self.enrolled.lengths,
        }

    @classmethod
    def from_arrays(cls, fitted: Fitted, arrays: Named) -> Self:
        samples, prototypes = (
            Table.from_arrays(
                {n.removeprefix(start): array for n, array in arrays.items() if n.startswith(start)}
            )
            for start in ("samples.", "prototypes.")
        )
        return cls(
            fitted,
            samples,
            arrays["sample_ids"],
            Texts(arrays["keys"], arrays["key_edges"]),
            Texts(arrays["names"], arrays["name_edges"]),
            prototypes,
            Enrolled(
                samples.vectors, Roster(arrays["members"], arrays["starts"]), arrays["lengths"]
            ),
        )


def _rows(joined: bytes, count: int) -> Floats:
    return np.frombuffer(joined, "<f4").reshape(count, -1)


def _summarise(samples: Table) -> tuple[Table, Enrolled]:
    roster = Roster.of(samples.labels)
    present, lengths = np.flatnonzero(roster.counts), np.ones(len(roster.counts), np.float32)
    sums = roster.only(present).sums(samples.vectors)
    lengths[present] = sum_lengths(sums)
    return Table(unit_rows(sums), present), Enrolled(samples.vectors, roster, lengths)
