"""What an index was asked to be. It is stored with it, and outlives its models."""

import json
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any

from pyindex.errors import InputError
from pyindex.kinds import KindSpec, kind_named, network_kind
from pyindex.learning.hyperparameters import Overrides
from pyindex.networks.network import Network
from pyindex.readers.reader import Layout

_OURS = {"kind", "features", "false_accept_rate", "auto_refit", "face"}
_SETTINGS = {field.name for field in fields(Overrides)}
_STORED_SETTINGS = {  # The stored name of each field.
    "mirror": "mirror",
    "colour": "colour",
    "keep": "keep",
    "shrinkage": "shrinkage",
    "dimension": "dimension",
    "scoring": "scoring",
    "height": "height",
}


@dataclass(frozen=True)
class Configuration:
    kind: str = "image"
    features: str = "auto"
    false_accept_rate: float = 0.01
    auto_refit: bool = True
    face: str | None = None
    settings: Overrides = field(default_factory=Overrides)
    network: Network | None = None
    layout: Layout | None = None
    """Set by the first sample."""

    @classmethod
    def new(cls, given: dict[str, Any]) -> "Configuration":
        given = dict(given)
        network = Network.named(given.get("features"), given.pop("weights", None))
        if network is None:
            return cls().updated(given)
        if given.get("kind", "image") != "image":
            raise InputError(f"features {network.name!r}: a network reads the kind image alone.")
        given["features"] = network.name
        options = cls(features=network.name, network=network).updated(given)
        return replace(options, network=network.fingerprinted())

    @cached_property
    def kind_spec(self) -> KindSpec:
        if self.network:
            return network_kind(self.network.reader(self.face))
        return kind_named(self.kind)

    def updated(self, changes: dict[str, Any]) -> "Configuration":
        """With some options, or some fields of `Overrides`, changed and checked."""
        if unknown := set(changes) - _OURS - _SETTINGS:
            known = ", ".join(sorted(_OURS | _SETTINGS))
            raise InputError(f"{min(unknown)}: there is no such option. There are {known}.")
        if changes.get("features", "") is None:
            changes = changes | {"features": "auto"}
        options = replace(
            self,
            **{name: changes[name] for name in _OURS & set(changes)},
            settings=replace(self.settings, **{n: changes[n] for n in _SETTINGS & set(changes)}),
        )
        if options.features != self.features and (self.network or Network.named(options.features)):
            raise InputError("features: a network needs the original images. Build a new index.")
        if options.face not in (None, "largest"):
            raise InputError(f'face={options.face!r}: expected "largest" or None.')
        if not isinstance(options.auto_refit, bool):
            raise InputError(f"auto_refit={options.auto_refit!r}: expected True or False.")
        check_rate(options.false_accept_rate)
        options.kind_spec.search_space(str(options.features), [], options.settings)
        return options

    def reading_by(self, network: Network | None, face: str | None) -> "Configuration":
        """For one call: with the caller's copy of the network, and choice of face."""
        options = self
        if network and self.network:
            options = replace(self, network=replace(network, fingerprint=self.network.fingerprint))
        return options.updated({"face": face}) if face else options

    def to_json(self) -> str:
        """The stored form. Its names are part of the format, and never follow a rename here."""
        network, layout = self.network, self.layout
        stored = {
            "kind": self.kind,
            "features": self.features,
            "false_accept_rate": self.false_accept_rate,
            "auto_refit": self.auto_refit,
            "face": self.face,
            "settings": {key: getattr(self.settings, n) for key, n in _STORED_SETTINGS.items()},
            "network": network
            and {
                "name": network.name,
                "weights": network.weights,
                "fingerprint": network.fingerprint,
            },
            "layout": layout and [layout.size, layout.unit, layout.names],
        }
        return json.dumps(stored, default=lambda number: number.item())

    @staticmethod
    @lru_cache(16)
    def from_json(text: str) -> "Configuration":
        stored = json.loads(text)
        network, layout = stored["network"], stored["layout"]
        return Configuration(
            kind=stored["kind"],
            features=stored["features"],
            false_accept_rate=stored["false_accept_rate"],
            auto_refit=stored["auto_refit"],
            face=stored["face"],
            settings=Overrides(
                **{n: stored["settings"][key] for key, n in _STORED_SETTINGS.items()}
            ),
            network=network
            and Network(network["name"], network["weights"], tuple(network["fingerprint"])),
            layout=layout and Layout(layout[0], layout[1], tuple(layout[2])),
        )


def check_rate(rate: float) -> float:
    if not isinstance(rate, Real) or not 0 < rate <= 1:
        raise InputError(f"false_accept_rate={rate!r}: expected a share above 0 and up to 1.")
    return rate
