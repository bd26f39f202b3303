"""What a pretrained network gave: its embedding, and the covariance of its patch tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

from pyindex.arrays import Floats, Named, stacked
from pyindex.descriptors.feature import Batch, Feature, Menu
from pyindex.descriptors.vectors import Direction, vector_menu


@dataclass(frozen=True)
class Tokens(Feature):
    def describe(self, batch: Batch) -> Floats:
        return stacked(batch.inputs, "tokens")[:, None]


def network_menu(outputs: Sequence[Named]) -> Menu:
    if not outputs or "tokens" not in outputs[0]:
        return vector_menu("auto", outputs)
    return Menu({"embedding": Direction(), "tokens": Tokens()}, ("embedding", "tokens"))
