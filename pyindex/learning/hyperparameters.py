"""A model's hyperparameters, and the user's overrides of them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from pyindex.errors import InputError
from pyindex.learning.scoring import SCORINGS


@dataclass(frozen=True)
class Overrides:
    """Hyperparameters that the user set. Any left as None is chosen by cross-validation."""

    mirror: bool | None = None
    """Treat a picture and its mirror image as the same."""
    rotate: bool | None = None
    """Treat a picture and its quarter turns as the same."""
    colour: bool | None = None
    """Describe colour as well as brightness."""
    keep: float | None = None
    """Lie-LPP's size d as a share of D. At 1 nothing is reduced."""
    shrinkage: float | None = None
    """The discriminant subspace's ridge. At infinity there is no subspace."""
    dimension: int | None = None
    """The largest dimension that the discriminant subspace may have."""
    scoring: str | None = None
    """Score an identity by its `mean` or by its `nearest` sample."""
    height: int | None = None
    """The MHT has up to 2 ** height cells. With 0, one global model answers."""

    def __post_init__(self) -> None:
        for field in fields(self):
            kind, holds, expected = _RULES[field.name]
            value = getattr(self, field.name)
            if value is not None and not (isinstance(value, kind) and holds(value)):
                raise InputError(f"{field.name}={value!r}: expected {expected}.")


_RULES: dict[str, tuple[type, Callable[[Any], bool], str]] = {
    "mirror": (bool, lambda _: True, "True or False"),
    "rotate": (bool, lambda _: True, "True or False"),
    "colour": (bool, lambda _: True, "True or False"),
    "keep": (Real, lambda value: 0 < value <= 1, "a share above 0 and up to 1"),
    "shrinkage": (Real, lambda value: value >= 1e-4, "a number from 0.0001 up"),
    "dimension": (Integral, lambda value: 2 <= value <= 4096, "a whole number from 2 to 4096"),
    "scoring": (str, lambda value: value in SCORINGS, " or ".join(SCORINGS)),
    "height": (Integral, lambda value: 0 <= value <= 8, "a whole number from 0 to 8"),
}


@dataclass(frozen=True)
class Hyperparameters:
    """What a model is fitted with. `Overrides` explains the fields.

    The defaults are the priors, which stand unless cross-validation finds clearly better values.
    """

    features: tuple[str, ...]
    keep: float = 1.0
    shrinkage: float = 0.03
    dimension: int = 256
    scoring: str = "mean"
    euclidean: bool = False
    """Whether points are lifted onto a plane, so that their cosines follow their distances."""

    @property
    def no_projection(self) -> bool:
        """Whether samples are compared without a discriminant subspace."""
        return math.isinf(self.shrinkage)
