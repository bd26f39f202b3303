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
from pyindex.learning.mht.cells import KdCells, VoronoiCells
from pyindex.learning.mht.local_models import LocalModel
from pyindex.learning.mht.tree import Mht, Node
from pyindex.learning.model import Model
from pyindex.learning.transforms.embedding import EmbeddingTransform, FeatureTransform
from pyindex.learning.transforms.lie_lpp import LieLppMap
from pyindex.learning.transforms.subspaces import Subspace
from pyindex.models.version import GivenTails, ModelVersion, TrainingCounts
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
_REFUSAL = "refused refit"
_SIGNIFICANT_IN_FORMAT_0001 = 2.5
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
    VoronoiCells: {"centres": "centres"},
    KdCells: {"axes": "axes", "split_axis": "split_axis", "split_value": "split_value"},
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
}


def save(txn: Transaction, version: ModelVersion) -> None:
    mht = version.model.mht
    recipe = {
        "features": [feature.recipe() for feature in version.features],
        "choice": _fields(version.model.hyperparameters),
        "census": _fields(version.training_counts),
        "nodes": len(mht.nodes),
        "best nodes": mht.best_nodes.tolist(),
        "local": {
            node: {"choice": _fields(m.hyperparameters), "reads": m.features, "width": m.width}
            for node, m in mht.local_models.items()
        },
    }
    parts = _embedding_parts(version.model.embedding) | {"cells": _arrays(mht.cells)}
    blobs = {name: encode(arrays) for name, arrays in parts.items()}
    nodes = [_node_row(position, node) for position, node in enumerate(mht.nodes)]
    models.insert(txn, version.id, ModelRows(json.dumps(recipe), blobs, nodes))
    save_calibration(txn, version)


def load(txn: Transaction, id_: int) -> ModelVersion:
    rows = models.load(txn, id_)
    recipe, parts = json.loads(rows.recipe), {n: decode(blob) for n, blob in rows.parts.items()}
    features = tuple(map(from_recipe, recipe["features"]))
    needed = {f"{part} {i}" for part in ("lie-lpp", "whitening") for i in range(len(features))}
    needed |= {"subspace", "cells" if "local" in recipe else "kd-tree"}
    needed |= {*(_CALIBRATION_PARTS if _CALIBRATION in parts else ())}
    if len(rows.nodes) != recipe["nodes"] or not needed <= parts.keys():
        raise damaged(f"{txn.name}: the model")
    chosen = _hyperparameters(recipe["choice"])
    if "local" in recipe:
        nodes = tuple(_node(row, _local_model(row, recipe["local"])) for row in rows.nodes)
        mht = Mht(_restored(VoronoiCells, parts["cells"]), nodes, np.array(recipe["best nodes"]))
    else:
        mht = _mht_of_format_0001(_restored(KdCells, parts["kd-tree"]), rows.nodes, chosen)
    model, counts = (
        Model(chosen, _embedding(parts), mht),
        _restored(TrainingCounts, recipe["census"]),
    )
    given = {
        int(node or mht.root): _restored(StrangerTails, arrays)
        for node, arrays in _unflattened(parts.get(_GIVEN_TAILS, {})).items()
    }
    return ModelVersion(id_, features, model, counts, _calibration(parts) or Calibration(), given)


def has_calibration(txn: Transaction, id_: int) -> bool:
    return models.get_part(txn, id_, _CALIBRATION) is not None


def save_calibration(txn: Transaction, version: ModelVersion) -> None:
    for name, arrays in _calibration_parts(version.fitted_calibration).items():
        models.put_part(txn, version.id, name, encode(arrays))
    for name in _CALIBRATIONS_OF_FORMAT_0001:
        models.put_part(txn, version.id, name, None)
    save_given_tails(txn, version.id, version.given_tails)


def save_given_tails(txn: Transaction, id_: int, tails: GivenTails) -> None:
    arrays = _flattened({str(node): _arrays(each) for node, each in tails.items()})
    models.put_part(txn, id_, _GIVEN_TAILS, encode(arrays) if tails else None)


def save_refusal(txn: Transaction, id_: int, note: str) -> None:
    models.put_part(txn, id_, _REFUSAL, encode({"note": np.array(note)}))


def load_refusal(txn: Transaction, id_: int) -> str | None:
    """Why an automatic refit did not replace this model, if one was refused."""
    blob = models.get_part(txn, id_, _REFUSAL)
    return None if blob is None else str(decode(blob)["note"])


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


def _arrays(part: Any) -> ArrayDict:
    """The fields of a record of arrays that are not None."""
    values = _fields(part) if part else {}
    return {key: np.asarray(value) for key, value in values.items() if value is not None}


def _flattened(parts: Mapping[str, ArrayDict]) -> ArrayDict:
    return {f"{name}/{key}": array for name, part in parts.items() for key, array in part.items()}


