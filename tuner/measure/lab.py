"""Compiles programs, checks them against a sample, and races them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tuner.codegen.c import print_model
from tuner.errors import UnavailableError
from tuner.graph.tensor import Array, Tensor
from tuner.lowering.program import Program
from tuner.measure.child import Step
from tuner.measure.compiler import LONGEST_COMPILE, Compiler, flags_for
from tuner.measure.failure import Failure
from tuner.measure.host import allowed_cores
from tuner.measure.runner import Runner
from tuner.measure.sample import Sample
from tuner.target.device import Device, Roofline

LONGEST_RUN = 120.0
_SECONDS_PER_BYTE = 2e-8
"""Allowed for moving arrays into and out of the child, on top of any limit."""


@dataclass(frozen=True)
class Executable:
    library: Path
    program: Program


@contextmanager
def open_lab(compiler: Compiler, device: Device) -> Iterator[Lab]:
    with TemporaryDirectory(prefix="fusetune-") as folder, ThreadPoolExecutor(allowed_cores()) as builders:
        lab = Lab(compiler, device, Path(folder), builders)
        try:
            yield lab
        finally:
            lab.runner.stop()
            builders.shutdown(cancel_futures=True)


class Lab:
    def __init__(
        self, compiler: Compiler, device: Device, folder: Path, builders: ThreadPoolExecutor
    ) -> None:
        self._compiler, self._device, self._folder, self._builders = compiler, device, folder, builders
        self._libraries: dict[str, Future[Path]] = {}
        self._builds = 0
        self._arrays: dict[int, tuple[Array, str]] = {}
        self._results: dict[Tensor, str] = {}
        source = (files("tuner.measure") / "harness.c").read_text(encoding="utf-8")
        try:
            harness = compiler.build(
                folder, {"harness.c": source}, [*flags_for(device), f"-DFT_LANES={device.lanes}"]
            )
        except Failure as failure:
            raise UnavailableError(
                f"the C compiler cannot build {device.isa} kernels: {failure.detail}"
            ) from None
        self.runner = Runner(harness, device.threads)

    def measure_roofline(self) -> Roofline:
        device = self._device
        beyond_caches = min(max(3 * device.l3_bytes, 64 << 20), 512 << 20)
        sizes = [
            device.l2_bytes // 2,
            max(device.l3_bytes // 3 // device.threads, 2 * device.l2_bytes),
            beyond_caches // device.threads,
        ]
        issue, fork, *reads = (
            1e6 * s for s in self.runner.ask("probe", LONGEST_RUN, sizes=[n & -4096 for n in sizes])
        )
        l2, l3, memory = (1 / microseconds for microseconds in reads)
        return Roofline(
            issues_per_us=1 / issue,
            fork_us=fork,
            l2_bytes_per_us=l2,
            l3_bytes_per_us=l3,
            memory_bytes_per_us=memory,
        )

    def start_compiling(self, program: Program, limit: float = LONGEST_COMPILE) -> Future[Path]:
        """On a free core. Wait for every library before timing anything. Equal sources are built once."""
        sources = print_model(program)
        earlier = self._libraries.get(sources["model.c"])
        if earlier is None or (earlier.done() and earlier.exception()):
            self._builds += 1
            folder, flags = self._folder / f"build{self._builds}", flags_for(self._device)
            self._libraries[sources["model.c"]] = self._builders.submit(
                self._compiler.build, folder, sources, flags, limit
            )
        return self._libraries[sources["model.c"]]

    def compile(self, program: Program) -> Executable:
        return Executable(self.start_compiling(program).result(), program)

    def check(self, executable: Executable, sample: Sample, limit: float = LONGEST_RUN) -> float:
        """Raises Failure unless one run gives the sample's outputs. Returns that cold run's milliseconds."""
        (step,) = self._steps([executable], sample)
        answer = self.runner.ask("run", limit + _allowance([executable]), step=step)
        if not answer["intact"]:
            self.runner.stop()
            raise Failure("wrong", "it wrote outside its buffers")
        for tensor in executable.program.outputs:
            got = np.fromfile(self._results[tensor], tensor.dtype.numpy)
            if fault := sample.fault(tensor, got):
                raise Failure("wrong", f"on {sample.description}, {fault}")
        return 1000 * float(answer["seconds"])

    def race(
        self,
        entrants: Sequence[Sequence[Executable]],
        sample: Sample,
        *,
        rounds: tuple[int, int],
        seconds: float,
        sample_ms: float = 1,
    ) -> list[list[float]]:
        """Each entrant's milliseconds in each round. An entrant's programs run in order, feeding each other."""
        limit = seconds + LONGEST_RUN + sum(map(_allowance, entrants))
        steps = [self._steps(entrant, sample) for entrant in entrants]
        times = self.runner.ask(
            "race", limit, entrants=steps, rounds=rounds, seconds=seconds, sample=sample_ms / 1000
        )
        return [[1000 * time for time in entrant] for entrant in times]

    def _steps(self, executables: Sequence[Executable], sample: Sample) -> list[Step]:
        steps = []
        written: dict[Tensor, str] = {}
        for executable in executables:
            program = executable.program
            inputs = [written.get(tensor) or self._file(sample.value(tensor)) for tensor in program.inputs]
            for tensor in program.outputs:
                written[tensor] = self._results.setdefault(
                    tensor, str(self._folder / f"result{len(self._results)}")
                )
            steps.append(
                Step(
                    library=str(executable.library),
                    inputs=inputs,
                    constants=[self._file(sample.value(tensor)) for tensor in program.constants],
                    outputs=[(written[tensor], tensor.bytes) for tensor in program.outputs],
                )
            )
        return steps

    def _file(self, array: Array) -> str:
        if id(array) not in self._arrays:
            path = self._folder / f"array{len(self._arrays)}"
            array.tofile(path)
            self._arrays[id(array)] = array, str(path)  # holding the array keeps its id unique
        return self._arrays[id(array)][1]


def _allowance(executables: Sequence[Executable]) -> float:
    programs = [executable.program for executable in executables]
    moved = sum(
        p.workspace.bytes + sum(t.bytes for t in (*p.inputs, *p.constants, *p.outputs)) for p in programs
    )
    return 1 + moved * _SECONDS_PER_BYTE
