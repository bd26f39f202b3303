"""This module reads Acclaim's formats: an ASF skeleton, and an AMC file of bone angles."""

import codecs
import os
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np

from pyindex.arrays import Floats
from pyindex.errors import InputError
from pyindex.kernels import _motion
from pyindex.readers.motion.skeleton import MAX_POINTS, Joint, Skeleton

_Fields = dict[str, list[str]]
_AXES = {"x": 0, "y": 1, "z": 2}


def find_skeleton(motion: Path) -> Path:
    """Return the ASF file whose name is a prefix of the motion's, or the folder's only one."""
    files = os.listdir(motion.parent)  # noqa: PTH208 (a Path for every file is slow)
    skeletons = [file for file in files if file[-4:].lower() == ".asf" and file[0] != "."]
    named = [file for file in skeletons if motion.stem.lower().startswith(file[:-4].lower())]
    if named or len(skeletons) == 1:
        return motion.with_name(max(named or skeletons, key=len))
    raise InputError("it has no skeleton. Put an .asf file beside it whose name starts its own.")


def read_amc(
    path: Path, check_size: Callable[[int, int], None], *, up: int | None = None
) -> tuple[Floats, list[str]]:
    """Return joint positions, shaped (frames, 3 * joints), and the channels' names."""
    numbers, outline = _motion.scan(path.read_bytes().removeprefix(codecs.BOM_UTF8), True)
    header, *frames = (b"\n" + outline[:-1]).split(b"\n\n")
    file = find_skeleton(path)
    try:
        asf = _read_asf(file.read_bytes())
        # Bones that will be left out take memory too.
        count = len(asf.skeleton)
        check_size(len(frames) * max(1, count // MAX_POINTS), 3 * min(count, MAX_POINTS))
        if any(line[:1] != b":" and b"#" in line for line in header.split(b"\n")):
            raise ValueError("its first frame has no number")
        values = asf.values(numbers[header.count(b"#") :], frames)
    except InputError:
        raise
    except (ValueError, LookupError) as error:
        raise InputError(f"it is cut short, or does not fit {file.name} ({error}).") from None
    return asf.skeleton.frames(values, asf.angle_unit(header.upper().split(), values), up)


class _Asf:
    """A skeleton, and the column in which it expects each degree of freedom."""

    def __init__(self, content: bytes) -> None:
        sections, section = defaultdict[str, list[list[str]]](list), ""
        for line in content.decode("utf-8-sig", errors="replace").splitlines():
            if words := line.partition("#")[0].replace(",", " ").split():
                section = words[0].lower() if words[0][0] == ":" else section
                sections[section].append(words)
        units, root = (
            {name: rest for name, *rest in sections[part]} for part in (":units", ":root")
        )
        self._length = float(units.get("length", ["1"])[0])
        if not self._length > 0:
            raise ValueError("its unit of length is not positive")
        self._radians = units.get("angle", ["deg"])[0].lower().startswith("rad")
        bones: dict[str, _Fields] = {}
        bone: _Fields = {}
        for name, *rest in sections[":bonedata"]:
            bone[name] = rest
            if name == "end":
                bones[bone["name"][0]], bone = bone, {}
        self._columns, self._width = dict[str, range](), 0
        root = {"dof": root["order"], "axis": [*root["orientation"], *root["axis"]]}
        joints, indices = [self._joint("root", -1, root)], {"root": 0}
        for parent, *children in sections[":hierarchy"]:
            for name in children:
                if name in indices:
                    raise ValueError(f"two bones are called {name}")
                indices[name] = len(joints)
                joints.append(self._joint(name, indices[parent], bones[name]))
        self._shifts = [column for joint in joints for column in joint.shifts.values()]
        self._turns = [column for joint in joints for _, column in joint.turns]
        self._root = joints[0]
        self.skeleton = Skeleton(joints)

    def values(self, numbers: Floats, frames: list[bytes]) -> Floats:
        """Arrange a motion's numbers in a row per frame, given the outline of each frame."""
        if frames.count(frames[0]) == len(frames):
            values = numbers.reshape(len(frames), -1).take(self._order(frames[0], 1), axis=1)
        else:
            rows = np.split(numbers, np.cumsum([frame.count(b"#") for frame in frames[:-1]]))
            values = np.array(
                [rows[n][self._order(frame, n + 1)] for n, frame in enumerate(frames)]
            )
        values[:, self._shifts] /= self._length
        if len(self._root.shifts) == 3:  # The root's position is in the world's axes, not its own.
            position = [self._root.shifts[axis] for axis in range(3)]
            values[:, position] = values[:, position] @ self._root.basis
        return values

    def angle_unit(self, keywords: list[bytes], values: Floats) -> float:
        """Return a motion's unit in radians. The skeleton's is the default, if plausible."""
        if b":RADIANS" in keywords:
            return 1
        inherits = self._radians and b":DEGREES" not in keywords
        return 1 if inherits and np.abs(values[:, self._turns]).mean() < np.pi else np.pi / 180

    def _order(self, frame: bytes, number: int) -> list[int]:
        """Return the place, among a frame's numbers, of each of the skeleton's columns."""
        places, start = dict[str, range](), 0
        for line in frame.decode(errors="replace").split("\n"):
            name, _, marks = line.partition(" ")
            if name in places or marks.strip("#"):
                raise ValueError(f"{name} is repeated or has a bad number in frame {number}")
            places[name] = range(start, start := start + len(marks))
        for name, columns in self._columns.items():
            if columns and len(places.get(name, ())) != len(columns):
                raise ValueError(f"{name} does not have {len(columns)} numbers in frame {number}")
        return [at for name, columns in self._columns.items() if columns for at in places[name]]

    def _joint(self, name: str, parent: int, bone: _Fields) -> Joint:
        """Make a bone's joint. Angles apply in the order listed, about the bone's own axes."""
        joint, dofs = Joint(name, parent), [dof.lower() for dof in bone.get("dof", [])]
        *tilt, order = bone["axis"]
        angles = np.array(tilt, float).reshape(3) * (1 if self._radians else np.pi / 180)
        for axis in order.lower():
            joint.basis = _rotation(_AXES[axis], angles[_AXES[axis]]) @ joint.basis
        if parent >= 0:
            length = float(bone["length"][0]) / self._length
            joint.tip = length * np.array(bone["direction"], float) @ joint.basis
        self._columns[name] = range(self._width, self._width + len(dofs))
        self._width += len(dofs)
        for column, dof in zip(self._columns[name], dofs, strict=True):
            if dof[0] == "r":
                joint.turns.insert(0, (_AXES[dof[1:]], column))
            elif dof[0] == "t":
                joint.shifts[_AXES[dof[1:]]] = column
        return joint


# The key is the file's content, so a skeleton that has been edited is never stale.
_read_asf = lru_cache(maxsize=32)(_Asf)


def _rotation(axis: int, angle: float) -> Floats:
    matrix, i, j = np.eye(3), (axis + 1) % 3, (axis + 2) % 3
    matrix[i, i] = matrix[j, j] = np.cos(angle)
    matrix[j, i], matrix[i, j] = np.sin(angle), -np.sin(angle)
    return matrix
