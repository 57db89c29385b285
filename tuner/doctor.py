"""What `fusetune doctor` finds. docs/cli.md describes the fields. Whatever is missing is a finding, not an error."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from pydantic import BaseModel

from tuner.cost.library import load_xgboost
from tuner.errors import UnavailableError
from tuner.explain.rates import Rates
from tuner.measure.cpu.compiler import Compiler
from tuner.measure.failure import Failure
from tuner.measure.gpu.devices import EXTRAS, find_gpu, nvrtc_version
from tuner.measure.host import describe_host
from tuner.measure.lab import open_lab
from tuner.measure.turns import turn_on
from tuner.options import Options
from tuner.search.site import Site
from tuner.settings import Settings
from tuner.store.database import connect, file_of
from tuner.store.devices import Rig, known_rigs
from tuner.store.faults import require_room_in, require_whole
from tuner.target.device import Device
from tuner.target.gpus import ARCHITECTURES
from tuner.training.calibration import LONGEST, calibrate, wants_calibration

Part = Literal["cc", "nvrtc", "nvcc", "xgboost", "cpu", "gpu", "database"]


class Finding(BaseModel):
    found: str | None = None
    problem: str | None = None


class Diagnosis(BaseModel):
    format: Literal[1] = 1
    parts: dict[Part, Finding]
    devices: list[Rates]


def diagnose() -> Diagnosis:
    """Probes a local device that the log does not know, and calibrates the cost model, as a first `tune` would."""
    settings, host = Settings(), describe_host()
    parts: dict[Part, Finding] = {
        "cc": _c_compiler(settings.cc),
        "nvrtc": _nvrtc(),
        "nvcc": _nvcc(),
        "xgboost": _xgboost(),
        "cpu": Finding(found=host.name),
    }
    local: dict[Part, Device] = {"cpu": host}
    try:
        local["gpu"] = find_gpu()
        parts["gpu"] = Finding(found=local["gpu"].name)
    except UnavailableError as error:
        parts["gpu"] = Finding(problem=str(error))
    parts["database"], logged = _database(settings.database)

    probed: list[Rig] = []
    unprobed: list[Device] = []
    for part, device in local.items():
        try:
            probed.append(_probed(device.target))
        except (UnavailableError, Failure) as error:
            unprobed.append(device)
            cause = error.detail if isinstance(error, Failure) else str(error)
            is_told = any(cause == finding.problem for finding in parts.values())
            parts[part].problem = f"cannot be measured: {'see the other problems' if is_told else cause}"
    return Diagnosis(parts=parts, devices=list(_devices(probed, unprobed, logged)))


def _c_compiler(cc: str) -> Finding:
    try:
        return Finding(found=Compiler.find(cc).version or cc)
    except UnavailableError as error:
        return Finding(problem=str(error))


def _nvrtc() -> Finding:
    if version := nvrtc_version():
        return Finding(found=version)
    return Finding(problem=f"it compiles CUDA kernels: {EXTRAS}")


def _nvcc() -> Finding:
    try:
        banner = subprocess.run(["nvcc", "--version"], capture_output=True, text=True, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        banner = ""
    if release := re.search(r"release (\d+\.\d+)", banner):
        return Finding(found=release[1])
    return Finding(
        problem="only a CUDA bundle's Makefile needs it. Install the CUDA Toolkit, and add it to PATH"
    )


def _xgboost() -> Finding:
    try:
        return Finding(found=load_xgboost().__version__)
    except UnavailableError as error:
        return Finding(problem=str(error))


def _database(url: str) -> tuple[Finding, list[Rig]]:
    try:
        engine = connect(url)
        if path := file_of(engine.url):
            require_room_in(path)
            require_whole(path)
        rigs = known_rigs(engine)
    except UnavailableError as error:
        return Finding(problem=str(error)), []
    # A URL prints without its password, but its query may hold one too.
    return Finding(found=str(engine.url.set(query={}))), rigs


def _probed(target: str) -> Rig:
    site = Site.equipped(Options.of(target=target))
    assert site.compiler is not None
    if not site.is_logged:
        with open_lab(site.compiler, site.rig.device) as lab:
            site = site.with_roofline(lab)
    with suppress(UnavailableError):  # no xgboost, which is a finding of its own
        if wants_calibration(site, LONGEST):
            with turn_on("cpu"):
                calibrate(site, LONGEST)
    return site.rig


def _devices(probed: list[Rig], unprobed: list[Device], logged: list[Rig]) -> Iterator[Rates]:
    """This machine's, the rest of the log's, then those that `--arch` stands for."""
    here = {device.identity for device in [*unprobed, *(rig.device for rig in probed)]}
    rigs = [*probed, *(rig for rig in logged if all(rig.key != own.key for own in probed))]
    measured = {rig.device.identity for rig in rigs}
    yield from (Rates.of(device, local=True) for device in unprobed if device.identity not in measured)
    for rig in rigs:
        compiler = rig.compiler if rig.device.has_plausible_roofline else None
        yield Rates.of(rig.credible.device, local=rig.device.identity in here, measured_with=compiler)
    yield from (Rates.of(device, local=False) for device in ARCHITECTURES.values())
