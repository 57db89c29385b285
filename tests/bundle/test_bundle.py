import json
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tuner
from tests.search.graphs import bag, reshape_sum
from tuner.graph.builder import GraphBuilder

TABLE = np.random.default_rng(0).standard_normal((500, 40), np.float32)
IDS = np.random.default_rng(1).integers(500, size=(64, 9))


def model_in(folder, **arguments):
    return runpy.run_path(str(folder / "model.py"))["Model"](**arguments)


def manifest_in(folder):
    return json.loads((folder / "manifest.json").read_text())


def assert_sums_bags(model, table=TABLE):
    (total,) = model(IDS)
    assert_allclose(total, table[IDS].sum(1), 1e-4, 1e-5)


@pytest.mark.parametrize(("plan", "kernels"), [("best", 1), ("unfused", 2), ("tvm", 2), ("tvm-reduce", 1)])
def test_each_plan_exports(tmp_path, plan, kernels):
    report = tuner.build(bag(table=TABLE), tmp_path, plan=plan)
    manifest = manifest_in(tmp_path)
    assert len(manifest["kernels"]) == report.plans[plan].kernels == kernels
    assert manifest["checked"] and manifest["constants"][0]["stored"]
    assert manifest["inputs"] == [{"name": "ids", "shape": [64, 9], "dtype": "int64"}]
    for threads in (None, 1, 5):
        assert_sums_bags(model_in(tmp_path, threads=threads))


def test_a_bundle_builds_and_runs_with_nothing_of_fusetune(tmp_path):
    tuner.build(bag(table=TABLE), tmp_path)
    (tmp_path / "libmodel.so").unlink()
    built = subprocess.run(["make", "CFLAGS=-Wall -Werror"], cwd=tmp_path, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    script = "import sys; sys.modules['tuner'] = None; from model import Model; print(Model()([[0] * 9] * 64)[0][0, 0])"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert float(printed) == pytest.approx(9 * TABLE[0, 0], rel=1e-5)


def test_weights_stay_out_of_the_source_and_can_be_swapped(tmp_path):
    tuner.build(bag(table=TABLE), tmp_path / "one")
    tuner.build(bag(table=2 * TABLE), tmp_path / "other")
    assert (tmp_path / "one/model.c").read_text() == (tmp_path / "other/model.c").read_text()
    assert_sums_bags(model_in(tmp_path / "one", constants={"table": -TABLE}), -TABLE)


def test_made_up_constants_never_enter_a_bundle(tmp_path):
    tuner.build(bag(), tmp_path)
    assert not manifest_in(tmp_path)["constants"][0]["stored"]
    assert (tmp_path / "constants.bin").read_bytes() == b""
    with pytest.raises(ValueError, match=r"no values for \['table'\]"):
        model_in(tmp_path)
    assert_sums_bags(model_in(tmp_path, constants={"table": TABLE}))
    with pytest.raises(tuner.InputError, match="no values to bind"):
        tuner.build(bag(), tmp_path, bind_constants=True)


def test_bound_constants_replace_the_file(tmp_path):
    tuner.build(bag(table=2 * TABLE), tmp_path)
    tuner.build(bag(table=TABLE), tmp_path, bind_constants=True)
    assert not (tmp_path / "constants.bin").exists()
    assert_sums_bags(model_in(tmp_path))
    with pytest.raises(ValueError, match="bound into the source"):
        model_in(tmp_path, constants={"table": TABLE})


def test_set_up_kernels_see_the_constants_given_at_load(tmp_path):
    g = GraphBuilder("graph")
    scale = g.add("exp", g.constant("w", np.zeros(6, np.float32)))
    tuner.build(g.finish(g.add("mul", g.input("x", [2, 6]), scale)), tmp_path)
    assert len(manifest_in(tmp_path)["kernels"]) == 1
    assert_allclose(
        model_in(tmp_path, constants={"w": np.ones(6)})(np.ones((2, 6)))[0], np.full((2, 6), np.e), 1e-6
    )


def test_a_new_export_to_the_same_folder_is_the_one_that_loads(tmp_path):
    tuner.build(bag(table=TABLE), tmp_path)
    earlier = model_in(tmp_path)
    tuner.build(reshape_sum(), tmp_path)
    assert_allclose(model_in(tmp_path)(np.eye(5))[0], np.eye(5).ravel())
    assert_sums_bags(earlier)


def test_inputs_are_checked_and_calls_may_overlap(tmp_path):
    tuner.build(bag(table=TABLE), tmp_path, plan="unfused")
    model = model_in(tmp_path)
    assert_allclose(model(np.asfortranarray(IDS, np.int32))[0], model(IDS)[0])
    with pytest.raises(ValueError, match=r"'ids' must have shape \(64, 9\)"):
        model(IDS[1:])
    with pytest.raises(TypeError, match="'ids' must be int64"):
        model(IDS + 0.5)
    with pytest.raises(TypeError, match="takes 1 inputs"):
        model()
    batches = [np.full((64, 9), row) for row in range(200)]
    with ThreadPoolExecutor(4) as pool:
        assert_allclose([total[-1] for (total,) in pool.map(model, batches)], 9 * TABLE[:200], 1e-5)


@pytest.mark.parametrize(
    "name",
    [
        "*/ #error injected /*",
        "a\n#error injected\n",
        "*\\\n/ int",
        "??/",
        '"; $(shell touch hacked) ${run}',
        "\u202e😀",
    ],
)
def test_names_never_become_code(tmp_path, name):
    g = GraphBuilder(name)
    graph = g.finish(g.add("exp", g.input(name + "x", [3]), name=name))
    tuner.build(graph, tmp_path)
    assert manifest_in(tmp_path)["outputs"][0]["name"] == name
    for file in ("model.c", "model.h", "example.c", "Makefile", "model.py"):
        assert name not in (tmp_path / file).read_text()
    assert_allclose(model_in(tmp_path)(np.zeros(3))[0], np.ones(3))


def test_the_users_own_files_are_not_replaced(tmp_path):
    (tmp_path / "Makefile").write_text("mine")
    with pytest.raises(tuner.InputError, match="its Makefile would be replaced"):
        tuner.build(reshape_sum(), tmp_path)
    with pytest.raises(tuner.InputError, match="cannot export"):
        tuner.build(reshape_sum(), tmp_path / "Makefile")
    assert (tmp_path / "Makefile").read_text() == "mine"
