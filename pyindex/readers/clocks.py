"""These functions tell a clock or a counter from a signal, by its values."""

import numpy as np

from pyindex.arrays import Floats

# A few values of a signal often rise by chance, so it takes this many to show a clock. Clocks
# usually come before the signals, and a column in that place needs fewer.
_FEWEST, _FEWEST_LEADING = 12, 4
_EPOCH = 1e9  # Unix time has been above this since 2001, in every unit.


def is_clock(values: Floats, leading: bool) -> bool:
    """Return whether a column counts time or rows. A `leading` one has no signal to its left."""
    values = values[np.isfinite(values)]
    if len(values) < (_FEWEST_LEADING if leading else _FEWEST):
        return False
    steps = np.diff(values)
    if _is_wrapping_counter(values, steps):
        return True
    if (steps < 0).mean() > 0.02 or values[-1] <= values[0]:
        return False
    step = np.median(steps)
    if len(values) < _FEWEST:
        return bool(values[0] > _EPOCH or np.allclose(steps, step, rtol=0.1, atol=0))
    is_even = step > 0 and np.isclose(steps, step, rtol=1e-4, atol=0).mean() > 0.8
    return bool(is_even or values[0] > _EPOCH or _is_jittery_clock(values, steps))


def seldom_falls(values: Floats) -> bool:
    """Return whether a column could be a clock, which is enough if it is named as one."""
    steps = np.diff(values[np.isfinite(values)])
    return bool((steps < 0).sum() <= 0.1 * len(steps))


def _is_wrapping_counter(values: Floats, steps: Floats) -> bool:
    """A packet number counts up by one, and at its top it starts again."""
    falls = steps[steps < 0]
    if not len(falls) or (values % 1).any() or (falls > -0.75 * np.ptp(values)).any():
        return False
    return bool((steps[steps >= 0] == 1).sum() > 0.9 * max(3, len(steps) - len(falls)))


def _is_jittery_clock(values: Floats, steps: Floats) -> bool:
    """A clock keeps its rate, and its steps vary at random. A moving body's vary smoothly."""
    parts = min(8, len(steps) // 3)
    rises = np.diff(values[:: len(steps) // parts])
    rise = np.median(rises)
    if rise <= 0 or (np.abs(rises - rise) <= 0.5 * rise).mean() < 0.6:
        return False
    jitter = steps.clip(*np.quantile(steps, [0.05, 0.95]))  # A pause would outweigh the rest.
    jitter -= jitter.mean()
    return bool(jitter[1:] @ jitter[:-1] <= 0.5 * (jitter @ jitter) or np.ptp(jitter) < 1e-4 * rise)
