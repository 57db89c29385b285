"""The system's C compiler."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tuner.codegen.c import FLAGS, support_headers
from tuner.errors import UnavailableError
from tuner.measure.failure import Failure
from tuner.scratch import scratch_folder
from tuner.target.device import Device

LONGEST_COMPILE = 600.0
_ADVICE = "Install GCC or Clang (`apt install gcc`, `xcode-select --install`), or point CC at one."
_USES_THREADS = "#include <pthread.h>\nvoid *probe = (void *)pthread_create;\n"


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    version: str

    @staticmethod
    def find(cc: str) -> Compiler:
        """`cc` is a command, as in make's CC."""
        try:
            command = tuple(shlex.split(cc))
            banner = subprocess.run(
                [*command, "--version"], capture_output=True, text=True, timeout=30
            ).stdout
        except (OSError, ValueError, subprocess.TimeoutExpired):
            raise UnavailableError(f"no C compiler: cannot run {cc!r}. {_ADVICE}") from None
        compiler = Compiler(command, banner.partition("\n")[0])
        with scratch_folder() as folder:
            try:
                compiler.build(folder, {"probe.c": _USES_THREADS}, ["-pthread"])
            except Failure as failure:
                raise UnavailableError(
                    f"the C compiler {cc!r} cannot build a library: {failure.detail}. {_ADVICE}"
                ) from None
        return compiler

    def identity(self, device: Device) -> str:
        return " ".join([self.version, *self.command[1:], *flags_for(device)])

    def build(
        self,
        folder: Path,
        files: Mapping[str, str],
        flags: Sequence[str],
        limit: float = LONGEST_COMPILE,
        objects: Sequence[bytes] = (),
    ) -> Path:
        """Writes `files` and the support headers to `folder`, and builds the one C file there into a library."""
        source = _written(folder, files)
        linked = [folder / f"part{number}.o" for number in range(len(objects))]
        for path, content in zip(linked, objects, strict=True):
            path.write_bytes(content)
        return self._run([*flags, "-shared", source, *linked, "-lm"], folder / f"lib{source.stem}.so", limit)

    def compile(self, source: str, flags: Sequence[str]) -> bytes:
        """An object file."""
        with scratch_folder() as folder:
            path = _written(folder, {"part.c": source})
            return self._run([*flags, "-c", path], path.with_suffix(".o"), LONGEST_COMPILE).read_bytes()

    def _run(self, arguments: Sequence[str | Path], product: Path, limit: float) -> Path:
        command = [*self.command, "-fPIC", "-pipe", "-o", product, *arguments]
        with subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {"TMPDIR": str(product.parent)},  # for what a killed compiler leaves
            process_group=0,
        ) as process:
            try:
                output = process.communicate(timeout=limit)[0].decode(errors="replace")
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)  # the driver's children too
                raise Failure("timeout", f"compiling took over {limit:.0f} s") from None
        if process.returncode or not product.exists():
            raise Failure("compile_error", output.strip()[:2000] or f"exit status {process.returncode}")
        return product


def _written(folder: Path, files: Mapping[str, str]) -> Path:
    """Returns the one C file."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in {**support_headers(), **files}.items():
        (folder / name).write_text(text, encoding="utf-8")
    (source,) = (folder / name for name in files if name.endswith(".c"))
    return source


def flags_for(device: Device) -> list[str]:
    return [*FLAGS, *device.flags]
