"""`Model` wraps a loaded network: it checks the outputs, describes them, and has a fingerprint."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from pyindex.arrays import ArrayDict, Floats, finite_array
from pyindex.errors import InputError
from pyindex.networks import tokens
from pyindex.networks.recipe import Recipe
from pyindex.parallel import one_blas_thread
from pyindex.readers.numeric import prepare_vector


@dataclass(eq=False)
class Model:
    """A loaded network. Models compare and hash by identity, so `run` need not be hashable."""

    name: str
    run: Callable[[Image.Image], Any]
    """Gives an embedding, or a tuple of that and the tokens of one or two layers."""
    weights_hash: int | None = None
    """Stands in for the fingerprint where the outputs differ a little between processors."""
    _fingerprint: tuple[Recipe, tuple[float, ...]] | None = None

    def outputs(self, picture: Image.Image, recipe: Recipe) -> ArrayDict:
        turned = [picture.rotate(90 * turn, expand=True) for turn in range(1, recipe.turns)]
        outputs = [self.run(view) for view in (picture, *turned)]
        try:
            vectors, views = zip(*map(_checked, outputs), strict=True)
        except InputError as error:
            raise InputError(f"the output of {self.name}: {error}") from None
        prepared: ArrayDict = {"vector": np.mean(vectors, axis=0)}
        if not views[0]:
            return prepared
        if recipe.is_format_0001:
            return prepared | tokens.describe_as_format_0001(views[0][-1])
        with one_blas_thread():
            return prepared | tokens.describe(views)

    def fingerprint(self, recipe: Recipe) -> tuple[float, ...]:
        """Return a few numbers that tell this network, used in this way, from any other."""
        if self._fingerprint is None or self._fingerprint[0] != recipe:
            self._fingerprint = recipe, tuple(self._summary(recipe).tolist())
        return self._fingerprint[1]

    def _summary(self, recipe: Recipe) -> Floats:
        if self.weights_hash is not None and not recipe.is_format_0001:
            seed = [self.weights_hash % 2**32, self.weights_hash >> 32, recipe.turns]
            return np.random.RandomState(seed).normal(size=16)
        ramp = np.linspace(0, 12, 150)
        waves = [np.sin(ramp[:, None] * k + ramp**2 / 9) for k in (0.5, 1, 2)]
        picture = Image.fromarray((127 + 120 * np.dstack(waves)).astype(np.uint8))
        arrays = self.outputs(picture, recipe)
        summary = arrays["vector"] @ tokens.fixed_directions(len(arrays["vector"]), 16)
        # A further number for each layer keeps apart the indexes that store different arrays.
        return np.append(summary, [0.0 for name in ("middle", "last") if name in arrays])

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process may have other code under the function's name, so it asks again.
        return Model, (self.name, self.run)


def _checked(output: Any) -> tuple[Floats, list[Floats]]:
    has_tokens = isinstance(output, tuple) and len(output) in (2, 3) and np.ndim(output[0])
    vector, *layers = output if has_tokens else (output,)
    return prepare_vector(vector)["vector"], [_grid(each) for each in layers if each is not None]


def _grid(values: Any) -> Floats:
    """Tokens as (rows, columns, width). A list whose length is not a square becomes one row."""
    layer = finite_array(values, "the tokens").astype(np.float32, copy=False)
    if layer.ndim not in (2, 3) or not layer.size:
        raise InputError(f"expected tokens of shape (patches, width), not {layer.shape}.")
    if layer.ndim == 3:
        return layer
    side = math.isqrt(len(layer))
    return layer.reshape(side if side**2 == len(layer) else 1, -1, layer.shape[1])
