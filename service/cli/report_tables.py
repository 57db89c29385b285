"""The tables of a report: each edge with its reason, or a model's distinct ones in brief; kernels; plans."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from fusetune.service.cli import figures
from fusetune.service.cli.page import plain_table, plain_text
from fusetune.service.cli.room import Room
from fusetune.service.digest import Alike, is_estimate, odds_text, outcome, qualified, shape_text, types_text
from fusetune.service.size_rules import caveat, changes, distinct_rules, rule_text
from tuner.report import Fusion, Report, Verdict

_RULES = 8
_VERDICT_STYLES: dict[Verdict, str] = {
    "fuse": "bold green",
    "split": "bold yellow",
    "tie": "bold",
    "illegal": "dim",
    "unsupported": "dim",
}


def edge_name(fusion: Fusion, ends: tuple[str, str] | None = None) -> str:
    """By the operators' names, unless `ends` are given."""
    return (" + " if fusion.how == "sibling" else " -> ").join(ends or (fusion.producer, fusion.consumer))


def verdict_text(fusion: Fusion) -> Text:
    lines = [_verdict(fusion, fusion.verdict)]
    if fusion.verdict == "tie":
        lines.append(plain_text(outcome(fusion), "dim"))
    if fusion.requested:
        lines.append(plain_text(f"asked: {fusion.requested}", "dim"))
    return Text("\n").join(lines)


def fusions_table(fusions: Sequence[Fusion]) -> Table:
    table = plain_table(
        Column("Fusion", overflow="fold", ratio=2),
        Column("Verdict", no_wrap=True),
        Column("Speed-up", no_wrap=True),
        Column("How", no_wrap=True),
        Column("Why", overflow="fold", ratio=4),
    )
    table.expand = True
    for row in fusions:
        table.add_row(_edge(row), verdict_text(row), _speedup(row), plain_text(row.how or ""), _why(row))
    return table


def distinct_table(verdicts: Sequence[Alike]) -> Table:
    """A line for each."""
    table = plain_table(
        _clipped("Fusion"),
        Column("Shape", no_wrap=True, max_width=20),
        *map(_figure, ("Edges", "Speed-up", "Saves")),
        Column("Verdict", no_wrap=True),
        Column("TVM", no_wrap=True),
    )
    table.expand = True
    for each in verdicts:
        row = each.first
        cells = (
            edge_name(row, row.types),
            shape_text(row.shape),
            f"{len(each.rows):,}",
            figures.ratio(row.speedup or 1, row.source),
            "-" * (each.saves_ms < 0) + figures.duration(abs(each.saves_ms), row.source),
        )
        table.add_row(*map(plain_text, cells), _verdict(row, each.outcome), plain_text(row.in_tvm or ""))
    return table


def rules_table(report: Report, room: Room) -> Iterator[RenderableType]:
    """Nothing without a range. Short of room, it leaves out the edges with one verdict at all sizes."""
    if not (rules := distinct_rules(report)):
        return
    listed = [each for each in rules if changes(each.first) or room.fill is None]
    table = plain_table(
        Column("Fusion", overflow="fold", ratio=1),
        _figure("Edges"),
        Column("By size", overflow="fold", ratio=2),
    )
    table.expand = True
    for each in listed[: room.rows(_RULES)]:
        row, rule = each.first, plain_text(rule_text(each.first))
        name = edge_name(row, row.types if len(each.rows) > 1 else None)
        table.add_row(room.clipped(plain_text(name)), plain_text(f"{len(each.rows):,}"), room.clipped(rule))
    yield table if listed else plain_text("No verdict changes with the size.", "bold")
    yield from room.rest(listed, _RULES)
    yield plain_text(caveat(report), "dim")


