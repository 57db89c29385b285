"""Settles which device a request is about, and opens its part of the log."""

from __future__ import annotations

from dataclasses import dataclass, replace

import sqlalchemy as sa

from tuner.cost.correction import Correction
from tuner.errors import InputError, UnavailableError
from tuner.fusion.constraints import Constraints
from tuner.measure.cpu.compiler import Compiler
from tuner.measure.cpu.cross import find_cross_compiler
from tuner.measure.disturbance import Watch
from tuner.measure.gpu.devices import find_gpu, nvrtc_architectures
from tuner.measure.gpu.nvrtc import Nvrtc
from tuner.measure.host import allowed_cores, describe_host, host_instruction_sets
from tuner.measure.lab import Lab
from tuner.options import Options, PlanName
from tuner.search.costs import Costs
from tuner.search.estimator import Estimator
from tuner.search.findings import Findings
from tuner.search.history import History
from tuner.search.planner import Planner
from tuner.search.scale import Scale
from tuner.settings import Settings
from tuner.store.database import connect
from tuner.store.devices import Rig, add_rig, known_rigs, replace_roofline, unknown_device
from tuner.store.log import TuningLog
from tuner.store.models import ModelStore
from tuner.store.runs import add_run
from tuner.store.starter import starter_for
from tuner.target.cpus import nominal_cpu, nominal_cpus, restricted
from tuner.target.device import Device, Roofline
from tuner.target.gpus import ARCHITECTURES
from tuner.target.ids import ambiguous, isa_in, means, processor_in
from tuner.target.isa import BY_NAME, runs
from tuner.target.precisions import lack_for

BUSY = "other programs keep the cores busy, so no timing would be a fact; try again when the machine is quiet"
_NVRTC = "nvrtc"
"""Stands for CC in a GPU's rig."""
_FIRST_PROBES = 3
"""One reads half while a host runs two of its threads on one core, which no waiting time shows."""


