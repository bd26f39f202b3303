"""Videos are read as phones, camcorders and browsers save them."""

from fractions import Fraction

import av
import numpy as np
import pytest

from pyindex import InputError
from pyindex.readers.image_sets import is_set, prepare_set
from tests.readers.test_images import CAT

PICTURE = CAT[:288:6, :384:6, 1]
CLIPS = {
    "a.mp4": {"options": {"movflags": "faststart"}},
    "fragments.mp4": {"options": {"movflags": "frag_keyframe+empty_moov"}},
    "a.mkv": {"codec": "libx264"},
    "a.webm": {"codec": "libvpx"},
    "live.webm": {"codec": "libvpx", "options": {"live": "1"}},
    "a.avi": {},
    "a.m2ts": {"codec": "libx264"},
    "a.ts": {"codec": "mpeg2video"},
    "a.mpg": {"codec": "mpeg2video"},
    "a.wmv": {"codec": "wmv2"},
    "a.mxf": {"codec": "mpeg2video"},
    "a.flv": {"codec": "flv"},
    "a.ogv": {"codec": "libvpx"},
}


def write(path, frames, codec="mpeg4", options=None, turn=None, aspect=None, rate=25, step=1):
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream(codec, rate=rate, bit_rate=10**6)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape
        if turn:
            stream.set_display_rotation(*turn)
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "gray")
            frame.pts = number * step
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def gap(video):
    return np.abs(prepare_set(video)["luma"][0] - PICTURE.astype(int)).mean()


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_every_turn_and_mirror_gives_the_upright_picture(turns, mirrored, tmp_path):
    stored = np.rot90(PICTURE[:, ::-1] if mirrored else PICTURE, -turns)
    assert gap(write(tmp_path / "a.mp4", [stored] * 2, turn=(90 * turns, mirrored))) < 4


@pytest.mark.parametrize("turns", [0, 1])
def test_wide_pixels_are_made_square(turns, tmp_path):
    stored = np.rot90(PICTURE, -turns)
    narrow = stored[:, ::2] // 2 + stored[:, 1::2] // 2
    assert gap(write(tmp_path / "a.mp4", [narrow], turn=(90 * turns,), aspect=Fraction(2))) < 11


@pytest.mark.parametrize("name", CLIPS)
def test_a_whole_clip_is_read_and_a_cut_one_is_refused(name, tmp_path):
    frames = [np.roll(PICTURE, 7 * n, n % 2) for n in range(30)]
    video = write(tmp_path / name, frames, **CLIPS[name])
    assert is_set(video)
    assert len(prepare_set(video)["luma"]) == 30
    whole = video.read_bytes()
    for share in (0.41, 0.63, 0.9):
        video.write_bytes(whole[: int(share * len(whole)) | 1])
        with pytest.raises(InputError, match="damaged"):
            prepare_set(video)


@pytest.mark.parametrize(("name", "packet"), [("a.ts", 188), ("a.m2ts", 192), ("a.mpg", 2048)])
def test_a_cut_between_packets_shows_in_the_last_frame(name, packet, tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (9, 128, 128), np.uint8)
    video = write(tmp_path / name, frames, **CLIPS[name])
    video.write_bytes(video.read_bytes()[: video.stat().st_size // packet * 3 // 5 * packet])
    with pytest.raises(InputError, match="cut short"):
        prepare_set(video)


def test_a_browsers_recording_has_no_lengths_and_a_millisecond_clock(tmp_path):
    video = write(tmp_path / "a.webm", [PICTURE] * 60, rate=1000, step=5000, **CLIPS["live.webm"])
    head, *clusters = video.read_bytes().split(name := b"\x1f\x43\xb6\x75")
    open_ended = [b"\x01" + b"\xff" * 7 + c[9 - c[0].bit_length() :] for c in clusters]
    video.write_bytes(name.join([head, *open_ended]))
    assert len(prepare_set(video)["luma"]) == 48


def test_a_cameras_trailer_is_not_a_cut(tmp_path):
    for name in ("a.mp4", "a.avi", "a.mkv"):
        video = write(tmp_path / name, [PICTURE] * 3)
        video.write_bytes(video.read_bytes() + b"the maker's own notes")
        assert gap(video) < 4


def test_an_unknown_codec_is_named_as_the_cause(tmp_path):
    video = write(tmp_path / "a.avi", [PICTURE] * 3)
    video.write_bytes(video.read_bytes().replace(b"FMP4", b"ZZZZ"))
    with pytest.raises(InputError, match="codec cannot be decoded"):
        prepare_set(video)


def test_source_code_is_not_a_transport_stream(tmp_path):
    (tmp_path / "viewer.ts").write_text("export const frames = 48;\n")
    assert not is_set(tmp_path / "viewer.ts")
