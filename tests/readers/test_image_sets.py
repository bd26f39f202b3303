import sys

import av
import numpy as np
import pytest
from PIL import Image
from pyriemann.geometry.base import logm

import pyindex
from benchmarks.numpy_descriptor import packed
from pyindex import Cropped, InputError, Sample
from pyindex.descriptors.feature import Batch
from pyindex.descriptors.image_sets import FrameCovariance
from pyindex.readers import videos
from pyindex.readers.image_sets import FRAMES_KEPT, prepare_set
from tests.subjects import best, run_python, shot


def write_video(path, frames, rotation=0, codec="mpeg4"):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=25, bit_rate=10**6)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape
        stream.set_display_rotation(rotation)
        for frame in frames:
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "gray"))
            )
        container.mux(stream.encode())
    return path


def test_videos_are_indexed_and_match_lists_of_images(tmp_path, path):
    for s, n in np.ndindex(4, 2):
        write_video(tmp_path / f"videos/s{s}/{n}.MP4", [shot(s, 10 * n + f) for f in range(10)])
    with pyindex.build(tmp_path / "videos", path, kind="image-set") as index:
        assert index.counts() == {f"s{s}": 2 for s in range(4)}
        assert best(index, [shot(2, f) for f in range(50, 55)]) == "s2"


def test_a_long_video_is_sampled_from_end_to_end(tmp_path):
    frames = [np.full((16, 16), level // 2, np.uint8) for level in range(500)]
    levels = prepare_set(write_video(tmp_path / "long.mkv", frames))["luma"].mean(axis=(1, 2))
    np.testing.assert_allclose(levels, np.linspace(0, 249, FRAMES_KEPT), atol=6)


@pytest.mark.parametrize(("length", "step"), [(5, 1), (95, 1), (96, 2), (190, 2), (191, 4)])
def test_a_video_gives_the_frames_that_released_indexes_stored(length, step, tmp_path):
    video = write_video(tmp_path / "a.mp4", [shot(0, n) for n in range(length)])
    with av.open(str(video)) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    box = (2, 4, 20, 30)
    np.testing.assert_equal(
        prepare_set(Cropped(video, box)), prepare_set(Cropped(frames[::step], box))
    )


@pytest.mark.parametrize("box", [(0, 0, 9999, 9999), (3, 5, 1601, 1000), (7, 7, 90, 60)])
def test_a_large_frame_is_shrunk_exactly_as_an_image_is(box):
    frame = np.random.default_rng(0).integers(0, 256, (2051, 1603, 3), np.uint8)
    np.testing.assert_equal(
        prepare_set(Cropped(frame, box)), prepare_set(Cropped(Image.fromarray(frame), box))
    )


def test_a_recording_that_starts_between_key_frames_gives_what_can_be_decoded(tmp_path):
    whole = write_video(tmp_path / "a.mts", [shot(0, n) for n in range(150)], codec="mpeg2video")
    cut = tmp_path / "cut.mts"
    cut.write_bytes(whole.read_bytes()[188 * 30 :])
    with av.open(str(cut)) as container:
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    np.testing.assert_equal(prepare_set(cut), prepare_set(frames[::2]))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the peak from /proc")
def test_a_4k_clip_is_read_in_300_megabytes(tmp_path):
    frame = np.kron(shot(0, 0)[:18], np.ones((120, 120), np.uint8))
    code = """
        from pyindex.readers.image_sets import prepare_set
        prepare_set(pyindex.Cropped(sys.argv[1], (100, 100, 3800, 2100)))
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """
    assert int(run_python(code, write_video(tmp_path / "4k.mp4", [frame] * 16))) < 300_000


def test_a_phones_rotation_is_applied(tmp_path):
    upright = shot(0, 0)[:16]
    video = write_video(tmp_path / "phone.mov", [np.rot90(upright)] * 3, rotation=-90)
    assert np.abs(prepare_set(video)["luma"][0] - upright.astype(int)).mean() < 4


def test_the_covariance_of_frames_is_the_papers(path):
    frames = np.array([shot(0, n)[:20, :20] for n in range(9)])
    expected = logm(np.cov(frames.reshape(9, -1).T / 255, bias=True) + 1e-3 * np.eye(400))
    np.testing.assert_allclose(
        Batch([prepare_set(frames)])[FrameCovariance()][0, 0], packed(expected), atol=1e-4
    )
    sets = [Sample([shot(s, 9 * n + f) for f in range(9)], f"s{s}") for s, n in np.ndindex(3, 2)]
    with pyindex.build(sets, path, kind="image-set", features="frames", dimension=8) as index:
        assert best(index, [shot(1, f) for f in range(50, 59)]) == "s1"


def test_bad_videos_are_refused(tmp_path, monkeypatch):
    video = write_video(tmp_path / "a.mp4", [shot(0, n) for n in range(9)])
    (tmp_path / "cut.mp4").write_bytes(video.read_bytes()[:500])
    (tmp_path / "playlist.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    for name in ("cut.mp4", "playlist.mp4"):
        with pytest.raises(InputError, match="damaged"):
            prepare_set(tmp_path / name)
    monkeypatch.setattr(videos, "MAX_FRAMES", 5)
    with pytest.raises(InputError, match="over 5 frames"):
        prepare_set(video)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(pyindex.MissingExtraError, match=r"\[video\]"):
        prepare_set(video)
