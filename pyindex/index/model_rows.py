"""A fitted model as the rows that it is stored in."""

import json
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from pyindex.arrays import Named
from pyindex.descriptors.feature import from_recipe
from pyindex.index.fitted import Census, Fitted
from pyindex.learning.calibration import Calibration
from pyindex.learning.embedding import Embedding, Stage
from pyindex.learning.kd_tree import KdTree
from pyindex.learning.lie_lpp import LieLppMap
from pyindex.learning.mht import Mht, Node
from pyindex.learning.model import Model
from pyindex.learning.patches import LocalModel
from pyindex.learning.settings import Choice
from pyindex.learning.subspaces import CompactSubspace
from pyindex.store import models
from pyindex.store.codec import damaged, decode, encode
from pyindex.store.models import ModelRows, NodeRow
from pyindex.store.transaction import Transaction

_OWN_CALIBRATION = "own calibration"


def save(txn: Transaction, fitted: Fitted) -> None:
    embedding, mht = fitted.model.embedding, fitted.model.mht
    recipe = {
        "features": [feature.recipe() for feature in fitted.features],
        "choice": asdict(fitted.model.choice),
        "census": asdict(fitted.census),
        "nodes": len(mht.nodes),
    }
    blobs = {
        "kd-tree": _blob(mht.tree),
        "calibration": _blob(fitted.model.calibration),
        "subspace": _blob(embedding.subspace),
    }
    for position, stage in enumerate(embedding.stages):
        blobs[f"lie-lpp {position}"] = _blob(stage.lie_lpp)
        blobs[f"whitening {position}"] = _blob(Stage(whitening=stage.whitening))
    nodes = [_node_row(position, node) for position, node in enumerate(mht.nodes)]
    models.insert(txn, fitted.id, ModelRows(json.dumps(recipe), blobs, nodes))


def load(txn: Transaction, id_: int) -> Fitted:
    rows = models.load(txn, id_)
    recipe, parts = json.loads(rows.recipe), {n: decode(blob) for n, blob in rows.parts.items()}
    features = tuple(map(from_recipe, recipe["features"]))
    own = parts.pop(_OWN_CALIBRATION, None)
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
        Embedding(stages, CompactSubspace(**parts["subspace"]) if parts["subspace"] else None),
        Mht(KdTree(**parts["kd-tree"]), tuple(map(_node, rows.nodes))),
        _calibration(parts["calibration"]),
    )
    return Fitted(
        id_, features, model, Census(**recipe["census"]), _calibration(own) if own else None
    )


def save_own_calibration(txn: Transaction, id_: int, calibration: Calibration | None) -> None:
    models.put_part(txn, id_, _OWN_CALIBRATION, _blob(calibration) if calibration else None)


def _blob(part: Any) -> bytes:
    """The fields of a dataclass of arrays that are not None."""
    values = {field.name: getattr(part, field.name) for field in fields(part)} if part else {}
    return encode({name: np.asarray(value) for name, value in values.items() if value is not None})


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
