"""What an index was asked to be. It is stored with it, and outlives its models."""

import json
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any

from pyindex.errors import InputError
from pyindex.kinds import Kind, kind_named
from pyindex.learning.settings import Settings


@dataclass(frozen=True)
class Options:
    kind: str = "image"
    features: str = "auto"
    false_accept_rate: float = 0.01
    auto_refit: bool = True
    settings: Settings = field(default_factory=Settings)

    @cached_property
    def handling(self) -> Kind:
        return kind_named(self.kind)

    def updated(self, changes: dict[str, Any]) -> "Options":
        """With some options, or some fields of `Settings`, changed and checked."""
        of_settings = {field.name for field in fields(Settings)}
        ours = {field.name for field in fields(self)} - {"settings"}
        if unknown := set(changes) - ours - of_settings:
            known = ", ".join(sorted(ours | of_settings))
            raise InputError(f"{min(unknown)}: there is no such option. There are {known}.")
        options = replace(
            self,
            **{name: changes[name] for name in ours & set(changes)},
            settings=replace(self.settings, **{n: changes[n] for n in of_settings & set(changes)}),
        )
        check_rate(options.false_accept_rate)
        options.handling.menu(str(options.features), [], options.settings)
        return options

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=lambda number: number.item())

    @staticmethod
    @lru_cache(16)
    def from_json(text: str) -> "Options":
        values = json.loads(text)
        return Options(**values | {"settings": Settings(**values["settings"])})


def check_rate(rate: float) -> float:
    if not isinstance(rate, Real) or not 0 < rate <= 1:
        raise InputError(f"false_accept_rate={rate!r}: expected a share above 0 and up to 1.")
    return rate
