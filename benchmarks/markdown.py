"""The results as Markdown."""

from collections.abc import Iterable, Iterator

from benchmarks.goals import goals
from benchmarks.gpu import Gpu
from benchmarks.results import Results, RowResult
from benchmarks.systems import COMPILED, ONNX_RUNTIME, rivals

NOTHING = "n/a"
BASELINE_GOAL = 0.85


def as_markdown(results: Results) -> str:
    problems = "\n".join(f"- {problem}" for row in results.rows for problem in _problems(row))
    sections = [_table(results), _summary(results), problems, _gpu(results.gpu), _machine(results)]
    if results.target == "cuda":
        sections.append("\n".join(goals(results)))
    return "\n\n".join(section for section in sections if section)


def _table(results: Results) -> str:
    systems = rivals(results.target, results.baselines)
    subject, peer = ("Operator", ONNX_RUNTIME) if results.baselines else ("Graph", "Best peer")
    header = [subject, *systems, f"{peer} / ours", "Tune (s)"]
    rows = [_cells(row, systems) for row in results.rows]
    if any(row.floor_ms for row in results.rows):
        header.append("Floor")
        for cells, row in zip(rows, results.rows, strict=True):
            cells.append(_ms(row.floor_ms) if row.floor_ms else NOTHING)
    if results.gpu:
        header.append("Ours / copy bandwidth")
        for cells, row in zip(rows, results.rows, strict=True):
            cells.append(f"{share:.0%}" if (share := results.share_of_copy(row)) else NOTHING)
    for system in dict.fromkeys(system for row in results.rows for system in row.peak_mib):
        header.append(f"{system} (MiB)")
        for cells, row in zip(rows, results.rows, strict=True):
            cells.append(f"{row.peak_mib[system]:.0f}" if system in row.peak_mib else NOTHING)
    alignment = ["---"] + ["---:"] * (len(header) - 1)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, alignment, *rows])


def _cells(row: RowResult, systems: Iterable[str]) -> list[str]:
    problems = {timing.system: timing.problem[0] for timing in row.timings if timing.problem}
    cells = problems | {system: _ms(ms) for system, ms in row.fastest_ms().items()}
    return [
        row.name,
        *(cells.get(system, NOTHING) for system in systems),
        _times(row.ratio),
        f"{row.tuning.seconds:.1f}" if row.tuning else NOTHING,
    ]


def _ms(ms: float) -> str:
    return f"{ms:.{3 if ms >= 0.1 else 4}f}"


def _times(ratio: float | None) -> str:
    return f"{ratio:.2f}x" if ratio else NOTHING


def _summary(results: Results) -> str:
    verdict = _goal(results) if results.baselines else _means(results)
    sizes = "ragged" if results.ragged else "standard"
    return f"{verdict}\nMedian times in ms; {sizes} sizes; rounds: {results.rounds}."


def _goal(results: Results) -> str:
    reached = sum(ratio >= BASELINE_GOAL for ratio in results.ratios)
    return (
        f"**{reached} of {len(results.rows)}** operators reach {BASELINE_GOAL:.0%} of {ONNX_RUNTIME}'s speed."
    )


def _means(results: Results) -> str:
    means = [
        ("best peer", results.geometric_mean, results.ratios),
        (COMPILED, results.compiled_geometric_mean, results.compiled_ratios),
    ]
    return "\n".join(
        f"Geometric mean of {peer} / ours: **{_times(mean)}**, over {len(ratios)} of {len(results.rows)} graphs."
        for peer, mean, ratios in means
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


def _gpu(gpu: Gpu | None) -> str:
    if gpu is None:
        return ""
    return (
        f"{gpu.name}, {gpu.l2_mib} MiB of L2, CuPy {gpu.cupy}. "
        f"Measured copy bandwidth: {gpu.copy_gb_per_s:.0f} GB/s, read plus written."
    )
