"""A feature is one way to describe a sample. A model concatenates a few of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, get_args

import numpy as np

from pyindex.arrays import ArrayDict, Floats
from pyindex.errors import InputError

_TYPES: dict[str, type["Feature"]] = {}


@dataclass(frozen=True)
class StoredAs:
    """The name of a feature's field in a stored recipe."""

    name: str


@dataclass(frozen=True)
class Feature(ABC):
    """A way to describe a sample. Its fields are its whole recipe, which is stored with a model.

    The class is stored under its `stored_as`, and each field under the `StoredAs` in its
    annotation. Those names are part of the database's format, and never change.
    """

    gives_logs: ClassVar[bool] = True
    _stored_as: ClassVar[str | None]

    def __init_subclass__(cls, *, stored_as: str | None) -> None:
        """Only an abstract class passes None."""
        cls._stored_as = stored_as
        if stored_as is not None:
            _TYPES[stored_as] = cls

    @abstractmethod
    def describe(self, batch: "Batch") -> Floats:
        """Return a packed log or a vector per region: float32, (samples, regions, length).

        An entry that a sample says nothing about is NaN, in every region.
        """

    @property
    def uses_colour(self) -> bool:
        return False

    def recipe(self) -> dict[str, Any]:
        """Return the feature as plain data for storage. `from_recipe` is the inverse."""
        values = {stored: getattr(self, name) for stored, name in _field_names(type(self)).items()}
        plain = {name: v.recipe() if isinstance(v, Feature) else v for name, v in values.items()}
        return {"type": self._stored_as, **plain}


class InParts(Feature, stored_as=None):
    """A feature of samples that have parts, such as windows. Retrieval uses the parts' mean."""

    @abstractmethod
    def parts(self, prepared: ArrayDict) -> Floats:
        """One sample's descriptors, shape (parts, regions, length)."""

    def describe(self, batch: "Batch") -> Floats:
        return np.array([self.parts(prepared).mean(axis=0) for prepared in batch.inputs])


def from_recipe(recipe: dict[str, Any]) -> Feature:
    """Rebuild a feature from what `Feature.recipe` returned."""

    def restored(value: Any) -> Any:
        if isinstance(value, dict):
            return from_recipe(value)
        return tuple(value) if isinstance(value, list) else value

    cls = _TYPES[recipe["type"]]
    names = _field_names(cls)
    return cls(**{names[stored]: restored(v) for stored, v in recipe.items() if stored != "type"})


def _field_names(cls: type[Feature]) -> dict[str, str]:
    """Each field's name in the code, by its stored name."""
    return {get_args(field.type)[1].name: field.name for field in fields(cls)}


class Batch:
    """Prepared inputs with a cache of descriptors, so that features can build on each other.

    `batch[feature]` computes that feature's descriptors once.
    """

    def __init__(self, inputs: Sequence[ArrayDict]) -> None:
        self.inputs = inputs
        self._described: dict[Feature, Floats] = {}
        self._pieces: list[Batch] = []

    def split(self, pieces_of: Callable[[ArrayDict], Sequence[ArrayDict]]) -> list["Batch"]:
        """Return a batch for each input, which holds its pieces, such as a video's frames."""
        self._pieces = self._pieces or [Batch(pieces_of(prepared)) for prepared in self.inputs]
        return self._pieces

    def __getitem__(self, feature: Feature) -> Floats:
        if feature not in self._described:
            self._described[feature] = feature.describe(self)
        return self._described[feature]


@dataclass(frozen=True)
class SearchSpace:
    """The features that a build may choose from.

    Names that differ only after a colon, such as `object` and `object:mirrored`, are variants of
    one preset, and at most one of them is used.
    """

    features: dict[str, Feature]
    prior: tuple[str, ...]
    """The choice when the gallery gives no evidence for another."""
    whole: bool = False
    """Whether the user listed these presets, so that all are used and only variants are chosen."""
    most_features: int = 3
    """The most features that the search may join. Each one adds to every query's time."""
    projected: tuple[str, ...] = ()
    """Features that are already a projection, which Lie-LPP reduces only for a clear gain."""
    shrinkages: tuple[float, ...] = (0.03, 0.003, 0.3, 3.0)
    """The shrinkages to try, with the prior first."""
    euclidean: bool = False
    """Whether the distance from the gallery's mean says who it is, and not only the direction."""
    threshold: float | None = None
    """A known cosine threshold for the prior's vectors, for galleries too small to calibrate."""


def search_space_for(
    features: str,
    tried: dict[str, Feature],
    prior: tuple[str, ...],
    on_request: dict[str, Feature] | None = None,
) -> SearchSpace:
    """Make the search space for `features`, which is "auto" or names joined by plus signs.

    "auto" searches `tried`, starting from `prior`. Features in `on_request` are used only when the
    user lists them. A variant is listed by the part of its name after the colon. An unknown name
    raises `InputError`.
    """
    if features == "auto":
        return SearchSpace(tried, prior)
    known = {name.rpartition(":")[2]: f for name, f in (tried | (on_request or {})).items()}
    names = tuple(dict.fromkeys(name.rpartition(":")[2] for name in features.split("+")))
    if not set(names) <= set(known):
        raise InputError(f"features {features!r}: expected auto, or some of {'+'.join(known)}.")
    return SearchSpace({name: known[name] for name in names}, names, whole=True)
