"""This module runs a vision network from an ONNX file."""

import ctypes
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np
from PIL import Image

from pyindex.arrays import Floats
from pyindex.errors import MissingExtraError, NetworkError, first_line
from pyindex.networks.tensors import imagenet_tensor

_sessions: WeakSet[Any] = WeakSet()


def _keep_sessions() -> None:
    """A forked child must never free a session, which would wait for its parent's threads."""
    for session in _sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


os.register_at_fork(after_in_child=_keep_sessions)


def files(path: Path) -> list[Path]:
    """The model, and the names that exporters give to weights stored beside it."""
    return [path, Path(f"{path}.data"), Path(f"{path}_data")]


def load(path: Path) -> Callable[[Image.Image], tuple[Floats, Floats | None]]:
    """Return a function from an image to its embedding and its tokens, if it has any.

    The network must take one float image, NCHW or NHWC, and give an embedding, tokens or a feature
    map.
    """
    try:
        import onnxruntime
    except ImportError:
        raise MissingExtraError.of(str(path), "onnx") from None
    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no narrower base.
        raise NetworkError(f"{path}: cannot be loaded ({first_line(error)}).") from None
    _sessions.add(session)
    inputs = session.get_inputs()
    if [(len(entry.shape), entry.type) for entry in inputs] != [(4, "tensor(float)")]:
        raise NetworkError(
            f"{path}: expected one input, of floats shaped (1, 3, H, W) or (1, H, W, 3)."
        )
    shape = inputs[0].shape
    channels_last = shape[3] == 3
    height, width = (
        n if isinstance(n, int) else 224 for n in (shape[1:3] if channels_last else shape[2:])
    )

    def run(picture: Image.Image) -> tuple[Floats, Floats | None]:
        tensor = imagenet_tensor(picture, height, width)
        try:
            outputs = session.run(
                None, {inputs[0].name: np.moveaxis(tensor, 1, 3) if channels_last else tensor}
            )
        except Exception as error:
            raise NetworkError(f"{path}: it failed ({first_line(error)}).") from None
        by_rank = {array.ndim: array for array in reversed([np.squeeze(o) for o in outputs])}
        if 3 in by_rank:
            grid = by_rank[3] if channels_last else np.moveaxis(by_rank[3], 0, 2)
            by_rank.setdefault(2, grid.reshape(-1, grid.shape[2]))
        tokens = by_rank.get(2)
        return by_rank.get(1, outputs[0] if tokens is None else tokens.mean(axis=0)), tokens

    return run
