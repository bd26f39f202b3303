"""`Model` wraps a loaded network, validates its outputs and computes its fingerprint."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

from pyindex.arrays import ArrayDict, Floats, finite_array
from pyindex.errors import InputError
from pyindex.kernels import native
from pyindex.readers.numeric import prepare_vector

# Tokens are projected to this width. A wider one keeps more of them, but the stored covariance
# grows with its square; see benchmarks/networks.py.
TOKEN_SIZE = 64


@dataclass(eq=False)
class Model:
    """A loaded network. Models compare and hash by identity, so `run` need not be hashable."""

    name: str
    run: Callable[[Image.Image], Any]
    _fingerprint: tuple[float, ...] = ()

    def outputs(self, picture: Image.Image) -> ArrayDict:
        output = self.run(picture)
        is_pair = isinstance(output, tuple) and len(output) == 2
        vector, tokens = output if is_pair else (output, None)
        try:
            prepared = prepare_vector(vector)
            return prepared if tokens is None else prepared | {"tokens": _token_log(tokens)}
        except InputError as error:
            raise InputError(f"the output of {self.name}: {error}") from None

    def fingerprint(self) -> tuple[float, ...]:
        """Return a few numbers that summarise the output for a fixed test image."""
        if not self._fingerprint:
            ramp = np.linspace(0, 12, 150)
            waves = [np.sin(ramp[:, None] * k + ramp**2 / 9) for k in (0.5, 1, 2)]
            picture = Image.fromarray((127 + 120 * np.dstack(waves)).astype(np.uint8))
            vector = self.outputs(picture)["vector"].astype(np.float64)
            self._fingerprint = tuple((vector @ _random_projection(len(vector), 16)).tolist())
        return self._fingerprint

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process may have other code under the function's name, so it asks again.
        return Model, (self.name, self.run)


@cache
def _random_projection(inputs: int, outputs: int) -> Floats:
    """Return fixed orthonormal columns. NumPy guarantees that this generator never changes."""
    return np.linalg.qr(np.random.RandomState(0).normal(size=(inputs, min(inputs, outputs))))[0]


def _token_log(values: Any) -> Floats:
    """Return the packed matrix log of the tokens' covariance, after a fixed projection."""
    tokens = finite_array(values, "the tokens").astype(np.float64)
    if tokens.ndim != 2 or not tokens.size:
        raise InputError(f"expected tokens of shape (patches, width), not {tokens.shape}.")
    tokens = tokens @ _random_projection(tokens.shape[1], TOKEN_SIZE)
    # The ridge keeps the covariance invertible where there are few tokens.
    ridge = 0.01 * (float(np.square(tokens).mean()) or 1)
    return native.window_logs(tokens, len(tokens), 1, ridge, 1)[0, :]
