"""A program as C with OpenMP: `model.c`, `model.h` and the support headers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from string import Template

from tuner.codegen.printer import INDENT, MEMORY_TYPES, indented, print_statements
from tuner.graph.tensor import Tensor
from tuner.lowering.program import Launch, Program
from tuner.lowering.statements import For, Routine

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


class _OpenMP:
    def team(self, body: Sequence[str]) -> Iterator[str]:
        yield "#pragma omp parallel num_threads(threads)"
        yield "{"
        yield INDENT + "char *const scratch __attribute__((unused)) = thread_scratch(all_scratch);"
        yield from indented(body)
        yield "}"

    def loop(self, loop: For, head: str) -> Iterator[str]:
        if loop.sharing != "serial":
            yield f"#pragma omp for schedule({loop.sharing}) nowait"
        yield head


@cache
def support_headers() -> dict[str, str]:
    folder = files("tuner.codegen") / "include"
    return {header.name: header.read_text(encoding="utf-8") for header in folder.iterdir()}


def print_model(program: Program, bound: Mapping[Tensor, bytes] = {}) -> dict[str, str]:
    """The files by name. The constants in `bound` are embedded, and their arguments ignored."""
    names: dict[Routine, str] = {}
    covers: dict[Routine, list[str]] = {}
    for launch in program.launches:
        names.setdefault(launch.routine, f"kernel{len(names)}")
        covers.setdefault(launch.routine, []).append(", ".join(launch.call.covers))
    places = _places(program, bound)

    def calls(launches: Sequence[Launch]) -> str:
        lines = []
        for launch in launches:
            tensors = ", ".join(places[tensor] for tensor in (*launch.call.inputs, *launch.call.outputs))
            lines.append(f"{INDENT}{names[launch.routine]}({tensors}, m->scratch, m->threads);\n")
        return "".join(lines)

    source = _template("model.c").substitute(
        lanes=program.lanes,
        constants=len(program.constants),
        workspace_bytes=program.workspace.bytes,
        scratch_bytes=program.scratch_bytes,
        bound="".join(_embedded(n, bound[t]) for n, t in enumerate(program.constants) if t in bound),
        kernels="".join(_function(names[routine], routine, covers[routine]) for routine in names),
        setup=calls(program.setup),
        run=calls(program.run),
    )
    arguments = {"inputs": program.inputs, "constants": program.constants, "outputs": program.outputs}
    header = _template("model.h").substitute(
        arguments="".join(
            f" *   {role}[{number}]  {comment_text(tensor.name)}: {tensor.dtype} {list(tensor.shape)}\n"
            for role, tensors in arguments.items()
            for number, tensor in enumerate(tensors)
        )
    )
    return {"model.c": source, "model.h": header}


def comment_text(text: str) -> str:
    """A user's name, with nothing left that could end a comment, splice a line or hide from a reader."""
    return re.sub(r"[^\w .,:;/@#%+=<>()\[\]'-]", "_", text, flags=re.ASCII)[:400]


@cache
def _template(name: str) -> Template:
    return Template((files("tuner.codegen") / "templates" / name).read_text(encoding="utf-8"))


def _places(program: Program, bound: Mapping[Tensor, bytes]) -> dict[Tensor, str]:
    places = {tensor: f"(void *)(m->workspace + {at})" for tensor, at in program.workspace.offsets.items()}
    places |= {tensor: f"inputs[{number}]" for number, tensor in enumerate(program.inputs)}
    places |= {tensor: f"outputs[{number}]" for number, tensor in enumerate(program.outputs)}
    for number, tensor in enumerate(program.constants):
        places[tensor] = f"(const void *)constant{number}" if tensor in bound else f"m->constants[{number}]"
    return places


def _function(name: str, routine: Routine, covers: Sequence[str]) -> str:
    kernel = routine.kernel
    parameters = [f"const {MEMORY_TYPES[tensor.dtype]} *restrict {tensor.name}" for tensor in kernel.inputs]
    parameters += [f"{MEMORY_TYPES[tensor.dtype]} *restrict {tensor.name}" for tensor in kernel.outputs]
    lines = [
        f"/* {comment_text('; '.join(filter(None, covers)) or 'No operator')}",
        *(f" *   {tensor}" for tensor in (*kernel.inputs, *kernel.outputs)),
        " */",
        f"static __attribute__((noinline)) void {name}({', '.join(parameters)}, char *all_scratch, int threads) {{",
        INDENT + "char *const scratch __attribute__((unused)) = all_scratch;",
        *indented(print_statements(routine.body, _OpenMP())),
        "}",
    ]
    return "\n".join(lines) + "\n\n"


def _embedded(number: int, content: bytes) -> str:
    """As a string, which compilers read far faster than a list of numbers."""
    rows = (
        "\\x" + content[start : start + 32].hex(" ").replace(" ", "\\x")
        for start in range(0, len(content), 32)
    )
    text = "".join(f'\n{INDENT}"{row}"' for row in rows) or ' ""'
    return f"static _Alignas(64) const char constant{number}[] ={text};\n\n"
