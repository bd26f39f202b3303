"""The DINOv2 family on ONNX Runtime. A checkpoint is converted once, and kept in the user's cache.

Only safetensors weights are read, and no code that comes with a model is run.
"""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import Image
from platformdirs import user_cache_path
from xxhash import xxh3_64, xxh3_64_hexdigest

from pyindex.arrays import Floats
from pyindex.errors import MissingExtraError, NetworkError, first_line
from pyindex.networks.model import Model
from pyindex.networks.recipe import DEFAULT_SIDE, Recipe
from pyindex.networks.runtime import Graph, stamp

_FAMILIES = ("dinov2", "dinov2_with_registers")
_FILES = ("*.json", "*.safetensors")
_GRAPH = "graph.onnx"
_GRAPH_VERSION = 1  # Raise it when `dinov2_graph` changes, so that cached graphs are made again.


def files(name: str) -> list[Path]:
    """Return a local model's configuration and weight files. A model on the Hub has none."""
    return sorted(file for pattern in _FILES for file in Path(name).glob(pattern))


def load(name: str, recipe: Recipe) -> Model:
    """The model gives the class token, and the patch tokens of the middle and the last layer."""
    side, other_side = recipe.input_size or (DEFAULT_SIDE,) * 2
    if side != other_side:
        raise NetworkError(f"hf:{name}: its input_size must be a square.")
    with _converted(name, side, recipe.precision) as folder:
        graph = Graph(folder / _GRAPH, f"hf:{name}")

    def run(picture: Image.Image) -> tuple[Floats, ...]:
        outputs = graph.run(["embedding", "middle", "last"], recipe.tensor(picture, side, side))
        return tuple(array[0] for array in outputs)

    weights_hash = xxh3_64(f"{graph.metadata['weights']} {side} {recipe.precision}".encode())
    return Model(f"hf:{name}", run, weights_hash.intdigest())


@contextmanager
def _converted(name: str, side: int, precision: str) -> Iterator[Path]:
    """The folder with the graph. Once it is cached, neither the Hub nor its client is needed."""
    home = user_cache_path("pyindex") / "networks" / _key(name, side, precision)
    folder = home / _key(_GRAPH_VERSION, *map(stamp, files(name)))
    if folder.is_dir():
        yield folder
        return
    try:
        home.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".", dir=home)
    except OSError:  # With no cache to write to, every process converts the model for itself.
        scratch = tempfile.TemporaryDirectory()
    with scratch:
        (made := Path(scratch.name, "graph")).mkdir()
        _convert(name, side, precision, made / _GRAPH)
        with suppress(OSError):  # Another process may have been quicker.
            for outdated in set(home.glob("[!.]*")) - {folder}:
                shutil.rmtree(outdated)
            made.rename(folder)
        yield folder if folder.is_dir() else made


def _key(*parts: object) -> str:
    return xxh3_64_hexdigest(ascii(parts).encode())


def _convert(name: str, side: int, precision: str, destination: Path) -> None:
    try:
        import huggingface_hub  # noqa: F401
        import onnx
        from safetensors import SafetensorError
        from safetensors.numpy import load_file

        from pyindex.networks import dinov2_graph
    except ImportError:
        raise MissingExtraError.of(f"hf:{name}", "hf") from None
    try:
        source = Path(name) if files(name) else _downloaded(name)
        config = json.loads((source / "config.json").read_bytes())
        if config.get("model_type") not in _FAMILIES:
            raise ValueError(f"it is a {config.get('model_type')}, not a DINOv2; export it to ONNX")
        if config.get("hidden_act", "gelu") != "gelu" and not config.get("use_swiglu_ffn"):
            raise ValueError(f"its activation is {config['hidden_act']}; export it to ONNX")
        weights = {
            key.removeprefix(f"{config['model_type']}."): array.astype(np.float32, copy=False)
            for file in sorted(source.glob("model*.safetensors"))
            for key, array in load_file(file).items()
        }
        model = dinov2_graph.build(config, weights.get, side, precision == "int8")
        onnx.helper.set_model_props(model, {"weights": _hash_of(weights)})
        onnx.save(model, destination, save_as_external_data=True, location="weights")
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        raise NetworkError(f"hf:{name}: cannot be loaded ({first_line(error)}).") from None


def _hash_of(weights: dict[str, Floats]) -> str:
    digest = xxh3_64()
    for name in sorted(weights):
        digest.update(weights[name].tobytes())
    return digest.hexdigest()


def _downloaded(name: str) -> Path:
    """The Hub's own cache is asked first, which takes no network call."""
    from huggingface_hub import snapshot_download

    with suppress(OSError):
        cached = Path(snapshot_download(name, allow_patterns=list(_FILES), local_files_only=True))
        if (cached / "config.json").exists() and (cached / "model.safetensors").exists():
            return cached
    return Path(snapshot_download(name, allow_patterns=list(_FILES)))
