"""A user's own vision network, from an ONNX file."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pyindex.arrays import Floats
from pyindex.errors import NetworkError
from pyindex.networks.recipe import DEFAULT_SIDE, Recipe
from pyindex.networks.runtime import Graph

# Without `outputs`, an output is not taken for an embedding if it looks like a classifier's.
_CLASSIFIER_NAMES = re.compile(r"logit|prob|softmax|score|classif|predict", re.IGNORECASE)
_IMAGENET_CLASSES = (1000, 1001, 11221, 11821, 21841, 21843)
_SHORTEST_EMBEDDING = 16
_MOST_CLASS_TOKENS = 9  # With the registers, they come before a square of patches.


def files(path: Path) -> list[Path]:
    """The model, and the names that exporters give to weights stored beside it."""
    return [path, Path(f"{path}.data"), Path(f"{path}_data")]


class OnnxNetwork:
    """It takes one float image, NCHW or NHWC, and gives an embedding, tokens or feature maps."""

    def __init__(self, path: Path, recipe: Recipe) -> None:
        self._path, self._recipe, self._graph = path, recipe, Graph(path, str(path))
        if [(len(entry.shape), entry.type) for entry in self._graph.inputs] != [
            (4, "tensor(float)")
        ]:
            raise self._error("expected one input, of floats shaped (1, 3, H, W) or (1, H, W, 3).")
        shape = self._graph.inputs[0].shape
        self._channels_last = shape[3] == 3
        self.size = self._size(shape[1:3] if self._channels_last else shape[2:])
        self.outputs = [entry.name for entry in self._graph.outputs]
        if not recipe.is_format_0001:
            self.outputs = self._chosen_outputs()

    def __call__(self, picture: Image.Image) -> tuple[Floats | None, ...]:
        arrays = self._run(picture)
        if self._recipe.is_format_0001:
            return self._as_guessed_in_format_0001(arrays)
        layers = [self._tokens(array) for array in arrays if array.ndim > 1]
        vectors = [array for array in arrays if array.ndim <= 1]
        return vectors[0] if vectors else layers[-1].reshape(-1, layers[-1].shape[-1]).mean(
            0
        ), *layers

    def _run(self, picture: Image.Image) -> list[Floats]:
        tensor = self._recipe.tensor(picture, *self.size)
        tensor = np.moveaxis(tensor, 1, 3) if self._channels_last else tensor
        return [np.squeeze(array) for array in self._graph.run(self.outputs, tensor)]

    def _size(self, declared: Sequence[Any]) -> tuple[int, ...]:
        asked = self._recipe.input_size or (DEFAULT_SIDE,) * 2
        size = tuple(n if isinstance(n, int) else a for n, a in zip(declared, asked, strict=True))
        if self._recipe.input_size not in (None, size):
            raise self._error(f"it takes {size[0]}x{size[1]} pixels, and not the input_size given.")
        return size

    def _chosen_outputs(self) -> list[str]:
        """Those that the user named, or else all of them if their roles leave no doubt."""
        arrays = self._run(Image.new("RGB", (8, 8), "grey"))
        shapes = {name: array.shape for name, array in zip(self.outputs, arrays, strict=True)}
        chosen = list(self._recipe.outputs or (n for n in shapes if not _classifies(n, shapes[n])))
        ranks = [len(shapes.get(name, ())) for name in chosen]
        vectors = ranks.count(1)
        most_layers = 2 if self._recipe.outputs else 1
        if (
            chosen
            and set(ranks) <= {1, 2, 3}
            and vectors <= 1
            and len(ranks) - vectors <= most_layers
        ):
            return chosen
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise self._error(
            f"its outputs are {listed}. Set `outputs` to the names of its embedding, or of up to"
            " two layers of tokens or feature maps, or of both. A classifier's scores make a poor"
            " embedding, so export such a network without its last layer."
        )

    def _tokens(self, array: Floats) -> Floats:
        """A layer with its width last. A map's two sides are in the proportions of the input."""
        if array.ndim == 2:
            extra = len(array) - math.isqrt(len(array)) ** 2
            is_square = self.size[0] == self.size[1] and extra <= _MOST_CLASS_TOKENS
            return array[extra:] if is_square else array
        aspect = self.size[0] / self.size[1]
        layouts = [array, np.moveaxis(array, 0, 2)][:: 1 if self._channels_last else -1]
        return min(layouts, key=lambda grid: abs(math.log(len(grid) / grid.shape[1] / aspect)))

    def _as_guessed_in_format_0001(self, arrays: list[Floats]) -> tuple[Floats, Floats | None]:
        by_rank = {array.ndim: array for array in reversed(arrays)}
        if 3 in by_rank:
            by_rank.setdefault(
                2, by_rank[3] if self._channels_last else np.moveaxis(by_rank[3], 0, 2)
            )
        if (tokens := by_rank.get(2)) is None:
            return by_rank.get(1, arrays[0]), None
        return by_rank.get(1, tokens.reshape(-1, tokens.shape[-1]).mean(axis=0)), tokens

    def _error(self, cause: str) -> NetworkError:
        return NetworkError(f"{self._path}: {cause}")


def _classifies(name: str, shape: tuple[int, ...]) -> bool:
    size = math.prod(shape)
    is_suspect = size in _IMAGENET_CLASSES or size < _SHORTEST_EMBEDDING
    return len(shape) <= 1 and (is_suspect or bool(_CLASSIFIER_NAMES.search(name)))
