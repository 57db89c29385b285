"""Compiles programs, checks them against a sample, and races them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tuner.codegen.c import CANDIDATE
from tuner.graph.tensor import Array, Tensor
from tuner.lowering.program import Program
from tuner.measure.blas import wait_for_blas
from tuner.measure.builds import Builds, Library
from tuner.measure.compiler import LONGEST_COMPILE, Compiler
from tuner.measure.cpu_station import CpuStation
from tuner.measure.failure import Failure
from tuner.measure.gpu_station import GpuStation
from tuner.measure.host import allowed_cores
from tuner.measure.nvrtc import Nvrtc
from tuner.measure.protocol import Step
from tuner.measure.runner import LONGEST_RUN
from tuner.measure.sample import Sample
from tuner.measure.station import Station
from tuner.scratch import scratch_folder
from tuner.target.device import Device, Roofline

_SECONDS_PER_BYTE = 2e-8
"""Allowed for moving arrays into and out of the child, on top of any limit."""


@dataclass(frozen=True)
class Executable:
    library: Path
    program: Program
    model: str = CANDIDATE
    """The name that it has in the library."""


@contextmanager
def open_lab(compiler: Compiler | Nvrtc, device: Device) -> Iterator[Lab]:
    with scratch_folder() as folder, ThreadPoolExecutor(allowed_cores()) as builders:
        station: Station = (
            GpuStation(compiler, device, folder)
            if isinstance(compiler, Nvrtc)
            else CpuStation(compiler, device, folder)
        )
        try:
            yield Lab(station, folder, builders)
        finally:
            station.runner.stop()
            builders.shutdown(cancel_futures=True)
            station.close()


class Lab:
    def __init__(self, station: Station, folder: Path, builders: ThreadPoolExecutor) -> None:
        self._station, self._folder = station, folder
        self.runner = station.runner
        self.builds = Builds(station, folder, builders)
        self._arrays: dict[int, tuple[Array, str]] = {}
        self._results: dict[Tensor, str] = {}

    def measure_roofline(self) -> Roofline:
        wait_for_blas()
        return self._station.measure_roofline()

    def start_compiling(self, program: Program) -> Future[Library]:
        """On a free core. Wait for every library before timing anything."""
        library = self.builds.order(program, LONGEST_COMPILE)
        self.builds.dispatch(LONGEST_COMPILE)
        return library

    def compile(self, program: Program) -> Executable:
        path, model = self.start_compiling(program).result()
        return Executable(path, program, model)

    def check(self, executable: Executable, sample: Sample, limit: float = LONGEST_RUN) -> float:
        """Raises Failure unless one run gives the sample's outputs. Returns that cold run's milliseconds."""
        (step,) = self._steps([executable], sample)
        answer = self.runner.ask("run", limit + _allowance([executable]), step=step)
        if not answer["intact"]:
            self.runner.stop()
            raise Failure("wrong", "it wrote outside its buffers")
        sample = sample.dropping(executable.program.dropped)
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
        wait_for_blas()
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
                    model=executable.model,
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
