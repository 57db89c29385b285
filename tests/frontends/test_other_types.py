"""Constants of types that no kernel computes in are folded while reading."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper, parser

from tests.frontends.relax import scripts
from tests.frontends.relay import reading
from tests.graph.checks import assert_same, run_meanings
from tuner.errors import InputError
from tuner.frontends import read_graph
from tuner.graph.foreign import lacks

X = np.random.default_rng(0).standard_normal((3, 80), np.float32)
WEIGHT = np.random.default_rng(1).standard_normal((70, 80))


def model_of(body, **weights):
    model = parser.parse_model(
        f'<ir_version: 9, opset_import: ["": 18]> g (float[3,80] x) => (y) {{ {body} }}'
    )
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def read(model, **options):
    return read_graph(model.SerializeToString(), name="doubles", **options)


def double(value):
    return f"Constant<value=double {{{value}}}>()"


@pytest.mark.parametrize(
    "body",
    [
        f"d = {double(0.5)} k = Cast<to=1>(d) y = Sub(x, k)",
        f"d = {double(0.1)} k = CastLike(d, x) y = Mul(x, k)",
        f"d = {double(2)} y = Pow(x, d)",
        "s = Shape<start=1>(x) d = Cast<to=11>(s) r = Sqrt(d) k = Cast<to=1>(r) y = Div(x, k)",
        f"a = {double(1e300)} b = {double(1e-299)} p = Mul(a, b) k = Cast<to=1>(p) y = Add(x, k)",
        f"a = {double(0)} b = {double(8)} c = {double(0.1)} r = Range(a, b, c) k = Cast<to=1>(r) y = Add(x, k)",
        "s = Shape(x) d = ConstantOfShape<value=double[1] {1.5}>(s) k = Cast<to=1>(d) y = Add(x, k)",
        "u = Constant<value=uint64[2] {20, 12}>() s = Cast<to=7>(u) y = Reshape(x, s)",
        f"a = {double(1 + 1e-12)} b = {double(1)} c = Greater(a, b) n = Neg(x) y = Where(c, x, n)",
        "t = Transpose(w) k = Cast<to=1>(t) y = MatMul(x, k)",
    ],
)
def test_onnx_agrees_with_onnx_runtime(body):
    model = model_of(body, **{"w": WEIGHT} if "(w)" in body else {})
    graph = read(model)
    assert not lacks(graph.operations) and not graph.notes
    want = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": X})
    assert_same(run_meanings(graph, {"x": X}), want, atol=1e-5)


def test_a_given_value_replaces_a_double_weight():
    model = model_of("k = Cast<to=1>(w) y = Gemm<transB=1>(x, k)", w=WEIGHT)
    assert np.array_equal(read(model, constants={"w": -WEIGHT}).values["k"], np.float32(-WEIGHT))
    with pytest.raises(InputError, match=r"'w' has shape \[80, 70\]"):
        read(model, constants={"w": WEIGHT.T})


def test_arithmetic_on_doubles_that_depend_on_an_input_stays_foreign():
    graph = read(model_of(f"d = {double(2)} w = Cast<to=11>(x) p = Mul(w, d) k = Cast<to=1>(p) y = Exp(k)"))
    assert lacks(graph.operations) == {"type double": ["p"]}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("s = Constant<value_ints=[1000000, 1000]>() d = Expand(w, s)", "more than 128 MiB"),
        ("i = Constant<value_ints=[1]>() d = Gather(w, i)", "node 'd' .*cannot compute it"),
    ],
)
def test_what_cannot_be_folded_is_refused(body, message):
    with pytest.raises(InputError, match=message):
        read(model_of(f"{body} y = Cast<to=1>(d)", w=np.ones(1)))


def test_external_data_is_not_sought_in_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "value").write_bytes(np.float64(3).tobytes())
    model = model_of(f"d = {double(0)} k = Cast<to=1>(d) y = Sub(x, k)")
    tensor = model.graph.node[0].attribute[0].t
    tensor.ClearField("double_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="value")
    with pytest.raises(InputError, match="lie in another file"):
        read(model)
    assert_same(run_meanings(read(model, folder=tmp_path), {"x": X}), [X - 3])


def test_relay_casts_a_constant():
    weight = "meta[relay.Constant][0] /* ty=Tensor[(70, 80), float64] */"
    text = reading.function(f'%k = cast({weight}, dtype="float32"); nn.dense(%x, %k)', x=X)
    assert [str(tensor) for tensor in reading.read(text).constants] == ["k: float32[70, 80]"]
    graph = reading.read(text, constants={"const_0": WEIGHT})
    assert_same(reading.outputs(graph, x=X), [X @ WEIGHT.T], atol=1e-5)
    with pytest.raises(InputError, match="is float64, which is not supported"):
        reading.read(reading.function(f"nn.dense(%x, {weight})", x=X))


def test_relax_casts_a_constant():
    half = 'd = R.const(0.5, "float64")\n'
    assert_same(scripts.computed(half + 'return x - R.astype(d, dtype="float32")', x=X), [X - 0.5])
    text = scripts.function(
        'return R.linear(x, R.astype(metadata["relax.expr.Constant"][0], "float32"))', x=X
    )
    graph = reading.read(text, constants={"const_0": WEIGHT})
    assert_same(reading.outputs(graph, x=X), [X @ WEIGHT.T], atol=1e-5)
    for use in ("x - d", "(x, d)", "R.add(x, x2=d)"):
        with pytest.raises(InputError, match="type float64 is not supported"):
            scripts.computed(f"{half}return {use}", x=X)
