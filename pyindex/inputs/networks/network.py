"""Which network an index uses, and reading images through it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image

from pyindex.arrays import Floats, Named, Random, finite_array
from pyindex.errors import InputError, NetworkError
from pyindex.inputs.decoding import is_image, upright_pixels
from pyindex.inputs.images import prepare_image
from pyindex.inputs.networks import dinov2, faces, onnx
from pyindex.inputs.numeric import noise_vector, prepare_vector, vector_layout
from pyindex.inputs.reader import Reader
from pyindex.kernels import native

TOKEN_SIZE = 64
_ENOUGH_PIXELS = 896
_loading = threading.Lock()


@dataclass(frozen=True)
class Network:
    name: str
    """`hf:` and a model's name or folder, an ONNX file, `face`, or `callable:` and its name."""
    weights: str | None = None
    fingerprint: tuple[float, ...] = ()
    """Its answer to a test picture, which identifies it wherever its files are."""
    function: Callable[[Image.Image], Any] | None = None

    @classmethod
    def named(cls, features: Any, weights: Any = None) -> Self | None:
        """The network that `features` stands for, or None if it names presets."""
        if callable(features):
            name = getattr(features, "__name__", type(features).__name__)
            return cls(f"callable:{name}", function=features)
        name = str(features)
        if name.lower().endswith(".onnx"):
            return cls(str(Path(name).resolve()))
        if name.startswith("hf:"):
            return cls(f"hf:{Path(name[3:]).resolve()}" if Path(name[3:]).is_dir() else name)
        return cls(name, weights and str(Path(weights).resolve())) if name == "face" else None

    def fingerprinted(self) -> Self:
        ramp = np.linspace(0, 12, 150)
        waves = [np.sin(ramp[:, None] * k + ramp**2 / 9) for k in (0.5, 1, 2)]
        picture = Image.fromarray((127 + 120 * np.dstack(waves)).astype(np.uint8))
        vector = self._outputs(picture)["vector"].astype(np.float64)
        return replace(self, fingerprint=tuple((vector @ _mixing(len(vector), 16)).tolist()))

    def reader(self, face: str | None) -> Reader:
        return Reader(partial(self.read, face=face), is_image, _noise, vector_layout)

    def read(self, item: Any, face: str | None) -> Named:
        if self.name == "face":
            return faces.choose(self.read_faces(item, only_largest=face == "largest"))
        _verify(self)
        pixels = upright_pixels(item, _ENOUGH_PIXELS)
        return prepare_image(pixels) | self._outputs(Image.fromarray(pixels).convert("RGB"))

    def read_faces(self, item: Any, only_largest: bool = False) -> dict[faces.Box, Named]:
        _verify(self)
        found = self._model().find(item, only_largest)
        return {box: prepare_image(chip) | self._outputs(chip) for box, chip in found.items()}

    def _model(self) -> Any:
        if self.function:
            return self.function
        with _loading:
            return _load(self.name, self.weights)

    def _outputs(self, picture: Image.Image) -> Named:
        output = self._model()(picture)
        is_pair = isinstance(output, tuple) and len(output) == 2
        vector, tokens = output if is_pair else (output, None)
        try:
            prepared = prepare_vector(vector)
            return prepared if tokens is None else prepared | {"tokens": _token_log(tokens)}
        except InputError as error:
            raise InputError(f"the output of {self.name}: {error}") from None


@lru_cache(4)
def _load(name: str, weights: str | None) -> Any:
    if name.startswith("callable:"):
        raise NetworkError(f"the index reads images by {name}. Pass it to `open` as features=.")
    if name == "face":
        return faces.FaceModel(weights)
    return dinov2.load(name[3:]) if name.startswith("hf:") else onnx.load(Path(name))


@lru_cache(16)
def _verify(network: Network) -> None:
    stored, found = np.array(network.fingerprint), np.array(network.fingerprinted().fingerprint)
    tolerance = 0.01 * np.linalg.norm(stored)
    if stored.shape != found.shape or np.linalg.norm(found - stored) > tolerance:
        raise NetworkError(
            f"{network.name}: it is not the network that the index was built with. Use that one, or"
            " build a new index from the original images."
        )


@cache
def _mixing(inputs: int, outputs: int) -> Floats:
    """Fixed orthonormal columns. NumPy promises that this generator's stream never changes."""
    return np.linalg.qr(np.random.RandomState(0).normal(size=(inputs, min(inputs, outputs))))[0]


def _token_log(values: Any) -> Floats:
    """The packed log of the patch tokens' covariance, in a fixed subspace that keeps it small."""
    tokens = finite_array(values, "the tokens").astype(np.float64)
    if tokens.ndim != 2 or not tokens.size:
        raise InputError(f"expected tokens of shape (patches, width), not {tokens.shape}.")
    tokens = tokens @ _mixing(tokens.shape[1], TOKEN_SIZE)
    ridge = 0.01 * (float(np.square(tokens).mean()) or 1)
    return native.window_logs(tokens, len(tokens), 1, ridge, 1)[0, :]


def _noise(like: Named, random: Random) -> Named:
    shuffled = {"tokens": random.permutation(like["tokens"])} if "tokens" in like else {}
    return like | noise_vector(like, random) | shuffled
