"""Compares what a graph's stages compute with what its operations mean."""

import numpy as np

from tuner.graph.evaluate import evaluate_stage
from tuner.graph.reference import evaluate
from tuner.graph.tensor import computable


def run_stages(graph, feeds, precision=np.float64):
    """The outputs, computed by the stages alone."""
    values = {**graph.values, **feeds}
    for operation in graph.operations:
        for stage in operation.stages:
            values[stage.output.name] = evaluate_stage(stage, values, precision)
    return [
        values[tensor.name] if tensor.fill is None else np.full(tensor.shape, tensor.fill, tensor.dtype)
        for tensor in graph.outputs
    ]


def run_meanings(graph, feeds, precision=np.float64):
    values = evaluate(graph, feeds, precision)
    return [values[tensor.name] for tensor in graph.outputs]


def assert_same(got, want, rtol=1e-5, atol=1e-6, label=""):
    """Equal shapes, floats close and non-finite in the same places, and other types equal."""
    for one, wanted in zip(got, map(np.asarray, want), strict=True):
        assert one.shape == wanted.shape, label
        if one.dtype.kind == "f":
            np.testing.assert_allclose(one, computable(wanted), rtol, atol, err_msg=label)
        else:
            np.testing.assert_array_equal(one, wanted, err_msg=label, strict=True)