def _unflattened(arrays: ArrayDict) -> dict[str, ArrayDict]:
    parts: dict[str, ArrayDict] = {}
    for path, array in arrays.items():
        name, _, key = path.rpartition("/")
        parts.setdefault(name, {})[key] = array
    return parts


def _hyperparameters(stored: dict[str, Any]) -> Hyperparameters:
    return _restored(Hyperparameters, stored | {"features": tuple(stored["features"])})


def _embedding_parts(embedding: EmbeddingTransform) -> dict[str, ArrayDict]:
    parts = {"subspace": _subspace_arrays(embedding.subspace)}
    for position, stage in enumerate(embedding.stages):
        parts[f"lie-lpp {position}"] = _arrays(stage.lie_lpp)
        parts[f"whitening {position}"] = _arrays(stage)
    return parts


def _embedding(parts: Mapping[str, ArrayDict]) -> EmbeddingTransform:
    stages = []
    for position in range(sum(name.startswith("whitening") for name in parts)):
        stage = _restored(FeatureTransform, parts[f"whitening {position}"])
        lie_lpp = parts.get(f"lie-lpp {position}")
        stages.append(replace(stage, lie_lpp=_restored(LieLppMap, lie_lpp) if lie_lpp else None))
    return EmbeddingTransform(tuple(stages), _subspace(parts.get("subspace")))


def _subspace_arrays(subspace: Subspace | None) -> ArrayDict:
    """The projection is most of a model's size, so it is stored in 16 bits an entry."""
    if subspace is None:
        return {}
    step, steps = quantise(subspace.projection, np.int16, axis=0)
    height = np.array(subspace.height)
    return {"centre": subspace.centre, "step": step, "steps": steps, "height": height}


def _subspace(arrays: ArrayDict | None) -> Subspace | None:
    if not arrays:
        return None
    return Subspace(
        arrays["centre"], arrays["steps"] * arrays["step"], float(arrays.get("height", 0))
    )


def _calibration_parts(calibration: Calibration) -> dict[str, ArrayDict]:
    records = calibration, calibration.tails, calibration.population, calibration.held_out
    return dict(zip((_CALIBRATION, *_CALIBRATION_PARTS), map(_arrays, records), strict=True))


def _calibration(parts: Mapping[str, ArrayDict]) -> Calibration | None:
    if _CALIBRATION not in parts:
        return None
    tails, population, held_out = map(parts.get, _CALIBRATION_PARTS)
    return replace(
        _restored(Calibration, parts[_CALIBRATION]),
        tails=_restored(StrangerTails, tails) if tails else None,
        population=_restored(Population, population) if population else None,
        held_out=_restored(HeldOut, held_out) if held_out else None,
    )


def _node_row(position: int, node: Node) -> NodeRow:
    parts = _embedding_parts(node.model.embedding) if node.model else {}
    if node.model and node.model.calibration:
        parts |= _calibration_parts(node.model.calibration)
    counts = node.sample_count, node.accuracy, node.tested, node.wins, node.losses
    return NodeRow(
        position, node.parent, json.dumps(node.leaves), *counts, encode(_flattened(parts))
    )


def _node(row: NodeRow, model: LocalModel | None) -> Node:
    tally = row.tested, round((row.accuracy or 0) * row.tested), row.wins, row.losses
    return Node(row.parent, tuple(json.loads(row.leaves)), row.sample_count, model, *tally)


def _local_model(row: NodeRow, recipes: dict[str, Any]) -> LocalModel | None:
    if not (recipe := recipes.get(str(row.node))):
        return None
    parts, chosen = _unflattened(decode(row.basis)), _hyperparameters(recipe["choice"])
    return LocalModel(
        chosen, tuple(recipe["reads"]), _embedding(parts), recipe["width"], _calibration(parts)
    )


def _mht_of_format_0001(cells: KdCells, rows: list[NodeRow], chosen: Hyperparameters) -> Mht:
    """Its nodes read the root's vectors, and the best on a path follows from their tallies."""
    nodes, gains = [], []
    for row in rows:
        model, net_wins = None, row.wins - row.losses
        if arrays := decode(row.basis):
            subspace = Subspace(arrays["centre"], arrays["basis"] @ arrays["metric"])
            embedding = EmbeddingTransform((FeatureTransform(),), subspace)
            model = LocalModel(chosen, (), embedding, subspace.projection.shape[1])
        is_better = net_wins > _SIGNIFICANT_IN_FORMAT_0001 * (row.wins + row.losses) ** 0.5
        gains.append(net_wins / row.tested if is_better else 0)
        nodes.append(_node(row, model))
    best = list(range(len(rows)))
    for row in reversed(rows):
        if row.parent is not None and gains[row.node] <= gains[best[row.parent]]:
            best[row.node] = best[row.parent]
    return Mht(cells, tuple(nodes), np.array(best[: cells.count]))
