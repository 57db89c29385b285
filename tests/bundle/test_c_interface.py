"""What C programs get from a bundle."""

import ctypes
import platform
import re
import shutil
import subprocess

import numpy as np
import pytest

import tuner
from tests.bundle.test_bundle import manifest_in, model_in
from tuner.codegen.errors import Error
from tuner.graph.builder import GraphBuilder


class Constant(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("values", ctypes.c_void_p), ("bytes", ctypes.c_size_t))


class Library:
    """Calls a bundle's C functions by their short names."""

    def __init__(self, folder):
        self._library, self._manifest = ctypes.CDLL(folder / "libmodel.so"), manifest_in(folder)
        self.model = ctypes.c_void_p()

    def call(self, name, *arguments, result=ctypes.c_int):
        function = self._library[f"{self._manifest['prefix']}_{name}"]
        function.restype = result
        return function(*arguments)

    def load(self, folder, threads=1, **given):
        self._given = given
        array = (Constant * len(given))(*[(n.encode(), v.ctypes.data, v.nbytes) for n, v in given.items()])
        path = folder and bytes(folder)
        return self.call("load", ctypes.byref(self.model), path, threads, array, ctypes.c_size_t(len(given)))

    def run(self, *inputs):
        """The code, and the first output."""
        outputs = [np.zeros(each["shape"], each["dtype"]) for each in self._manifest["outputs"]]
        addresses = ((ctypes.c_void_p * len(s))(*[a.ctypes.data for a in s]) for s in (inputs, outputs))
        return self.call("run", self.model, *addresses), outputs[0].tolist()

    @property
    def detail(self):
        return self.call("error_detail", result=ctypes.c_char_p).decode()


def affine(weight, bias=(0, 0, 1)):
    g = GraphBuilder("affine")
    scaled = g.add("mul", g.input("x", [3]), g.constant("weight", np.float32(weight)))
    return g.finish(
        g.add("add", scaled, g.constant("bias", bias and np.float32(bias), shape=[3], dtype="float32"))
    )


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    """`one` and `other` differ only in their weights. `partial` has no bias."""
    folder = tmp_path_factory.mktemp("bundles")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUSETUNE_HOME", str(folder))
        tuner.build(affine([1, 2, 3]), folder / "one")
        tuner.build(affine([3, 2, 1]), folder / "other")
        tuner.build(affine([1, 2, 3], None), folder / "partial", prefix="net")
    return folder


def shell(command, folder):
    done = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


ONES = np.ones(3, np.float32)


def test_weights_load_from_the_folder_and_can_be_given(bundles):
    one, partial = Library(bundles / "one"), Library(bundles / "partial")
    assert one.load(bundles / "one") == 0 and one.run(ONES) == (0, [1, 2, 4])
    assert one.load(bundles / "one", bias=ONES) == 0 and one.run(ONES) == (0, [2, 3, 4])
    assert one.load(None, weight=-ONES, bias=ONES) == 0 and one.run(ONES) == (0, [0, 0, 0])
    assert partial.load(bundles / "partial", bias=-ONES) == 0 and partial.run(ONES) == (0, [0, 1, 2])
    partial.model = one.model
    assert partial.run(ONES)[0] == Error.ARGUMENT.code and "another bundle's" in partial.detail


@pytest.mark.parametrize(
    ("arguments", "detail"),
    [
        ({}, "'bias': this constant was given no values"),
        ({"bais": ONES}, "'bais': the model has no such constant"),
        ({"bias": ONES[:2]}, "'bias': its size"),
        ({"bias": ONES, "threads": 0}, "at least 1"),
    ],
)
def test_bad_arguments_are_named(bundles, arguments, detail):
    library = Library(bundles / "partial")
    assert library.load(bundles / "partial", **arguments) == Error.ARGUMENT.code
    assert detail in library.detail and not library.model


def test_only_the_bundles_own_file_loads(bundles, tmp_path):
    library = Library(bundles / "one")
    assert library.load(tmp_path) == Error.FILE.code and "No such file" in library.detail
    own, foreign = ((bundles / name / "constants.bin").read_bytes() for name in ("one", "other"))
    for content in (b"", own[:-1], own + b"\0", foreign):
        (tmp_path / "constants.bin").write_bytes(content)
        assert library.load(tmp_path) == library.call("last_error") == Error.MISMATCH.code
        assert str(tmp_path) in library.detail


def test_the_header_lists_each_code_with_its_message(bundles):
    listed = re.findall(r"#define MODEL_ERROR_\w+ (\d+) /\* (.*) \*/", (bundles / "one/model.h").read_text())
    library = Library(bundles / "one")
    assert len(listed) == len(Error)
    for code, message in [*listed, (7, "unknown error")]:
        assert library.call("error_message", int(code), result=ctypes.c_char_p).decode() == message


