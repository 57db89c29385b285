"""A bundle's CUDA graphs and its large shared memory, on the device, from model.py and from C."""

import ctypes
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tuner
from tests.bundle.test_bundle import model_in
from tests.bundle.test_c_interface import Library
from tests.cuda import bundles, replays
from tests.cuda.conftest import nvcc  # noqa: F401
from tests.cuda.replays import assert_looks_up, ids
from tuner.codegen.errors import Error
from tuner.graph.builder import GraphBuilder

pytestmark = pytest.mark.gpu


@pytest.fixture
def folder(gpu, tmp_path, monkeypatch):
    """Every launch asks for all the shared memory that a schedule may."""
    bundles.launch_with(monkeypatch, gpu.limits.most_tile_bytes_per_block)
    replays.export(tmp_path, target="cuda")
    return tmp_path


def test_a_block_may_have_the_shared_memory_that_the_gpu_reports(gpu, cupy):
    assert (
        gpu.limits.most_shared_bytes_per_block
        == cupy.cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"]
    )


def test_model_py_replays_graphs(folder, cupy):
    model = model_in(folder, graphs=True)
    replays.check_new_values_and_new_addresses(model, cupy)
    assert any(graph is not None for graph in model._run._recent.values())
    replays.check_threads(model, cupy, calls=100)
    replays.check_the_callers_capture(model, cupy)


def test_c_replays_graphs(folder, cupy, request):
    if not shutil.which("nvcc"):  # the machine's own suits its driver
        request.getfixturevalue("nvcc")
    subprocess.run(["make", "-C", folder], check=True)
    library = Library(folder)
    assert (
        library.call("load", ctypes.byref(library.model), bytes(folder), None, ctypes.c_size_t(0), None) == 0
    )
    workspace_bytes = library.call("workspace_bytes", library.model, result=ctypes.c_size_t)

    def arrays(first):
        return cupy.empty(workspace_bytes, "uint8"), cupy.array(ids(first)), cupy.empty(8, "float32")

    def run(*arrays):
        workspace, given, output = (ctypes.c_void_p(array.data.ptr) for array in arrays)
        stream = ctypes.c_void_p(cupy.cuda.get_current_stream().ptr)
        return library.call(
            "run_in", library.model, workspace, ctypes.byref(given), ctypes.byref(output), stream
        )

    def run_on_new_arrays(stream):
        with stream:
            sets = [arrays(first) for first in range(20)]
            assert not any(run(*each) for each in sets), library.detail
            for first, each in enumerate(sets):
                assert_looks_up(each[2:], first)
            assert run(*arrays(60)) == Error.INDEX.code

    streams = [cupy.cuda.Stream.null, cupy.cuda.Stream.ptds, *(cupy.cuda.Stream() for _ in range(20))]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run_on_new_arrays, streams * 2))

    with cupy.cuda.Stream(non_blocking=True) as stream:
        workspace, given, output = arrays(0)
        stream.begin_capture()
        code = run(workspace, given, output)
        graph = stream.end_capture()
        given.set(ids(5))
        graph.launch()
        assert code == 0
        assert_looks_up([output], 5)
    library.call("destroy", library.model, result=None)


def test_a_product_of_halves_from_python_and_from_c(cupy, gpu, tmp_path, request):
    """Each compiles the source by itself, and must ask for the GPU's warpgroups if it has them."""
    if not shutil.which("nvcc"):
        request.getfixturevalue("nvcc")
    a, b = (np.random.default_rng(n).integers(-2, 3, (2048, 2048)).astype(np.float16) for n in (0, 1))
    g = GraphBuilder("product")
    graph = g.finish(g.add("matmul", *(g.input(name, a.shape, "float16") for name in "ab")))
    tuner.build(graph, arch=gpu.isa, export=tmp_path)
    model, want = model_in(tmp_path), a.astype(np.float32) @ b.astype(np.float32)
    assert model.manifest["warpgroups"] == gpu.has_warpgroups
    assert_array_equal(model(a, b)[0], want)

    subprocess.run(["make", "-C", tmp_path], check=True)
    library, arrays = Library(tmp_path), [cupy.array(a), cupy.array(b), cupy.empty_like(cupy.array(a))]
    assert (
        library.call("load", ctypes.byref(library.model), bytes(tmp_path), None, ctypes.c_size_t(0), None)
        == 0
    )
    inputs, outputs = (
        (ctypes.c_void_p * len(own))(*(x.data.ptr for x in own)) for own in (arrays[:2], arrays[2:])
    )
    assert library.call("run", library.model, inputs, outputs, None) == 0, library.detail
    assert_array_equal(arrays[2].get(), want)
    library.call("destroy", library.model, result=None)
