"""A report cut down to what a person reads first. The terminal, Markdown and the dashboard all show this."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, get_args

from tuner.dims import label
from tuner.report import LEFT_OUT, Fusion, PlanSummary, Report, Source, Unsupported, is_close

Outcome = Literal["fuse", "split", "not known", "no difference", "illegal", "unsupported"]


def outcome(row: Fusion) -> Outcome:
    """The verdict, with the two meanings of a tie told apart."""
    if row.verdict != "tie":
        return row.verdict
    return "no difference" if row.interval and is_close(*row.interval) else "not known"


def is_estimate(row: Fusion) -> bool:
    return row.speedup is not None and row.source != "measured"


def odds_text(row: Fusion) -> str | None:
    """A prediction's chance, of the side that it leans to. The roofline's has never been calibrated."""
    if row.source != "predicted" or row.chance is None or row.speedup == 1:
        return None
    return f"{min(int(100 * max(row.chance, 1 - row.chance)), 99)}% {'fuse' if row.chance > 0.5 else 'split'}"


def qualified(word: str, row: Fusion) -> str:
    """A row's verdict or outcome, with the question mark of an estimate unless the word says as much."""
    return word + "?" * (is_estimate(row) and word != "not known")


@dataclass(frozen=True)
class Alike:
    """Edges between the same operator types and shapes with the same finding, as in the layers of a model."""

    rows: Sequence[Fusion]

    @property
    def first(self) -> Fusion:
        return self.rows[0]

    @property
    def outcome(self) -> Outcome:
        return outcome(self.first)

    @property
    def saves_ms(self) -> float:
        """By fusing all of them. It is negative where splitting is quicker."""
        return sum(row.saves_ms or 0 for row in self.rows)


def distinct_verdicts(report: Report) -> list[Alike]:
    """By outcome, then by the time at stake, and otherwise in the graph's order."""
    rows = defaultdict(list)
    for row in report.fusions:
        ends = row.types or (row.producer, row.consumer)
        finding = row.how, row.verdict, row.speedup, row.interval, row.source, row.requested, row.in_tvm
        rows[ends, row.shape, finding].append(row)
    order = get_args(Outcome)
    return sorted(
        map(Alike, rows.values()), key=lambda each: (order.index(each.outcome), -abs(each.saves_ms))
    )


def lacks(report: Report) -> list[Unsupported]:
    """Root causes first, and among those the commonest."""
    return sorted(report.left_out, key=lambda each: (each.is_consequence, -len(each.nodes)))


def least_supported(reports: Iterable[Report]) -> Report:
    return max(reports, key=lambda report: report.nodes_left_out)


def other_notes(report: Report) -> list[str]:
    """All but the one that repeats `lacks`."""
    return [note for note in report.notes if not note.startswith(LEFT_OUT)]


def is_same_plan(best: PlanSummary, other: PlanSummary) -> bool:
    return partition(best) == partition(other) and best.ms == other.ms


def partition(plan: PlanSummary) -> list[list[str]]:
    """Its groups, whatever their order."""
    return sorted(map(sorted, plan.groups))


def source_of_ratio(best: PlanSummary, other: PlanSummary) -> Source:
    return other.source if best.source == "measured" else best.source


def shape_text(shape: Sequence[int] | None) -> str:
    return "" if shape is None else "x".join(map(str, shape)) or "scalar"


def types_text(types: Iterable[str]) -> str:
    """A kernel's operator types, with a run of one type given once."""
    runs = ((name, len(list(run))) for name, run in groupby(types))
    return ", ".join(name if count == 1 else f"{name} ({count})" for name, count in runs)


def region_lines(report: Report) -> list[str]:
    """For a model in another runtime: what became of each region, the exported ones first."""
    lines, left = [], dict[str, int]()
    for region in report.regions:
        if region.is_exported:
            times = f", {region.count} times" * (region.count > 1)
            raced = (
                f"{each.speedup:.2f}x{' at ' * bool(each.at)}{label(each.at)}{'' if each.is_won else ' (left to it)'}"
                for each in region.races
            )
            speeds = f": against the runtime's own, {', '.join(raced)}" * bool(region.races)
            lines.append(f"{region.name}, {_nodes(len(region.nodes))} from {region.nodes[0]}{times}{speeds}")
        else:
            left[str(region.reason)] = left.get(str(region.reason), 0) + region.count * len(region.nodes)
    lines += [f"left to the runtime, {_nodes(count)}: {reason}" for reason, count in left.items()]
    if foreign := sum(len(each.nodes) for each in report.unsupported):
        lines.append(f"left to the runtime, {_nodes(foreign)}: not supported")
    return lines if report.runtime else []


def _nodes(count: int) -> str:
    return f"{count:,} node{'s' * (count != 1)}"
