"""A model with the features that it reads, and the rows that it is stored as."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from pyindex.arrays import Floats, Ints, Named, Rows
from pyindex.descriptors.feature import Batch, Feature, from_recipe
from pyindex.learning.calibration import Calibration
from pyindex.learning.embedding import Embedding, Stage
from pyindex.learning.kd_tree import KdTree
from pyindex.learning.lie_lpp import LieLppMap
from pyindex.learning.mht import LocalModel, Mht, Node
from pyindex.learning.model import Model
from pyindex.learning.settings import Choice
from pyindex.learning.subspaces import Subspace
from pyindex.store import models
from pyindex.store.codec import damaged, decode, decode_all, encode, encode_rows
from pyindex.store.models import Embedded, ModelRows, NodeRow
from pyindex.store.transaction import Transaction

OWN_CALIBRATION = "own calibration"


@dataclass(frozen=True)
class Census:
    """The gallery when the model was fitted."""

    samples: int
    identities: int
    fitted_samples: int
    fitted_identities: int
    next_identity_id: int

    @property
    def samples_per_identity(self) -> float:
        return self.fitted_samples / self.fitted_identities

    def fitted_share(self, labels: Ints) -> Floats:
        """The chance that the model was fitted to each of these identities."""
        return np.where(labels < self.next_identity_id, self.fitted_identities / self.identities, 0)


@dataclass(frozen=True)
class Fitted:
    id: int
    features: tuple[Feature, ...]
    model: Model
    census: Census
    own_calibration: Calibration | None = None

    @property
    def calibration(self) -> Calibration:
        return self.own_calibration or self.model.calibration

    def vectors(self, inputs: Sequence[Named]) -> Floats:
        return self.model.embedding(describe(self.features, inputs))

    @property
    def has_parts(self) -> bool:
        return any(feature.has_parts for feature in self.features)

    def parts(self, prepared: Named) -> Floats:
        """One sample's parts, reduced by Lie-LPP, a packed log per row."""
        pairs = zip(self.features, self.model.embedding.stages, strict=True)
        feature, stage = next(pair for pair in pairs if pair[0].has_parts)
        return stage.reduce(feature.parts(prepared))[:, 0]

    def embedded(self, descriptors: Sequence[Floats]) -> list[Embedded]:
        """What is stored for each sample. Plain vectors are not reduced, so not stored twice."""
        reduced = self.model.embedding.reduce(descriptors)
        compact: Named = {}
        for position, (feature, logs) in enumerate(zip(self.features, reduced, strict=True)):
            if feature.gives_logs:  # Eight bits an entry, in steps that suit each region.
                compact[f"step {position}"], compact[f"logs {position}"] = _rounded(
                    logs, np.int8, axis=2
                )
        vectors = self.model.embedding.embed(reduced).astype("<f4", copy=False)
        blobs = encode_rows(Rows(compact)) if compact else [b""] * len(vectors)
        return list(map(Embedded, map(np.ndarray.tobytes, vectors), blobs))

    def save(self, txn: Transaction) -> None:
        embedding, mht = self.model.embedding, self.model.mht
        recipe = {
            "features": [feature.recipe() for feature in self.features],
            "choice": asdict(self.model.choice),
            "census": asdict(self.census),
            "nodes": len(mht.nodes),
        }
        parts = {"kd-tree": mht.tree, "calibration": self.model.calibration}
        blobs = {name: blob_of(part) for name, part in parts.items()}
        blobs["subspace"] = _subspace_blob(embedding.subspace)
        for position, stage in enumerate(embedding.stages):
            blobs[f"lie-lpp {position}"] = blob_of(stage.lie_lpp)
            blobs[f"whitening {position}"] = blob_of(Stage(whitening=stage.whitening))
        nodes = [_node_row(position, node) for position, node in enumerate(mht.nodes)]
        models.insert(txn, self.id, ModelRows(json.dumps(recipe), blobs, nodes))

    @classmethod
    def load(cls, txn: Transaction, id_: int) -> Self:
        rows = models.load(txn, id_)
        recipe, parts = json.loads(rows.recipe), {n: decode(blob) for n, blob in rows.parts.items()}
        features = tuple(map(from_recipe, recipe["features"]))
        own = parts.pop(OWN_CALIBRATION, None)
        if len(rows.nodes) != recipe["nodes"] or len(parts) != 3 + 2 * len(features):
            raise damaged(f"{txn.name}: the model")
        stages = tuple(
            Stage(
                LieLppMap(**parts[f"lie-lpp {i}"]) if parts[f"lie-lpp {i}"] else None,
                parts[f"whitening {i}"].get("whitening"),
            )
            for i in range(len(features))
        )
        model = Model(
            Choice(**recipe["choice"] | {"features": tuple(recipe["choice"]["features"])}),
            Embedding(stages, _subspace(**parts["subspace"]) if parts["subspace"] else None),
            Mht(KdTree(**parts["kd-tree"]), tuple(map(_node, rows.nodes))),
            _calibration(parts["calibration"]),
        )
        return cls(
            id_, features, model, Census(**recipe["census"]), _calibration(own) if own else None
        )


def describe(features: Sequence[Feature], inputs: Sequence[Named]) -> list[Floats]:
    batch = Batch(inputs)
    return [batch[feature] for feature in features]


def describe_stored(features: Sequence[Feature], blobs: Sequence[bytes]) -> list[Floats]:
    return describe(features, decode_all(blobs))


def blob_of(part: object) -> bytes:
    """The fields of a dataclass of arrays that are not None."""
    values = vars(part) if part else {}
    return encode({name: np.asarray(value) for name, value in values.items() if value is not None})


def _rounded(values: Floats, whole: type[np.signedinteger[Any]], axis: int) -> tuple[Floats, Ints]:
    """A step for each line along the axis, and the values as whole numbers of it."""
    step = np.abs(values).max(axis=axis, keepdims=True) / np.iinfo(whole).max + 1e-30
    return step, np.rint(values / step).astype(whole)


def _subspace_blob(subspace: Subspace | None) -> bytes:
    """Sixteen bits an entry, since the projection is nearly all of a model's size."""
    if subspace is None:
        return encode({})
    step, steps = _rounded(subspace.projection, np.int16, axis=0)
    return encode({"centre": subspace.centre, "step": step, "steps": steps})


def _subspace(centre: Floats, step: Floats, steps: Ints) -> Subspace:
    return Subspace(centre, steps * step)


def _calibration(arrays: Named) -> Calibration:
    return Calibration(arrays["fitted"], arrays["later"], int(arrays["strangers"]))


def _node_row(position: int, node: Node) -> NodeRow:
    basis = encode(node.model._asdict() if node.model else {})
    counts = node.sample_count, node.accuracy, node.tested, node.wins, node.losses
    return NodeRow(position, node.parent, json.dumps(node.leaves), *counts, basis)


def _node(row: NodeRow) -> Node:
    arrays = decode(row.basis)
    model = LocalModel(**arrays) if arrays else None
    tally = row.tested, round((row.accuracy or 0) * row.tested), row.wins, row.losses
    return Node(row.parent, tuple(json.loads(row.leaves)), row.sample_count, model, *tally)
