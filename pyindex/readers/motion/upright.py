"""This module finds which way is up, and removes a body's heading and ground position.

Positions have the shape (frames, points, 3), and an axis is 0, 1 or 2 for X, Y or Z.
"""

from collections.abc import Iterable

import numpy as np

from pyindex.arrays import Floats

# For each up axis, the rotation that takes it to Y.
TO_Y_UP = np.array(
    [[[0, -1, 0], [1, 0, 0], [0, 0, 1]], np.eye(3), [[1, 0, 0], [0, 0, 1], [0, -1, 0]]], float
)
_SAMPLED_FRAMES = 32
# These lengths are shares of the body's size.
_FLOOR = (-0.05, 0.15)  # Joints and markers lie above the soles, and seldom below the floor.
_LOWEST_CENTRE = 0.02
_CROUCH = 0.7  # The centre may rise or sink by this much without going anywhere.


def up_evidence(positions: Floats, centre: Floats) -> Floats:
    """Score each axis by how much the motion suggests that it points up.

    Three signs count up to 1 each: the body is long along the axis, its lowest point rests near
    zero, and its `centre`, shaped (frames, 3), does not travel along it. No one sign is enough,
    since people lie down, floors are not always at zero, and many clips stay in place.
    """
    step = max(1, len(positions) // _SAMPLED_FRAMES)
    points, centre = positions[::step].mT.copy(), centre[::step]
    lowest = points.min(axis=2)
    extent = (points.max(axis=2) - lowest).mean(axis=0)
    size = extent.max() or 1
    lowest, centre = lowest / size, centre / size
    grounded = (_FLOOR[0] < lowest) & (lowest < _FLOOR[1]) & (centre > _LOWEST_CENTRE)
    travel = np.maximum(np.ptp(centre, axis=0) - _CROUCH, 0)
    evidence: Floats = extent / size + grounded.mean(axis=0) - travel / (1 + travel.max())
    return evidence


def facing_forward(positions: Floats, centre: Floats, heading: Floats) -> Floats:
    """Move each frame's `centre` over the origin, and turn it back by `heading` radians about Y."""
    turn = np.zeros((len(heading), 3, 3))
    turn[:, 0, 0] = turn[:, 2, 2] = np.cos(heading)
    turn[:, 0, 2] = np.sin(heading)
    turn[:, 2, 0], turn[:, 1, 1] = -turn[:, 0, 2], 1
    turned: Floats = positions @ turn
    shift = np.einsum("fi,fij->fj", centre, turn)
    turned[..., 0] -= shift[:, :1]
    turned[..., 2] -= shift[:, 2:]
    return turned


def channel_names(points: Iterable[str]) -> list[str]:
    """Return three names for each point. A repeated name is numbered, as in "Hand (2).x"."""
    unique = dict[str, None]()
    for point in points:
        name, count = point, 1
        while name in unique:
            name = f"{point} ({(count := count + 1)})"
        unique[name] = None
    return [f"{name}.{axis}" for name in unique for axis in "xyz"]
