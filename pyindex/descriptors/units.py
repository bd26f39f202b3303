"""Scales for channels, so that a result does not depend on the unit that one was recorded in."""

import numpy as np

from pyindex.arrays import Floats

# A channel this many times smaller or larger than the median one is taken to be in another unit.
# Standardising every channel instead costs 3 points on hdm05-1, where a joint's reach matters.
_SAME_UNIT = (1 / 30, 4)
_ROUNDING = 1e-5  # A channel that varies by less than this share of its size is constant.
_ZERO = 1e-12  # A channel under this share of the largest one is a zero with rounding errors.


def channel_scales(deviations: Floats, sizes: Floats) -> Floats:
    """What to divide each channel by, given its typical deviation and its largest magnitude.

    Channels in one unit share a scale, and keep their proportions. Any other is given the size of
    the median channel. The result's mean variance is 1.
    """
    varies = deviations > np.maximum(_ROUNDING * sizes, _ZERO * deviations.max())
    if not varies.any():
        return np.where(sizes > 0, sizes, 1.0)
    ratios = deviations / np.quantile(deviations[varies], 0.5, method="higher")
    is_other = varies & ((ratios < _SAME_UNIT[0]) | (ratios > _SAME_UNIT[1]))
    units = np.where(is_other, ratios, 1.0)
    common = np.sqrt(np.mean(np.square(deviations * varies / units)))
    scales: Floats = np.where(varies, units * common, np.maximum(common, sizes))
    return scales
