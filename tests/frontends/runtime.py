"""ONNX Runtime as the judge of what a model means."""

import numpy as np
import onnxruntime
from onnx import parser

from tests.graph.checks import assert_same, run_meanings
from tuner.frontends import read_graph
from tuner.graph.foreign import lacks


def model(text, opset=18):
    return parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> g {text}')


def session(made, saved=None):
    """With `saved`, the model is written there after the runtime's own optimisations."""
    options, levels = onnxruntime.SessionOptions(), onnxruntime.GraphOptimizationLevel
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = levels.ORT_ENABLE_EXTENDED if saved else levels.ORT_DISABLE_ALL
    options.optimized_model_filepath = str(saved or "")
    return onnxruntime.InferenceSession(made.SerializeToString(), options)


def read_as_the_runtime_does(made, **options):
    """The graph, once it has given the runtime's results on normal noise."""
    graph = read_graph(made.SerializeToString(), name="file", **options)
    assert not lacks(graph.operations)
    rng = np.random.default_rng(0)
    feeds = {each.name: rng.standard_normal(each.shape).astype(each.dtype.numpy) for each in graph.inputs}
    assert_same(run_meanings(graph, feeds), session(made).run(None, feeds), rtol=1e-5, atol=2e-6)
    return graph
