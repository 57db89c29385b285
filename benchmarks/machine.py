"""The hardware and the versions that a result holds for."""

import os
import platform
import shlex
import subprocess
from importlib import metadata
from pathlib import Path

import psutil
from pydantic import BaseModel

PACKAGES = ("fusetune", "onnxruntime", "openvino", "torch", "numpy")


class Machine(BaseModel):
    processor: str
    cores: int
    memory_gib: int
    system: str
    versions: dict[str, str]


def describe_machine() -> Machine:
    versions = {package: _package_version(package) for package in PACKAGES}
    return Machine(
        processor=_processor(),
        cores=allowed_cores(),
        memory_gib=round(psutil.virtual_memory().total / 2**30),
        system=f"{platform.system()} {platform.machine()}",
        versions=versions | {"Python": platform.python_version(), "C compiler": _compiler_version()},
    )


def allowed_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    if "model name" not in facts or "cpu family" not in facts:
        return platform.processor() or platform.machine()
    # Virtual machines often give one name to several generations.
    vectors = next((f", {flag}" for flag in ("avx512f", "avx2") if flag in facts["flags"].split()), "")
    return f"{facts['model name']} (family {facts['cpu family']}, model {facts['model']}{vectors})"


def _package_version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _compiler_version() -> str:
    command = [*shlex.split(os.environ.get("CC") or "cc"), "--version"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.partition("\n")[0]
    except (OSError, subprocess.CalledProcessError):
        return "not found"
