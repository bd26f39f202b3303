"""This module reads Acclaim's formats: an ASF skeleton, and an AMC file of bone angles."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from pyindex.arrays import Floats
from pyindex.errors import InputError
from pyindex.readers.motion.skeleton import facing_forward, rotations

_Fields = dict[str, list[str]]


def find_skeleton(motion: Path) -> Path:
    """Return the ASF file whose name is a prefix of the motion's, or the folder's only one."""
    skeletons = list(motion.parent.glob("[!.]*.[aA][sS][fF]"))
    named = [file for file in skeletons if motion.stem.lower().startswith(file.stem.lower())]
    if named or len(skeletons) == 1:
        return max(named or skeletons, key=lambda file: len(file.stem))
    raise InputError("it has no skeleton. Put an .asf file beside it whose name starts its own.")


def read_amc(path: Path, check_size: Callable[[int, int], None]) -> tuple[Floats, list[str]]:
    """Return joint positions, shaped (frames, 3 * joints), and the channels' names."""
    channels, radians, frames = defaultdict[str, list[list[str]]](list), False, 0
    for name, *values in _lines(path):
        if name[0] == ":":
            radians |= name.upper() == ":RADIANS"
        elif values:
            channels[name].append(values)
        else:
            check_size(frames := frames + 1, 1)
    skeleton = find_skeleton(path)
    try:
        for name, rows in channels.items():
            if len(rows) != frames:
                raise ValueError(f"{name} is in {len(rows)} of {frames} frames")
        motion = {name: np.array(rows, float) for name, rows in channels.items()}
        return _Skeleton(skeleton).positions(motion, 1 if radians else np.pi / 180)
    except (ValueError, LookupError) as error:
        raise InputError(f"it is cut short, or does not fit {skeleton.name} ({error}).") from None


def _lines(path: Path) -> Iterator[list[str]]:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        yield from filter(None, (line.partition("#")[0].split() for line in file))


class _Skeleton:
    def __init__(self, path: Path) -> None:
        sections = defaultdict[str, list[list[str]]](list)
        section = ""
        for words in _lines(path):
            section = words[0].lower() if words[0][0] == ":" else section
            sections[section].append(words)
        units, root = (
            {name: rest for name, *rest in sections[part]} for part in (":units", ":root")
        )
        self._unit = float(units.get("length", ["1"])[0])
        self._angle = 1 if units.get("angle") == ["rad"] else np.pi / 180
        self._bones = {
            "root": {"dof": root["order"], "axis": [*root["orientation"], *root["axis"]]}
        }
        bone: _Fields = {}
        for name, *rest in sections[":bonedata"]:
            bone[name] = rest
            if name == "end":
                self._bones[bone["name"][0]], bone = bone, {}
        self._parents = {
            child: name for name, *children in sections[":hierarchy"] for child in children
        }

    def positions(self, motion: dict[str, Floats], angle: float) -> tuple[Floats, list[str]]:
        root = self._channels("root", motion)
        positions = {"root": np.column_stack([root["tx"], root["ty"], root["tz"]]) / self._unit}
        orientations = {"root": self._local_rotation("root", motion, angle)}
        for name, parent in self._parents.items():
            bone = self._bones[name]
            offset = np.array(bone["direction"], float) * float(bone["length"][0]) / self._unit
            orientations[name] = orientations[parent] @ self._local_rotation(name, motion, angle)
            positions[name] = positions[parent] + orientations[name] @ offset
        return facing_forward(positions, orientations["root"])

    def _channels(self, name: str, motion: dict[str, Floats]) -> dict[str, Floats]:
        dofs = [dof.lower() for dof in self._bones[name].get("dof", [])]
        return dict(zip(dofs, motion[name].T, strict=True)) if dofs else {}

    def _local_rotation(self, name: str, motion: dict[str, Floats], angle: float) -> Floats:
        """Angles apply in the order listed, about the bone's own axes."""
        *tilt, order = self._bones[name]["axis"]
        by_axis = dict(zip("xyz", np.array(tilt, float) * self._angle, strict=True))
        axes = rotations(order[::-1], np.array([[by_axis[axis] for axis in order[::-1].lower()]]))
        axis_angles = {
            dof[1]: v for dof, v in reversed(self._channels(name, motion).items()) if dof[0] == "r"
        }
        angles = np.reshape(list(axis_angles.values()), (-1, len(motion["root"]))).T * angle
        rotation: Floats = axes @ rotations("".join(axis_angles), angles) @ axes.mT
        return rotation
