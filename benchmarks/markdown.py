"""The results as Markdown."""

from collections.abc import Iterator

from benchmarks.results import Results, RowResult
from benchmarks.systems import SYSTEMS

NOTHING = "n/a"


def as_markdown(results: Results) -> str:
    problems = "\n".join(f"- {problem}" for row in results.rows for problem in _problems(row))
    sections = [_table(results), _summary(results), problems, _machine(results)]
    return "\n\n".join(section for section in sections if section)


def _table(results: Results) -> str:
    header = ["Graph", *SYSTEMS, "Best peer / ours", "Tune (s)"]
    alignment = ["---"] + ["---:"] * (len(header) - 1)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, alignment, *map(_cells, results.rows)])


def _cells(row: RowResult) -> list[str]:
    problems = {timing.system: timing.problem[0] for timing in row.timings if timing.problem}
    cells = problems | {system: f"{ms:.3f}" for system, ms in row.fastest_ms().items()}
    return [
        row.name,
        *(cells.get(system, NOTHING) for system in SYSTEMS),
        f"{row.ratio:.2f}x" if row.ratio else NOTHING,
        f"{row.tuning.seconds:.1f}" if row.tuning else NOTHING,
    ]


def _summary(results: Results) -> str:
    mean = f"{results.geometric_mean:.2f}x" if results.geometric_mean else NOTHING
    sizes = "ragged" if results.ragged else "standard"
    return (
        f"Geometric mean of best peer / ours: **{mean}**, over {len(results.ratios)} of {len(results.rows)} "
        f"graphs.\nMedian times in ms; {sizes} sizes; rounds: {results.rounds}."
    )


def _problems(row: RowResult) -> Iterator[str]:
    if row.tuning and row.tuning.failure:
        yield f"{row.name}, tuning: {row.tuning.failure}"
    for timing in row.timings:
        if timing.problem:
            yield f"{row.name}, {timing.system} ({timing.form}): {timing.problem[1]}"


def _machine(results: Results) -> str:
    machine = results.machine
    versions = "; ".join(f"{name}: {version}" for name, version in machine.versions.items())
    hardware = f"{machine.processor}, {machine.cores} cores, {machine.memory_gib} GiB, {machine.system}"
    return f"{hardware}.\n{versions}."
