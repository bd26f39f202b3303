"""The options that users give, and the configuration that an index keeps across refits."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, Literal, TypedDict

from pyindex.errors import InputError
from pyindex.forking import cached_property
from pyindex.kinds import KindSpec, kind_named, network_kind
from pyindex.learning.hyperparameters import Overrides
from pyindex.networks.network import Network
from pyindex.networks.recipe import OPTIONS as NETWORK_OPTIONS
from pyindex.networks.recipe import Recipe
from pyindex.readers.reader import Columns, Layout

_OPTIONS = {"kind", "features", "false_accept_rate", "auto_refit", "face"}
_SETTINGS = {field.name for field in fields(Overrides)}
_STORED_SETTINGS = {  # The stored name of each field.
    "mirror": "mirror",
    "rotate": "rotate",
    "colour": "colour",
    "keep": "keep",
    "shrinkage": "shrinkage",
    "dimension": "dimension",
    "scoring": "scoring",
    "height": "height",
}


class QueryOptions(TypedDict, total=False):
    """The keyword arguments that every query takes."""

    false_accept_rate: float | None
    """The share of strangers that may be named in this call. With 1, the best match always is."""
    face: str | None
    """With `features="face"`, "largest" picks one face from a photo that has several."""
    where: Mapping[str, Any] | None
    """Metadata that a sample must have. A list stands for any of its values, and a `Range` for
    the numbers or times in it."""
    among: Iterable[str] | None
    """The only identities to consider."""
    excluding: Iterable[str] | None
    """Identities to leave out."""


class RefitOptions(TypedDict, total=False):
    """The keyword arguments of `Index.refit`. A setting left open is chosen on held-out samples."""

    features: Any
    """Either "auto", or presets joined by "+". A new index can also take a pretrained network."""
    mirror: bool | None
    """Whether a picture and its mirror image count as the same."""
    rotate: bool | None
    """Whether a picture and its quarter turns count as the same. Given to a new index with a
    network, True also runs the network on all four, which takes four times as long."""
    colour: bool | None
    """Whether to use colour."""
    keep: float | None
    """The size that Lie-LPP reduces each matrix to, as a share of its own. 1 is no reduction."""
    shrinkage: float | None
    """The ridge of the discriminant subspace. With `math.inf` there is no subspace."""
    dimension: int | None
    """The dimension of that subspace."""
    scoring: Literal["mean", "nearest"] | None
    """Whether an identity is scored by the mean of its samples, or by the nearest one."""
    height: int | None
    """The MHT has up to 2 ** height cells for local models. With 0, one global model answers."""


class BuildOptions(RefitOptions, total=False):
    """The keyword arguments of `build` and `create`, which include those of `RefitOptions`."""

    kind: Literal["image", "image-set", "sequence", "spd", "vector"]
    """What one sample is. The default is "image"."""
    columns: Sequence[str | int] | None
    """The columns of a CSV sequence that are its channels, by name or by position from 1. By
    default they are all but the clocks, counters and text."""
    weights: Any
    """With `features="face"`, the folder that holds dlib's weights."""
    input_size: int | tuple[int, int] | None
    """The side of a network's input in pixels, or its height and width. By default it is what an
    ONNX file declares, or 224."""
    input_range: tuple[float, float] | None
    """The values that an ONNX file takes for black and for white, such as (0, 255) or (-1, 1)."""
    input_mean: float | Sequence[float] | None
    """What is subtracted from each channel after that."""
    input_std: float | Sequence[float] | None
    """What each channel is then divided by. If none of these three is given, the input is
    normalised as for ImageNet. Otherwise they default to (0, 1), 0 and 1."""
    input_order: Literal["rgb", "bgr"] | None
    """The order of an ONNX file's channels. The default is "rgb"."""
    outputs: str | Sequence[str] | None
    """The outputs of an ONNX file to use: its embedding, up to two layers of tokens or feature maps
    with the earlier first, or both. They must be named wherever there is doubt."""
    precision: Literal["int8", "float32"] | None
    """The arithmetic of an `hf:` network. The default is "int8", which is twice as fast."""
    face: Literal["largest"] | None
    """Which face to take from a photo that has several. With None, such a photo is refused."""
    false_accept_rate: float
    """The share of strangers that may be given a name. The default is 0.01."""
    auto_refit: bool
    """Whether a write that makes a refit due also carries it out. The default is True."""


