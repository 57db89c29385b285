"""Settles which device a request is about, and opens its part of the log."""

from __future__ import annotations

from dataclasses import dataclass, replace

import sqlalchemy as sa

from tuner.errors import InputError, UnavailableError
from tuner.measure.compiler import Compiler
from tuner.measure.host import describe_host
from tuner.measure.lab import Lab
from tuner.options import Options
from tuner.search.costs import Costs
from tuner.settings import Settings
from tuner.store.database import connect
from tuner.store.devices import Rig, add_rig, known_rigs
from tuner.store.log import TuningLog
from tuner.store.models import ModelStore


@dataclass(frozen=True)
class Site:
    engine: sa.Engine
    rig: Rig
    is_logged: bool
    """Otherwise its roofline is nominal."""
    is_local: bool
    compiler: Compiler | None = None
    notes: tuple[str, ...] = ()

    @staticmethod
    def described(options: Options) -> Site:
        """Runs nothing, so the local compiler is taken to be the one that CC last named."""
        if options.target != "cpu":
            raise UnavailableError(
                f"the target {options.target} is not available: this version generates CPU kernels"
            )
        settings = Settings()
        engine = connect(settings.database)
        host, rigs = describe_host(options.threads), known_rigs(engine)
        if options.device in (None, host.name):
            logged = [r for r in rigs if r.device.identity == host.identity and r.command == settings.cc]
            return Site(
                engine, logged[0] if logged else Rig(host, "", settings.cc), bool(logged), is_local=True
            )
        if not (named := [rig for rig in rigs if rig.device.name == options.device]):
            names = ", ".join(sorted({repr(rig.device.name) for rig in rigs} | {repr(host.name)}))
            raise InputError(f"the log has no device named {options.device!r}; it knows {names}")
        rig = next((rig for rig in named if options.threads in (None, rig.device.threads)), None)
        scaled = replace(named[0], device=named[0].device.model_copy(update={"threads": options.threads}))
        return Site(engine, rig or scaled, is_logged=rig is not None, is_local=False)

    @staticmethod
    def equipped(options: Options) -> Site:
        """With the local compiler."""
        site, cc = Site.described(options), Settings().cc
        compiler = Compiler.find(cc)
        if not site.is_local:
            return replace(site, compiler=compiler)
        device, notes = describe_host(options.threads), []
        if device.threads > 1 and not compiler.has_openmp:
            missing = f"the C compiler {cc!r} has no OpenMP (for Clang, install libomp)"
            if options.threads:
                raise UnavailableError(f"{missing}, so only --threads 1 works")
            device, notes = describe_host(1), [f"{missing}, so kernels use one thread"]
        rig = Rig(device, compiler.identity(device), cc)
        logged = next((known for known in known_rigs(site.engine) if known.key == rig.key), None)
        return Site(site.engine, logged or rig, logged is not None, True, compiler, tuple(notes))

    def probed(self, lab: Lab) -> Site:
        """Measures the roofline and logs the device, the first time that it is seen."""
        if self.is_logged:
            return self
        rig = replace(
            self.rig, device=self.rig.device.model_copy(update={"roofline": lab.measure_roofline()})
        )
        add_rig(self.engine, rig)
        return replace(self, rig=rig, is_logged=True)

    @property
    def log(self) -> TuningLog:
        return TuningLog(self.engine, self.rig.key)

    @property
    def models(self) -> ModelStore:
        return ModelStore(self.engine, self.rig.device.target)

    def costs(self, *, reuse: bool = True) -> Costs:
        return Costs(self.rig.device, self.log, self.models.current(), reuse=reuse)
