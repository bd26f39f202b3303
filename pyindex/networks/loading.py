"""Networks are loaded once in a process, and again when their files change."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias

from pyindex.errors import NetworkError
from pyindex.forking import ForkSafeLock
from pyindex.networks import dinov2, faces, onnx
from pyindex.networks.model import Model
from pyindex.networks.recipe import Recipe
from pyindex.networks.runtime import stamp

Stamps: TypeAlias = dict[Path, tuple[int, ...]]

_lock = ForkSafeLock()


def load(name: str, weights: str | None, recipe: Recipe) -> Model:
    """Return the network, reloading it if its files have changed.

    If the files have all been deleted, the last network that was loaded is returned.
    """
    with _lock:
        # Versions are read first, so a file that changes during the load is reloaded next time.
        slot, stamps = _slot(name, weights, recipe), _stamps(_files(name, weights))
        if slot.model is None or (stamps and stamps != slot.stamps):
            slot.model, slot.stamps = _read(name, weights, recipe), stamps
        return slot.model


@dataclass
class _Slot:
    model: Model | None = None
    stamps: Stamps | None = None


@lru_cache(4)
def _slot(_name: str, _weights: str | None, _recipe: Recipe) -> _Slot:
    return _Slot()


def _read(name: str, weights: str | None, recipe: Recipe) -> Model:
    scheme, _, rest = name.partition(":")
    if scheme == "callable":
        raise NetworkError(f"the index reads images by {name}. Pass it to `open` as features=.")
    if scheme == "hf":
        return dinov2.load(rest, recipe)
    if scheme == "face":
        embedder = onnx.OnnxNetwork(Path(rest), recipe) if rest else None
        return Model(name, faces.FaceModel(weights, embedder))
    return Model(name, onnx.OnnxNetwork(Path(name), recipe))


def _files(name: str, weights: str | None) -> list[Path]:
    scheme, _, rest = name.partition(":")
    if scheme == "face":
        of_dlib = [Path(weights, file) for file in faces.FILES] if weights else []
        return of_dlib + (onnx.files(Path(rest)) if rest else [])
    return dinov2.files(rest) if scheme == "hf" else onnx.files(Path(name))


def _stamps(files: list[Path]) -> Stamps:
    return {file: found for file in files if (found := stamp(file))}
