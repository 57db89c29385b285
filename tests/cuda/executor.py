"""Runs CUDA source on the CPU to judge it, never to time it.

A module is built with sanitizers into a program, which each launch runs once. See scheduler.h for its parts.
"""

import hashlib
import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from itertools import combinations
from pathlib import Path

import numpy as np
from filelock import FileLock

HERE = Path(__file__).parent
_RUNTIME_SOURCES = [HERE / name for name in ("launcher.cpp", "scheduler.cpp", "ptx.cpp", "counter.cpp")]
_COMPILER = [
    "g++",
    "-std=c++17",
    "-pipe",
    "-fno-exceptions",
    "-fno-omit-frame-pointer",
    "-fcf-protection=none",
]
_KERNEL_FLAGS = [
    "-O0",  # compiles fastest, keeps every access, and neither merges nor copies a barrier
    "-gdwarf-4",  # addr2line takes the wrong files from version 5
    "-g1",
    "-ffp-contract=off",
    "-fno-builtin",
]
_CHECKS = [
    "-fsanitize=address,alignment,bounds,shift,signed-integer-overflow,integer-divide-by-zero,float-cast-overflow",
    "-fsanitize-sections=static_shared",
    "-fno-sanitize-recover=all",
    "-fno-sanitize-address-use-after-scope",
]
_LINKER = (
    ["-fuse-ld=gold"] if shutil.which("ld.gold") else []
)  # three times as quick over the sanitizers' libraries
_LINKING = [*_LINKER, "-fsanitize=address,undefined", "-no-pie"]  # so that addr2line knows a run's addresses
_SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": "detect_leaks=0:redzone=2048:malloc_context_size=0:print_legend=0",
    "UBSAN_OPTIONS": "print_stacktrace=1",
}
_HANG_SECONDS = 600

_KERNEL = re.compile(r'extern\s+"C"\s+__global__\s+void\s+(?:__launch_bounds__\((\d+)[^)]*\)\s+)?(\w+)\s*\(')
_GLOBAL = re.compile(r"__device__\s+(?:alignas\(\d+\)\s+)?(?:\w+\s+)+(\w+)\s*\[")


IS_USABLE = bool(shutil.which("g++") or os.environ.get("CI"))
"""With only a C compiler the CUDA tests are skipped, but never in CI."""


class ExecutorError(Exception):
    """The source does not compile, or a launch did something that a GPU would refuse or leave undefined."""


class Module:
    def __init__(self, program: Path, global_names: Sequence[str]):
        self.program, self._global_names = program, global_names
        self.copies_padding = False
        """Whether unwritten shared memory may reach an output's padding. It is then NaN in every order."""

    def launch(
        self,
        function: str,
        grid: int,
        block: int,
        shared_bytes: int,
        arguments: list[tuple[np.ndarray, int] | int],
    ) -> None:
        """An argument is a number, or a flat uint8 allocation and an offset. A launch that fails changes nothing."""
        allocations = _distinct([each[0] for each in arguments if isinstance(each, tuple)])
        positions = {extent: position for position, extent in enumerate(allocations)}
        words = [function, grid, block, shared_bytes, len(allocations), *map(len, allocations.values())]
        for each in arguments:
            words += [positions[_extent(each[0])], each[1]] if isinstance(each, tuple) else [-1, each]

        memory = [*self._globals.values(), *allocations.values()]
        variables = {"ONE_POISON": "1"} if self.copies_padding else {}
        results = io.BytesIO(output_of([self.program, *words], function, memory, **variables))
        for array in memory:
            if results.read(1) == b"\1":
                array[:] = np.frombuffer(results.read(len(array)), np.uint8)

    def global_bytes(self, name: str) -> bytes:
        if name not in self._globals:
            raise ExecutorError(f"the module has no __device__ array named {name}")
        return self._globals[name].tobytes()

    @cached_property
    def _globals(self) -> dict[str, np.ndarray]:
        dump = io.BytesIO(output_of([self.program], "reading globals") if self._global_names else b"")
        return {
            name: np.frombuffer(dump.read(int.from_bytes(dump.read(8), sys.byteorder)), np.uint8).copy()
            for name in self._global_names
        }


