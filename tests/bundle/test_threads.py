"""A bundle's threads inside a host's process."""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tuner
from tests.bundle.test_bundle import model_in
from tests.kernels import DEVICE, planner_of, run
from tuner.graph.builder import GraphBuilder
from tuner.graph.expr import Lookup
from tuner.graph.index import Axis, as_index
from tuner.graph.tensor import DType
from tuner.lowering.lower import lower
from tuner.lowering.program import Launch, Program
from tuner.lowering.schedule import Schedule
from tuner.lowering.statements import Address, For, Let, Parallel, Register, Scratch, Write

SHAPE = (128, 512)
DRIVER = Path(__file__).with_name("pool_driver.c")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """Has a kernel at set-up, an intermediate, and threads."""
    folder = tmp_path_factory.mktemp("bundle")
    g = GraphBuilder("graph")
    scale = g.add("exp", g.constant("w", np.random.default_rng(0).standard_normal(SHAPE, np.float32)))
    graph = g.finish(g.add("tanh", g.add("sin", g.add("mul", g.input("x", SHAPE), scale))))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUSETUNE_HOME", str(tmp_path_factory.mktemp("home")))
        tuner.build(graph, folder, threads=2, plan="unfused")
    return folder


@pytest.fixture(scope="module")
def driver(bundle):
    flags = ["-rdynamic", "-pthread", "-ldl", "-lm"]
    subprocess.run(
        ["cc", f"-DN={np.prod(SHAPE)}", "-I.", DRIVER, "-o", "driver", *flags], cwd=bundle, check=True
    )
    return bundle / "driver"


@pytest.mark.parametrize("scenario", re.findall(r"^void (\w+)\(void\)", DRIVER.read_text(), re.MULTILINE))
def test_a_host_program(driver, scenario):
    subprocess.run([driver, driver.parent, scenario], check=True, timeout=60)


PREFORKING = f"""
import os, threading, time
import numpy as np
from model import Model

def await_threads(count):
    while len(os.listdir("/proc/self/task")) != count:
        time.sleep(0.001)

x = np.ones({SHAPE}, np.float32)
model = Model(threads=3)
(expected,) = model(x)
await_threads(3)
del model
await_threads(1)

model = Model(threads=2)
def serve():
    while True:
        model(-x)
threading.Thread(target=serve, daemon=True).start()
for _ in range(5):
    if not (child := os.fork()):
        os._exit(not np.array_equal(model(x)[0], expected))
    assert os.waitpid(child, 0)[1] == 0
"""


def test_python_drops_its_threads_and_forks_during_a_call(bundle):
    subprocess.run([sys.executable, "-c", PREFORKING], cwd=bundle, check=True, timeout=60)


def test_a_model_with_no_parallel_kernel_starts_no_thread(tmp_path):
    g = GraphBuilder("graph")
    tuner.build(g.finish(g.add("neg", g.input("x", [4]))), tmp_path, threads=2)
    before = set(Path("/proc/self/task").iterdir())
    model = model_in(tmp_path, threads=4)
    assert_array_equal(model(np.ones(4))[0], -1)
    assert set(Path("/proc/self/task").iterdir()) <= before


@pytest.mark.parametrize("sharing", ["static", "dynamic"])
def test_a_region_inside_loops_sees_what_its_kernel_computed(sharing):
    """y[row, again, n] = x[0] + x[1 + n], for as many rows as x[2] says."""
    g = GraphBuilder("graph")
    graph = g.finish(g.add("neg", g.input("x", [24], "int32")))
    (call,) = planner_of(graph).baselines["fused"].calls
    routine = lower(call.kernel, Schedule(), DEVICE.lanes)
    (x,), (y,) = ([tensor.name for tensor in side] for side in (call.kernel.inputs, call.kernel.outputs))
    first, rows, held, own, total = (Register(name, DType.INT32, False) for name in "abcde")
    row, again, n, zero = Axis("row", 3), Axis("again", 2), Axis("n", 4), as_index(0)
    add = (
        Let(held, "load", (Address("held", zero),)),
        Let(own, "load", (Address(x, n + 1),)),
        Let(total, "add", (held, own)),
        Write("store", (Address(y, row * 8 + again * 4 + n), total)),
    )
    shared = For(n, zero, Lookup(rows, 4) + 2, sharing, add)
    body = (
        Let(first, "load", (Address(x, zero),)),
        Let(rows, "load", (Address(x, as_index(2)),)),
        Scratch("held", DType.INT32, 1, "scratch"),
        Write("store", (Address("held", zero), first)),
        For(
            row,
            zero,
            Lookup(rows, 3),
            "serial",
            (Parallel((For(again, zero, as_index(2), "serial", (shared,)),)),),
        ),
    )
    program = Program.of(Launch(call, replace(routine, body=body, scratch_bytes=64)), DEVICE.lanes)
    (got,) = run(program, {"x": np.arange(24) + 100 * (np.arange(24) == 0)})
    assert_array_equal(got, [101, 102, 103, 104] * 4 + [77] * 8)
