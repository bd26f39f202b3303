"""Pictures and folders are read as cameras, microscopes and file servers save them."""

import io
import struct
import zlib

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image

from pyindex import Cropped, InputError
from pyindex.readers.decoding import is_image, upright_image
from pyindex.readers.image_sets import IMAGE_SETS, prepare_set
from pyindex.readers.images import IMAGES
from pyindex.sources.corpus import list_corpus
from tests.readers.test_images import CAT, saved

COLOUR = CAT[::5, ::5]
GREY = COLOUR[..., 1]


def gap(item, expected):
    return np.abs(np.asarray(upright_image(item), float) - expected)


def twelve_bits(pixels):
    return np.rint(pixels * (4095 / 255)).astype(np.uint16)


def directory(entries, order="<"):
    """A TIFF directory of (tag, type, count, value), where a value is a number or bytes."""
    body = struct.pack(order + "H", len(entries))
    for tag, kind, count, value in sorted(entries):
        code = "4s" if isinstance(value, bytes) else "H2x" if kind == 3 else "I"
        body += struct.pack(order + "HHI" + code, tag, kind, count, value)
    return body + bytes(4)


def tiff(pixels, photometric, order="<", planar=False, deflate=False, extra=()):
    height, width, bands = np.atleast_3d(pixels).shape
    pixels = pixels.astype(pixels.dtype.newbyteorder(order))
    strips = [p.tobytes() for p in (pixels.transpose(2, 0, 1) if planar else [pixels])]
    strips = [zlib.compress(strip) for strip in strips] if deflate else strips
    lengths = [len(strip) for strip in strips]
    offsets = [32 + sum(lengths[:n]) for n in range(len(strips))]
    tables = struct.pack(order + "6I", *offsets, *lengths) if planar else bytes(24)
    shorts = {256: width, 257: height, 258: 8 * pixels.itemsize, 259: 8 if deflate else 1}
    shorts |= {262: photometric, 277: bands, 278: height, 284: 1 + planar}
    shorts[339] = 3 if pixels.dtype.kind == "f" else 1
    entries = [(tag, 3, 1, value) for tag, value in shorts.items()]
    entries += [(273, 4, len(strips), 8 if planar else 32), *extra]
    entries += [(279, 4, len(strips), 20 if planar else lengths[0])]
    head = (b"II" if order == "<" else b"MM") + struct.pack(order + "HI", 42, 32 + sum(lengths))
    return head + tables + b"".join(strips) + directory(entries, order)


def test_bins_and_system_folders_are_listed_and_odd_names_are_identities(tmp_path):
    system = ["#recycle", "#snapshot", "@Recycle", "$RECYCLE.BIN", "$Recycle.Bin", "~snapshot"]
    system += ["@Recently-Snapshot", "System Volume Information", "lost+found", "ada/@eaDir"]
    people = ["#7", "@ada", "$ally", "ada", "trash", "@trashpanda", "recycled", "@snapshot_sam"]
    for name in system + people:
        (tmp_path / name).mkdir(parents=True, exist_ok=True)
        (tmp_path / name / "1.png").touch()
    corpus = list_corpus(tmp_path, IMAGES, None)
    assert sorted(sample.identity for sample in corpus.samples) == sorted(people)
    assert set(corpus.ignored) == {str(tmp_path / name) for name in system}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.dng", saved(COLOUR, "TIFF")),
        ("a.CR3", b"\0\0\0\x18ftypcrx " + bytes(99)),
        ("dng", tiff(COLOUR, 2, extra=[(50706, 1, 4, b"\1\4\0\0")])),
        ("nef", tiff(COLOUR, 2, extra=[(254, 4, 1, 1), (330, 4, 1, 8)])),
        ("cr2", (plain := tiff(COLOUR, 2))[:8] + b"CR\2\0" + plain[12:]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_raw_file_is_not_read_by_its_preview(name, content, tmp_path):
    (file := tmp_path / name).write_bytes(content)
    for reader in (IMAGES, IMAGE_SETS):
        assert not reader.claims(file)
        with pytest.raises(InputError, match="raw file"):
            reader.convert(file)


@pytest.mark.parametrize(
    "text",
    ["BMI,age\n22.5,31\n" * 9, "BM", "P1 was late.", "P1 170 65\nP2 180 80\n", "GIF89a " * 9],
)
def test_text_that_starts_as_an_image_does_is_no_image(text, tmp_path):
    (tmp_path / "notes").write_text(text)
    assert not is_image(tmp_path / "notes")


def test_an_image_without_a_suffix_is_one_even_as_text_or_damaged(tmp_path):
    for content in (b"P2 2 1 255\n0 9\n", saved(GREY, "BMP"), saved(GREY, "PNG")[:99]):
        (tmp_path / "a").write_bytes(content)
        assert is_image(tmp_path / "a")


@pytest.mark.parametrize("hot", [4096, 65535, 10**6, -5000])
@pytest.mark.parametrize("clean", [twelve_bits(GREY), twelve_bits(COLOUR), GREY, GREY / 255])
def test_hot_pixels_change_only_themselves(clean, hot):
    pixels = clean.astype(np.result_type(clean, np.int32))
    pixels[0, :5] = hot
    assert gap(pixels, np.asarray(upright_image(clean)))[1:].max() == 0


def test_a_small_bright_subject_is_not_taken_for_hot_pixels():
    pixels = np.full((200, 200), 2570, np.uint16)
    pixels[:8, :8] = 25700
    assert gap(Cropped(pixels, (0, 0, 8, 8)), 100).max() == 0


@pytest.mark.parametrize("scale", [twelve_bits, lambda pixels: pixels.astype(np.uint16) * 257])
def test_deep_colour_keeps_every_level(scale):
    deep = scale(COLOUR)
    deep[0, 0] = 65535
    files = [cv2.imencode(s, deep[..., ::-1])[1].tobytes() for s in (".png", ".tif", ".ppm")]
    for order in "<>":
        files += [tiff(deep, 2, order, **{how: True}) for how in ("planar", "deflate")]
        files.append(tiff(deep, 2, order))
    opaque = np.dstack([deep[..., ::-1], scale(np.full_like(GREY, 255))])
    files.append(cv2.imencode(".png", opaque)[1].tobytes())
    for file in files:
        assert gap(file, COLOUR)[1:].max() == 0
        assert gap(Image.open(io.BytesIO(file)), COLOUR)[1:].max() == 0
    assert gap(tiff(deep, 2, extra=[(274, 3, 1, 8)]), np.rot90(COLOUR))[:-1].max() == 0


@pytest.mark.parametrize("order", "<>")
def test_white_is_zero_is_not_read_as_a_negative(order):
    negative = 255 - GREY
    forms = [negative, negative.astype(np.uint16) * 257, (negative / 255).astype(np.float32)]
    for pixels in (*forms, twelve_bits(negative), 65535 - twelve_bits(GREY)):
        assert gap(tiff(pixels, 0, order), GREY).max() == 0
    assert gap(tiff(forms[1], 0, order, deflate=True), GREY).max() == 0


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "entries",
    [
        *([(274, 3, 1, 6), (282, 2, 3, text), (296, 3, 1, 2)] for text in (b"72", b"7")),
        [(274, 3, 1, 6), (271, 11, 1, b"\0\0\xc0?")],
        [(274, 3, 1, 6), (271, 2, 99, 10**6)],
        [(274, 3, 1, 6), (34665, 2, 2, b"x")],
        [(274, 2, 2, b"6")],
        [(274, 4, 1, 6)],
    ],
)
def test_a_mistyped_exif_tag_does_not_hide_the_orientation(format, entries):
    exif = b"Exif\0\0II*\0\x08\0\0\0" + directory(entries)
    assert gap(saved(np.rot90(COLOUR), format, exif=exif, quality=95), COLOUR).mean() < 5


