"""A fitted model as the rows that it is stored in."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from pyindex.arrays import ArrayDict, quantise
from pyindex.descriptors.feature import from_recipe
from pyindex.learning.calibration.thresholds import Calibration
from pyindex.learning.hyperparameters import Hyperparameters
from pyindex.learning.mht.kd_tree import KdTree
from pyindex.learning.mht.local_models import LocalModel
from pyindex.learning.mht.tree import Mht, Node
from pyindex.learning.model import Model
from pyindex.learning.transforms.embedding import EmbeddingTransform, FeatureTransform
from pyindex.learning.transforms.lie_lpp import LieLppMap
from pyindex.learning.transforms.subspaces import Subspace
from pyindex.models.version import ModelVersion, TrainingCounts
from pyindex.store import models
from pyindex.store.codec import damaged, decode, encode
from pyindex.store.models import ModelRows, NodeRow
from pyindex.store.transaction import Transaction

T = TypeVar("T")

_OWN_CALIBRATION = "own calibration"
_TUNING = "search tuning"
# For each class, the names that its fields are stored under, and the fields. The stored names are
# part of the format: a rename in the code changes only the right-hand side.
_STORED_FIELDS: dict[type, dict[str, str]] = {
    Hyperparameters: {
        "features": "features",
        "keep": "keep",
        "shrinkage": "shrinkage",
        "dimension": "dimension",
        "scoring": "scoring",
    },
    TrainingCounts: {
        "samples": "samples",
        "identities": "identities",
        "fitted_samples": "fitted_samples",
        "fitted_identities": "fitted_identities",
        "next_identity_id": "next_identity_id",
    },
    KdTree: {"axes": "axes", "split_axis": "split_axis", "split_value": "split_value"},
    Calibration: {"fitted": "fitted", "later": "later", "strangers": "strangers"},
    LieLppMap: {"mean": "mean", "maps": "maps"},
    FeatureTransform: {"whitening": "whitening"},
    LocalModel: {"basis": "basis", "centre": "centre", "metric": "metric"},
}


def save(txn: Transaction, version: ModelVersion) -> None:
    embedding, mht = version.model.embedding, version.model.mht
    recipe = {
        "features": [feature.recipe() for feature in version.features],
        "choice": _fields(version.model.hyperparameters),
        "census": _fields(version.training_counts),
        "nodes": len(mht.nodes),
    }
    blobs = {
        "kd-tree": _blob(mht.tree),
        "calibration": _blob(version.model.calibration),
        "subspace": _subspace_blob(embedding.subspace),
    }
    for position, stage in enumerate(embedding.stages):
        blobs[f"lie-lpp {position}"] = _blob(stage.lie_lpp)
        blobs[f"whitening {position}"] = _blob(stage)
    nodes = [_node_row(position, node) for position, node in enumerate(mht.nodes)]
    models.insert(txn, version.id, ModelRows(json.dumps(recipe), blobs, nodes))


def load(txn: Transaction, id_: int) -> ModelVersion:
    rows = models.load(txn, id_)
    recipe, parts = json.loads(rows.recipe), {n: decode(blob) for n, blob in rows.parts.items()}
    features = tuple(map(from_recipe, recipe["features"]))
    own, _ = parts.pop(_OWN_CALIBRATION, None), parts.pop(_TUNING, None)
    if len(rows.nodes) != recipe["nodes"] or len(parts) != 3 + 2 * len(features):
        raise damaged(f"{txn.name}: the model")
    stages = tuple(
        FeatureTransform(
            _restored(LieLppMap, parts[f"lie-lpp {i}"]) if parts[f"lie-lpp {i}"] else None,
            parts[f"whitening {i}"].get("whitening"),
        )
        for i in range(len(features))
    )
    model = Model(
        _restored(
            Hyperparameters, recipe["choice"] | {"features": tuple(recipe["choice"]["features"])}
        ),
        EmbeddingTransform(stages, _subspace(parts["subspace"])),
        Mht(_restored(KdTree, parts["kd-tree"]), tuple(map(_node, rows.nodes))),
        _calibration(parts["calibration"]),
    )
    return ModelVersion(
        id_,
        features,
        model,
        _restored(TrainingCounts, recipe["census"]),
        _calibration(own) if own else None,
    )


def save_own_calibration(txn: Transaction, id_: int, calibration: Calibration | None) -> None:
    models.put_part(txn, id_, _OWN_CALIBRATION, _blob(calibration) if calibration else None)


def save_tuning(txn: Transaction, id_: int, tuning: ArrayDict) -> None:
    models.put_part(txn, id_, _TUNING, encode(tuning))


def load_tuning(txn: Transaction, id_: int) -> ArrayDict | None:
    """How the model's large gallery is searched, if that has been tuned."""
    blob = models.get_part(txn, id_, _TUNING)
    return None if blob is None else decode(blob)


def _fields(part: Any) -> dict[str, Any]:
    return {key: getattr(part, name) for key, name in _STORED_FIELDS[type(part)].items()}


def _restored(kind: type[T], stored: Mapping[str, Any]) -> T:
    return kind(**{_STORED_FIELDS[kind][key]: value for key, value in stored.items()})


def _blob(part: Any) -> bytes:
    """The fields of a record of arrays that are not None."""
    values = _fields(part) if part else {}
    return encode({key: np.asarray(value) for key, value in values.items() if value is not None})


def _subspace_blob(subspace: Subspace | None) -> bytes:
    """The projection is most of a model's size, so it is stored in 16 bits an entry."""
    if subspace is None:
        return encode({})
    step, steps = quantise(subspace.projection, np.int16, axis=0)
    return encode({"centre": subspace.centre, "step": step, "steps": steps})


def _subspace(arrays: ArrayDict) -> Subspace | None:
    return Subspace(arrays["centre"], arrays["steps"] * arrays["step"]) if arrays else None


def _calibration(arrays: ArrayDict) -> Calibration:
    return _restored(Calibration, {**arrays, "strangers": int(arrays["strangers"])})


def _node_row(position: int, node: Node) -> NodeRow:
    basis = _blob(node.model)
    counts = node.sample_count, node.accuracy, node.tested, node.wins, node.losses
    return NodeRow(position, node.parent, json.dumps(node.leaves), *counts, basis)


def _node(row: NodeRow) -> Node:
    arrays = decode(row.basis)
    model = _restored(LocalModel, arrays) if arrays else None
    tally = row.tested, round((row.accuracy or 0) * row.tested), row.wins, row.losses
    return Node(row.parent, tuple(json.loads(row.leaves)), row.sample_count, model, *tally)
