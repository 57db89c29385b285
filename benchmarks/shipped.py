"""The models that ship in the `onnx` package. Their weights are all one number, which would hide most faults."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

FOLDER = Path(onnx.__file__).parent / "backend/test/data/light"


def with_random_weights(name: str) -> onnx.ModelProto:
    model, random = onnx.load(FOLDER / f"light_{name}.onnx"), np.random.default_rng(0)
    shapes = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    for node in [node for node in model.graph.node if node.op_type == "ConstantOfShape"]:
        shape = shapes[node.input[0]].tolist()
        value = (
            random.normal(0, np.prod(shape[1:]) ** -0.5, shape)
            if shape[1:]
            else random.uniform(0.5, 1, shape)
        )
        weight = numpy_helper.from_array(value.astype(np.float32))
        node.CopyFrom(helper.make_node("Constant", [], node.output, value=weight))
    return model
