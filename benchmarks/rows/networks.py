"""Whole models."""

from typing import Any

import onnx
from onnx.tools.update_model_dims import update_inputs_outputs_dims

from benchmarks.builder import GraphBuilder
from benchmarks.rows.convolutions import channels_last
from benchmarks.workload import Forms, Row

_WIDTHS = (64, 64, 128, 128, 256, 256, 512, 512)
_CLASSES = 1000
_VOCABULARY = 30522


def _resnet18(g: GraphBuilder, batch: int, size: int) -> Forms:
    """With random weights, and its batch norms folded, as PyTorch exports it."""

    def conv(name: str, x: str, channels: int, filters: int, window: int, stride: int) -> str:
        w = g.weight(f"{name}_w", g.layer(filters, channels, window, window))
        bias = g.weight(f"{name}_bias", g.normal(filters))
        return g.node(name, "Conv", x, w, bias, strides=[stride] * 2, pads=[window // 2] * 4)

    channels = _WIDTHS[0]
    x = g.node(
        "stem_relu", "Relu", conv("stem", g.input("x", g.normal(batch, 3, size, size)), 3, channels, 7, 2)
    )
    x = g.node("pool", "MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for n, width in enumerate(_WIDTHS):
        stride = width // channels
        y = g.node(f"relu{n}", "Relu", conv(f"first{n}", x, channels, width, 3, stride))
        y = conv(f"second{n}", y, width, width, 3, 1)
        x = conv(f"shortcut{n}", x, channels, width, 1, stride) if stride > 1 else x
        x, channels = g.node(f"block{n}", "Relu", g.node(f"sum{n}", "Add", y, x)), width
    features = g.node("features", "Flatten", g.node("mean", "GlobalAveragePool", x))
    w, bias = g.weight("w", g.layer(_CLASSES, channels)), g.weight("bias", g.normal(_CLASSES))
    g.node("scores", "Gemm", features, w, bias, transB=1)
    return Forms(torch={"plain": _resnet18_in_torch, "channels_last": channels_last(_resnet18_in_torch)})


def _resnet18_in_torch(torch: Any, x: Any, *weights: Any) -> Any:
    layers = list(zip(weights[::2], weights[1::2], strict=True))

    def conv(x: Any, stride: int) -> Any:
        w, bias = layers.pop(0)
        return torch.conv2d(x, w, bias, stride=stride, padding=w.shape[-1] // 2)

    x = torch.max_pool2d(conv(x, 2).relu_(), 3, 2, 1)
    for width in _WIDTHS:
        stride = width // x.shape[1]
        y = conv(conv(x, stride).relu_(), 1)
        x = y.add_(conv(x, stride) if stride > 1 else x).relu_()
    return torch.nn.functional.linear(x.mean((2, 3)), *layers.pop())


def _minilm(g: GraphBuilder, batch: int, length: int) -> Forms:
    """The published file, which is downloaded once. It has no PyTorch form."""
    from huggingface_hub import hf_hub_download

    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    ranges = {"input_ids": (0, _VOCABULARY), "attention_mask": (1, 2), "token_type_ids": (0, 2)}
    for port in model.graph.input:
        g.input(port.name, g.random.integers(*ranges[port.name], size=(batch, length)))
    (output,) = model.graph.output
    inputs = {name: [batch, length] for name in g.inputs}
    g.ready_made = update_inputs_outputs_dims(model, inputs, {output.name: [batch, length, 384]})
    return Forms()


NETWORKS = (
    Row("resnet18", _resnet18, {"cpu": ((1, 224), (1, 211))}),
    Row("minilm", _minilm, {"cpu": ((1, 128), (1, 117))}),
)
