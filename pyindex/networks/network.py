"""Which network an index uses, and reading images through it."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

from PIL import Image

from pyindex.arrays import ArrayDict, Random
from pyindex.errors import NetworkError
from pyindex.networks import faces
from pyindex.networks.loading import load
from pyindex.networks.model import Model
from pyindex.readers.decoding import is_image, upright_pixels
from pyindex.readers.images import blank_pictures, prepare_image
from pyindex.readers.numeric import noise_vector, vector_layout
from pyindex.readers.reader import Box, Reader, same_network

_ENOUGH_PIXELS = 896  # A JPEG is decoded at no less than this side, four times a usual input's.


@dataclass(frozen=True)
class Network:
    name: str
    """`hf:` and a model's name or folder, an ONNX file, `face`, or `callable:` and its name."""
    weights: str | None = None
    fingerprint: tuple[float, ...] = ()
    """Its answer to a test picture, which identifies it wherever its files are."""
    function: Model | None = None
    """The caller's callable, which is never stored."""

    @classmethod
    def named(cls, features: Any, weights: Any = None) -> Self | None:
        """The network that `features` stands for, or None if it names presets."""
        if callable(features):
            name = "callable:" + getattr(features, "__name__", type(features).__name__)
            return cls(name, function=Model(name, features))
        name = str(features)
        if name.lower().endswith(".onnx"):
            return cls(str(Path(name).resolve()))
        if name.startswith("hf:"):
            return cls(f"hf:{Path(name[3:]).resolve()}" if Path(name[3:]).is_dir() else name)
        return cls(name, weights and str(Path(weights).resolve())) if name == "face" else None

    def fingerprinted(self) -> Self:
        return replace(self, fingerprint=self._model().fingerprint())

    def reader(self, face: str | None) -> Reader:
        reader = Reader(
            "image",
            self._read,
            is_image,
            _noise,
            vector_layout,
            are_blank=blank_pictures,
            fingerprint=self.fingerprint,
        )
        if self.name != "face":
            return reader
        convert = partial(self._read_one_face, only_largest=face == "largest")
        return replace(reader, convert=convert, find_regions=self._read_faces)

    def _read(self, item: Any) -> ArrayDict:
        model, pixels = self._verified_model(), upright_pixels(item, _ENOUGH_PIXELS)
        return prepare_image(pixels) | model.outputs(Image.fromarray(pixels).convert("RGB"))

    def _read_one_face(self, item: Any, only_largest: bool) -> ArrayDict:
        return faces.only_face(self._read_faces(item, only_largest))

    def _read_faces(self, item: Any, only_largest: bool = False) -> list[tuple[Box, ArrayDict]]:
        model = self._verified_model()
        found = cast(faces.FaceModel, model.run).find(item, only_largest)
        return [(box, prepare_image(chip) | model.outputs(chip)) for box, chip in found.items()]

    def _model(self) -> Model:
        return self.function or load(self.name, self.weights)

    def _verified_model(self) -> Model:
        model = self._model()
        if not same_network(self.fingerprint, model.fingerprint()):
            raise NetworkError(
                f"{self.name}: it is not the network that the index was built with. Use that one,"
                " or build a new index from the original images."
            )
        return model


def _noise(like: ArrayDict, random: Random) -> ArrayDict:
    shuffled = {"tokens": random.permutation(like["tokens"])} if "tokens" in like else {}
    return like | noise_vector(like, random) | shuffled
