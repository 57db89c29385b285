"""Runs a whole CUDA program on the CPU executor."""

import atexit
import shutil
from functools import cache
from importlib.resources import files
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from tests.cuda.executor import compile_module, precompiled
from tuner.codegen import cuda

INCLUDE = files("tuner.codegen") / "cuda_include"


@cache
def _prelude():
    folder = mkdtemp(prefix="fusetune-prelude-")
    atexit.register(shutil.rmtree, folder)
    return precompiled(INCLUDE / "ft_cuda.h", Path(folder))


def run_on_executor(program, *feed_sets, edit=lambda source: source):
    """The outputs for each set of feeds. Outputs and the workspace start as NaN."""
    module = compile_module(edit(cuda.print_model(program)["model.cu"]), [INCLUDE], _prelude())
    module.copies_padding = any(launch.routine.kernel.sizes for launch in program.run)
    plan = cuda.launch_plan(program)
    tables = {  # without the string's final NUL, so that ASan sees a read past the end
        number: np.frombuffer(module.global_bytes(f"constant{number}")[:-1], np.uint8)
        for number in program.embedded({})
    }

    def poisoned(size):
        return np.full(size, 0xFF, np.uint8)

    def run(feeds):
        def fed(tensors):
            return [
                np.array(feeds[t.name], t.dtype.numpy, order="C").reshape(-1).view(np.uint8) for t in tensors
            ]

        memory, outputs = (
            poisoned(plan["memory_bytes"]),
            [poisoned(tensor.bytes) for tensor in program.outputs],
        )
        arrays = {"inputs": fed(program.inputs), "constants": fed(program.constants), "outputs": outputs}
        arrays["bound"] = tables
        for launch in (*plan["setup"], *plan["run"]):
            arguments = [
                (memory, n) if role == "memory" else (arrays[role][n], 0) for role, n in launch["arguments"]
            ]
            module.launch(
                launch["function"], launch["grid"], launch["block"], launch["shared_bytes"], arguments
            )
        return [
            raw.view(t.dtype.numpy).reshape(t.shape) for raw, t in zip(outputs, program.outputs, strict=True)
        ]

    return [run(feeds) for feeds in feed_sets]
