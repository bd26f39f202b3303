"""The kinds of sample: how each is read, and the features that may describe it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from PIL import Image

from pyindex.arrays import Named
from pyindex.descriptors.feature import Menu
from pyindex.descriptors.pictures import picture_menu
from pyindex.errors import InputError
from pyindex.inputs.images import IMAGES, thumbnail
from pyindex.inputs.reader import Reader
from pyindex.learning.settings import Settings


@dataclass(frozen=True)
class Kind:
    reader: Reader
    menu: Callable[[str, Sequence[Named], Settings], Menu]
    """The features on offer, given the ones asked for and some of the gallery's inputs."""
    batch: int
    """How many samples are read or described at a time."""
    quick_refit: int
    """Up to this many samples, a refit takes only seconds."""
    thumbnail: Callable[[Named], Image.Image] | None = None


KINDS = {
    "image": Kind(
        IMAGES,
        lambda features, inputs, given: picture_menu(features, inputs, given.mirror, given.colour),
        batch=128,
        quick_refit=1500,
        thumbnail=thumbnail,
    ),
}


def kind_named(name: str) -> Kind:
    if name not in KINDS:
        raise InputError(f"kind {name!r}: expected one of {', '.join(KINDS)}.")
    return KINDS[name]
