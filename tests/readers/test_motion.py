import re
import shutil
import sys
import warnings

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import pyindex
from pyindex import InputError, MissingExtraError, Sample, motion
from pyindex.kernels import _motion

SEEDS = range(5)
TO_Z_UP = Rotation.from_euler("x", 90, degrees=True)
STILL = Rotation.identity()
# Each joint's parent and offset, in centimetres, with Y up and the left side at +X.
BODY = {
    "Hips": (None, (0, 0, 0)),
    "LeftHip": ("Hips", (10, -5, 0)),
    "LeftKnee": ("LeftHip", (0, -42, 2)),
    "LeftFoot": ("LeftKnee", (0, -42, -2)),
    "RightHip": ("Hips", (-10, -5, 0)),
    "RightKnee": ("RightHip", (0, -42, 2)),
    "RightFoot": ("RightKnee", (0, -42, -2)),
    "Chest": ("Hips", (0, 45, -2)),
    "Head": ("Chest", (0, 30, 5)),
    "LeftHand": ("Chest", (40, -30, 5)),
    "RightHand": ("Chest", (-40, -30, 5)),
}


class Walk:
    """A seeded motion: each joint's local rotations, and the hips' path."""

    def __init__(self, seed, heading=0, shift=(0, 0, 0), lying=False, frames=30):
        random, time = np.random.default_rng(seed), np.linspace(0, 1, frames)[:, None]
        self.turns = {
            name: Rotation.from_rotvec(0.12 * np.sin(6 * time + random.uniform(0, 6, 3)))
            for name in BODY
        }
        self.path = np.array([0, 92, 0]) + time * [0, 0, 200 * (seed % 2)]
        if lying:
            self.turns = {n: Rotation.from_rotvec(t.as_rotvec() / 4) for n, t in self.turns.items()}
            self.turns["Hips"] = TO_Z_UP.inv() * self.turns["Hips"]
            self.path = np.tile([0.0, 10, 0], (frames, 1))
        turn = Rotation.from_euler("y", heading, degrees=True)
        self.turns["Hips"], self.path = turn * self.turns["Hips"], turn.apply(self.path) + shift

    @classmethod
    def elsewhere(cls, seed, **options):
        heading, x, z = np.random.default_rng(seed + 100).uniform(-400, 400, 3)
        return cls(seed, heading, (x, 0, z), **options)

    def positions(self):
        axes, points = {"Hips": self.turns["Hips"]}, {"Hips": self.path}
        for name, (parent, offset) in list(BODY.items())[1:]:
            points[name] = points[parent] + axes[parent].apply(offset)
            axes[name] = axes[parent] * self.turns[name]
        return np.stack(list(points.values()), axis=1)

    def expected(self):
        _, y, _, w = self.turns["Hips"].as_quat().T
        back = Rotation.from_rotvec(np.outer(-2 * np.arctan2(y, w), [0, 1, 0]))
        centred = self.positions() - (self.path * [1, 0, 1])[:, None]
        return np.hstack([back.apply(point) for point in centred.swapaxes(0, 1)])

    def local(self, name, world, rest):
        return (world if name == "Hips" else rest) * self.turns[name] * rest.inv()

    def bvh(self, file, world=STILL, rest=None, order="ZXY", holder=None):
        rest, columns = world if rest is None else rest, []
        shifts, turns = "Xposition Yposition Zposition", " ".join(f"{a}rotation" for a in order)

        def joint(name):
            free = name == "Hips" and holder != "travels"
            columns.extend([world.apply(self.path)] * free)
            columns.append(self.local(name, world, rest).as_euler(order, degrees=True))
            channels = f"6 {shifts} {turns}" if free else f"3 {turns}"
            children = "".join(f"JOINT {joint(n)}" for n in BODY if BODY[n][0] == name)
            offset = words(rest.apply(BODY[name][1]))
            return f"{name}\n{{\nOFFSET {offset}\nCHANNELS {channels}\n{children}}}\n"

        text = joint("Hips")
        if holder:
            text = f"Reference\n{{\nOFFSET 0 0 0\nCHANNELS 6 {shifts} {turns}\nJOINT {text}}}\n"
            columns[:0] = world.apply(self.path) * (holder == "travels"), 0 * self.path
        rows = "\n".join(map(words, np.hstack(columns)))
        file.write_text(
            f"HIERARCHY\nROOT {text}MOTION\nFrames: {len(self.path)}\nFrame Time: 0.03\n{rows}\n"
        )
        return file

    def amc(self, file, world=STILL, unit="deg", shuffle=False):
        """A bone ends at its joint, so it turns as that joint's parent does."""
        random, degrees = np.random.default_rng(0), unit == "deg"
        bones, tree = "", ""
        root = self.local("Hips", world, world).as_euler("xyz", degrees)
        tracks = {"root": np.hstack([world.apply(self.path), root])}
        for name, (parent, offset) in list(BODY.items())[1:]:
            tilt, length = Rotation.random(random_state=random), np.linalg.norm(offset)
            bones += (
                f"begin\nname {name}\ndirection {words(world.apply(offset) / length, ', ')}\n"
                f"length {length}\naxis {words(tilt.as_euler('xyz', degrees))} XYZ\n"
            )
            if parent != "Hips":
                turn = tilt.inv() * self.local(parent, world, world) * tilt
                tracks[name] = turn.as_euler("xyz", degrees)
                bones += "dof rx ry rz\n"
            bones, tree = f"{bones}end\n", f"{tree}{parent.replace('Hips', 'root')} {name}\n"
        file.with_suffix(".asf").write_text(
            f":units\nangle {unit}\n:root\norder TX TY TZ RX RY RZ\naxis XYZ\norientation 0 0 0\n"
            f":bonedata\n{bones}:hierarchy\nbegin\n{tree}end\n"
        )
        lines = ["# A comment", ":FULLY-SPECIFIED"]
        for frame in range(len(self.path)):
            names = random.permutation(list(tracks)) if shuffle else tracks
            lines += [str(frame + 1), *(f"{name} {words(tracks[name][frame])}" for name in names)]
        file.write_text("\n".join(lines))
        return file

    def c3d(self, file, world=TO_Z_UP, unit="mm", names=tuple(BODY), hidden=slice(0), angles=()):
        c3d = pytest.importorskip("c3d")
        points = np.zeros((len(self.path), len(BODY), 5), np.float32)
        scale = {"m": 0.01, "cm": 1}.get(unit, 10)
        points[..., :3] = self.positions() @ world.as_matrix().T * scale
        points[hidden, 8] = [0, 0, 0, -1, -1]
        with warnings.catch_warnings(action="ignore"), file.open("wb") as handle:
            writer = c3d.Writer(point_rate=30)
            writer.set_point_labels(list(names))
            writer.add_frames([(frame, np.zeros((0, 0))) for frame in points])
            writer._point_units = unit
            for name in angles:
                writer.point_group.add_str("ANGLES", "", name, len(name), 1)
            writer.write(handle)
        return file


