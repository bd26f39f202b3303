"""The names under which features are stored are part of the database's format."""

import json
from dataclasses import dataclass
from typing import Annotated

import pytest

from pyindex.descriptors import feature
from pyindex.descriptors.feature import Feature, StoredAs, from_recipe

REGIONS = {
    "type": "Regions",
    "family": "aligned",
    "side": 64,
    "scales": [0.6, 1.8],
    "grid": 7,
    "ridge": 0.003,
    "colour": True,
    "with_mean": False,
}
LOGARITHM = {"type": "Logarithm", "whitener": [2.0], "ridge": 0.001}
POSITION = {"type": "Position", "centre": [1.0, 2.0], "radius": 3.0}
RELEASED = [
    REGIONS,
    LOGARITHM,
    POSITION,
    {"type": "Mirrored", "regions": REGIONS},
    {"type": "Pooled", "of_frames": REGIONS},
    {"type": "Spread", "of_frames": REGIONS},
    {"type": "FrameCovariance", "side": 20, "ridge": 0.001},
    {"type": "LogPosition", "logarithm": LOGARITHM, "position": POSITION},
    {"type": "Tangent", "whitener": [2.0], "ridge": 0.01},
    {"type": "Rotated", "regions": REGIONS, "mirrored": True},
    {"type": "TokenLogs", "array": "last"},
    {"type": "Tokens"},
    {"type": "Direction"},
    {"type": "Covariance", "scale": 2.0, "ridge": 0.01, "waves": 3},
    {"type": "Onset", "scale": 2.0, "ridge": 0.01},
    {"type": "Windows", "scale": 2.0, "ridge": 0.001, "length": 20},
]


@pytest.mark.parametrize("recipe", RELEASED, ids=lambda recipe: recipe["type"])
def test_a_released_recipe_is_read_and_written_unchanged(recipe):
    assert json.dumps(from_recipe(recipe).recipe()) == json.dumps(recipe)


def test_every_feature_is_pinned():
    assert set(feature._TYPES) == {recipe["type"] for recipe in RELEASED}


def test_a_class_and_its_fields_can_be_renamed(monkeypatch):
    monkeypatch.setattr(feature, "_TYPES", {})

    @dataclass(frozen=True)
    class Lifted(Feature, stored_as="Position"):
        spread: Annotated[float, StoredAs("radius")]
        origin: Annotated[tuple[float, ...], StoredAs("centre")]

        def describe(self, batch):
            raise NotImplementedError

    assert from_recipe(POSITION) == Lifted(spread=3.0, origin=(1.0, 2.0))
    assert json.loads(json.dumps(from_recipe(POSITION).recipe())) == POSITION
