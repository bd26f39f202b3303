"""A model's held-out figures, and whether a new model's are clearly worse than an old one's."""

import numpy as np

from pyindex.learning.calibration.fitting import Calibration
from pyindex.models.version import ModelVersion
from pyindex.results import HeldOutFigures, RefitPreview

_CLEARLY_WORSE = 0.1  # In rank-1, over the identities that both models were tested on.
_STANDARD_ERRORS = 3
_FEWEST_IDENTITIES = 6
# Past this growth in identities, an old model's figures say nothing of how it would do now.
_COMPARABLE_GROWTH = 1.5


def compare(current: ModelVersion, proposed: ModelVersion, rate: float) -> RefitPreview:
    before, after = _by_identity(current, rate), _by_identity(proposed, rate)
    drops = np.array([before[id_][0] - after[id_][0] for id_ in before.keys() & after.keys()])
    growth = proposed.training_counts.identities / current.training_counts.identities
    is_worse = len(drops) >= _FEWEST_IDENTITIES and growth <= _COMPARABLE_GROWTH
    if is_worse:
        noise = _STANDARD_ERRORS * drops.std() / len(drops) ** 0.5
        is_worse = bool(drops.mean() > max(_CLEARLY_WORSE, noise))
    return RefitPreview(_figures(current, before), _figures(proposed, after), is_worse)


def _figures(version: ModelVersion, found: dict[int, tuple[float, float]]) -> HeldOutFigures:
    accuracy, named = np.mean(list(found.values()), axis=0).tolist() if found else (None, None)
    features = "+".join(version.model.hyperparameters.features)
    return HeldOutFigures(accuracy, named, len(found), version.training_counts.samples, features)


def _by_identity(version: ModelVersion, rate: float) -> dict[int, tuple[float, float]]:
    """Each tested identity's rank-1 and share named, under the lowest node that is calibrated."""
    found: dict[int, tuple[float, float]] = {}
    for _, calibration in sorted(version.calibrations.items(), reverse=True):
        found |= _held_out(calibration, rate)
    return found


def _held_out(calibration: Calibration, rate: float) -> dict[int, tuple[float, float]]:
    if not (held := calibration.held_out):
        return {}
    named = held.right & (rate >= 1)
    if calibration.tails and rate < 1:
        rule = calibration.tails.among(len(calibration.identities), rate)
        named = held.right & (held.best >= rule.apply(held.best, held.runner_up)[0])
    counts = np.bincount(held.labels)
    tested = np.flatnonzero(counts)
    right, known = (
        np.bincount(held.labels, each)[tested] / counts[tested] for each in (held.right, named)
    )
    return dict(
        zip(calibration.identities[tested].tolist(), zip(right, known, strict=True), strict=True)
    )