def words(values, separator=" "):
    return separator.join(f"{value:.9g}" for value in values)


def edit(file, pattern, replacement, count=0):
    file.write_text(re.sub(pattern, replacement, file.read_text(), count=count))
    return file


def assert_reads(file, expected, atol=1e-3, **options):
    np.testing.assert_allclose(motion.read(file, **options).frames, expected, atol=atol)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("lying", [False, True])
@pytest.mark.parametrize("world", [STILL, TO_Z_UP], ids=["y up", "z up"])
def test_heading_place_up_axis_and_format_do_not_matter(seed, lying, world, tmp_path):
    walk, expected = Walk.elsewhere(seed, lying=lying), Walk(seed, lying=lying).expected()
    order = ["ZXY", "XYZ", "YXZ", "ZYX", "XZY"][seed]
    with warnings.catch_warnings(action="ignore"):  # SciPy warns of gimbal lock.
        files = (
            walk.bvh(tmp_path / "a.bvh", world, order=order),
            walk.amc(tmp_path / "a.amc", world),
        )
    for file in files:
        assert_reads(file, expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_y_up_skeleton_may_stand_in_a_z_up_world(seed, tmp_path):
    file = Walk.elsewhere(seed).bvh(tmp_path / "a.bvh", TO_Z_UP, rest=STILL)
    assert_reads(file, Walk(seed).expected())


def test_the_up_axis_can_be_given(tmp_path):
    file = Walk.elsewhere(1).bvh(tmp_path / "a.bvh", Rotation.from_euler("z", -90, degrees=True))
    assert_reads(file, Walk(1).expected(), up="x")


@pytest.mark.parametrize("holder", ["still", "travels"])
@pytest.mark.parametrize("world", [STILL, TO_Z_UP], ids=["y up", "z up"])
def test_the_hips_are_found_below_a_reference_joint(holder, world, tmp_path):
    for seed in (1, 3) if holder == "travels" else SEEDS:
        file = Walk.elsewhere(seed).bvh(tmp_path / "a.bvh", world, holder=holder)
        frames, channels = motion.read(file)
        np.testing.assert_allclose(frames[:, 3:], Walk(seed).expected(), atol=1e-3)
        assert channels[0] == "Reference.x"
        assert not frames[:, [0, 2]].any()


def test_hips_that_never_move_are_still_the_root(tmp_path):
    walk = Walk(0)
    walk.turns["Hips"] = Rotation.identity(30)
    assert_reads(walk.bvh(tmp_path / "a.bvh"), walk.expected())


@pytest.mark.parametrize(
    ("pattern", "replacement"),
    [
        ("Left|Right", ""),
        ("Frames: 30", "Frames:15"),
        ("Frames: 30", "Frames: 0"),
        (r"\n\{\n(OFFSET.*)\n(CHANNELS.*)\n\}", r" { \1\n\2 }"),
        ("\n", "\r"),
        (r"\Z", "\n\x1a\0"),
    ],
)
def test_bvh_as_exporters_write_it(pattern, replacement, tmp_path):
    file = edit(Walk(1).bvh(tmp_path / "a.bvh"), pattern, replacement)
    assert_reads(file, Walk(1).expected())
    assert len(set(motion.read(file).channels)) == 3 * len(BODY)


@pytest.mark.parametrize(
    ("suffix", "pattern", "replacement", "cause"),
    [
        ("bvh", "Frames: 30", "Frames: 31", "30 frames where 31"),
        ("bvh", r" \S+\n\Z", "", "frame 30"),
        ("bvh", r"\S+\n\Z", "nan", "frame 30"),
        ("bvh", r"\S+\n\Z", "-1.#IND", "frame 30"),
        ("bvh", r"(0.03\n.*) (\S+)\n", r"\1\n\2 ", "frame 1 "),
        ("bvh", "Xrotation", "Xrot", "xrot"),
        ("bvh", "OFFSET.*", "", "Hips has no OFFSET"),
        ("amc", r"\nHead.*", "", "Head does not have 3 numbers in frame 1"),
        ("amc", r" \S+\Z", "", "RightHand does not have 3 numbers in frame 30"),
        ("amc", r"Head \S+", "Head 1,5", "bad number in frame 1"),
        ("amc", r"\n2\n", "\n", "repeated"),
        ("amc", r"\n1\n", "\n", "no number"),
        ("amc", r"(?s).*", "", "no frames"),
    ],
)
def test_a_damaged_file_is_refused(suffix, pattern, replacement, cause, tmp_path):
    file = edit(getattr(Walk(1), suffix)(tmp_path / f"a.{suffix}"), pattern, replacement, 1)
    with pytest.raises(InputError, match=f"a.{suffix}: .*{cause}"):
        motion.read(file)


def test_a_large_rig_loses_its_end_sites_and_then_its_deepest_joints(tmp_path):
    for count in (90, 200):
        joint = (
            "JOINT j{}\n{{\nOFFSET 0 1 0\nCHANNELS 1 Zrotation\nEnd Site {{ OFFSET 0 1 0 }} }}\n"
        )
        (tmp_path / "a.bvh").write_text(
            "ROOT Hips { OFFSET 0 0 0\n"
            + "".join(map(joint.format, range(count)))
            + f"}}\nMOTION\nFrames: 1\nFrame Time: 1\n{'0 ' * count}"
        )
        frames, channels = motion.read(tmp_path / "a.bvh")
        assert frames.shape == (1, 510)
        assert {f"j{n}.x" for n in range(min(count, 169))} < set(channels)


def test_amc_takes_its_unit_from_the_skeleton_and_its_bones_in_any_order(tmp_path):
    assert_reads(Walk(1).amc(tmp_path / "a.amc", unit="rad", shuffle=True), Walk(1).expected())


def test_an_edited_skeleton_is_noticed(tmp_path):
    before = motion.read(file := Walk(1).amc(tmp_path / "a.amc")).frames
    edit(tmp_path / "a.asf", ":units", ":units\nlength 2")
    assert_reads(file, before / 2)


def test_numbers_are_scanned_as_python_reads_them():
    random = np.random.default_rng(0)
    values = random.normal(size=500) * 10.0 ** random.integers(-30, 30, 500)
    text = [format(value, form) for value in values for form in ("", "+.6f", ".25E", ".40f")]
    text += [".5", "-.5", "5.", "1e-014", "0e999"]
    numbers, _ = _motion.scan(" ".join(text).encode(), False)
    np.testing.assert_allclose(numbers, list(map(float, text)), rtol=1e-15)
    assert not len(_motion.scan(b"- . e5 1e 1e+ 1.2.3 1-2 0x1 inf 1e999 --1", False)[0])


def test_real_motions_are_upright_wherever_they_take_place(data, tmp_path):
    random = np.random.default_rng(0)
    for file in sorted((data / "hdm05").rglob("*.amc"))[::7]:
        assert_reads(file, motion.read(file, up="y").frames, atol=0)
    for file in sorted((data / "cmu/raw").glob("*.bvh")):
        head, rows = re.split(r"(?<=\d)\s*\n(?=[-\d])", file.read_text(), maxsplit=1)
        values = np.loadtxt(rows.splitlines())
        values[:, [0, 2]] += random.uniform(-50, 50, 2)
        np.savetxt(shutil.copy(file, tmp_path / "a.bvh"), values, header=head, comments="")
        assert_reads(tmp_path / "a.bvh", motion.read(file, up="y").frames)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("names", [list(BODY), list("abcdefghijk")], ids=["sides", "no sides"])
def test_c3d_does_not_depend_on_heading_place_up_axis_or_unit(seed, names, tmp_path):
    frames, channels = motion.read(Walk(seed).c3d(tmp_path / "a.c3d", names=names))
    assert channels[::3] == tuple(f"{name}.x" for name in sorted(names))
    heights = Walk(seed).positions()[:, np.argsort(names), 1] / 100
    np.testing.assert_allclose(frames[:, 1::3], heights, atol=1e-5)
    for world, unit in ((STILL, "m"), (TO_Z_UP, "cm"), (STILL, "  ")):
        assert_reads(Walk.elsewhere(seed).c3d(tmp_path / "b.c3d", world, unit, names), frames, 1e-4)


def test_c3d_faces_as_a_skeleton_does(tmp_path):
    frames, channels = motion.read(Walk.elsewhere(0).c3d(tmp_path / "a.c3d"))
    assert frames[:, channels.index("LeftHip.x")].min() > 0.05


def test_c3d_fills_short_gaps_and_refuses_long_ones(tmp_path):
    whole = motion.read(Walk(1).c3d(tmp_path / "a.c3d")).frames
    assert_reads(Walk(1).c3d(tmp_path / "a.c3d", hidden=slice(10, 13)), whole, atol=0.02)
    file = Walk(1).c3d(tmp_path / "a.c3d", hidden=slice(10, 25))
    with pytest.raises(InputError, match=r"Head \(frames 10 to 24\)"):
        motion.read(file)
    assert motion.read(file, markers=list(BODY)[:8]).frames.shape == (30, 24)


def test_c3d_leaves_out_computed_and_unlabelled_points(tmp_path):
    names = [*list(BODY)[:9], "*9", "KneeAngles"]
    file = Walk(1).c3d(tmp_path / "a.c3d", names=names, angles=["KneeAngles"])
    assert len(motion.read(file).channels) == 27


def test_c3d_with_no_clear_up_axis_is_refused(tmp_path):
    floating = Walk(0, shift=(0, 500, 0))
    file = floating.c3d(tmp_path / "a.c3d", Rotation.from_euler("x", 44, degrees=True))
    with pytest.raises(InputError, match="could point up"):
        motion.read(file)
    assert motion.read(file, up="z").frames.shape == (30, 33)


def test_a_bad_c3d_is_refused(tmp_path, monkeypatch):
    file = Walk(1).c3d(tmp_path / "a.c3d", unit="px")
    with pytest.raises(InputError, match="UNITS is 'px'"):
        motion.read(file)
    whole = Walk(1).c3d(file).read_bytes()
    for content in (b"", b"text" * 500, whole[:600], whole[:-1000]):
        file.write_bytes(content)
        with pytest.raises(InputError, match="cut short, or is not C3D"):
            motion.read(file)
    monkeypatch.setitem(sys.modules, "c3d", None)
    with pytest.raises(MissingExtraError, match=r"\[c3d\]"):
        motion.read(file)


def test_a_rig_prefix_does_not_make_another_skeleton(tmp_path, path):
    def rigged(seed, prefix):
        return edit(Walk(seed).bvh(tmp_path / f"{seed}.bvh"), "(ROOT|JOINT) ", rf"\1 {prefix}")

    gallery = [Sample(rigged(0, "mixamorig:"), "a"), Sample(rigged(1, "mixamorig7:"), "b")]
    with pyindex.build(gallery, path, kind="sequence") as index:
        assert index.identify(rigged(1, "")).matches[0].identity == "b"
        with pytest.raises(InputError, match="channel 25"):
            index.identify(edit(rigged(1, "rig:"), "Head", "Tail"))


def test_an_index_takes_c3d_files(tmp_path, path):
    gallery = [Sample(Walk(seed).c3d(tmp_path / f"{seed}.c3d"), f"s{seed}") for seed in SEEDS]
    with pyindex.build(gallery, path, kind="sequence") as index:
        probe = Walk.elsewhere(3).c3d(tmp_path / "probe.c3d", STILL, "m")
        assert index.identify(probe).matches[0].identity == "s3"