@dataclass(frozen=True)
class Configuration:
    kind: str = "image"
    features: str = "auto"
    false_accept_rate: float = 0.01
    auto_refit: bool = True
    face: str | None = None
    overrides: Overrides = field(default_factory=Overrides)
    network: Network | None = None
    layout: Layout | None = None
    """The shape that all samples must have. The first sample sets it."""
    columns: Columns | None = None

    @classmethod
    def new(cls, given: Mapping[str, Any]) -> "Configuration":
        given = dict(given)
        network = Network.named(given.get("features"), given.pop("weights", None))
        columns = _checked_columns(given.pop("columns", None), given.get("kind", cls.kind))
        recipe = {n: value for n in NETWORK_OPTIONS if (value := given.pop(n, None)) is not None}
        if network is None:
            if recipe:
                raise InputError(
                    f"{min(recipe)}: it is an option of networks. Set `features` to one."
                )
            return cls(columns=columns).updated(given)
        if given.get("kind", "image") != "image":
            raise InputError(f"features {network.name!r}: a network reads the kind image alone.")
        given["features"] = network.name
        config = cls(features=network.name, network=network).updated(given)
        return replace(config, network=network.set_up(recipe, bool(config.overrides.rotate)))

    @cached_property
    def kind_spec(self) -> KindSpec:
        if self.network:
            return network_kind(self.network.reader(self.face))
        return kind_named(self.kind)

    def updated(self, changes: dict[str, Any]) -> "Configuration":
        """Check some of the `BuildOptions`, and return a configuration that has them."""
        if unknown := set(changes) - _OPTIONS - _SETTINGS:
            known = ", ".join(sorted(_OPTIONS | _SETTINGS))
            raise InputError(f"{min(unknown)}: there is no such option. There are {known}.")
        if changes.get("features", "") is None:
            changes = changes | {"features": "auto"}
        config = replace(
            self,
            **{name: changes[name] for name in _OPTIONS & set(changes)},
            overrides=replace(self.overrides, **{n: changes[n] for n in _SETTINGS & set(changes)}),
        )
        if config.features != self.features and (self.network or Network.named(config.features)):
            raise InputError("features: a network needs the original images. Build a new index.")
        if config.face not in (None, "largest"):
            raise InputError(f'face={config.face!r}: expected "largest" or None.')
        if not isinstance(config.auto_refit, bool):
            raise InputError(f"auto_refit={config.auto_refit!r}: expected True or False.")
        check_rate(config.false_accept_rate)
        config.kind_spec.search_space(str(config.features), [], config.overrides)
        return config

    def first_difference(self, given: Mapping[str, Any]) -> str | None:
        """Return the name of one of these `BuildOptions` that this configuration does not have."""
        network, recipe = Network.named(given.get("features")), self.network and self.network.recipe
        parsed = Recipe.checked({name: given[name] for name in NETWORK_OPTIONS if name in given})
        wanted = dict(given) | {name: getattr(parsed, name) for name in NETWORK_OPTIONS}
        wanted["features"] = network.name if network else given.get("features")
        wanted["columns"] = _checked_columns(given.get("columns"), self.kind)
        own = vars(self) | vars(self.overrides) | (vars(recipe) if recipe else {})
        return next((n for n in given if n != "weights" and wanted[n] != own.get(n)), None)

    def for_call(self, network: Network | None, face: str | None) -> "Configuration":
        """The configuration for one call, with the caller's network and choice of face."""
        config = self
        if network and self.network:
            config = replace(self, network=self.network.relocated(network))
        return config.updated({"face": face}) if face else config

    def to_json(self) -> str:
        """The stored form. Its names are part of the format, and never follow a rename here."""
        network, layout = self.network, self.layout
        stored = {
            "kind": self.kind,
            "features": self.features,
            "false_accept_rate": self.false_accept_rate,
            "auto_refit": self.auto_refit,
            "face": self.face,
            "settings": {key: getattr(self.overrides, n) for key, n in _STORED_SETTINGS.items()},
            "network": network
            and {
                "name": network.name,
                "weights": network.weights,
                "fingerprint": network.fingerprint,
                "recipe": network.recipe.to_stored(),
            },
            "layout": layout and [layout.size, layout.unit, layout.names],
            "left_out": layout and layout.left_out,
            "columns": self.columns,
        }
        return json.dumps(stored, default=lambda number: number.item())

    @staticmethod
    @lru_cache(16)
    def from_json(text: str) -> "Configuration":
        stored = json.loads(text)
        network, layout = stored["network"], stored["layout"]
        left_out, columns = (
            None if stored.get(key) is None else tuple(stored[key])
            for key in ("left_out", "columns")
        )
        return Configuration(
            kind=stored["kind"],
            features=stored["features"],
            false_accept_rate=stored["false_accept_rate"],
            auto_refit=stored["auto_refit"],
            face=stored["face"],
            overrides=Overrides(
                **{n: stored["settings"].get(key) for key, n in _STORED_SETTINGS.items()}
            ),
            network=network
            and Network(
                network["name"],
                network["weights"],
                tuple(network["fingerprint"]),
                recipe=Recipe.from_stored(network.get("recipe")),
            ),
            layout=layout and Layout(layout[0], layout[1], tuple(layout[2]), left_out),
            columns=columns,
        )


def _checked_columns(columns: Any, kind: str) -> Columns | None:
    if columns is None:
        return None
    if kind_named(kind).reader.for_call is None:
        raise InputError(f"columns: the kind {kind} has none. They are for sequences in CSV files.")
    listed = list(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else []
    if not listed or not all(
        isinstance(c, str) or (isinstance(c, Integral) and int(c) > 0) for c in listed
    ):
        raise InputError(f"columns={columns!r}: expected a list of names, or of positions from 1.")
    return tuple(str(c) if isinstance(c, str) else int(c) for c in listed)


def check_rate(rate: float) -> float:
    if not isinstance(rate, Real) or not 0 < rate <= 1:
        raise InputError(f"false_accept_rate={rate!r}: expected a share above 0 and up to 1.")
    return rate
