"""The parts of a bundle that depend on its target."""

from collections.abc import Set
from dataclasses import dataclass
from importlib.resources import files
from string import Template

from tuner.bundle.example import example_fields
from tuner.codegen import c, cuda
from tuner.codegen.errors import Error
from tuner.codegen.interface import Export
from tuner.loops.program import Program
from tuner.measure.cpu.compiler import flags_for
from tuner.measure.gpu.nvrtc import cuda_flags_for
from tuner.target.device import Device
from tuner.target.isa import BY_NAME, InstructionSet


@dataclass(frozen=True)
class Parts:
    sources: dict[str, str]
    """Generated, by name."""
    support: dict[str, str]
    """The headers, the Makefile, model.py and the example."""
    manifest: dict[str, object]


def parts_for(device: Device, program: Program, export: Export) -> Parts:
    return (_cuda_parts if device.target == "cuda" else _cpu_parts)(device, program, export)


def _cpu_parts(device: Device, program: Program, export: Export) -> Parts:
    isa = BY_NAME[device.isa]
    sources = c.print_model(program, export)
    support = {
        "Makefile": Template(_template("Makefile")).substitute(
            flags=" ".join(flags_for(device)),
            require_machine=require_machine(isa),
        ),
        "model.py": _wrapper("model.py.txt", **{error.macro: str(error.code) for error in Error}),
        "example.c": Template(_template("example.c")).substitute(
            example_fields(program, export), threads=device.threads
        ),
    }
    manifest: dict[str, object] = {
        "device": described_device(device) | {"features": features_for(device, program.primitives)}
    }
    return Parts(sources, c.support_headers() | support, manifest)


def features_for(device: Device, calls: Set[str] = frozenset()) -> list[str]:
    """What a processor must have to run kernels that call these primitives, as Linux names it."""
    extensions = [each.feature for each in device.extensions if not calls.isdisjoint(each.primitives)]
    return [
        *(feature.lower().replace("fma3", "fma") for feature in BY_NAME[device.isa].features),
        *extensions,
    ]


def _cuda_parts(device: Device, program: Program, export: Export) -> Parts:
    support = {
        "Makefile": Template(_template("cuda_Makefile")).substitute(flags=" ".join(cuda_flags_for(device))),
        "model.py": _wrapper("cuda_model.py.txt", launcher=_code_of("tuner.measure.gpu", "launcher.py")),
        "example.c": Template(_template("cuda_example.c")).substitute(example_fields(program, export)),
    }
    manifest: dict[str, object] = {
        "device": described_device(device),
        # CuPy adds -ftz and the architecture, and NVRTC before 12.9 refuses an option given twice.
        "flags": [flag for flag in cuda.FLAGS if not flag.startswith("-ftz")],
        "warpgroups": any(each.schedule.warps and each.schedule.warps.in_groups for each in program.routines),
        "launches": cuda.launch_plan(program, export),
    }
    return Parts(cuda.print_model(program, export), cuda.support_headers() | support, manifest)


def require_machine(isa: InstructionSet) -> str:
    """Lines of a recipe. The source has a lane-by-lane form, which the wrong compiler would build in silence."""
    return Template(_template("require_machine.mk")).substitute(vars(isa)) if isa.machine else ""


def described_device(device: Device) -> dict[str, object]:
    return device.model_dump(include={"target", "name", "isa", "threads"}) | {"id": device.id}


def _wrapper(name: str, **parts: str) -> str:
    structure_fault = _code_of("tuner.graph", "structure_fault.py")
    validation = Template(_template("validation.py.txt")).substitute(structure_fault=structure_fault)
    return Template(_template(name)).substitute(parts, validation=validation)


def _code_of(package: str, module: str) -> str:
    _docstring, _, code = (files(package) / module).read_text(encoding="utf-8").partition("\n\n")
    return code


def _template(name: str) -> str:
    return (files("tuner.bundle") / "templates" / name).read_text(encoding="utf-8")