def kernels_table(report: Report, most: int | None = None) -> Iterator[RenderableType]:
    """With `most`, a line for each of so many, and one for the rest."""
    total = sum(kernel.count * kernel.ms for kernel in report.kernels) or 1
    whose = f" of {report.exported}" * (report.exported != "best")
    table = plain_table(
        _clipped(f"Heaviest kernels{whose}") if most else Column(f"Kernel{whose}", overflow="fold", ratio=1),
        Column("Result", no_wrap=True, max_width=20),
        *map(_figure, ("Count", "Time", "Share")),
    )
    table.expand = True
    for kernel in report.kernels[:most]:
        ms, names = kernel.count * kernel.ms, ", ".join(kernel.operators)
        cells = shape_text(kernel.shape), f"{kernel.count:,}", figures.duration(ms, kernel.source)
        what = plain_text(types_text(kernel.types) or names or "copy")
        if kernel.types and not most:
            what += Text("\n") + plain_text(names, "dim")
        table.add_row(what, *map(plain_text, (*cells, f"{ms / total:.0%}")))
    yield table
    if rest := report.kernels[most or len(report.kernels) :]:
        share = sum(kernel.count * kernel.ms for kernel in rest) / total
        yield plain_text(f"and {len(rest):,} more, with {share:.0%}", "dim")


def plans_table(report: Report, *, with_groups: bool) -> Table:
    columns = [
        Column("Plan", no_wrap=True),
        _figure("Time"),
        Column("Source", no_wrap=True),
        _figure("Kernels"),
    ]
    table = plain_table(*columns, _figure("In TVM"), *[Column("Groups", overflow="fold")] * with_groups)
    for name, plan in report.plans.items():
        in_tvm = "" if plan.kernels_in_tvm is None else f"{plan.kernels_in_tvm:,}"
        cells = [name, figures.duration(plan.ms, plan.source), plan.source, f"{plan.kernels:,}", in_tvm]
        if with_groups:
            labels = {tuple(group): f"{label}=" for label, group in plan.named.items()}
            cells.append(" ".join(f"{labels.get(tuple(g), '')}[{', '.join(g)}]" for g in plan.groups))
        table.add_row(*map(plain_text, cells), style="bold" if name == "best" else None)
    return table


def _clipped(title: str) -> Column:
    return Column(title, no_wrap=True, overflow="ellipsis", ratio=1)


def _figure(title: str) -> Column:
    return Column(title, justify="right", no_wrap=True)


def _verdict(fusion: Fusion, word: str) -> Text:
    style = "italic" if is_estimate(fusion) else _VERDICT_STYLES[fusion.verdict]
    return plain_text(qualified(word, fusion), style)


def _edge(fusion: Fusion) -> Text:
    lines = [plain_text(edge_name(fusion))]
    if fusion.types:
        lines.append(plain_text(f"{edge_name(fusion, fusion.types)}, {shape_text(fusion.shape)}", "dim"))
    return Text("\n").join(lines)


def _speedup(fusion: Fusion) -> Text:
    if fusion.speedup is None:
        return Text()
    measured = fusion.source == "measured"
    lines = [plain_text(figures.ratio(fusion.speedup, fusion.source), "bold" if measured else "italic")]
    if fusion.interval is not None:
        lines.append(plain_text(figures.interval(*fusion.interval, fusion.source), "dim"))
    if not measured:
        lines.append(plain_text(fusion.source, "italic"))
    if odds := odds_text(fusion):
        lines.append(plain_text(odds, "dim"))
    return Text("\n").join(lines)


def _why(fusion: Fusion) -> Text:
    lines = [plain_text(fusion.reason)]
    if fusion.also:
        edges = ", ".join(f"{producer} -> {consumer}" for producer, consumer in fusion.also)
        lines.append(plain_text(f"together with: {edges}", "dim"))
    for label, measured in (("also tried", True), ("not tried", False)):
        ways = [way for way in fusion.alternatives if (way.source == "measured") == measured]
        if ways:
            times = ", ".join(f"{way.how} {figures.duration(way.ms, way.source)}" for way in ways)
            lines.append(plain_text(f"{label}: {times}", "dim"))
    return Text("\n").join(lines)