def test_the_example_runs(bundles):
    assert (
        shell("make -s example CFLAGS='-Wall -Werror' && ./example", bundles / "partial")
        == "The model ran.\n"
    )


BOTH = """
#include <stdio.h>
static float x[] = {1, 1, 1}, y[3];
static const void *inputs[] = {x};
static void *outputs[] = {y};

#include "one/model.h"
static int run_one(void) {
    model *m;
    return model_load(&m, "one", 2, NULL, 0) || model_run(m, inputs, outputs) || printf("%g ", y[0]) < 0;
}

#include "other/model.h"
int main(void) {
    const float weight[] = {5, 5, 5};
    const void *constants[] = {weight, x};
    model *m, *given = ONE_create(2, constants);
    if (run_one() || model_load(&m, "other", 2, NULL, 0) || model_run(m, inputs, outputs)) return 1;
    printf("%g ", y[0]);
    return ONE_run(given, inputs, outputs) || printf("%g", y[0]) < 0;
}
"""


def test_two_bundles_share_a_program(bundles):
    prefixes = {name: manifest_in(bundles / name)["prefix"] for name in ("one", "other")}
    (bundles / "both.c").write_text(BOTH.replace("ONE", prefixes["one"]))
    flags = re.search(r"MODEL_FLAGS = (.*)", (bundles / "one/Makefile").read_text())[1]
    for (name, prefix), cc in zip(prefixes.items(), ("cc", "clang"), strict=True):
        shell(f"{cc} {flags} -Wall -Werror -fPIC -c {name}/model.c -o {name}.o", bundles)
        symbols = shell(
            f"nm -j --defined-only -g {name}.o && nm -j --defined-only -D {name}/libmodel.so", bundles
        )
        assert f"{prefix}_run" in symbols and all(each.startswith(f"{prefix}_") for each in symbols.split())
    for cc, code in (("cc", "one.o other.o"), ("c++ -x c++", "one/libmodel.so other/libmodel.so")):
        assert (
            shell(f"{cc} -Wall -Werror both.c -x none {code} -pthread -lm -o both && ./both", bundles)
            == "1 3 6"
        )


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the bundle is not for x86")
@pytest.mark.parametrize("cc", ["cc", "clang"])
def test_c_refuses_an_older_processor(bundles, tmp_path, cc):
    shutil.copytree(bundles / "one", tmp_path, dirs_exist_ok=True)
    shell(f"{'make -s clean && ' * (cc != 'cc')}touch -c libmodel.so && make -s example CC={cc}", tmp_path)
    for cpu in ("qemu64,-sse3", "SandyBridge", "Haswell,-f16c"):
        done = subprocess.run(
            ["qemu-x86_64", "-cpu", cpu, "./example"], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 1 and "this processor lacks" in done.stderr


def test_python_refuses_another_architecture(tmp_path):
    tuner.build(affine([1, 2, 3]), tmp_path, arch="neon" if platform.machine() == "x86_64" else "avx2")
    with pytest.raises(RuntimeError, match=r"is for (neon|avx2), and this processor lacks"):
        model_in(tmp_path)


def test_a_weight_is_released_once_it_is_packed_and_no_sooner(tmp_path):
    rng = np.random.default_rng(0)
    x, w, bias = (rng.standard_normal(shape, np.float32) for shape in [(24, 200), (200, 200), 200])
    g = GraphBuilder("twice")
    weight = g.constant("w", w)
    hidden = g.add("softmax", g.add("dense", g.input("x", x.shape), weight, g.constant("bias", bias)))
    tuner.build(g.finish(g.add("matmul", hidden, weight)), tmp_path, plan="unfused")
    (want,) = model_in(tmp_path)(x)
    weights = np.exp(x @ w.T + bias - (x @ w.T + bias).max(1, keepdims=True))
    np.testing.assert_allclose(want, weights / weights.sum(1, keepdims=True) @ w, 1e-3, 1e-3)

    loaded, given, released = Library(tmp_path), Library(tmp_path), []
    assert loaded.load(tmp_path) == 0
    constants = [w.copy(), bias.copy()]

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)
    def release(_, number):
        released.append(number)
        constants[number][:] = np.nan

    addresses = (ctypes.c_void_p * 2)(*[each.ctypes.data for each in constants])
    given.model.value = given.call("create_releasing", 1, addresses, release, None, result=ctypes.c_void_p)
    assert released == [0]
    for library in (loaded, given):
        got = np.empty_like(want)
        assert (
            library.call("run", library.model, *[(ctypes.c_void_p * 1)(a.ctypes.data) for a in (x, got)]) == 0
        )
        np.testing.assert_array_equal(got, want)
