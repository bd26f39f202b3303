"""Networks are loaded once in a process, and again when their files change."""

import os
import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TypeAlias

from pyindex.errors import NetworkError
from pyindex.networks import dinov2, faces, onnx
from pyindex.networks.model import Model

Stamps: TypeAlias = dict[Path, tuple[int, ...]]

_lock = threading.Lock()
os.register_at_fork(after_in_child=lambda: globals().update(_lock=threading.Lock()))


def load(name: str, weights: str | None) -> Model:
    """Return the network, reloading it if its files have changed.

    If the files have all been deleted, the last network that was loaded is returned.
    """
    with _lock:
        # Versions are read first, so a file that changes during the load is reloaded next time.
        slot, stamps = _slot(name, weights), _stamps(_files(name, weights))
        if slot.model is None or (stamps and stamps != slot.stamps):
            slot.model, slot.stamps = _read(name, weights), stamps
        return slot.model


@dataclass
class _Slot:
    model: Model | None = None
    stamps: Stamps | None = None


@lru_cache(4)
def _slot(_name: str, _weights: str | None) -> _Slot:
    return _Slot()


def _read(name: str, weights: str | None) -> Model:
    if name.startswith("callable:"):
        raise NetworkError(f"the index reads images by {name}. Pass it to `open` as features=.")
    if name == "face":
        return Model(name, faces.FaceModel(weights))
    return Model(name, dinov2.load(name[3:]) if name.startswith("hf:") else onnx.load(Path(name)))


def _files(name: str, weights: str | None) -> list[Path]:
    if name == "face":
        return [Path(weights, file) for file in faces.FILES] if weights else []
    return dinov2.files(name[3:]) if name.startswith("hf:") else onnx.files(Path(name))


def _stamps(files: list[Path]) -> Stamps:
    """Return each file's version. Its ctime reveals a replacement that kept size and mtime."""
    stamps: Stamps = {}
    for file in files:
        with suppress(OSError):
            status = file.stat()
            stamps[file] = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return stamps
