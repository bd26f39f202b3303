import io
import sys
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from skimage.data import astronaut, chelsea, coffee, rocket

import pyindex
from pyindex import Cropped, InputError, Sample
from pyindex.readers import decoding
from pyindex.readers.images import IMAGES, prepare_image, thumbnail
from tests.subjects import best

PHOTOS = {"astronaut": astronaut(), "cat": chelsea(), "coffee": coffee(), "rocket": rocket()}
CAT = PHOTOS["cat"]


def saved(pixels, format, mode=None, **options):
    image, file = Image.fromarray(pixels), io.BytesIO()
    (image.convert(mode) if mode else image).save(file, format, **options)
    return file.getvalue()


def gap(a, b):
    """The mean difference between two items' stored pictures, out of 255."""
    first, second = (
        thumbnail(prepare_image(item)).convert("RGB").resize((32, 32)) for item in (a, b)
    )
    return np.abs(np.asarray(first, float) - np.asarray(second)).mean()


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    samples = [Sample(photo[n:, n:], name) for name, photo in PHOTOS.items() for n in (4, 9, 15)]
    with pyindex.build(samples, tmp_path_factory.mktemp("photos") / "i.db") as index:
        yield index


def test_one_picture_gets_one_answer_in_every_form(photos, tmp_path):
    (tmp_path / "cat.dat").write_bytes(saved(CAT, "PNG"))
    framed = np.pad(CAT, ((7, 30), (20, 1), (0, 0)))
    forms = [
        *(
            tmp_path / "cat.dat",
            str(tmp_path / "cat.dat"),
            saved(CAT, "TIFF"),
            Image.fromarray(CAT),
        ),
        *(CAT.astype(np.uint16) * 257, CAT / 255, CAT.astype(np.float32), CAT.astype(int)),
        np.dstack([CAT, np.full(CAT.shape[:2], 255, np.uint8)]),
        Cropped(framed, (20, 7, 20 + CAT.shape[1], 7 + CAT.shape[0])),
    ]
    assert [photos.identify(form) for form in forms] == [photos.identify(CAT)] * len(forms)
    lossy = [
        saved(CAT, *form) for form in (["JPEG"], ["JPEG", "CMYK"], ["WEBP"], ["AVIF"], ["GIF"])
    ]
    lossy.append(saved(np.kron(CAT, np.ones((9, 9, 1), np.uint8)), "JPEG"))
    for answer in photos.identify_many(lossy):
        assert answer.matches[0].identity == "cat"
        assert answer.matches[0].score == pytest.approx(
            photos.identify(CAT).matches[0].score, abs=0.05
        )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_orientation_gives_the_upright_picture(orientation):
    exif = Image.Exif()
    exif[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)
    turned = ImageOps.exif_transpose(Image.open(io.BytesIO(saved(CAT, "PNG", exif=exif))))
    exif[0x0112] = orientation
    file, box = saved(np.asarray(turned), "PNG", exif=exif), (10, 20, 200, 100)
    assert gap(file, CAT) == gap(Image.open(io.BytesIO(file)), CAT) == 0
    assert gap(Cropped(file, box), CAT[20:100, 10:200]) == 0


def test_depth_alpha_and_grey_as_colour_change_nothing():
    grey = CAT[..., 1]
    assert gap(saved(grey.astype(np.uint16) * 257, "PNG"), grey) == 0
    assert gap(saved(grey.astype(np.uint16) * 16, "TIFF"), grey) < 1
    np.testing.assert_equal(prepare_image(np.dstack([grey] * 3)), prepare_image(grey))
    hidden = np.dstack([CAT, np.zeros_like(grey)])
    assert gap(saved(hidden, "PNG"), np.ones((9, 9))) == 0


def test_grey_and_colour_mix_in_a_gallery_and_among_probes(photos, path):
    greys = {name: Image.fromarray(photo).convert("L") for name, photo in PHOTOS.items()}
    assert [best(photos, grey) for grey in greys.values()] == list(PHOTOS)
    mixed = [Sample(greys[name] if i % 2 else PHOTOS[name], name) for i, name in enumerate(PHOTOS)]
    with pyindex.build(mixed, path) as index:
        assert index.info().model.settings["colour"]
        for pictures in (greys, PHOTOS):
            assert [best(index, picture) for picture in pictures.values()] == list(PHOTOS)


def test_real_files_of_every_format_are_read_or_refused_by_name(data):
    refused = set()
    for file in (data / "formats").glob("*/*"):
        try:
            if decoding.is_image(file):
                assert max(IMAGES.prepare(file, "", None)["luma"].shape) <= 128
        except InputError as error:
            refused.add(str(error).partition(": ")[0].rpartition("/")[2])
    assert [name for name in refused if not name.startswith("x")] == []  # PngSuite's broken files.
    folder = data / "formats"
    for pattern, upright in (("hopper*", "hopper.png"), ("Landscape_*", "Landscape_1.jpg")):
        (reference,) = folder.glob(f"*/{upright}")
        for file in folder.glob(f"*/{pattern}"):
            assert gap(file, reference) < (25 if "16bit" in file.name else 6), file
    assert prepare_image(folder / "heic/arrow.heic")["luma"].shape == (1, 128, 96)


def test_heic_without_its_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    decoding._register_heif.cache_clear()
    with pytest.raises(pyindex.MissingExtraError, match=r'pip install ".\[heic\]"'):
        prepare_image(b"\0\0\0\x18ftypheic" + bytes(100))


def test_a_phones_largest_photo_is_read_without_a_warning():
    Image.new("L", (16320, 12240), 90).save(file := io.BytesIO(), "JPEG")
    np.testing.assert_array_equal(prepare_image(file.getvalue())["luma"], np.full((1, 96, 128), 90))


@pytest.mark.parametrize("side", [13_100, 60_000])
def test_a_huge_image_is_refused_from_its_header(side):
    png = bytearray(saved(CAT, "PNG"))
    png[16:24] = side.to_bytes(4) * 2
    png[29:33] = zlib.crc32(png[12:29]).to_bytes(4)
    with pytest.raises(InputError, match="million pixels"):
        prepare_image(bytes(png))


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        (saved(CAT, "JPEG")[:3000], "cut short"),
        (saved(CAT, "EPS"), "not an image"),
        (CAT - 128.0, "run from -128"),
        (CAT.transpose(2, 0, 1), r"not \(3, 300, 451\)"),
        (np.zeros((0, 5)), "no pixels"),
        (Cropped(CAT, (500, 0, 600, 9)), "holds none"),
        (Cropped(CAT, (1, 2)), "crop box"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_is_refused_with_its_cause(item, cause):
    with pytest.raises(InputError, match=cause):
        prepare_image(item)
