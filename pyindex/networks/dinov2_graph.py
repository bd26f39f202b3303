"""A DINOv2 checkpoint as an ONNX graph, with no need of PyTorch.

The graph takes one image, and gives the class token and the patch tokens of the middle and the last
layer. Oquab et al., "DINOv2: Learning Robust Visual Features without Supervision", 2023.
"""

from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pyindex.arrays import Floats

_FUSED = "com.microsoft"  # The domain of ONNX Runtime's own operators.
# Without VNNI, x86 adds two products of a byte and a weight in 16 bits. Weights of 7 bits cannot
# overflow that, so every processor computes the same sums.
_LARGEST_WEIGHT = 63


def build(
    config: Mapping[str, Any], weight: Callable[[str], Floats | None], side: int, int8: bool
) -> onnx.ModelProto:
    """`weight` looks up a tensor by its name in Transformers, and gives None if there is none."""
    return _Dinov2(config, weight, side, int8).model()


class _Graph:
    """Collects operators. An input is the name of an earlier output, or an array."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._names = map("t{}".format, count())

    def op(self, kind: str, *inputs: Any, output: str | None = None, **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = output or next(self._names)
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(numpy_helper.from_array(array, name := next(self._names)))
        return name


class _Dinov2:
    """In 8 bits, a few very large channels of the residual stream would drown the others.

    The stream is therefore rotated, which spreads them evenly and changes no result (Ashkboos et
    al., "QuaRot", 2024). The rotation and each norm's scale and shift are folded into the weights.
    """

    def __init__(
        self,
        config: Mapping[str, Any],
        weight: Callable[[str], Floats | None],
        side: int,
        int8: bool,
    ) -> None:
        self._config, self._lookup, self._int8 = config, weight, int8
        self._patch = self._weight("embeddings.patch_embeddings.projection.weight")
        self._width, self._side, self._grid = len(self._patch), side, side // self._patch.shape[-1]
        if side % self._patch.shape[-1]:
            raise ValueError(f"its input_size must be a multiple of {self._patch.shape[-1]}")
        self._rotation, self._graph = _rotation(self._width), _Graph()

    def model(self) -> onnx.ModelProto:
        graph, depth = self._graph, self._config["num_hidden_layers"]
        stream, first_patch = self._embeddings()
        for layer in range(depth):
            stream = graph.op("Add", stream, self._attention(stream, f"encoder.layer.{layer}"))
            stream = graph.op("Add", stream, self._mlp(stream, f"encoder.layer.{layer}"))
            if layer == (depth - 1) // 2:
                middle = graph.op("MatMul", self._norm(stream), self._rotation.T)
        last = graph.op(
            "MatMul", self._norm(stream), self._rotation.T * self._weight("layernorm.weight")
        )
        last = graph.op("Add", last, self._weight("layernorm.bias"))
        graph.op("Gather", last, np.int64(0), axis=1, output="embedding")
        for name, tokens in (("middle", middle), ("last", last)):
            graph.op("Slice", tokens, [first_patch], [2**31], [1], output=name)

        def described(name: str, *shape: int) -> onnx.ValueInfoProto:
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (1, *shape))

        outputs = [described("embedding", self._width)]
        outputs += [described(name, self._grid**2, self._width) for name in ("middle", "last")]
        inputs = [described("image", 3, self._side, self._side)]
        return helper.make_model(
            helper.make_graph(graph.nodes, "dinov2", inputs, outputs, graph.constants),
            opset_imports=[helper.make_opsetid("", 20), helper.make_opsetid(_FUSED, 1)],
            ir_version=9,
        )

    def _embeddings(self) -> tuple[str, int]:
        """The first tokens of the stream, and the position of the first that is a patch."""
        graph, rotation, size = self._graph, self._rotation, self._patch.shape[-1]
        kernels = np.tensordot(rotation.T, self._patch, 1)
        patches = graph.op("Conv", "image", kernels, strides=[size, size])
        patches = graph.op(
            "Transpose", graph.op("Reshape", patches, [1, self._width, -1]), perm=[0, 2, 1]
        )
        (positions,) = self._weight("embeddings.position_embeddings")
        has_registers = self._config["model_type"] == "dinov2_with_registers"
        offsets = _resized(positions[1:], self._grid, antialias=has_registers)
        offsets += self._weight("embeddings.patch_embeddings.projection.bias")
        leading = self._weight("embeddings.cls_token") + positions[0]
        if has_registers:
            leading = np.concatenate([leading, self._weight("embeddings.register_tokens")], axis=1)
        patches = graph.op("Add", patches, offsets @ rotation)
        return graph.op("Concat", leading @ rotation, patches, axis=1), leading.shape[1]

    def _attention(self, stream: str, layer: str) -> str:
        normed = self._norm(stream)
        projected = [
            self._reading(
                normed, f"{layer}.norm1", *self._dense(f"{layer}.attention.attention.{part}")
            )
            for part in ("query", "key", "value")
        ]
        heads = self._config["num_attention_heads"]
        mixed = self._graph.op("MultiHeadAttention", *projected, domain=_FUSED, num_heads=heads)
        return self._writing(mixed, f"{layer}.attention.output.dense", f"{layer}.layer_scale1")

    def _mlp(self, stream: str, layer: str) -> str:
        graph, normed, norm = self._graph, self._norm(stream), f"{layer}.norm2"
        if not self._config.get("use_swiglu_ffn"):
            hidden = graph.op("Gelu", self._reading(normed, norm, *self._dense(f"{layer}.mlp.fc1")))
            return self._writing(hidden, f"{layer}.mlp.fc2", f"{layer}.layer_scale2")
        halves = (np.split(array, 2, axis=-1) for array in self._dense(f"{layer}.mlp.weights_in"))
        gate, value = (self._reading(normed, norm, *half) for half in zip(*halves, strict=True))
        hidden = graph.op("Mul", graph.op("Mul", gate, graph.op("Sigmoid", gate)), value)
        return self._writing(hidden, f"{layer}.mlp.weights_out", f"{layer}.layer_scale2")

    def _norm(self, stream: str) -> str:
        epsilon = self._config.get("layer_norm_eps", 1e-6)
        return self._graph.op("LayerNormalization", stream, np.ones(self._width), epsilon=epsilon)

    def _reading(self, normed: str, norm: str, matrix: Floats, bias: Floats) -> str:
        scale, shift = self._weight(f"{norm}.weight"), self._weight(f"{norm}.bias")
        return self._linear(normed, (self._rotation.T * scale) @ matrix, bias + shift @ matrix)

    def _writing(self, hidden: str, dense: str, layer_scale: str) -> str:
        matrix, bias = self._dense(dense)
        into_stream = self._weight(f"{layer_scale}.lambda1")[:, None] * self._rotation
        return self._linear(hidden, matrix @ into_stream, bias @ into_stream)

    def _linear(self, values: str, matrix: Floats, bias: Floats) -> str:
        graph = self._graph
        if not self._int8:
            return graph.op("Add", graph.op("MatMul", values, matrix), bias)
        step = np.abs(matrix).max(axis=0) / _LARGEST_WEIGHT + 1e-30
        steps = np.rint(matrix / step).astype(np.int8)
        return graph.op("DynamicQuantizeMatMul", values, steps, step, "", bias, domain=_FUSED)

    def _dense(self, name: str) -> tuple[Floats, Floats]:
        matrix, bias = self._weight(f"{name}.weight").T, self._lookup(f"{name}.bias")
        return matrix, np.zeros(matrix.shape[1]) if bias is None else bias

    def _weight(self, name: str) -> Floats:
        if (found := self._lookup(name)) is None:
            raise ValueError(f"it has no safetensors weight called {name}")
        return found


def _rotation(width: int) -> Floats:
    """A fixed rotation that keeps the vector of ones, and so commutes with a layer norm."""
    first, second = (
        np.linalg.qr(np.column_stack([np.ones(width), columns]))[0]
        for columns in np.random.RandomState(0).normal(size=(2, width, width - 1))
    )
    rotation: Floats = first @ second.T
    return rotation


def _resized(positions: Floats, grid: int, antialias: bool) -> Floats:
    """Interpolate a square grid of position embeddings, as PyTorch's bicubic resize does."""
    size = round(len(positions) ** 0.5)
    centres, reach = (np.arange(grid) + 0.5) * size / grid - 0.5, np.arange(-2, size + 2)
    stretch, a = (max(1, size / grid), -0.5) if antialias else (1, -0.75)
    x = np.abs(reach - centres[:, None]) / stretch
    near, far = ((a + 2) * x - a - 3) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4)
    taps = np.where(x <= 1, near, far * (x < 2))
    # Taps beyond the edge repeat it, or with antialiasing are left out.
    sources = reach if antialias else reach.clip(0, size - 1)
    weights = taps @ (sources[:, None] == np.arange(size))
    weights /= weights.sum(axis=1, keepdims=True)
    square = positions.reshape(size, size, -1)
    resized: Floats = np.einsum("ai,bj,ijd->abd", weights, weights, square, optimize=True)
    return resized.reshape(grid * grid, -1)
