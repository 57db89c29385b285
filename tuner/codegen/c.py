"""A program as C with OpenMP: `model.c`, `model.h` and the support headers."""

from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256

from tuner.codegen.files import (
    argument_list,
    headers_in,
    mask_arguments,
    mask_definitions,
    name_routines,
    string_literal,
    template,
)
from tuner.codegen.printer import INDENT, Printer, indented
from tuner.graph.tensor import Tensor
from tuner.lowering.program import Launch, Program
from tuner.lowering.statements import For, Parallel, Routine

FLAGS = (
    "-O2",
    "-std=gnu11",
    "-ffp-contract=off",
    "-fwrapv",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-Wno-psabi",
)
"""The source relies on these: no multiply-add that it does not spell out, wrapping integers, reused scratch."""
_STATIC, _LINKED = "static __attribute__((noinline))", '__attribute__((visibility("hidden")))'


class _C(Printer):
    infinity, nan, restrict, clamp = "__builtin_inff()", '__builtin_nanf("")', "restrict", "ft_clamp"
    integer_infix = ("add", "sub", "mul", "neg")

    def parallel(self, region: Parallel) -> Iterator[str]:
        yield "#pragma omp parallel num_threads(team->threads)"
        yield "{"
        yield INDENT + "char *const scratch __attribute__((unused)) = thread_scratch(team);"
        yield from indented(self.statements(region.body))
        yield "}"

    def loop_head(self, loop: For) -> Iterator[str]:
        if loop.sharing != "serial":
            yield f"#pragma omp for schedule({loop.sharing}) nowait"
        yield from super().loop_head(loop)


def support_headers() -> dict[str, str]:
    return headers_in("include")


def print_model(
    program: Program, bound: Mapping[Tensor, bytes] = {}, nonzeros: Mapping[Tensor, bytes] = {}
) -> dict[str, str]:
    """The files by name. The constants in `bound` are embedded, and their arguments ignored.

    Those in `nonzeros` are refused unless they are zero outside that mask.
    """
    named = name_routines(program)
    kernels = "".join(kernel_source(name, routine, covers) for routine, (name, covers) in named.items())
    return _files(program, {routine: name for routine, (name, _) in named.items()}, kernels, bound, nonzeros)


def print_models(programs: Mapping[str, Program]) -> dict[str, str]:
    """One source for several programs. Each has the functions of `model.h`, with its name in place of `model`."""
    parts = [_prelude(next(iter(programs.values())))]
    for model, program in programs.items():
        names = {routine: f"{model}_{name}" for routine, (name, _) in name_routines(program).items()}
        kernels = "".join(kernel_source(name, routine, ()) for routine, name in names.items())
        source = _files(program, names, kernels, {}, {}, prelude="")["model.c"]
        parts.append(template("one_of_many.c").substitute(name=model, source=source))
    return {"model.c": "".join(parts), "model.h": ""}


def print_parts(
    program: Program, bound: Mapping[Tensor, bytes] = {}, nonzeros: Mapping[Tensor, bytes] = {}
) -> tuple[dict[str, str], list[str]]:
    """The same files with the kernels only declared, and a source for each kernel that no other part affects."""
    names: dict[Routine, str] = {}
    sources = []
    for routine in dict.fromkeys(launch.routine for launch in (*program.setup, *program.run)):
        digest = sha256(f"{routine.kernel.key}{routine.schedule.text}".encode()).hexdigest()[:24]
        own = {each: f"kernel_{digest}_{n}" for n, each in enumerate((routine, *routine.setup))}
        names |= own
        sources.append(
            _prelude(program) + "".join(kernel_source(name, r, (), _LINKED) for r, name in own.items())
        )
    declarations = "".join(f"{_signature(name, routine, _LINKED)};\n" for routine, name in names.items())
    return _files(program, names, declarations, bound, nonzeros), list(dict.fromkeys(sources))


def _prelude(program: Program) -> str:
    return template("prelude.c").substitute(lanes=program.lanes)


def _files(
    program: Program,
    names: Mapping[Routine, str],
    kernels: str,
    bound: Mapping[Tensor, bytes],
    nonzeros: Mapping[Tensor, bytes],
    prelude: str | None = None,
) -> dict[str, str]:
    places = _places(program, bound)

    def calls(launches: Sequence[Launch]) -> str:
        lines = []
        for launch in launches:
            tensors = ", ".join(places[tensor] for tensor in (*launch.inputs, *launch.outputs))
            lines.append(f"{INDENT}{names[launch.routine]}({tensors}, &m->team);\n")
        return "".join(lines)

    source = template("model.c").substitute(
        prelude=_prelude(program) if prelude is None else prelude,
        constants=len(program.constants),
        workspace_bytes=program.workspace.bytes,
        scratch_bytes=program.scratch_bytes,
        bound="".join(
            f"static _Alignas(64) const char constant{number}[] ={string_literal(content)};\n\n"
            for number, content in program.embedded(bound).items()
        ),
        masks=mask_definitions(program, nonzeros),
        checks="".join(
            f"{INDENT}if (!fits({each})) return NULL;\n" for each in mask_arguments(program, nonzeros)
        ),
        kernels=kernels,
        setup=calls(program.at_load),
        run=calls(program.run),
    )
    return {"model.c": source, "model.h": template("model.h").substitute(arguments=argument_list(program))}


def _places(program: Program, bound: Mapping[Tensor, bytes]) -> dict[Tensor, str]:
    spelling = {
        "inputs": "inputs[{}]",
        "outputs": "outputs[{}]",
        "constants": "m->constants[{}]",
        "bound": "(const void *)constant{}",
        "memory": "(void *)(m->workspace + {})",
    }
    return {tensor: spelling[role].format(number) for tensor, (role, number) in program.places(bound).items()}


def _signature(name: str, routine: Routine, linkage: str) -> str:
    return f"{linkage} void {name}({', '.join([*_C(routine).parameters(), 'const ft_team *team'])})"


def kernel_source(name: str, routine: Routine, covers: Sequence[str], linkage: str = _STATIC) -> str:
    printer = _C(routine)
    lines = [
        *printer.heading(covers),
        f"{_signature(name, routine, linkage)} {{",
        INDENT + "char *const scratch __attribute__((unused)) = team->scratch;",
        *indented(printer.statements(routine.body)),
        "}",
    ]
    return "\n".join(lines) + "\n\n"
