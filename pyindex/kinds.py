"""The kinds of sample: how each is read, and the features that may describe it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from PIL import Image

from pyindex.arrays import Named
from pyindex.descriptors.feature import Menu
from pyindex.descriptors.image_sets import set_menu
from pyindex.descriptors.matrices import matrix_menu
from pyindex.descriptors.networks import network_menu
from pyindex.descriptors.pictures import picture_menu
from pyindex.descriptors.sequences import sequence_menu
from pyindex.descriptors.vectors import vector_menu
from pyindex.errors import InputError
from pyindex.inputs.image_sets import IMAGE_SETS
from pyindex.inputs.images import IMAGES, thumbnail
from pyindex.inputs.numeric import MATRICES, VECTORS
from pyindex.inputs.reader import Reader
from pyindex.inputs.sequences import SEQUENCES
from pyindex.learning.settings import Settings


@dataclass(frozen=True)
class Kind:
    reader: Reader
    menu: Callable[[str, Sequence[Named], Settings], Menu]
    """The features on offer, given the ones asked for and some of the gallery's inputs."""
    batch: int
    """How many samples are read or described at a time."""
    choosing: int
    """How many samples the settings are chosen on."""
    quick_refit: int
    """Up to this many samples, a refit takes only seconds."""
    thumbnail: Callable[[Named], Image.Image] | None = None


KINDS = {
    "image": Kind(
        IMAGES, lambda f, x, s: picture_menu(f, x, s.mirror, s.colour), 128, 800, 1500, thumbnail
    ),
    "image-set": Kind(
        IMAGE_SETS, lambda f, x, s: set_menu(f, x, s.mirror, s.colour), 4, 300, 120, thumbnail
    ),
    "sequence": Kind(SEQUENCES, lambda f, x, _: sequence_menu(f, x), 32, 800, 1000),
    "spd": Kind(MATRICES, lambda f, x, _: matrix_menu(f, x), 128, 800, 2000),
    "vector": Kind(VECTORS, lambda f, x, _: vector_menu(f, x), 4096, 4000, 20_000),
}


def network_kind(reader: Reader) -> Kind:
    return Kind(reader, lambda f, x, _: network_menu(x, f == "face"), 32, 1500, 3000, thumbnail)


def kind_named(name: str) -> Kind:
    if not isinstance(name, str) or name not in KINDS:
        raise InputError(f"kind {name!r}: expected one of {', '.join(KINDS)}.")
    return KINDS[name]