@dataclass(frozen=True)
class Site:
    engine: sa.Engine
    rig: Rig
    is_logged: bool
    """With a plausible roofline. Otherwise its roofline is nominal."""
    is_local: bool
    compiler: Compiler | Nvrtc | None = None
    notes: tuple[str, ...] = ()
    run_id: int | None = None

    @staticmethod
    def described(options: Options) -> Site:
        """Compiles nothing, so the local compiler is taken to be the one that was last used."""
        options = _with_arch_of_id(options)
        if options.target == "cpu":
            here = _host_with(options.arch, options.threads)
            if options.arch and ((not here and options.device is None) or _names_a_nominal(options)):
                cpu = nominal_cpu(options.arch, options.threads or allowed_cores())
                return Site._nominal(cpu, Settings().cc, "CPU, with usual caches and rates")
            return Site._chosen(options, here)
        if options.arch and (options.device is None or _names_a_nominal(options)):
            return Site._nominal(ARCHITECTURES[options.arch], _NVRTC, "GPU, with rates from a data sheet")
        try:
            gpu = find_gpu()
        except UnavailableError as error:
            if options.device is not None:
                return Site._chosen(options, None)
            advice = f"To predict or build without a GPU, give --arch with one of {', '.join(ARCHITECTURES)}"
            raise UnavailableError(f"{error}. {advice}") from None
        return Site._chosen(options, gpu)

    @staticmethod
    def equipped(options: Options) -> Site:
        """With the local compiler. For a device whose code cannot run here, there may be none."""
        site = Site.described(options)
        if options.target == "cpu":
            return site._with_c_compiler(options)
        if site.is_local:
            return site._built_by(Nvrtc.for_gpu(site.rig.device), site.rig.device)
        return replace(site, compiler=Nvrtc.find() if site.rig.device.isa in nvrtc_architectures() else None)

    @staticmethod
    def local(options: Options) -> Site:
        """Equipped, and able to run kernels. No other device ever stands in for the one asked for."""
        options = _with_arch_of_id(options)
        site = Site.equipped(options) if options.target == "cpu" else Site._chosen(options, find_gpu())
        if not site.is_local:
            lack = f"is not {options.device!r}" if options.device else f"cannot run {options.arch}"
            raise UnavailableError(f"this machine {lack}: it can predict and build for it, but not tune")
        return site if site.compiler else site._built_by(Nvrtc.for_gpu(site.rig.device), site.rig.device)

    @staticmethod
    def _nominal(device: Device, command: str, kind: str) -> Site:
        rig, note = Rig(device, "", command), f"the device is a nominal {device.isa} {kind}"
        return Site(connect(Settings().database), rig, is_logged=False, is_local=False, notes=(note,))

    @staticmethod
    def _chosen(options: Options, here: Device | None) -> Site:
        """The device that is here, unless the options name another that the log knows."""
        settings = Settings()
        engine = connect(settings.database)
        known = known_rigs(engine)
        rigs = [rig.credible for rig in known]
        if here and (options.device is None or means(options.device, here.name, here.id)):
            if options.arch not in (None, here.isa):
                raise UnavailableError(f"this machine's GPU, {here.name}, is {here.isa}, not {options.arch}")
            command = settings.cc if options.target == "cpu" else _NVRTC
            logged = (r for r in rigs if r.device.identity == here.identity and r.command == command)
            own = next(logged, Rig(here, "", command))
            return Site(engine, own, is_logged=own in known, is_local=True)
        named = _named(options, rigs, here)
        rig = next((rig for rig in named if options.threads in (None, rig.device.threads)), None)
        scaled = replace(named[0], device=named[0].device.model_copy(update={"threads": options.threads}))
        return Site(engine, rig or scaled, is_logged=rig in known, is_local=False)

    def _with_c_compiler(self, options: Options) -> Site:
        cc = Settings().cc
        if not self.can_run:
            return replace(self, compiler=find_cross_compiler(cc, BY_NAME[self.rig.device.isa]))
        compiler = Compiler.find(cc)
        if not self.is_local:
            return replace(self, compiler=compiler)
        return self._built_by(compiler, self.rig.device.model_copy(update={"roofline": Roofline()}))

    def _built_by(self, compiler: Compiler | Nvrtc, device: Device) -> Site:
        rig = Rig(device, compiler.identity(device), self.rig.command)
        plausible = (known for known in known_rigs(self.engine) if known.device.has_plausible_roofline)
        logged = next((known for known in plausible if known.key == rig.key), None)
        return replace(self, rig=logged or rig, is_logged=logged is not None, compiler=compiler)

    def probed(self, watch: Watch, *, anew: bool = False) -> Site:
        """Logs a quiet machine's roofline. Unless `anew`, a logged one stays if it is about as good."""
        site = self
        for number in range(_FIRST_PROBES if anew or not self.is_logged else 1):
            if (roofline := watch.roofline()) is None:
                break
            site = site._taking(roofline, anew=anew and number == 0)
        return site

    def _taking(self, roofline: Roofline, *, anew: bool) -> Site:
        if self.is_logged and not anew and not roofline.is_far_above(self.rig.device.roofline):
            return self
        rig = replace(self.rig, device=self.rig.device.model_copy(update={"roofline": roofline}))
        if self.is_logged and not rig.device.has_plausible_roofline:
            return self
        if self.is_logged and roofline.is_far_above(self.rig.device.roofline):
            self.log.forget_misses()  # they are of predictions from the old one
        add_rig(self.engine, rig)
        replace_roofline(self.engine, rig)
        return replace(self, rig=rig, is_logged=True)

    def for_run(self, name: str, graph_key: str, job_id: str | None) -> Site:
        """Logs a run of `tune`, by which the graph's name and the job lead to what is measured and reused."""
        return replace(self, run_id=add_run(self.engine, name, graph_key, job_id))

    def with_roofline(self, lab: Lab) -> Site:
        """Probes the device unless the log has it. Raises UnavailableError on a busy machine."""
        if not (site := self if self.is_logged else self.probed(Watch(lab))).is_logged:
            raise UnavailableError(BUSY)
        return site

    @property
    def can_run(self) -> bool:
        """Whether the device's code can be checked here. Only on the device itself can it be timed."""
        return self.is_local or _host_with(self.rig.device.isa) is not None

    @property
    def c_compiler(self) -> Compiler | None:
        return self.compiler if isinstance(self.compiler, Compiler) else None

    @property
    def log(self) -> TuningLog:
        return TuningLog(self.engine, self.rig.key)

    @property
    def models(self) -> ModelStore:
        return ModelStore(self.engine, self.rig.device.target)

    def planner(
        self,
        constraints: Constraints,
        findings: Findings | None = None,
        *,
        exported: PlanName = "best",
        rewrites: bool = True,
        reads: bool = True,
        writes: bool = False,
    ) -> Planner:
        """The flags are as for `History`."""
        flow, scale = constraints.flow, Scale.of(constraints.flow)
        device, starter = self.rig.device, starter_for(self.rig.device.target)
        if lack := lack_for(flow.precision, device.isa):
            raise (UnavailableError if self.is_local else InputError)(f"option precision: {lack}")
        if starter and device.roofline == Roofline():
            device = device.model_copy(update={"roofline": starter.card.roofline})
        log, model = TuningLog(self.engine, self.rig.key, flow.key, self.run_id), self.models.current()
        if model and model.id and self.is_logged and Settings().adapt:
            model = replace(model, correction=Correction.of(log.misses_elsewhere(model.id)))
        estimator = Estimator(device, model, flow.weight_bytes, drafts=scale.is_drafted, rewrites=rewrites)
        history = History(log, findings, reads=reads, writes=writes, rewrites=rewrites)
        return Planner(Costs(flow, estimator, history), constraints, scale, exported)


