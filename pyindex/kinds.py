"""The kinds of sample: how each is read, and the features that may describe it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from PIL import Image

from pyindex.arrays import ArrayDict
from pyindex.descriptors.feature import SearchSpace
from pyindex.descriptors.image_sets import set_search_space
from pyindex.descriptors.matrices import matrix_search_space
from pyindex.descriptors.networks import face_search_space, network_search_space
from pyindex.descriptors.pictures import picture_search_space
from pyindex.descriptors.sequences import sequence_search_space
from pyindex.descriptors.vectors import vector_search_space
from pyindex.errors import InputError
from pyindex.learning.hyperparameters import Overrides
from pyindex.readers.image_sets import IMAGE_SETS
from pyindex.readers.images import IMAGES, thumbnail
from pyindex.readers.numeric import MATRICES, VECTORS
from pyindex.readers.reader import Reader
from pyindex.readers.sequences import SEQUENCES


@dataclass(frozen=True)
class KindSpec:
    """Everything that differs between kinds of sample."""

    reader: Reader
    search_space: Callable[[str, Sequence[ArrayDict], Overrides], SearchSpace]
    """Makes the search space from the `features` option, some gallery inputs and the overrides."""
    batch: int
    """How many samples are read or described at a time."""
    choosing: int
    """How many samples the hyperparameters are chosen on. More are steadier, and slower."""
    quick_refit: int
    """Up to this many samples, a refit takes only seconds."""
    thumbnail: Callable[[ArrayDict], Image.Image] | None = None


KINDS = {
    "image": KindSpec(
        IMAGES,
        lambda f, x, s: picture_search_space(f, x, s.mirror, s.colour, s.rotate),
        128,
        800,
        1500,
        thumbnail,
    ),
    "image-set": KindSpec(
        IMAGE_SETS,
        lambda f, x, s: set_search_space(f, x, s.mirror, s.colour, bool(s.rotate)),
        4,
        300,
        120,
        thumbnail,
    ),
    "sequence": KindSpec(SEQUENCES, lambda f, x, _: sequence_search_space(f, x), 32, 800, 1000),
    "spd": KindSpec(MATRICES, lambda f, x, _: matrix_search_space(f, x), 128, 800, 2000),
    "vector": KindSpec(VECTORS, lambda f, x, _: vector_search_space(f, x), 4096, 4000, 20_000),
}


def network_kind(reader: Reader) -> KindSpec:
    """Return the kind for images that `reader` passes through a pretrained network."""

    def search_space(features: str, inputs: Sequence[ArrayDict], given: Overrides) -> SearchSpace:
        if reader.find_regions:
            return face_search_space(is_dlib=features == "face")
        pixels = picture_search_space("auto", inputs, given.mirror, given.colour, given.rotate)
        return network_search_space(inputs, pixels)

    return KindSpec(reader, search_space, 16, 800, 1500, thumbnail)


def kind_named(name: str) -> KindSpec:
    """Look up a kind in `KINDS`, or raise `InputError`."""
    if not isinstance(name, str) or name not in KINDS:
        raise InputError(f"kind {name!r}: expected one of {', '.join(KINDS)}.")
    return KINDS[name]
