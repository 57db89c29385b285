"""Compiles programs, checks them against a sample, and races them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from tuner.codegen.c import CANDIDATE
from tuner.graph.tensor import Array, Tensor
from tuner.loops.program import Program
from tuner.measure.blas import wait_for_blas
from tuner.measure.builds import Builds
from tuner.measure.checking.sample import Sample, in_own_shape
from tuner.measure.checking.stress import stresses
from tuner.measure.checking.tolerance import mismatch
from tuner.measure.cpu.compiler import Compiler
from tuner.measure.cpu.station import CpuStation
from tuner.measure.failure import Failure, OutOfTime
from tuner.measure.gpu.nvrtc import Nvrtc
from tuner.measure.gpu.station import GpuStation
from tuner.measure.host import allowed_cores
from tuner.measure.protocol import Step
from tuner.measure.runner import LONGEST_RUN
from tuner.measure.station import Station
from tuner.scratch import scratch_folder
from tuner.target.device import Device, Roofline

_SECONDS_PER_BYTE = 2e-8
"""Allowed for moving arrays into and out of the child, on top of any limit."""
_MOST_COPIES = 128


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
        self.time_left: Callable[[], float] = lambda: inf
        """In seconds. No request of the child outlasts it."""

    def measure_roofline(self) -> Roofline:
        wait_for_blas()
        return self._station.measure_roofline()

    def waiting_in(self, work: Callable[[], object] | None = None) -> float:
        """As the station's, once nothing of our own competes for the cores."""
        self.builds.finish()
        wait_for_blas()
        return self._station.waiting_in(work)

    def compile(self, program: Program) -> Executable:
        library = self.builds.order(program)
        self.builds.dispatch()
        path, model = library.result()
        return Executable(path, program, model)

    def stress(self, executable: Executable, sample: Sample) -> None:
        """Raises Failure unless a program of one kernel is right on all the `stresses` of the sample."""
        (launch,) = executable.program.run
        for stress in stresses(launch.call, sample, launch.routine.schedule.rewrites):
            with TemporaryDirectory(dir=self._folder) as folder:
                files = {
                    tensor: self._file(sample, tensor)
                    for tensor in (*executable.program.inputs, *executable.program.constants)
                    if tensor not in stress.changed
                }
                for number, (tensor, values) in enumerate(stress.changed.items()):
                    files[tensor] = f"{folder}/{number}"
                    _write(values, Path(files[tensor]))
                (step,) = self._steps([executable], files.__getitem__)
                self._run(executable, step, LONGEST_RUN, keep=False)
                self._judge(executable.program, stress.description, stress.fault)

    def check(self, executable: Executable, sample: Sample, limit: float = LONGEST_RUN) -> float:
        """Raises Failure unless one run gives the sample's outputs. Returns that cold run's milliseconds."""
        program, (step,) = executable.program, self._steps([executable], partial(self._file, sample))
        ms = self._run(executable, step, limit, keep=True)
        if len(program.run) > 1 and sample.quantisers:
            self._judge_kernel_by_kernel(program, sample)
            return ms
        alone = program.run[0].call if len(program.run) == 1 and not program.setup else None
        self._judge(program, sample.description, partial(sample.fault, call=alone, rounded=program.rounded))
        return ms

    def observe(self, program: Program, values: Mapping[Tensor, Array]) -> dict[Tensor, Array]:
        """Every tensor that its kernels write in one run on these arguments. All are flat."""
        executable = self.compile(program.exposed)
        with TemporaryDirectory(dir=self._folder) as folder:
            files = {tensor: f"{folder}/{number}" for number, tensor in enumerate(values)}
            for tensor, value in values.items():
                _write(value, Path(files[tensor]))
            (step,) = self._steps([executable], files.__getitem__)
            self._run(executable, step, LONGEST_RUN, keep=False)
        return {tensor: self.result(tensor) for tensor in executable.program.outputs}

    def _judge_kernel_by_kernel(self, program: Program, sample: Sample) -> None:
        """A rounding that falls the other way tips later ones. So each kernel is judged on what it was really given."""
        results = {tensor: self.result(tensor) for tensor in program.outputs}
        if not any(mismatch(got, sample.value(tensor)) for tensor, got in results.items()):
            return
        seen = self.observe(program, {t: sample.value(t) for t in (*program.inputs, *program.constants)})
        shaped = {tensor: in_own_shape(flat, tensor, sample.flow) for tensor, flat in seen.items()}
        if fault := sample.fault_of_run(results, shaped, program.rounded):
            raise Failure("wrong", f"on {sample.description}, {fault}")

    def result(self, tensor: Tensor) -> Array:
        """Of the latest check that wrote it."""
        return np.fromfile(self._results[tensor], tensor.dtype.numpy)

    def _run(self, executable: Executable, step: Step, limit: float, *, keep: bool) -> float:
        answer = self._ask("run", limit + _allowance([executable]), step=step, keep=keep)
        if not answer["intact"]:
            self.runner.stop()
            raise Failure("wrong", "it wrote outside its buffers")
        return 1000 * float(answer["seconds"])

    def _judge(self, program: Program, values: str, fault_of: Callable[[Tensor, Array], str | None]) -> None:
        for tensor in program.outputs:
            if fault := fault_of(tensor, self.result(tensor)):
                raise Failure("wrong", f"on {values}, {fault}")

    def race(
        self,
        entrants: Sequence[Sequence[Executable]],
        sample: Sample,
        *,
        rounds: tuple[int, int],
        seconds: float,
        sample_ms: float = 1,
        weight_bytes: int = 0,
        cache_bytes: int = 0,
    ) -> list[list[float]]:
        """Each entrant's milliseconds in each round. An entrant's programs run in order, feeding each other.

        Copies of its own weights stand in for the rest of the `weight_bytes` of its graph, up to `cache_bytes` in all.
        """
        steps = [self._steps(entrant, partial(self._file, sample)) for entrant in entrants]
        copies = [_copies(entrant, weight_bytes, cache_bytes) for entrant in entrants]
        allowance = sum(map(_allowance, entrants))
        return self._race(steps, seconds, allowance, copies=copies, rounds=rounds, sample=sample_ms / 1000)

    def race_whole(
        self,
        executables: Sequence[Executable],
        sample: Sample,
        *,
        rounds: tuple[int, int],
        seconds: float,
        serial: bool,
        with_references: bool,
    ) -> list[list[float]]:
        """As `race`, for the programs of whole plans, and then the station's references.

        With `serial`, one thread of a CPU runs all shares, and only its time on a core counts.
        """
        steps = [self._steps([each], partial(self._file, sample)) for each in executables]
        steps += [[reference] for reference in self._station.references if with_references]
        settings = {"copies": [1] * len(steps), "rounds": rounds, "sample": 0.001, "serial": serial}
        return self._race(steps, seconds, _allowance(executables), **settings)

    def _race(
        self, entrants: list[list[Step]], seconds: float, allowance: float, **settings: object
    ) -> list[list[float]]:
        wait_for_blas()
        limit = seconds + LONGEST_RUN + allowance
        times = self._ask("race", limit, entrants=entrants, seconds=seconds, **settings)
        return [[1000 * time for time in entrant] for entrant in times]

    def _ask(self, verb: str, limit: float, **arguments: object) -> Any:
        if (left := self.time_left()) <= 0:
            raise OutOfTime
        try:
            return self.runner.ask(verb, min(limit, left), **arguments)
        except Failure as failure:
            if failure.kind == "timeout" and left < limit:
                raise OutOfTime from None
            raise

    def _steps(self, executables: Sequence[Executable], file_of: Callable[[Tensor], str]) -> list[Step]:
        steps = []
        written: dict[Tensor, str] = {}
        for executable in executables:
            program = executable.program
            inputs = [written.get(tensor) or file_of(tensor) for tensor in program.inputs]
            for tensor in program.outputs:
                written[tensor] = self._results.setdefault(
                    tensor, str(self._folder / f"result{len(self._results)}")
                )
            steps.append(
                Step(
                    library=str(executable.library),
                    model=executable.model,
                    inputs=inputs,
                    constants=[file_of(tensor) for tensor in program.constants],
                    streamed=program.streamed,
                    outputs=[(written[tensor], tensor.bytes) for tensor in program.outputs],
                )
            )
        return steps

    def _file(self, sample: Sample, tensor: Tensor) -> str:
        array = sample.value(tensor)
        if id(array) not in self._arrays:
            path = self._folder / f"array{len(self._arrays)}"
            _write(array, path)
            self._arrays[id(array)] = array, str(path)  # holding the array keeps its id unique
        return self._arrays[id(array)][1]


def _write(array: Array, path: Path) -> None:
    """Unlike `tofile`, it tells a full disk by its errno."""
    path.write_bytes(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def _copies(executables: Sequence[Executable], weight_bytes: int, cache_bytes: int) -> int:
    programs = [executable.program for executable in executables]
    own = sum(p.workspace.kept_bytes + sum(p.constants[n].bytes for n in p.streamed) for p in programs)
    given = {tensor for program in programs for launch in program.run for tensor in launch.call.weights}
    others = min(weight_bytes - sum(tensor.bytes for tensor in given), cache_bytes - own)
    return min(1 + round(max(others, 0) / own), _MOST_COPIES) if own else 1


def _allowance(executables: Sequence[Executable]) -> float:
    programs = [executable.program for executable in executables]
    moved = sum(
        p.workspace.bytes + sum(t.bytes for t in (*p.inputs, *p.constants, *p.outputs)) for p in programs
    )
    return 1 + moved * _SECONDS_PER_BYTE
