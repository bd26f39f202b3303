"""A fitted model as the rows that it is stored in."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from pyindex.arrays import ArrayDict, quantise
from pyindex.descriptors.feature import from_recipe
from pyindex.learning.calibration.calibration import Calibration, GivenStrangers
from pyindex.learning.calibration.own_spread import Population
from pyindex.learning.held_out import HeldOut
from pyindex.learning.hyperparameters import Hyperparameters
from pyindex.learning.mht.cells import KdCells, VoronoiCells
from pyindex.learning.mht.local_models import LocalModel
from pyindex.learning.mht.tree import Mht, Node
from pyindex.learning.model import Model
from pyindex.learning.transforms.embedding import EmbeddingTransform, FeatureTransform
from pyindex.learning.transforms.lie_lpp import LieLppMap
from pyindex.learning.transforms.subspaces import Subspace
from pyindex.models.version import Given, ModelVersion, TrainingCounts
from pyindex.store import models
from pyindex.store.codec import damaged, decode, encode
from pyindex.store.models import ModelRows, NodeRow
from pyindex.store.transaction import Transaction

T = TypeVar("T")

_CALIBRATIONS = "calibrations by node"
_GIVEN = "given strangers by node"
_OLDER_CALIBRATIONS = (
    *("calibration", "own calibration"),  # Format 0001.
    *(
        "held-out evidence",
        "held-out strangers",
        "population",
        "held-out samples",
        "given strangers",
    ),
)
_TUNING = "search tuning"
_REFUSAL = "refused refit"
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
        "offsets": "offsets",
        "newcomer_offset": "newcomer_offset",
        "rivals": "rivals",
        "is_representative": "is_representative",
        "spans_sittings": "spans_sittings",
        "outliers": "outliers",
        "spread_ratios": "spread_ratios",
        "noise_floor": "noise_floor",
        "published_threshold": "published_threshold",
    },
    Population: {"centres": "centres", "deviations": "deviations"},
    HeldOut: {
        "samples": "samples",
        "truth": "truth",
        "candidates": "candidates",
        "scores": "scores",
        "own": "own",
    },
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
            node: {
                "choice": _fields(m.hyperparameters),
                "reads": m.features,
                "width": m.width,
                "calibrated": True,
            }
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
    if len(rows.nodes) != recipe["nodes"] or not needed <= parts.keys():
        raise damaged(f"{txn.name}: the model")
    chosen = _hyperparameters(recipe["choice"])
    calibrations = _by_node(parts.get(_CALIBRATIONS, {}))
    cells: VoronoiCells | KdCells
    if "local" in recipe:
        cells, best = _restored(VoronoiCells, parts["cells"]), recipe["best nodes"]
    else:
        cells = _restored(KdCells, parts["kd-tree"])
        best = [len(rows.nodes) - 1] * cells.count
    nodes = tuple(
        _node(row, _local_model(row, recipe.get("local", {}), calibrations.get(row.node)))
        for row in rows.nodes
    )
    # Older versions had nodes that only gave a second opinion. The root now answers in their place.
    best = [node if nodes[node].model else len(nodes) - 1 for node in best]
    given = {
        node: GivenStrangers(_restored(HeldOut, stored["table"]), stored[""]["rivals"].item())
        for node, stored in _by_node(parts.get(_GIVEN, {})).items()
    }
    return ModelVersion(
        id=id_,
        features=features,
        model=Model(chosen, _embedding(parts), Mht(cells, nodes, np.array(best))),
        training_counts=_restored(TrainingCounts, recipe["census"]),
        fitted_calibration=_calibration(calibrations.get(len(nodes) - 1)),
        given=given,
    )


def has_calibration(txn: Transaction, id_: int) -> bool:
    return models.get_part(txn, id_, _CALIBRATIONS) is not None


def save_calibration(txn: Transaction, version: ModelVersion) -> None:
    parts = {
        f"{node}/{name}": _arrays(record)
        for node, each in version.calibrations.items()
        for name, record in (("", each), ("table", each.table), ("population", each.population))
    }
    models.put_part(txn, version.id, _CALIBRATIONS, encode(_flattened(parts)))
    for name in _OLDER_CALIBRATIONS:
        models.put_part(txn, version.id, name, None)
    save_given(txn, version.id, version.given)


def save_given(txn: Transaction, id_: int, given: Given) -> None:
    parts = {f"{node}/table": _arrays(each.table) for node, each in given.items()}
    parts |= {f"{node}/": {"rivals": np.array(each.rivals)} for node, each in given.items()}
    models.put_part(txn, id_, _GIVEN, encode(_flattened(parts)) if given else None)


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
    values = {} if part is None else _fields(part)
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


def _by_node(arrays: ArrayDict) -> dict[int, dict[str, ArrayDict]]:
    found: dict[int, dict[str, ArrayDict]] = {}
    for path, part in _unflattened(arrays).items():
        node, _, name = path.partition("/")
        found.setdefault(int(node), {})[name] = part
    return found


def _calibration(parts: Mapping[str, ArrayDict] | None) -> Calibration:
    if parts is None:
        return Calibration()
    population = parts.get("population")
    return replace(
        _restored(Calibration, parts[""]),
        table=_restored(HeldOut, parts["table"]),
        population=_restored(Population, population) if population else None,
    )


def _node_row(position: int, node: Node) -> NodeRow:
    parts = _embedding_parts(node.model.embedding) if node.model else {}
    counts = node.sample_count, node.accuracy, node.tested, node.wins, node.losses
    return NodeRow(
        position, node.parent, json.dumps(node.leaves), *counts, encode(_flattened(parts))
    )


def _node(row: NodeRow, model: LocalModel | None) -> Node:
    tally = row.tested, round((row.accuracy or 0) * row.tested), row.wins, row.losses
    return Node(row.parent, tuple(json.loads(row.leaves)), row.sample_count, model, *tally)


def _local_model(
    row: NodeRow, recipes: dict[str, Any], calibration: Mapping[str, ArrayDict] | None
) -> LocalModel | None:
    if not (recipe := recipes.get(str(row.node))):
        return None
    parts, chosen = _unflattened(decode(row.basis)), _hyperparameters(recipe["choice"])
    if not (recipe.get("calibrated") or "held-out evidence" in parts):
        return None
    reads, embedding = tuple(recipe["reads"]), _embedding(parts)
    return LocalModel(chosen, reads, embedding, recipe["width"], _calibration(calibration))
