"""This module reads BVH files: a hierarchy of joints, then a row of channel values per frame."""

import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np

from pyindex.arrays import Floats
from pyindex.errors import InputError
from pyindex.kernels import _motion
from pyindex.readers.motion.skeleton import MAX_POINTS, Joint, Skeleton

_MOTION = re.compile(rb"[\r\n}][ \t]*+MOTION\s+Frames\s*:?\s*(\d+)\s+Frame[^\r\n]*", re.IGNORECASE)
_AXES = {"x": 0, "y": 1, "z": 2}


def read_bvh(
    path: Path, check_size: Callable[[int, int], None], *, up: int | None = None
) -> tuple[Floats, list[str]]:
    """Return joint positions, shaped (frames, 3 * joints), and the channels' names."""
    text = path.read_bytes()
    try:
        if not (motion := _MOTION.search(text)):
            raise ValueError("no MOTION section with Frames and Frame Time")
        skeleton, width = _hierarchy(text[: motion.start() + 1])
        values = _rows(text[motion.end() :], width)
        if len(values) < (announced := int(motion[1])):
            raise ValueError(f"{len(values)} frames where {announced} are announced")
        # One spare row is left out, as it is in stored inputs. More mean that the count is wrong.
        if len(values) == announced + 1 > 1:
            values = values[:-1]
    except (ValueError, LookupError) as error:
        raise InputError(f"it is cut short, or is not BVH ({error}).") from None
    # Joints that will be left out take memory too.
    check_size(
        len(values) * max(1, len(skeleton) // MAX_POINTS), 3 * min(len(skeleton), MAX_POINTS)
    )
    return skeleton.frames(values, np.pi / 180, up)


def _rows(text: bytes, width: int) -> Floats:
    numbers, outline = _motion.scan(text, False)
    count, row = len(numbers) // width, b"#" * width
    if len(numbers) % width or not outline.startswith((row + b"\n") * count):
        frame = next(n for n, line in enumerate(outline.split(b"\n"), 1) if line != row)
        raise ValueError(f"frame {frame} is not a row of {width} numbers")
    return numbers.reshape(count, width)


@lru_cache(maxsize=32)
def _hierarchy(header: bytes) -> tuple[Skeleton, int]:
    """Return the skeleton and its number of channels."""
    text = re.sub("[{}]", r"\n\g<0>\n", header.decode("utf-8-sig", errors="replace"))
    joints, nesting, width = list[Joint](), list[int](), 0
    for keyword, *rest in filter(None, map(str.split, text.splitlines())):
        match keyword.upper():
            case "ROOT" | "JOINT" | "END":
                parent = nesting[-1] if nesting else -1
                name = f"{joints[parent].name} end" if keyword.upper() == "END" else " ".join(rest)
                nesting.append(len(joints))
                joints.append(Joint(name, parent, offset=np.full(3, np.nan)))
            case "OFFSET":
                joints[nesting[-1]].offset = np.array(rest, float).reshape(3)
            case "CHANNELS":
                for column, channel in enumerate(map(str.lower, rest[1:]), width):
                    if channel[1:] == "position":
                        joints[nesting[-1]].shifts[_AXES[channel[0]]] = column
                    elif channel[1:] == "rotation":
                        joints[nesting[-1]].turns.append((_AXES[channel[0]], column))
                    elif channel[1:] != "scale":
                        raise ValueError(f"{channel} is no known channel")
                    width += 1
            case "}":
                nesting.pop()
    for joint in joints:
        if not np.isfinite(joint.offset).all():
            raise ValueError(f"{joint.name} has no OFFSET")
    if not width:
        raise ValueError("no CHANNELS")
    return Skeleton(joints), width