def compile_module(
    source: str,
    include_dirs: Iterable[str | Path],
    prelude: Path = HERE / "executor.h",
    instrumentation: Sequence[str] = _CHECKS,
) -> Module:
    folder = Path(tempfile.mkdtemp(prefix="fusetune-module-"))
    global_names = _GLOBAL.findall(source)
    module = Module(folder / "module", global_names)
    weakref.finalize(module, shutil.rmtree, folder, ignore_errors=True)

    (folder / "model.cu").write_text(source + _contents(_KERNEL.findall(source), global_names))
    includes = ["-include", str(prelude), *(f"-I{directory}" for directory in include_dirs)]
    compiling = [*_KERNEL_FLAGS, *instrumentation, *includes, "-c", "-x", "c++"]
    output_of([*_COMPILER, *compiling, folder / "model.cu", "-o", folder / "model.o"], "compiling")
    output_of([*_COMPILER, *_LINKING, _runtime(), folder / "model.o", "-o", module.program], "linking")
    return module


def precompiled(header: Path, folder: Path) -> Path:
    """A prelude in `folder` that has `header` parsed already."""
    prelude = folder / "prelude.h"
    prelude.write_text(f'#include "{HERE / "executor.h"}"\n#include "{header}"\n')
    output_of([*_COMPILER, *_KERNEL_FLAGS, *_CHECKS, "-x", "c++-header", prelude], "compiling the prelude")
    return prelude


def _contents(kernels: list[tuple[str, str]], global_names: list[str]) -> str:
    """Defines the lists that executor.h declares."""
    entries = "".join(f'describe<::{name}>("{name}", {bound or "~0u"}), ' for bound, name in kernels)
    arrays = "".join(f'{{"{name}", (char *)::{name}, sizeof ::{name}}}, ' for name in global_names)
    return f"""
        const executor::Kernel executor::kernels[] = {{{entries}{{}}}};
        const executor::Memory executor::globals[] = {{{arrays}{{}}}};
    """


@cache
def _runtime() -> Path:
    """The runtime as one object file, which all test processes share."""
    texts = [path.read_bytes() for path in [*_RUNTIME_SOURCES, *sorted(HERE.glob("*.h")), Path(__file__)]]
    target = HERE / "__pycache__" / f"runtime-{hashlib.sha256(b''.join(texts)).hexdigest()[:16]}.o"
    target.parent.mkdir(exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            unfinished = target.with_suffix(".part")
            output_of([*_COMPILER, "-O2", "-r", *_RUNTIME_SOURCES, "-o", unfinished], "compiling the runtime")
            unfinished.replace(target)
    return target


def _extent(allocation: np.ndarray) -> tuple[int, int]:
    return allocation.ctypes.data, allocation.nbytes


def _distinct(allocations: list[np.ndarray]) -> dict[tuple[int, int], np.ndarray]:
    """Arguments that point into one allocation must do so in the kernel too."""
    if not all(each.dtype == np.uint8 and each.ndim == 1 and each.flags.c_contiguous for each in allocations):
        raise ExecutorError("an allocation must be a flat, contiguous uint8 array")
    distinct = {_extent(allocation): allocation for allocation in allocations}
    if any(np.may_share_memory(*pair) for pair in combinations(distinct.values(), 2)):
        raise ExecutorError("allocations overlap: pass the whole one, with an offset")
    return distinct


def output_of(
    command: Sequence[object], what: str, arrays: Iterable[np.ndarray] = (), **variables: str
) -> bytes:
    try:
        with tempfile.TemporaryFile() as stdin:  # a pipe would be fed 4 KiB at a time
            stdin.writelines(array.data for array in arrays)
            stdin.seek(0)
            done = subprocess.run(
                list(map(str, command)),
                stdin=stdin,
                capture_output=True,
                env=os.environ | _SANITIZER_OPTIONS | variables,
                timeout=_HANG_SECONDS,
            )
    except subprocess.TimeoutExpired:
        raise ExecutorError(f"{what}: still running after {_HANG_SECONDS} s") from None
    if done.returncode:
        message = done.stderr.decode(errors="replace").partition("Shadow bytes around")[0].strip()
        raise ExecutorError(f"{what}: {message or f'ended with status {done.returncode}'}")
    return done.stdout
