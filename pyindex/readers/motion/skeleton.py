"""BVH and ASF/AMC share this skeleton, which turns channel values into joint positions."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from pyindex.arrays import Floats
from pyindex.kernels import _motion
from pyindex.readers.motion.upright import TO_Y_UP, channel_names, facing_forward, up_evidence

MAX_POINTS = 170  # Their 510 coordinates fit a sequence's limit on channels.
_Y_UP_LEAD = 0.3  # Both formats are Y up by convention, so Z needs this much more evidence.


@dataclass
class Joint:
    """A joint starts at `offset` in its parent's axes, and ends at `tip` in its own."""

    name: str
    parent: int
    """The position of an earlier joint in the skeleton, or -1."""
    offset: Floats = field(default_factory=lambda: np.zeros(3))
    tip: Floats = field(default_factory=lambda: np.zeros(3))
    basis: Floats = field(default_factory=lambda: np.eye(3))
    """Its axes at rest, as columns in the world's axes."""
    shifts: dict[int, int] = field(default_factory=dict)
    """The column of its shift along each axis. A shift replaces that part of the offset."""
    turns: list[tuple[int, int]] = field(default_factory=list)
    """The axis and column of each angle, outermost first."""


class Skeleton:
    """Joints, each after its parent. A skeleton never changes, so files and threads share it."""

    def __init__(self, joints: Sequence[Joint]) -> None:
        if not joints:
            raise ValueError("no joints")
        self._joints = joints
        self._table = np.array([self._record(joint) for joint in joints], _motion.JOINT)
        self._children = [list[int]() for _ in joints]
        self._subtrees = [{index} for index in range(len(joints))]
        for index, joint in reversed(list(enumerate(joints))):
            if joint.parent >= 0:
                self._children[joint.parent].append(index)
                self._subtrees[joint.parent] |= self._subtrees[index]
        rest, depths = np.zeros((len(joints) + 1, 3)), [0] * (len(joints) + 1)
        for index, joint in enumerate(joints):
            rest[index] = rest[joint.parent] + joint.offset + joint.basis @ joint.tip
            depths[index] = depths[joint.parent] + 1
        self._rest = rest[:-1]
        # A large rig loses its end sites first, and then its deepest joints, such as fingertips.
        ranked = sorted(range(len(joints)), key=lambda i: (self._is_end(i), depths[i]))
        self._kept = sorted(ranked[:MAX_POINTS])
        self._channels = channel_names(joints[index].name for index in self._kept)

    def __len__(self) -> int:
        return len(self._joints)

    def frames(self, values: Floats, angle: float, up: int | None) -> tuple[Floats, list[str]]:
        """Return upright positions, shaped (frames, 3 * joints), and the channels' names.

        `values` has a row for each frame, and its angles are in units of `angle` radians.
        """
        *holders, root = self._path_to_body(values)
        positions, axes = _motion.pose(self._table, values, angle, root)
        axes = axes @ self._joints[root].basis.T
        body = sorted(self._subtrees[root]) if holders else slice(None)
        extent = np.ptp(self._rest[body], axis=0)
        lead_at_rest = (extent - extent[1]) / (extent.max() or 1)
        if up is None:
            _, y, z = up_evidence(positions[:, body], positions[:, root])
            up = 2 if lead_at_rest[2] + z - y > _Y_UP_LEAD else 1
        if up != 1:
            positions, axes = positions @ TO_Y_UP[up].T, TO_Y_UP[up] @ axes
            # Some files keep a Y-up skeleton, and turn its root to stand it on its feet.
            if lead_at_rest[up] > -_Y_UP_LEAD:
                axes = axes @ TO_Y_UP[up].T
        # The rotation's twist about the vertical, which stays defined when the body lies down.
        heading = np.arctan2(axes[:, 0, 2] - axes[:, 2, 0], axes[:, 0, 0] + axes[:, 2, 2])
        upright = facing_forward(positions, positions[:, root], heading)
        if holders:
            # Seen from the body, whatever stays behind would give the ground position away.
            outside = set(range(len(self))) - self._subtrees[root]
            left = [i for i in outside if i in holders or not _varies(positions[:, i])]
            upright[:, left, ::2] = 0
        if len(self._kept) < len(self):
            upright = upright[:, self._kept]
        return upright.reshape(len(values), -1), list(self._channels)

    def _path_to_body(self, values: Floats) -> list[int]:
        """Return the joints from the first one to the one that carries the body.

        Many rigs hang the hips from reference joints, which never turn.
        """
        path, length = [0], 1
        while not _varies(values[:, [column for _, column in self._joints[path[-1]].turns]]):
            children = self._children[path[-1]]
            trunks = [i for i in children if 2 * len(self._subtrees[i]) > len(self)]
            if not trunks:
                break
            path += trunks
            if self._carries_body(path[-1], values):
                length = len(path)
        return path[:length]

    def _carries_body(self, index: int, values: Floats) -> bool:
        """Whether a joint below ones that never turn is the hips, and not the spine above them."""
        joint, children = self._joints[index], self._children[index]
        if joint.shifts:
            only_one_free = not any(self._joints[child].shifts for child in children)
            return only_one_free or _varies(values[:, list(joint.shifts.values())])
        # Some rigs give the path to one joint, and the rotation to the hips just below it.
        parent = self._joints[joint.parent]
        return (
            len(children) >= 3
            and self._children[joint.parent] == [index]
            and _varies(values[:, list(parent.shifts.values())])
            and not values[:, [column for _, column in parent.turns]].any()
        )

    def _is_end(self, index: int) -> bool:
        joint = self._joints[index]
        return not (joint.turns or joint.shifts or self._children[index])

    def _record(self, joint: Joint) -> tuple[object, ...]:
        """Return the joint as the kernel takes it, where axes are relative to the parent's."""
        if len(joint.turns) > 3:
            raise ValueError(f"{joint.name} has over three rotations")
        outer = self._joints[joint.parent].basis if joint.parent >= 0 else np.eye(3)
        offset = [0 if axis in joint.shifts else joint.offset[axis] for axis in range(3)]
        shifts = [joint.shifts.get(axis, -1) for axis in range(3)]
        axes, turns = zip(*[*joint.turns, *[(0, -1)] * 3][:3], strict=True)
        return offset, outer.T @ joint.basis, joint.tip, joint.parent, shifts, turns, axes


def _varies(values: Floats) -> bool:
    """Whether any column changes by more than an exporter's rounding."""
    return bool((np.abs(values - values[0]) > 1e-4).any())