def test_junk_metadata_is_passed_over_and_a_junk_layout_is_our_error():
    assert gap(saved(GREY, "PNG", exif=b"Exif\0\0junkjunk"), GREY).max() == 0
    junk = [(282, 2, 3, b"72"), (296, 3, 1, 3), (700, 2, 2, b"x"), (34665, 2, 2, b"x")]
    assert gap(tiff(GREY, 1, extra=junk), GREY).max() == 0
    with pytest.raises(InputError):
        # The offset of the pixels is given as text.
        upright_image(tiff(GREY, 1).replace(b"\x11\1\4\0", b"\x11\1\2\0"))


def test_a_heic_is_not_read_from_its_thumbnail():
    heic = pillow_heif.from_pillow(Image.fromarray(CAT[:256, :256]))
    heic.info["thumbnails"] = [64]
    heic.save(file := io.BytesIO())
    assert upright_image(file.getvalue(), 64).size == (256, 256)


@pytest.mark.parametrize("suffix", ["tiff", "gif", "webp", "apng"])
def test_every_page_or_frame_of_a_file_is_in_its_set(suffix, tmp_path):
    frames = [Image.fromarray(np.roll(GREY, n, 1)) for n in range(60)]
    file = tmp_path / f"a.{suffix}"
    frames[0].save(file, save_all=True, append_images=frames[1:], lossless=True)
    expected, box = prepare_set(frames), (3, 4, 50, 40)
    with Image.open(file) as image:
        for item in (file, file.read_bytes(), image, tmp_path, [file]):
            np.testing.assert_equal(prepare_set(item)["luma"], expected["luma"])
        assert image.tell() == 0
    np.testing.assert_equal(
        prepare_set(Cropped(file, box))["luma"], prepare_set(Cropped(frames, box))["luma"]
    )
    with pytest.raises(InputError, match="cut short"):
        prepare_set(file.read_bytes()[: file.stat().st_size * 61 // 100])


@pytest.mark.parametrize("picture", [GREY, COLOUR])
def test_a_stack_of_twelve_bit_pages_is_a_set(picture, tmp_path):
    frames = [np.roll(picture, 9 * n, 1) for n in range(3)]
    pages = [np.atleast_3d(twelve_bits(frame))[..., ::-1] for frame in frames]
    cv2.imwritemulti(str(tmp_path / "a.tif"), pages)
    np.testing.assert_equal(prepare_set(tmp_path / "a.tif"), prepare_set(frames))


def test_a_tiffs_previews_are_not_pictures():
    preview, full = Image.fromarray(GREY[::4, ::4]), Image.fromarray(GREY)
    full.encoderinfo = {"tiffinfo": {254: 0}}
    preview.save(
        file := io.BytesIO(), "TIFF", save_all=True, append_images=[full], tiffinfo={254: 1}
    )
    assert gap(file.getvalue(), GREY).max() == 0
    np.testing.assert_equal(prepare_set(file.getvalue()), prepare_set([GREY]))
