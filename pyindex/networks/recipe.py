"""How a picture is fed to a network, and which outputs are read. An index stores this."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from PIL import Image

from pyindex.arrays import Floats
from pyindex.errors import InputError

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_LARGEST_SIDE = 2048
DEFAULT_SIDE = 224


@dataclass(frozen=True)
class Recipe:
    """`BuildOptions` explains the fields. Their names are part of the stored format."""

    input_size: tuple[int, ...] | None = None
    input_range: tuple[float, ...] = (0, 1)
    input_mean: tuple[float, ...] = _IMAGENET_MEAN
    input_std: tuple[float, ...] = _IMAGENET_STD
    input_order: str = "rgb"
    outputs: tuple[str, ...] | None = None
    precision: str = "float32"
    turns: int = 1
    """The network sees this many quarter turns of each picture."""
    is_format_0001: bool = False
    """Its indexes guessed an ONNX file's outputs, and kept one covariance of the tokens."""

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Self:
        """ImageNet's normalisation is the default only if no range, mean or std is given."""
        values = {name: _PARSERS[name](name, value) for name, value in given.items()}
        if values.keys() & {"input_range", "input_mean", "input_std"}:
            values = {"input_mean": (0.0,) * 3, "input_std": (1.0,) * 3} | values
        recipe = cls(**values)
        if recipe.input_range[0] >= recipe.input_range[1] or min(recipe.input_std) <= 0:
            raise InputError("input_range must rise, and input_std must be above 0.")
        return recipe

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any] | None) -> Self:
        if stored is None:
            return cls(is_format_0001=True)
        values: dict[str, Any] = {
            n: tuple(v) if isinstance(v, list) else v for n, v in stored.items()
        }
        return cls(**values)

    def to_stored(self) -> dict[str, Any]:
        return asdict(self)

    def tensor(self, picture: Image.Image, height: int, width: int) -> Floats:
        """The whole picture, uncropped, with shape (1, 3, height, width)."""
        pixels = np.asarray(picture.resize((width, height), Image.Resampling.BICUBIC))
        planes = pixels.transpose(2, 0, 1)[:: 1 if self.input_order == "rgb" else -1]
        (low, high), std = self.input_range, np.array(self.input_std)
        gain, offset = (high - low) / 255 / std, (low - np.array(self.input_mean)) / std
        tensor = planes.astype(np.float32, order="C")
        tensor *= gain.astype(np.float32)[:, None, None]
        tensor += offset.astype(np.float32)[:, None, None]
        return tensor[None]


def _numbers(name: str, value: Any, count: int, repeats: bool = True) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, np.ravel(value))) * (
            count if repeats and np.size(value) == 1 else 1
        )
    except (TypeError, ValueError):
        numbers = ()
    if len(numbers) != count or not all(map(math.isfinite, numbers)):
        raise InputError(f"{name}={value!r}: expected {'one number or ' * repeats}{count} numbers.")
    return numbers


def _size(name: str, value: Any) -> tuple[int, ...]:
    sides = _numbers(name, value, 2)
    if not all(side.is_integer() and 1 <= side <= _LARGEST_SIDE for side in sides):
        raise InputError(f"{name}={value!r}: expected whole pixels, from 1 to {_LARGEST_SIDE}.")
    return tuple(map(int, sides))


def _one_of(name: str, value: Any, *choices: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name}={value!r}: expected {' or '.join(choices)}.")
    return value


def _names(name: str, value: Any) -> tuple[str, ...]:
    names = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not 1 <= len(names) <= 3 or not all(isinstance(each, str) for each in names):
        raise InputError(f"{name}={value!r}: expected the names of one to three outputs.")
    return names


_PARSERS: dict[str, Any] = {
    "input_size": _size,
    "input_range": lambda name, value: _numbers(name, value, 2, repeats=False),
    "input_mean": lambda name, value: _numbers(name, value, 3),
    "input_std": lambda name, value: _numbers(name, value, 3),
    "input_order": lambda name, value: _one_of(name, value, "rgb", "bgr"),
    "outputs": _names,
    "precision": lambda name, value: _one_of(name, value, "int8", "float32"),
}
OPTIONS = tuple(_PARSERS)
