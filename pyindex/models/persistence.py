"""A fitted model as the rows that it is stored in."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from pyindex.arrays import ArrayDict, quantise
from pyindex.descriptors.feature import from_recipe
from pyindex.learning.calibration.fitting import Calibration, HeldOut
from pyindex.learning.calibration.suspects import Population
from pyindex.learning.calibration.tails import StrangerTails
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

_CALIBRATION = "held-out evidence"
_CALIBRATION_PARTS = ("held-out strangers", "population", "held-out samples")
_GIVEN_TAILS = "given strangers"
_CALIBRATIONS_OF_FORMAT_0001 = ("calibration", "own calibration")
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
        "euclidean": "euclidean",
    },
    TrainingCounts: {
        "samples": "samples",
        "identities": "identities",
        "fitted_samples": "fitted_samples",
        "fitted_identities": "fitted_identities",
        "next_identity_id": "next_identity_id",
    },
    KdTree: {"axes": "axes", "split_axis": "split_axis", "split_value": "split_value"},
    Calibration: {
        "identities": "identities",
        "counts": "counts",
        "floor": "floor",
        "strangers_unknown": "strangers_unknown",
        "known_threshold": "known_threshold",
        "median": "median",
        "newcomer_scale": "newcomer_scale",
        "pool_scales": "pool_scales",
        "handicaps": "handicaps",
        "pair_handicaps": "pair_handicaps",
        "atypical": "atypical",
        "close_pairs": "close_pairs",
        "bins": "bins",
        "testable": "testable",
    },
    StrangerTails: {"pair": "pair", "lead": "lead", "best": "best", "strangers": "strangers"},
    Population: {"centres": "centres", "deviations": "deviations"},
    HeldOut: {"labels": "labels", "right": "right", "best": "best", "runner_up": "runner_up"},
    LieLppMap: {"mean": "mean", "maps": "maps"},
    FeatureTransform: {"whitening": "whitening", "radius": "radius"},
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
        "subspace": _subspace_blob(embedding.subspace),
    }
    for position, stage in enumerate(embedding.stages):
        blobs[f"lie-lpp {position}"] = _blob(stage.lie_lpp)
        blobs[f"whitening {position}"] = _blob(stage)
    nodes = [_node_row(position, node) for position, node in enumerate(mht.nodes)]
    models.insert(txn, version.id, ModelRows(json.dumps(recipe), blobs, nodes))
    save_calibration(txn, version)


def load(txn: Transaction, id_: int) -> ModelVersion:
    rows = models.load(txn, id_)
    recipe, parts = json.loads(rows.recipe), {n: decode(blob) for n, blob in rows.parts.items()}
    features = tuple(map(from_recipe, recipe["features"]))
    needed = {f"{part} {i}" for part in ("lie-lpp", "whitening") for i in range(len(features))}
    needed |= {"kd-tree", "subspace", *(_CALIBRATION_PARTS if _CALIBRATION in parts else ())}
    if len(rows.nodes) != recipe["nodes"] or not needed <= parts.keys():
        raise damaged(f"{txn.name}: the model")
    stages = tuple(
        replace(
            _restored(FeatureTransform, parts[f"whitening {i}"]),
            lie_lpp=_restored(LieLppMap, parts[f"lie-lpp {i}"]) if parts[f"lie-lpp {i}"] else None,
        )
        for i in range(len(features))
    )
    model = Model(
        _restored(
            Hyperparameters, recipe["choice"] | {"features": tuple(recipe["choice"]["features"])}
        ),
        EmbeddingTransform(stages, _subspace(parts["subspace"])),
        Mht(_restored(KdTree, parts["kd-tree"]), tuple(map(_node, rows.nodes))),
    )
    counts, given = _restored(TrainingCounts, recipe["census"]), parts.get(_GIVEN_TAILS)
    calibration = _calibration(parts) if _CALIBRATION in parts else Calibration()
    tails = _restored(StrangerTails, given) if given else None
    return ModelVersion(id_, features, model, counts, calibration, tails)


def has_calibration(txn: Transaction, id_: int) -> bool:
    return models.get_part(txn, id_, _CALIBRATION) is not None


def save_calibration(txn: Transaction, version: ModelVersion) -> None:
    calibration = version.fitted_calibration
    records = calibration.tails, calibration.population, calibration.held_out
    for name, record in zip(
        (_CALIBRATION, *_CALIBRATION_PARTS), (calibration, *records), strict=True
    ):
        models.put_part(txn, version.id, name, _blob(record))
    for name in _CALIBRATIONS_OF_FORMAT_0001:
        models.put_part(txn, version.id, name, None)
    save_given_tails(txn, version.id, version.given_tails)


def save_given_tails(txn: Transaction, id_: int, tails: StrangerTails | None) -> None:
    models.put_part(txn, id_, _GIVEN_TAILS, _blob(tails) if tails else None)


def save_tuning(txn: Transaction, id_: int, tuning: ArrayDict) -> None:
    models.put_part(txn, id_, _TUNING, encode(tuning))


def load_tuning(txn: Transaction, id_: int) -> ArrayDict | None:
    """How the model's large gallery is searched, if that has been tuned."""
    blob = models.get_part(txn, id_, _TUNING)
    return None if blob is None else decode(blob)


def _fields(part: Any) -> dict[str, Any]:
    return {key: getattr(part, name) for key, name in _STORED_FIELDS[type(part)].items()}


def _restored(kind: type[T], stored: Mapping[str, Any]) -> T:
    """The inverse of `_fields`. A number that was stored as an array becomes a number again."""
    values = {key: v.item() if getattr(v, "ndim", None) == 0 else v for key, v in stored.items()}
    return kind(**{_STORED_FIELDS[kind][key]: value for key, value in values.items()})


def _blob(part: Any) -> bytes:
    """The fields of a record of arrays that are not None."""
    values = _fields(part) if part else {}
    return encode({key: np.asarray(value) for key, value in values.items() if value is not None})


def _subspace_blob(subspace: Subspace | None) -> bytes:
    """The projection is most of a model's size, so it is stored in 16 bits an entry."""
    if subspace is None:
        return encode({})
    step, steps = quantise(subspace.projection, np.int16, axis=0)
    return encode(
        {
            "centre": subspace.centre,
            "step": step,
            "steps": steps,
            "height": np.array(subspace.height),
        }
    )


def _subspace(arrays: ArrayDict) -> Subspace | None:
    if not arrays:
        return None
    return Subspace(
        arrays["centre"], arrays["steps"] * arrays["step"], float(arrays.get("height", 0))
    )


def _calibration(parts: Mapping[str, ArrayDict]) -> Calibration:
    tails, population, held_out = (parts[name] for name in _CALIBRATION_PARTS)
    return replace(
        _restored(Calibration, parts[_CALIBRATION]),
        tails=_restored(StrangerTails, tails) if tails else None,
        population=_restored(Population, population) if population else None,
        held_out=_restored(HeldOut, held_out) if held_out else None,
    )


def _node_row(position: int, node: Node) -> NodeRow:
    basis = _blob(node.model)
    counts = node.sample_count, node.accuracy, node.tested, node.wins, node.losses
    return NodeRow(position, node.parent, json.dumps(node.leaves), *counts, basis)


def _node(row: NodeRow) -> Node:
    arrays = decode(row.basis)
    model = _restored(LocalModel, arrays) if arrays else None
    tally = row.tested, round((row.accuracy or 0) * row.tested), row.wins, row.losses
    return Node(row.parent, tuple(json.loads(row.leaves)), row.sample_count, model, *tally)
