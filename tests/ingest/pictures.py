"""Numbered pictures that are clearly distinct, and the files that can be made of each."""

import io
from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image, PngImagePlugin
from scipy.ndimage import gaussian_filter

RENDITIONS = ("original", "converted", "resized")
"""Their sizes in bytes differ by far more than those of the frames of a burst."""


class File(NamedTuple):
    picture: int
    rendition: str = "original"
    turns: int = 0
    tag: int = 0

    def write(self, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_encoded(self))
        return path


@cache
def _image(picture, turns):
    pattern = gaussian_filter(np.random.default_rng(picture).normal(size=(96, 96)), 6)
    pixels = (128 + 40 * (pattern - pattern.mean()) / pattern.std()).clip(0, 255)
    return Image.fromarray(np.rot90(pixels, turns).astype(np.uint8))


@cache
def _encoded(file):
    image, stream = _image(file.picture, file.turns), io.BytesIO()
    if file.rendition == "converted":
        image.save(stream, "JPEG", quality=90, comment=str(file.tag))
        return stream.getvalue()
    if file.rendition == "resized":
        image = image.resize((144, 144), Image.Resampling.LANCZOS)
    tags = PngImagePlugin.PngInfo()
    tags.add_text("Comment", str(file.tag))
    image.save(stream, "PNG", pnginfo=tags)
    return stream.getvalue()


def _coarse(image):
    return np.asarray(image.convert("L").resize((8, 8), Image.Resampling.BOX), float)


@cache
def _references(count):
    return np.array([[_coarse(_image(n, turns)) for turns in range(4)] for n in range(count)])


def stored_pictures(index, count):
    """Return an index's samples by their pictures' numbers, which are under `count`."""
    found = {}
    for sample in index.samples() + index.unlabelled():
        differences = _references(count) - _coarse(index.get(sample.key).thumbnail)
        distances = np.abs(differences).mean(axis=(2, 3)).min(axis=1)
        picture = int(distances.argmin())
        assert distances[picture] < 5, f"{sample.key} shows none of the pictures"
        assert picture not in found, f"{sample.key} and {found[picture].key} are one picture"
        found[picture] = sample
    return found
