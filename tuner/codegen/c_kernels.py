"""The printer's C dialect. A parallel region becomes a function, which each share calls through a closure."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from tuner.codegen.printer import INDENT, Printer, indented, memory_type
from tuner.loops.statements import (
    For,
    Parallel,
    Routine,
    Scratch,
)

_STATIC = "static __attribute__((noinline, used))"
"""Without `used`, GCC clones a function for its one caller, and allocates the clone's registers worse."""
LINKED = '__attribute__((visibility("hidden")))'
_MOST_QUEUED = 1 << 30
"""Steps. A queue counts them in 32 bits."""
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
        """The open region's loops whose steps a share may take over from another."""

    def parallel(self, region: Parallel) -> Iterator[str]:
        name = f"{self._name}_region{len(self.regions)}"
        # One that ran again within the region would find its queue empty, so it is divided evenly.
        dynamic = (loop for loop in region.body if isinstance(loop, For) and loop.sharing == "dynamic")
        self._queued = [loop for loop in dynamic if loop.counter.extent <= _MOST_QUEUED]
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
        values = [*captured, *["{{{0}}}"] * len(queues)]
        yield f"ft_parallel(team, {name}_share, &({name}_closure){{{', '.join(values)}}});"

    def loop_head(self, loop: For) -> Iterator[str]:
        counter, start, stop = loop.counter, self.index(loop.start), self.index(loop.stop)
        if loop.sharing == "serial":
            yield from super().loop_head(loop)
        elif any(loop is each for each in self._queued):
            take = f"ft_take({counter}_queue, {start}, {stop}, share, &emptied)"
            yield f"for ({self.counter_type} {counter}, emptied = 0; ({counter} = {take}) < {stop};) {{"
        else:
            first, end = (f"ft_cut({start}, {stop}, share.index{n}, share.count)" for n in ("", " + 1"))
            yield f"for ({self.counter_type} {counter} = {first}, end = {end}; {counter} < end; {counter}++) {{"

    def _captured(self, region: Parallel) -> dict[str, str]:
        """The declarations of what a region takes from its kernel: the arguments, and the tiles that threads share."""
        kernel = self.routine.kernel
        names = [tensor.name for tensor in (*kernel.inputs, *kernel.outputs)]
        before = takewhile(lambda part: part is not region, self.routine.body)
        tiles = (part for part in before if isinstance(part, Scratch))
        shared = {tile.name: f"{memory_type(tile.dtype)} *{tile.name}" for tile in tiles}
        return dict(zip(names, self.parameters(), strict=True)) | shared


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
