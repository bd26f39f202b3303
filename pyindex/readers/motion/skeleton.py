"""The geometry that BVH and ASF/AMC share. Y is up, and every array has a row per frame."""

from collections.abc import Mapping

import numpy as np

from pyindex.arrays import Floats


def rotations(axes: str, angles: Floats) -> Floats:
    """The product, left to right, of a turn about each axis by its column of radians."""
    product: Floats = np.tile(np.eye(3), (len(angles), 1, 1))
    for axis, angle in zip(axes, angles.T, strict=True):
        i, j = {"x": (1, 2), "y": (2, 0), "z": (0, 1)}[axis.lower()]
        turn = np.tile(np.eye(3), (len(angles), 1, 1))
        turn[:, i, i] = turn[:, j, j] = np.cos(angle)
        turn[:, j, i], turn[:, i, j] = np.sin(angle), -np.sin(angle)
        product = product @ turn
    return product


def facing_forward(joints: Mapping[str, Floats], root_turn: Floats) -> tuple[Floats, list[str]]:
    """Frames x channels, and the channels' names. The first joint is the root."""
    positions = np.stack(list(joints.values()), axis=1)
    positions -= positions[:, :1] * [1, 0, 1]
    # The turn's twist about the vertical, which stays defined when the body lies down.
    heading = np.arctan2(
        root_turn[:, 0, 2] - root_turn[:, 2, 0], root_turn[:, 0, 0] + root_turn[:, 2, 2]
    )
    positions = positions @ rotations("y", heading[:, None])
    names = [f"{name}.{axis}" for name in joints for axis in "xyz"]
    return positions.reshape(len(positions), -1), names
