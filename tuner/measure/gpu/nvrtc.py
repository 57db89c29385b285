"""CUDA source to a cubin, with no driver, and what ptxas says of each kernel in it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue

from tuner.codegen.cuda import FLAGS, support_headers
from tuner.errors import UnavailableError
from tuner.measure.cpu.compiler import LONGEST_COMPILE
from tuner.measure.failure import Failure
from tuner.measure.gpu.devices import EXTRAS, nvrtc_architectures, nvrtc_version
from tuner.measure.runner import Runner
from tuner.scratch import scratch_folder
from tuner.target.device import Device, capability_of

_FIRST_WITH_CACHE = 12, 9


@dataclass(frozen=True)
class Usage:
    """What one thread takes, and one block of shared memory."""

    registers: int
    spilled_bytes: int
    stack_bytes: int
    shared_bytes: int
    """Static: a launch may ask for more."""


@dataclass(frozen=True)
class Cubin:
    path: Path
    usage: dict[str, Usage]
    """By function."""


@dataclass(frozen=True)
class Nvrtc:
    version: str

    @staticmethod
    def find() -> Nvrtc:
        if (version := nvrtc_version()) is None:
            raise UnavailableError(f"the target cuda needs NVRTC, which is not installed: {EXTRAS}")
        return Nvrtc(version)

    @staticmethod
    def for_gpu(device: Device) -> Nvrtc:
        """Raises UnavailableError unless it compiles for that GPU. A driver for CUDA 13 still runs older ones."""
        nvrtc, known = Nvrtc.find(), nvrtc_architectures()
        if device.isa not in known:
            is_old = capability_of(device.isa) < min(map(capability_of, known))
            advice = "'fusetune[cuda12]' in a new environment" if is_old else "a newer one"
            raise UnavailableError(
                f"NVRTC {nvrtc.version} cannot compile for {device.name}, which is {device.isa}: install {advice}"
            )
        return nvrtc

    def identity(self, device: Device) -> str:
        return " ".join([f"NVRTC {self.version}", *cuda_flags_for(device)])


class NvrtcPool:
    """Has a child for each thread that builds at the same time."""

    def __init__(self, nvrtc: Nvrtc, device: Device) -> None:
        self._flags = [*cuda_flags_for(device), "--ptxas-options=-v"]
        if tuple(map(int, nvrtc.version.split("."))) >= _FIRST_WITH_CACHE:
            self._flags.append("--no-cache")  # a cached build does not run ptxas, whose report is needed
        self._held = ExitStack()
        self._folder = self._held.enter_context(scratch_folder())
        self._idle: SimpleQueue[Runner] = SimpleQueue()

    def build(self, folder: Path, files: Mapping[str, str], limit: float = LONGEST_COMPILE) -> Cubin:
        """Writes `files` and the support headers to `folder`, and builds the one CUDA file there."""
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in {**support_headers(), **files}.items():
            (folder / name).write_text(text, encoding="utf-8")
        (source,) = (folder / name for name in files if name.endswith(".cu"))
        cubin = source.with_suffix(".cubin")
        try:
            runner = self._idle.get_nowait()
        except Empty:
            runner = Runner("tuner.measure.gpu.nvrtc_child", errors=self._folder / folder.name)
        try:
            answer = runner.ask("compile", limit, source=str(source), cubin=str(cubin), flags=self._flags)
        except Failure as failure:
            if failure.kind == "timeout":
                raise Failure("timeout", f"compiling took over {limit:.0f} s") from None
            raise Failure("compile_error", f"NVRTC crashed: {failure.detail}") from None
        finally:
            self._idle.put(runner)
        if not answer["compiled"]:
            raise Failure("compile_error", answer["log"][:2000])
        return Cubin(cubin, _read_usage(answer["log"]))

    def close(self) -> None:
        """Once no thread is building."""
        while not self._idle.empty():
            self._idle.get().stop()
        self._held.close()


def cuda_flags_for(device: Device) -> list[str]:
    """Warpgroups are among the features that a suffix asks for."""
    return [*FLAGS, *(flag + "a" * device.has_warpgroups for flag in device.flags)]


def _read_usage(log: str) -> dict[str, Usage]:
    """A kernel's part of the log also covers the functions that it calls."""

    def total(unit: str, text: str) -> int:
        return sum(map(int, re.findall(rf"(\d+) {unit}", text)))

    _, *parts = re.split(r"Compiling entry function '(\w+)'", log)
    units = "registers", "bytes spill stores", "bytes stack frame", "bytes smem"
    return {
        name: Usage(*(total(unit, text) for unit in units))
        for name, text in zip(parts[::2], parts[1::2], strict=True)
    }
