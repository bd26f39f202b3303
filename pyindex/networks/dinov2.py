"""This module runs the DINOv2 family of networks through Transformers."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from PIL import Image

from pyindex.arrays import Floats
from pyindex.errors import MissingExtraError, NetworkError, first_line
from pyindex.networks.tensors import imagenet_tensor

# A larger input gives more patch tokens and takes longer; see benchmarks/networks.py.
_SIDE = 224

_forked_from_torch = False
os.register_at_fork(
    after_in_child=lambda: globals().update(_forked_from_torch="torch" in sys.modules)
)


def files(name: str) -> list[Path]:
    """Return a local model's configuration and weight files. A model on the Hub has none."""
    return [*Path(name).glob("*.json"), *Path(name).glob("*.safetensors")]


def load(name: str) -> Callable[[Image.Image], tuple[Floats, Floats]]:
    """Return a function from an image to its class token and its patch tokens.

    Only safetensors weights are read, and no code that comes with a model is run.
    """
    try:
        import torch
        import transformers
    except ImportError:
        raise MissingExtraError.of(f"hf:{name}", "hf") from None

    def limit_threads() -> None:
        # OpenMP would wait for ever for the parent's threads, which a forked child lacks.
        if _forked_from_torch:
            torch.set_num_threads(1)

    limit_threads()
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if not config.model_type.startswith("dinov2"):
            raise ValueError(f"it is a {config.model_type}, not a DINOv2; export it to ONNX")
        model = transformers.AutoModel.from_pretrained(
            name, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
        )
    except (OSError, ValueError) as error:
        raise NetworkError(f"hf:{name}: cannot be loaded ({first_line(error)}).") from None
    first_patch = 1 + getattr(config, "num_register_tokens", 0)

    def run(picture: Image.Image) -> tuple[Floats, Floats]:
        limit_threads()
        tensor = torch.from_numpy(imagenet_tensor(picture, _SIDE, _SIDE))
        with torch.inference_mode():
            tokens = model(tensor).last_hidden_state
        return tokens[0, 0].numpy(), tokens[0, first_patch:].numpy()

    return run
