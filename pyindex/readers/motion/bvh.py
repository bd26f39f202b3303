"""This module reads BVH files: a hierarchy of joints, then a row of channel values per frame."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pyindex.arrays import Floats
from pyindex.errors import InputError
from pyindex.readers.motion.skeleton import facing_forward, rotations


@dataclass
class _Joint:
    name: str
    parent: str | None
    offset: list[float] = field(default_factory=list)
    channels: list[str] = field(default_factory=list)


def read_bvh(path: Path, check_size: Callable[[int, int], None]) -> tuple[Floats, list[str]]:
    """Return joint positions, shaped (frames, 3 * joints), and the channels' names."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = filter(None, (line.replace("Frames:", "Frames: ").split() for line in file))
        try:
            joints = _hierarchy(lines)
            count, _frame_time = int(next(lines)[-1]), next(lines)
            check_size(count, 3 * len(joints))
            values = np.loadtxt(file, ndmin=2, max_rows=count)
            expected = count, sum(len(joint.channels) for joint in joints)
            if values.shape != expected:
                raise ValueError(f"{values.shape} values where {expected} are announced")
            return _positions(joints, values)
        except InputError:
            raise
        except (ValueError, LookupError, StopIteration) as error:
            raise InputError(
                f"it is cut short, or is not BVH ({str(error) or 'no MOTION'})."
            ) from None


def _hierarchy(lines: Iterator[list[str]]) -> list[_Joint]:
    joints, nesting = list[_Joint](), list[_Joint]()
    for keyword, *rest in lines:
        parent = nesting[-1].name if nesting else None
        match keyword.upper():
            case "ROOT" | "JOINT" | "END":
                name = f"{parent} end" if keyword.upper() == "END" else " ".join(rest).strip(" {")
                joints.append(_Joint(name, parent))
                nesting.append(joints[-1])
            case "OFFSET":
                nesting[-1].offset = [float(value) for value in rest]
            case "CHANNELS":
                nesting[-1].channels = [channel.lower() for channel in rest[1:]]
            case "}":
                nesting.pop()
            case "MOTION":
                break
    return joints


def _positions(joints: list[_Joint], values: Floats) -> tuple[Floats, list[str]]:
    positions, orientations, columns = dict[str, Floats](), dict[str, Floats](), iter(values.T)
    for joint in joints:
        own = dict(zip(joint.channels, columns, strict=False))
        offset = np.tile(np.reshape(joint.offset, 3), (len(values), 1))
        for axis, letter in enumerate("xyz"):
            offset[:, axis] = own.get(f"{letter}position", offset[:, axis])
        rotation_channels = [channel for channel in own if channel.endswith("rotation")]
        angles = (
            np.radians([own[channel] for channel in rotation_channels]).reshape(-1, len(values)).T
        )
        rotation = rotations("".join(channel[0] for channel in rotation_channels), angles)
        if joint.parent is not None:
            parent_rotation = orientations[joint.parent]
            offset, rotation = (
                positions[joint.parent] + (parent_rotation @ offset[..., None])[..., 0],
                parent_rotation @ rotation,
            )
        positions[joint.name], orientations[joint.name] = offset, rotation
    return facing_forward(positions, orientations[joints[0].name])
