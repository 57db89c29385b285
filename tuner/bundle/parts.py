"""The parts of a bundle that depend on its target."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from string import Template

from tuner.codegen import c, cuda
from tuner.graph.tensor import Tensor
from tuner.lowering.program import Program
from tuner.measure.compiler import flags_for
from tuner.measure.nvrtc import cuda_flags_for
from tuner.target.device import Device
from tuner.target.isa import BY_NAME, InstructionSet

Contents = Mapping[Tensor, bytes]


@dataclass(frozen=True)
class Parts:
    sources: dict[str, str]
    """Generated, by name."""
    support: dict[str, str]
    """The headers, the Makefile and model.py."""
    manifest: dict[str, object]


def parts_for(device: Device, program: Program, bound: Contents, nonzeros: Contents) -> Parts:
    return (_cuda_parts if device.target == "cuda" else _cpu_parts)(device, program, bound, nonzeros)


def _cpu_parts(device: Device, program: Program, bound: Contents, nonzeros: Contents) -> Parts:
    isa = BY_NAME[device.isa]
    features = [feature.lower().replace("fma3", "fma") for feature in isa.features]  # as Linux names them
    support = {
        "Makefile": Template(_template("Makefile")).substitute(
            flags=" ".join(flags_for(device)), require_machine=_require_machine(isa)
        ),
        "model.py": _wrapper("model.py.txt"),
    }
    manifest: dict[str, object] = {"device": _described(device) | {"features": features}}
    return Parts(c.print_model(program, bound, nonzeros), c.support_headers() | support, manifest)


def _cuda_parts(device: Device, program: Program, bound: Contents, nonzeros: Contents) -> Parts:
    support = {
        "Makefile": Template(_template("cuda_Makefile")).substitute(flags=" ".join(cuda_flags_for(device))),
        "model.py": _wrapper("cuda_model.py.txt", launcher=_code_of("tuner.measure", "launcher.py")),
    }
    manifest: dict[str, object] = {
        "device": _described(device),
        # CuPy adds -ftz and the architecture, and NVRTC before 12.9 refuses an option given twice.
        "flags": [flag for flag in cuda.FLAGS if not flag.startswith("-ftz")],
        "launches": cuda.launch_plan(program, bound),
    }
    return Parts(cuda.print_model(program, bound, nonzeros), cuda.support_headers() | support, manifest)


def _require_machine(isa: InstructionSet) -> str:
    """Lines of a recipe. The source has a lane-by-lane form, which the wrong compiler would build in silence."""
    return Template(_template("require_machine.mk")).substitute(vars(isa)) if isa.machine else ""


def _described(device: Device) -> dict[str, object]:
    return device.model_dump(include={"target", "name", "isa", "threads"})


def _wrapper(name: str, **parts: str) -> str:
    structure_fault = _code_of("tuner.graph", "structure_fault.py")
    validation = Template(_template("validation.py.txt")).substitute(structure_fault=structure_fault)
    return Template(_template(name)).substitute(parts, validation=validation)


def _code_of(package: str, module: str) -> str:
    _docstring, _, code = (files(package) / module).read_text(encoding="utf-8").partition("\n\n")
    return code


def _template(name: str) -> str:
    return (files("tuner.bundle") / "templates" / name).read_text(encoding="utf-8")
