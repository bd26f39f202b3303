import shutil

import numpy as np
import pytest
from pyriemann.geometry.base import logm
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

import pyindex
from benchmarks.numpy_descriptor import packed
from pyindex import Cropped, InputError, Sample, spd
from pyindex.readers.sequences import prepare_sequence
from tests.index.test_kinds import signals

BVH = """HIERARCHY
ROOT hips
{
  OFFSET 0 0 0
  CHANNELS 6 Xposition Yposition Zposition Yrotation Xrotation Zrotation
  JOINT arm {
    OFFSET 1 2 0
    CHANNELS 3 Zrotation Xrotation Yrotation
    End Site
    {
      OFFSET 3 0 0
    }
  }
}
MOTION
Frames: 2
Frame Time: 0.01
0 9 0 0 0 0 10 20 30
5 9 -7 130 0 0 10 20 30
"""


@pytest.mark.parametrize(
    ("length", "channels"), [(20, 93), (2, 93), (1, 5), (30, 7), (9, 9), (41, 400)]
)
def test_window_logs_agree_with_pyriemann(length, channels):
    frames = np.random.default_rng(0).normal(size=(length + 50, channels)).cumsum(axis=0)
    frames[:, 0], frames[:length] = 5, frames[0]
    windows = [frames[start : start + length] for start in range(0, 51, 5)]
    expected = logm(np.array([np.cov(w.T, bias=True) + 1e-3 * np.eye(channels) for w in windows]))
    np.testing.assert_allclose(
        spd.window_logs(frames, length, 5, 1e-3), packed(expected), atol=1e-5
    )


def test_the_median_hausdorff_distance_is_equation_26():
    a, b = (np.random.default_rng(count).normal(size=(count, 21)) for count in (8, 5))
    distances = cdist(a, b)
    expected = np.median(distances.min(axis=0)) + np.median(distances.min(axis=1))
    assert spd.median_hausdorff(a, b) == pytest.approx(expected, rel=1e-6)


def test_windows_are_ranked_by_the_median_hausdorff_distance(path):
    gallery = [Sample(signals(s, 0)[:100], f"s{s}", f"k{s}") for s in range(10)]
    with pyindex.build(gallery, path, kind="sequence", features="windows") as index:
        matches = index.identify(signals(3, 1), k=10).matches
    ridge = 1e-3 * np.mean([sample.item.var(axis=0).mean() for sample in gallery])
    probe = spd.window_logs(signals(3, 1), 20, 10, ridge)
    distances = [
        spd.median_hausdorff(probe, spd.window_logs(s.item, 20, 10, ridge)) for s in gallery
    ]
    assert [match.sample for match in matches] == [f"k{s}" for s in np.argsort(distances)]
    assert sorted((m.score for m in matches), reverse=True) == [m.score for m in matches]


def test_bvh_gives_positions_without_heading_or_ground_position(tmp_path):
    (tmp_path / "a.BVH").write_bytes(BVH.replace("\n", "\r\n").encode())
    prepared = prepare_sequence(tmp_path / "a.BVH")
    hand = np.array([1, 11, 0]) + Rotation.from_euler("ZXY", [10, 20, 30], degrees=True).apply(
        [3, 0, 0]
    )
    np.testing.assert_allclose(prepared["frames"], [[0, 9, 0, 1, 11, 0, *hand]] * 2, atol=1e-5)
    assert prepared["channels"].tolist()[2::3] == ["hips.z", "arm.z", "arm end.z"]
    for length in (60, len(BVH) - 9):
        (tmp_path / "a.BVH").write_text(BVH[:length])
        with pytest.raises(InputError, match="cut short"):
            prepare_sequence(tmp_path / "a.BVH")


def test_real_motion_files_are_read(data, tmp_path):
    raw = data / "cmu/raw"
    assert {prepare_sequence(file)["frames"].shape[1] % 3 for file in raw.glob("*.bvh")} == {0}
    walk = prepare_sequence(raw / "02_01.amc")
    joints = dict(
        zip(walk["channels"][::3], walk["frames"].reshape(-1, 31, 3).swapaxes(0, 1), strict=True)
    )
    assert (
        joints["head.x"][:, 1].min() > joints["root.x"][:, 1].max() > joints["lfoot.x"][:, 1].max()
    )
    assert np.minimum(joints["ltoes.x"][:, 1], joints["rtoes.x"][:, 1]).max() < 3  # A foot is down.
    assert np.corrcoef(joints["lfoot.x"][:, 2], joints["rfoot.x"][:, 2])[0, 1] < -0.8
    assert (
        np.abs(joints["lfoot.x"][:, 0] - joints["lfemur.x"][:, 0]).max() < 4
    )  # Knees bend forwards.

    shutil.copy(raw / "02_01.amc", tmp_path)
    with pytest.raises(InputError, match="no skeleton"):
        prepare_sequence(tmp_path / "02_01.amc")
    shutil.copy(raw / "02.asf", tmp_path)
    (tmp_path / "02_01.amc").write_bytes((raw / "02_01.amc").read_bytes()[:5000])
    with pytest.raises(InputError, match="cut short"):
        prepare_sequence(tmp_path / "02_01.amc")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("1.5,2,3\n4,5,-6e-1\n", []),
        (
            "\ufeffTrial 7\r\n\r\nTime (s);a;b;c\r\n0,0;1,5;2;3\r\n0,1;4;5;-0,6\r\n;;;\r\n",
            ["a", "b", "c"],
        ),
        (",0,1,2\n0,1.5,2,3\n1,4,5,-0.6\n", ["0", "1", "2"]),
        ("a\tb\tc\t\nmm\tmm\tmm\n1.5\t2\t3\t\n4\t5\t-.6\t\n", ["a", "b", "c"]),
    ],
)
def test_a_csv_as_people_save_it(text, names, tmp_path):
    (tmp_path / "a.csv").write_bytes(text.encode())
    prepared = prepare_sequence(tmp_path / "a.csv")
    np.testing.assert_allclose(prepared["frames"], [[1.5, 2, 3], [4, 5, -0.6]], rtol=1e-6)
    assert prepared["channels"].tolist() == names


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,2\n3,x\n", "line 3"),
        ("1,,3\n4,5,6\n", "line 1"),
        ("a,b\n1,x\n3,4\n", "line 2"),
        ("a,b\n", "no row"),
        ("a,b,c\n1,2,\n", "line 2"),
    ],
)
def test_a_bad_csv_is_refused_by_line(text, cause, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        prepare_sequence(tmp_path / "a.csv")


def test_channel_names_are_checked_and_a_time_range_is_cut(tmp_path, path):
    for name, header in (("good", "a,b,c,d,e,f"), ("swapped", "a,c,b,d,e,f")):
        np.savetxt(
            tmp_path / f"{name}.csv", signals(0, 0), delimiter=",", header=header, comments=""
        )
    gallery = [
        Sample(signals(1, 0), "unnamed"),
        Sample(Cropped(tmp_path / "good.csv", (10, 90)), "cut"),
    ]
    with pyindex.build(gallery, path, kind="sequence") as index:
        assert index.search(signals(0, 0)[10:90], 1)[0].score == pytest.approx(1)
        with pytest.raises(
            InputError, match=r"swapped\.csv: its channel 2 is 'c', and the index's is 'b'"
        ):
            index.identify(tmp_path / "swapped.csv")
        with pytest.raises(InputError, match="range"):
            index.identify(Cropped(signals(0, 0), (400, 500)))
