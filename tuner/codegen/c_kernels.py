"""The printer's C dialect. A parallel region becomes a function, which each share calls through a closure."""

from collections.abc import Iterable, Iterator, Sequence

from tuner.codegen.printer import INDENT, Printer, indented, memory_type, register_type
from tuner.graph.index import Axis, Index
from tuner.graph.node import Node, postorder
from tuner.lowering.statements import (
    Address,
    Assign,
    Branch,
    For,
    Let,
    Parallel,
    Register,
    Routine,
    Scratch,
    Statement,
    Write,
)

_STATIC = "static __attribute__((noinline, used))"
"""Without `used`, GCC clones a function for its one caller, and allocates the clone's registers worse."""
LINKED = '__attribute__((visibility("hidden")))'
_SCRATCH = "char *const scratch __attribute__((unused)) = {};"


class _C(Printer):
    infinity, nan, restrict, clamp = "__builtin_inff()", '__builtin_nanf("")', "restrict", "ft_clamp"
    integer_infix = ("add", "sub", "mul", "neg")

    def __init__(self, routine: Routine, name: str) -> None:
        super().__init__(routine)
        self._name = name
        self.regions: list[list[str]] = []
        """The lines that define each region printed so far."""
        self._queued: list[For] = []
        """The open region's loops whose steps go to whichever share asks next."""

    def parallel(self, region: Parallel) -> Iterator[str]:
        name = f"{self._name}_region{len(self.regions)}"
        # One that ran again within the region would find its queue empty, so it is divided evenly.
        self._queued = [loop for loop in region.body if isinstance(loop, For) and loop.sharing == "dynamic"]
        queues = [f"{loop.counter}_queue" for loop in self._queued]
        captured = self._captured(region)
        fields = [*captured.values(), *(f"ft_queue {queue}" for queue in queues)]
        # Compilers trust `restrict` on parameters alone.
        parameters = [*captured.values(), *(f"ft_queue *{queue}" for queue in queues), "ft_share share"]
        arguments = [*(f"c->{each}" for each in captured), *(f"&c->{queue}" for queue in queues), "share"]
        self.regions.append(
            [
                f"{_STATIC} void {name}({', '.join(parameters)}) {{",
                *indented([_SCRATCH.format("share.scratch"), *self.statements(region.body)]),
                "}",
                "",
                f"typedef struct {{ {'; '.join(fields)}; }} {name}_closure;",
                f"static void {name}_share(void *closure, ft_share share) {{",
                f"{INDENT}{name}_closure *const c = closure;",
                f"{INDENT}{name}({', '.join(arguments)});",
                "}",
                "",
            ]
        )
        values = [*captured, *["{0}"] * len(queues)]
        yield f"ft_parallel(team, {name}_share, &({name}_closure){{{', '.join(values)}}});"

    def loop_head(self, loop: For) -> Iterator[str]:
        counter, start, stop = loop.counter, self.index(loop.start), self.index(loop.stop)
        if loop.sharing == "serial":
            yield from super().loop_head(loop)
        elif any(loop is each for each in self._queued):
            yield f"for ({self.counter_type} {counter}; ({counter} = ft_take({counter}_queue, {start})) < {stop};) {{"
        else:
            first, end = (f"ft_cut({start}, {stop}, share.index{n}, share.count)" for n in ("", " + 1"))
            yield f"for ({self.counter_type} {counter} = {first}, end = {end}; {counter} < end; {counter}++) {{"

    def _captured(self, region: Parallel) -> dict[str, str]:
        """The declaration of each name that the region takes from its kernel: all arrays of that, and what it reads."""
        kernel = self.routine.kernel
        names = [tensor.name for tensor in (*kernel.inputs, *kernel.outputs)]
        captured = dict(zip(names, self.parameters(), strict=True))
        if outer := dict(self._declared_before(region, self.routine.body)):
            used = set(_names_in(region.body))
            captured |= {name: declared for name, declared in outer.items() if name in used}
        return captured

    def _declared_before(self, region: Parallel, block: Sequence[Statement]) -> Iterator[tuple[str, str]]:
        """The names of `block` that are in scope at the region, with their declarations."""
        for statement in block:
            match statement:
                case Let(target):
                    yield target.name, f"{register_type(target)} {target}"
                case Scratch(name, dtype):
                    yield name, f"{memory_type(dtype)} *{name}"
                case For(counter, body=body) if _holds(body, region):
                    yield counter.name, f"{self.counter_type} {counter}"
                    yield from self._declared_before(region, body)
                    return
                case Parallel() if statement is region:
                    return


def kernel_source(name: str, routine: Routine, covers: Sequence[str], linkage: str = _STATIC) -> str:
    printer = _C(routine, name)
    body = list(indented([_SCRATCH.format("team->scratch"), *printer.statements(routine.body)]))
    regions = [line for region in printer.regions for line in region]
    lines = [*printer.heading(covers), *regions, f"{_signature(name, routine, linkage)} {{", *body, "}"]
    return "\n".join(lines) + "\n\n"


def declaration(name: str, routine: Routine) -> str:
    """Of a kernel that is compiled apart."""
    return f"{_signature(name, routine, LINKED)};\n"


def _signature(name: str, routine: Routine, linkage: str) -> str:
    return f"{linkage} void {name}({', '.join([*_C(routine, name).parameters(), 'const ft_team *team'])})"


def _holds(block: Iterable[Statement], region: Parallel) -> bool:
    return any(each is region or (isinstance(each, For) and _holds(each.body, region)) for each in block)


def _names_in(block: Iterable[Statement]) -> Iterator[str]:
    """Of the arrays, registers and counters that the statements use."""
    operands = list(_operands(block))
    yield from (each.buffer for each in operands if isinstance(each, Address))
    formulas = [each.offset if isinstance(each, Address) else each for each in operands]
    roots: list[Node] = [each for each in formulas if isinstance(each, Index | Register)]
    yield from (part.name for part in postorder(roots) if isinstance(part, Axis | Register))


def _operands(block: Iterable[Statement]) -> Iterator[object]:
    for statement in block:
        match statement:
            case Let(args=args) | Write(args=args):
                yield from args
            case Assign(value=value):
                yield value
            case For(_, start, stop, _, body):
                yield from (start, stop, *_operands(body))
            case Branch(condition, rare, usual):
                yield from (condition, *_operands(rare), *_operands(usual))
