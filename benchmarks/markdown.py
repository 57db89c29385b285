"""The results as Markdown."""

from collections.abc import Iterable, Iterator

from benchmarks.gpu import Gpu
from benchmarks.results import Results, RowResult
from benchmarks.systems import COMPILED, SYSTEMS

NOTHING = "n/a"


def as_markdown(results: Results) -> str:
    problems = "\n".join(f"- {problem}" for row in results.rows for problem in _problems(row))
    sections = [_table(results), _summary(results), problems, _gpu(results.gpu), _machine(results)]
    return "\n\n".join(section for section in sections if section)


def _table(results: Results) -> str:
    header = ["Graph", *SYSTEMS[results.target], "Best peer / ours", "Tune (s)"]
    rows = [_cells(row, SYSTEMS[results.target]) for row in results.rows]
    if results.gpu:
        header.append("Ours / copy bandwidth")
        for cells, row in zip(rows, results.rows, strict=True):
            cells.append(f"{row.gb_per_s / results.gpu.copy_gb_per_s:.0%}" if row.gb_per_s else NOTHING)
    alignment = ["---"] + ["---:"] * (len(header) - 1)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, alignment, *rows])


def _cells(row: RowResult, systems: Iterable[str]) -> list[str]:
    problems = {timing.system: timing.problem[0] for timing in row.timings if timing.problem}
    cells = problems | {system: f"{ms:.{3 if ms >= 0.1 else 4}f}" for system, ms in row.fastest_ms().items()}
    return [
        row.name,
        *(cells.get(system, NOTHING) for system in systems),
        _times(row.ratio),
        f"{row.tuning.seconds:.1f}" if row.tuning else NOTHING,
    ]


def _times(ratio: float | None) -> str:
    return f"{ratio:.2f}x" if ratio else NOTHING


def _summary(results: Results) -> str:
    means = [
        ("best peer", results.geometric_mean, results.ratios),
        (COMPILED, results.compiled_geometric_mean, results.compiled_ratios),
    ]
    lines = [
        f"Geometric mean of {peer} / ours: **{_times(mean)}**, over {len(ratios)} of {len(results.rows)} graphs."
        for peer, mean, ratios in means
    ]
    sizes = "ragged" if results.ragged else "standard"
    return "\n".join([*lines, f"Median times in ms; {sizes} sizes; rounds: {results.rounds}."])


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


def _gpu(gpu: Gpu | None) -> str:
    if gpu is None:
        return ""
    return (
        f"{gpu.name}, {gpu.l2_mib} MiB of L2, CuPy {gpu.cupy}. "
        f"Measured copy bandwidth: {gpu.copy_gb_per_s:.0f} GB/s, read plus written."
    )
