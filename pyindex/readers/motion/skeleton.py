"""BVH and ASF/AMC share this geometry. Y is up, and every array has one row for each frame."""

from collections.abc import Mapping

import numpy as np

from pyindex.arrays import Floats


def rotations(axes: str, angles: Floats) -> Floats:
    """Compose a rotation about each axis, left to right, into matrices (frames, 3, 3).

    `angles` is in radians, and has shape (frames, len(axes)).
    """
    product: Floats = np.tile(np.eye(3), (len(angles), 1, 1))
    for axis, angle in zip(axes, angles.T, strict=True):
        i, j = {"x": (1, 2), "y": (2, 0), "z": (0, 1)}[axis.lower()]
        rotation = np.tile(np.eye(3), (len(angles), 1, 1))
        rotation[:, i, i] = rotation[:, j, j] = np.cos(angle)
        rotation[:, j, i], rotation[:, i, j] = np.sin(angle), -np.sin(angle)
        product = product @ rotation
    return product


def facing_forward(joints: Mapping[str, Floats], root_rotation: Floats) -> tuple[Floats, list[str]]:
    """Remove the root's heading and ground position. The first joint is the root.

    The result is the positions, shaped (frames, 3 * joints), and the channels' names.
    """
    positions = np.stack(list(joints.values()), axis=1)
    positions -= positions[:, :1] * [1, 0, 1]
    # The rotation's twist about the vertical, which stays defined when the body lies down.
    heading = np.arctan2(
        root_rotation[:, 0, 2] - root_rotation[:, 2, 0],
        root_rotation[:, 0, 0] + root_rotation[:, 2, 2],
    )
    positions = positions @ rotations("y", heading[:, None])
    names = [f"{name}.{axis}" for name in joints for axis in "xyz"]
    return positions.reshape(len(positions), -1), names
