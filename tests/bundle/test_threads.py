"""A bundle's threads inside a host's process."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tuner
from tests.bundle.test_bundle import model_in
from tuner.graph.builder import GraphBuilder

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
