"""What a pretrained network gave: its embedding, and the covariance of its patch tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

from pyindex.arrays import Floats, Named, stacked
from pyindex.descriptors.feature import Batch, Feature, Menu
from pyindex.descriptors.vectors import Direction, vector_menu

_SAME_FACE = 0.92  # About dlib's own limit, a distance of 0.6, at its vectors' usual length.


@dataclass(frozen=True)
class Tokens(Feature, stored_as="Tokens"):
    def describe(self, batch: Batch) -> Floats:
        return stacked(batch.inputs, "tokens")[:, None]


def network_menu(outputs: Sequence[Named], faces: bool) -> Menu:
    if faces:
        return Menu({"embedding": Direction()}, ("embedding",), threshold=_SAME_FACE)
    if not outputs or "tokens" not in outputs[0]:
        return vector_menu("auto", outputs)
    return Menu({"embedding": Direction(), "tokens": Tokens()}, ("embedding", "tokens"))
