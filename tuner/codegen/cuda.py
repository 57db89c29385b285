"""A program as CUDA: `model.cu`, `model.h`, and the launches that run it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TypedDict

from tuner.codegen.files import (
    argument_list,
    headers_in,
    mask_arguments,
    mask_definitions,
    name_routines,
    string_literal,
    template,
)
from tuner.codegen.printer import INDENT, Printer, indented, memory_type
from tuner.graph.tensor import Tensor
from tuner.lowering.program import Launch, Place, Program
from tuner.lowering.statements import For, Parallel, Routine, Scratch

FLAGS = ("--std=c++17", "--fmad=false", "-ftz=true")
"""No multiply-add that the source does not spell out. CuPy always flushes subnormals, so every build does."""


class GridLaunch(TypedDict):
    function: str
    grid: int
    block: int
    shared_bytes: int
    arguments: list[Place]


class LaunchPlan(TypedDict):
    memory_bytes: int
    setup: list[GridLaunch]
    run: list[GridLaunch]


class _Cuda(Printer):
    infinity, nan, restrict, integer_infix = "FT_INFINITY", "FT_NAN", "__restrict__", ()

    def __init__(self, routine: Routine) -> None:
        super().__init__(routine)
        self.clamp = f"ft_clamp<{self.counter_type}>"
        self.team, self.threads = routine.schedule.team, routine.schedule.block_threads

    def parallel(self, region: Parallel) -> Iterator[str]:
        """The body of one `__global__` function."""
        yield f"using namespace ft_lanes{self.routine.lanes};"
        if self.routine.shared_bytes:
            own = f"threadIdx.x / {self.team} * {self.routine.shared_bytes}"
            yield f"[[maybe_unused]] char *const shared = ft_shared_memory() + {own};"
        yield from self.statements(part for part in self.routine.body if isinstance(part, Scratch))
        yield from self.statements(region.body)

    def loop_head(self, loop: For) -> Iterator[str]:
        counter, teams = loop.counter, self.threads // self.team
        if loop.sharing == "grid":
            first = f"blockIdx.x * {teams} + threadIdx.x / {self.team}"
            yield self.for_line(loop, first, f"{counter} += gridDim.x * {teams}")
        elif loop.sharing == "team":
            first = f"{self.index(loop.start)} + threadIdx.x % {self.team}".removeprefix("0 + ")
            yield self.for_line(loop, first, f"{counter} += {self.team}")
        else:
            yield from super().loop_head(loop)

    def array(self, array: Scratch) -> str:
        if array.memory == "private":
            return f"alignas(16) {memory_type(array.dtype)} {array.name}[{array.elements}];"
        return super().array(array)


def support_headers() -> dict[str, str]:
    return headers_in("cuda_include")


def launch_plan(program: Program, bound: Collection[Tensor] = ()) -> LaunchPlan:
    """Every argument is a pointer. The partial results of a kernel in two passes lie behind the workspace."""
    named, places = name_routines(program), program.places(bound)

    def launches(kernels: Sequence[Launch]) -> Iterator[GridLaunch]:
        for launch in kernels:
            routine, schedule = launch.routine, launch.routine.schedule
            arguments = [places[tensor] for tensor in (*launch.inputs, *launch.outputs)]
            arguments += [("memory", program.workspace.bytes)] * bool(routine.scratch_bytes)
            for function, region in _passes(named[routine][0], routine).items():
                yield GridLaunch(
                    function=function,
                    grid=schedule.blocks_for(region.tasks),
                    block=schedule.block_threads,
                    shared_bytes=routine.shared_bytes * (schedule.block_threads // schedule.team),
                    arguments=arguments,
                )

    size = program.workspace.bytes + program.scratch_bytes
    return LaunchPlan(
        memory_bytes=size, setup=list(launches(program.at_load)), run=list(launches(program.run))
    )


def print_model(
    program: Program, bound: Mapping[Tensor, bytes] = {}, nonzeros: Mapping[Tensor, bytes] = {}
) -> dict[str, str]:
    """The files by name. The constants in `bound` are embedded, and their arguments ignored.

    Those in `nonzeros` are refused by `model_create` unless they are zero outside that mask.
    """
    plan, named = launch_plan(program, bound), name_routines(program)
    embedded = program.embedded(bound)
    source = template("model.cu").substitute(
        constants=len(program.constants),
        tables=len(program.tables),
        memory_bytes=plan["memory_bytes"],
        masks=mask_definitions(program, nonzeros, "fits.cu"),
        checks="".join(
            f"{INDENT}if (!fits_on_device({each}, stream)) return nullptr;\n"
            for each in mask_arguments(program, nonzeros)
        ),
        bound="".join(_device_array(number, content) for number, content in embedded.items()),
        kernels="".join(kernel_source(name, routine, covers) for routine, (name, covers) in named.items()),
        addresses="".join(
            f"{INDENT}cudaGetSymbolAddress(&m->constants[{n}].pointer, constant{n});\n" for n in embedded
        ),
        setup="".join(map(_host_call, plan["setup"])),
        run="".join(map(_host_call, plan["run"])),
    )
    return {
        "model.cu": source,
        "model.h": template("cuda_model.h").substitute(arguments=argument_list(program)),
    }


def _device_array(number: int, content: bytes) -> str:
    declaration = f"alignas(16) __device__ unsigned char constant{number}[]"
    return f'extern "C" {{\n{declaration} ={string_literal(content)};\n}}\n\n'


def _passes(name: str, routine: Routine) -> dict[str, Parallel]:
    regions = [part for part in routine.body if isinstance(part, Parallel)]
    return {f"{name}_{number}": region for number, region in enumerate(regions)}


def kernel_source(name: str, routine: Routine, covers: Sequence[str]) -> str:
    printer = _Cuda(routine)
    parameters = ", ".join([*printer.parameters(), *["char *scratch"] * bool(routine.scratch_bytes)])
    lines = list(printer.heading(covers))
    for function, region in _passes(name, routine).items():
        lines.append(
            f'extern "C" __global__ void __launch_bounds__({printer.threads}) {function}({parameters}) {{'
        )
        lines += [*indented(printer.parallel(region)), "}", ""]
    return "\n".join(lines) + "\n"


def _host_call(launch: GridLaunch) -> str:
    spelling = {
        "inputs": "array{{inputs[{}]}}",
        "outputs": "array{{outputs[{}]}}",
        "constants": "m->constants[{}]",
        "bound": "m->constants[{}]",
        "memory": "array{{m->memory + {}}}",
    }
    arguments = ", ".join(spelling[role].format(number) for role, number in launch["arguments"])
    geometry = f"{launch['grid']}, {launch['block']}, {launch['shared_bytes']}, stream"
    return f"{INDENT}{launch['function']}<<<{geometry}>>>({arguments});\n"