def _host_with(arch: str | None, threads: int | None = None) -> Device | None:
    """This machine's CPU, if it has that instruction set. None asks for its best."""
    isa = next((isa for isa in host_instruction_sets() if arch in (None, isa.name)), None)
    return describe_host(threads, isa) if isa else None


def _with_arch_of_id(options: Options) -> Options:
    """An id names an instruction set too, unless `arch` asks for another."""
    return options.model_copy(update={"arch": options.arch or isa_in(options.device)})


def _names_a_nominal(options: Options) -> bool:
    nominal = nominal_cpus(1) if options.target == "cpu" else ARCHITECTURES.values()
    return any((device.id, device.isa) == (options.device, options.arch) for device in nominal)


def _named(options: Options, rigs: list[Rig], here: Device | None) -> list[Rig]:
    """The rigs of the processor that the options name, with one instruction set. There is at least one."""
    if not (named := [rig for rig in rigs if means(options.device, rig.device.name, rig.device.id)]):
        host = describe_host()
        if options.target == "cpu" and means(options.device, host.name, host.id):
            raise InputError(f"{options.device!r} is {host.isa}, not {options.arch}")
        known = [rig.device for rig in rigs if rig.device.target == options.target] + ([here] if here else [])
        raise unknown_device(options.device, known, f"none for {options.target}")
    if not (suited := [rig for rig in named if rig.device.target == options.target]):
        target = named[0].device.target
        raise InputError(f"{options.device!r} is a {target} device: give --target {target}")
    suited = _of_one_processor(suited, options.arch)
    widest = max(suited, key=lambda rig: rig.device.lanes).device.isa
    arch = options.arch or widest
    if logged := [rig for rig in suited if rig.device.isa == arch]:
        return logged
    if not runs(widest, arch):
        raise InputError(f"{options.device!r} is {widest}, not {arch}")
    return [replace(rig, device=restricted(rig.device, arch)) for rig in suited if rig.device.isa == widest]


def _of_one_processor(namesakes: list[Rig], arch: str | None) -> list[Rig]:
    """Those of the only processor that runs `arch`, or all if none does."""
    if not (able := [rig.device for rig in namesakes if runs(rig.device.isa, arch)]):
        return namesakes
    # A description with no `processor` is most likely an earlier one of the CPU that has its caches.
    identified = {device.caches for device in able if device.processor}
    rivals = [device for device in able if device.processor or device.caches not in identified]
    if len(processors := {processor_in(device.id) for device in rivals}) > 1:
        raise ambiguous(rivals[0].name, (device.id for device in rivals))
    return [rig for rig in namesakes if processor_in(rig.device.id) in processors]
