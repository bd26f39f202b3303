"""What to expect of a model. `info`, `evaluate` and a refit's dry run all read it from here."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pyindex.arrays import Bools
from pyindex.learning.calibration.calibration import KNOWN, Decisions
from pyindex.learning.calibration.constants import FEWEST_IDENTITIES
from pyindex.learning.calibration.rule import wilson_interval
from pyindex.learning.held_out import HeldOut, is_gain
from pyindex.models.version import ModelVersion
from pyindex.results import HeldOutFigures, RefitPreview

ONE_SITTING = "no groups or dates tell occasions apart, so another day may do much worse"
_CLEARLY_WORSE = 0.1  # In rank-1, over the identities that both models were tested on.
_STANDARD_ERRORS = 3
# Past this growth in identities, an old model's figures say nothing of how it would do now.
_COMPARABLE_GROWTH = 1.5


@dataclass(frozen=True)
class Estimate:
    """The held-out samples, each as the node that answers for its identity would decide it."""

    version: ModelVersion
    table: HeldOut
    decisions: Decisions

    @classmethod
    def of(cls, version: ModelVersion, rate: float) -> Self:
        tables, parts, taken = [], [], np.zeros(0, np.int64)
        for _, calibration in sorted(version.calibrations.items()):  # The lowest nodes come first.
            table, decisions = calibration.judge(rate).held_out()
            is_own = ~np.isin(table.truth, taken)
            tables.append(table[is_own])
            parts.append([column[is_own] for column in decisions])
            taken = np.union1d(taken, table.truth)
        decisions = Decisions(*map(np.concatenate, zip(*parts, strict=True)))
        return cls(version, HeldOut.joined(tables), decisions)

    @property
    def is_probe(self) -> Bools:
        return ~self.table.is_stranger

    @property
    def caveat(self) -> str | None:
        return None if self.version.fitted_calibration.spans_sittings else ONE_SITTING

    @property
    def figures(self) -> HeldOutFigures:
        probes, is_known = self.table.probes, self.decisions.statuses[self.is_probe] == KNOWN
        is_usable = self.version.fitted_calibration.is_representative and len(probes)
        return HeldOutFigures(
            accuracy=probes.share(probes.is_right) if is_usable else None,
            named=probes.share(probes.is_right & is_known) if is_usable else None,
            tested_identities=len(np.unique(probes.truth)),
            samples=self.version.training_counts.samples,
            features="+".join(self.version.model.hyperparameters.features),
        )

    @property
    def false_accepts(self) -> float | None:
        strangers, is_known = self.table.strangers, self.decisions.statuses == KNOWN
        return strangers.share(is_known[~self.is_probe]) if len(strangers) else None

    @property
    def false_accept_interval(self) -> tuple[float, float] | None:
        """One stranger's samples pass or fail together, so the trials are the identities."""
        share, count = self.false_accepts, len(np.unique(self.table.strangers.truth))
        return None if share is None else wilson_interval(share, count)

    def rank_one_by_identity(self) -> dict[int, float]:
        probes = self.table.probes
        ids, owners, counts = np.unique(probes.truth, return_inverse=True, return_counts=True)
        return dict(zip(ids.tolist(), np.bincount(owners, probes.is_right) / counts, strict=True))


def compare(current: ModelVersion, proposed: ModelVersion, rate: float) -> RefitPreview:
    old, new = Estimate.of(current, rate), Estimate.of(proposed, rate)
    before, after = old.rank_one_by_identity(), new.rank_one_by_identity()
    drops = np.array([before[id_] - after[id_] for id_ in before.keys() & after.keys()])
    growth = proposed.training_counts.identities / current.training_counts.identities
    is_worse = (
        len(drops) >= FEWEST_IDENTITIES
        and growth <= _COMPARABLE_GROWTH
        and drops.mean() > _CLEARLY_WORSE
        and is_gain(drops, np.arange(len(drops)), _STANDARD_ERRORS)
    )
    return RefitPreview(old.figures, new.figures, bool(is_worse))
