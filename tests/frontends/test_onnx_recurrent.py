"""RNN, GRU and LSTM, against ONNX Runtime."""

import re
import runpy

import numpy as np
import pytest
from onnx import numpy_helper

import tuner
from tests.frontends.runtime import model, read_as_the_runtime_does, runs_as_the_runtime_does, session
from tuner.errors import InputError
from tuner.frontends import read_graph
from tuner.fusion.dataflow import Dataflow
from tuner.fusion.plan import Plan

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
LENGTHS = {"n": [4, 0, 2]}


def layer(operator, attributes="", optional="", direction="forward", steps=4, outputs=None):
    """`optional` names the inputs that it has: the bias, lengths, hidden state, cell and peepholes."""
    ways, rows = 1 + (direction == "bidirectional"), 5 * GATES[operator]
    types = {"x": f"float[{steps},3,2]", "w": f"float[{ways},{rows},2]", "r": f"float[{ways},{rows},5]"}
    types |= {"b": f"float[{ways},{2 * rows}]", "n": "int32[3]", "p": f"float[{ways},15]"}
    types |= dict.fromkeys("hc", f"float[{ways},3,5]")
    names = [
        name if name in "xwr" + optional else '""' for name in "xwrbnhcp"[: 8 if operator == "LSTM" else 6]
    ]
    outputs = outputs or "y, yh" + ", yc" * (operator == "LSTM")
    inputs, results = (
        ", ".join(f"{types[name]} {name}" for name in "xwr" + optional),
        outputs.replace('"", ', ""),
    )
    return model(
        f"({inputs}) => ({results}) {{ [layer] {outputs} = "
        f'{operator}<hidden_size=5, direction="{direction}"{attributes}>'
        f"({', '.join(names)}) }}"
    )


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("operator", "attributes", "optional"),
    [
        ("RNN", "", ""),
        ("RNN", ", clip=0.7", "bnh"),
        ("GRU", "", "bh"),
        ("GRU", ", clip=0.7", "n"),
        ("GRU", ", linear_before_reset=1", ""),
        ("GRU", ", linear_before_reset=1, clip=0.7", "bnh"),
        ("LSTM", "", ""),
        ("LSTM", "", "bnhcp"),
        ("LSTM", ", clip=0.7", "bcp"),
        ("LSTM", ", input_forget=1", "bhp"),
    ],
)
def test_each_form_is_the_runtimes(operator, attributes, optional, direction):
    read_as_the_runtime_does(layer(operator, attributes, optional, direction), LENGTHS, atol=1e-5)


@pytest.mark.parametrize(
    ("operator", "names", "alpha", "beta"),
    [
        ("LSTM", '"HardSigmoid", "Softsign", "ScaledTanh"', [0.3, 0.8], [0.4, 1.5]),
        ("LSTM", '"Sigmoid", "LeakyRelu", "Affine"', [0.3, 0.8], [0.4]),
        ("GRU", '"Sigmoid", "Elu"', [0.3], [0.0]),
        ("RNN", '"ThresholdedRelu"', [0.3], [0.0]),
    ],
)
def test_activations(operator, names, alpha, beta):
    attributes = f", activations=[{names}], activation_alpha={alpha}, activation_beta={beta}"
    read_as_the_runtime_does(layer(operator, attributes, "b"), atol=1e-4)


def test_only_the_last_state():
    graph = read_as_the_runtime_does(layer("LSTM", outputs='"", yh'), atol=1e-5)
    assert graph.operations[-1].name == "layer"


def test_all_steps_share_their_kernels():
    def kernels(steps):
        graph = read_graph(
            layer("LSTM", "", "bnhc", steps=steps, outputs='"", yh').SerializeToString(), name="file"
        )
        return {call.kernel.key for call in Plan.unfused(Dataflow(graph)).calls}

    assert len(kernels(12)) == len(kernels(6))


def test_the_steps_are_in_no_submitted_group():
    text = """<ir_version: 10, opset_import: ["": 18, "ai.fusetune.groups": 1]>
        g (float[9,1,2] x, float[1,2,2] w) => (y) { y = ai.fusetune.groups.all(x, w) }
        <domain: "ai.fusetune.groups", opset_import: ["": 18]>
        all (x, w) => (y) { h = RNN<hidden_size=2>(x, w, w) e = Exp(h) y = Neg(e) }"""
    assert read_graph(text.encode(), name="file").submitted == (("e", "y"),)


def test_too_many_steps_are_refused():
    with pytest.raises(InputError, match="1 to 1,024 steps"):
        read_graph(layer("GRU", steps=1025).SerializeToString(), name="file")


@pytest.mark.long
def test_kernels():
    runs_as_the_runtime_does(layer("LSTM", "", "bn", "reverse", steps=2), {"n": [2, 0, 1]})


@pytest.mark.long
def test_all_steps_share_one_packed_copy_of_the_weights(tmp_path):
    made = model("(float[6,8,4] x) => (yh) { y, yh = RNN<hidden_size=64>(x, w, r) }")
    random = np.random.default_rng(0)
    for name, shape in (("w", (1, 64, 4)), ("r", (1, 64, 64))):
        made.graph.initializer.append(
            numpy_helper.from_array(random.standard_normal(shape, np.float32) / 8, name)
        )
    tuner.build(tuner.load_graph(made.SerializeToString()), tmp_path, plan="unfused")
    set_up = (tmp_path / "model.c").read_text().partition("program_set_up(")[2].partition("\n}")[0]
    calls = re.findall(r"kernel\d+", set_up)
    assert calls and max(map(calls.count, calls)) < 3
    x = random.standard_normal((6, 8, 4), np.float32)
    got = runpy.run_path(str(tmp_path / "model.py"))["Model"]()(x)
    np.testing.assert_allclose(got, session(made).run(None, {"x": x}), atol=1e-5)
