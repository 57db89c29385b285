"""Why a fusion gains or loses, in a user's words."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from tuner.analysis.static import static_features
from tuner.analysis.static.warps import takes_tensor_cores
from tuner.analysis.workload import kernel_work
from tuner.fusion.dataflow import Dataflow, Edge, Role
from tuner.fusion.kernel import Kernel
from tuner.fusion.rewrites.winograd import winograd_saving
from tuner.graph.operators.products import PRODUCTS
from tuner.graph.stage import Stage
from tuner.measure.memory import format_bytes
from tuner.measure.statistics import NEGLIGIBLE, Ratio
from tuner.report import How, Source, Verdict, is_close
from tuner.schedule.space import Draft
from tuner.search.contest import Contest
from tuner.target.device import Device

_NOTICEABLE = 0.05

REWRITE_REMARKS: dict[How, str] = {
    "fold": "; its scales and shifts become one multiply-add, worked out when the bundle loads",
    "online": "; the product takes in the softmax block by block, and divides once at the end",
}
_LARGE_SHARE = 0.2
"""For the counts that are rougher: cache misses and idle time."""


@dataclass(frozen=True)
class Effort:
    """What one side of a contest asks of the machine."""

    recomputation: float = 1
    """Arithmetic done, over the least that the stages need."""
    issues: float = 0
    scattered: float = 0
    spills: float = 0
    fetched: int = 0
    """Bytes, from beyond L2."""
    is_winograd: bool = False
    on_tensor_cores: bool = False
    threads: int = 1
    tasks: int = 1
    """This and `threads` are the slowest kernel's."""

    @staticmethod
    def drafted(drafts: Sequence[Draft]) -> "Effort":
        if not drafts:
            return Effort()
        work = [draft.workload for draft in drafts]
        needed = sum(kernel_work(draft.kernel).operations for draft in drafts)
        slowest = max(drafts, key=lambda draft: draft.estimate.ms).workload
        return Effort(
            recomputation=sum(w.operations for w in work) / needed if needed else 1,
            issues=sum(w.arithmetic + w.moves + w.scattered + w.spills for w in work),
            scattered=sum(w.scattered for w in work),
            spills=sum(w.spills for w in work),
            fetched=sum(w.l2_miss_bytes for w in work),
            is_winograd=any(draft.kernel.bulk for draft in drafts),
            on_tensor_cores=any(d.schedule.warps and d.schedule.warps.tensor_cores for d in drafts),
            threads=slowest.threads,
            tasks=slowest.tasks,
        )

    @staticmethod
    def static(kernels: Sequence[Kernel], device: Device, *, rewrites: bool) -> "Effort":
        if not (features := [static_features(kernel, device.lanes) for kernel in kernels]):
            return Effort()
        work = [each.instructions for each in features]
        done = sum(each.recomputation(device) * each.instructions.needed for each in features)
        tasks = max(features, key=lambda each: each.instructions.done).tasks.most
        return Effort(
            recomputation=done / (sum(w.needed for w in work) or 1),
            issues=sum(w.issues for w in work),
            scattered=sum(w.scattered + w.lane_gathers for w in work),
            is_winograd=rewrites and not device.limits and max(map(winograd_saving, kernels)) > 1,
            on_tensor_cores=any(takes_tensor_cores(kernel, device) for kernel in kernels),
            threads=min(tasks, device.threads),
            tasks=tasks,
        )

    @property
    def busy(self) -> float:
        """The share of its threads that have a task, on average."""
        return self.tasks / (ceil(self.tasks / self.threads) * self.threads)


def reason(
    edge: Edge,
    contest: Contest,
    verdict: Verdict,
    speedup: Ratio,
    fused: Effort,
    split: Effort,
    *,
    source: Source,
) -> str:
    """What differs between the sides. The model's grounds may be others, so nothing is said to decide for it."""
    if contest.is_empty:
        flow = contest.fused.flow
        is_view = any(flow.units[unit].role is Role.VIEW for link in edge.links for unit in link)
        cause = "a view costs nothing" if is_view else "one of them has nothing to compute"
        return f"nothing to gain: {cause}, so both plans run the same kernels"
    gain = _gain(contest)
    losses = _losses(edge, contest, fused, split)
    if verdict == "split" and source == "predicted":
        return f"{gain}, but {' and '.join(losses)}" if losses else f"looks slower, although it {gain}"
    if verdict == "split":
        return f"{' and '.join(losses or ['the fused loops run slower'])}, which outweighs that it {gain}"
    if verdict == "tie":
        doubt = "the clock cannot tell the two apart" if source == "measured" else _leaning(speedup)
        return f"{' but '.join([gain, *losses[:1]])}; {doubt}"
    if losses:
        return f"{gain}, although it {' and '.join(losses)}"
    return f"{gain}; nothing is recomputed" if fused.recomputation < 1 + _NOTICEABLE else gain


def _leaning(speedup: Ratio) -> str:
    if is_close(speedup.low, speedup.high):
        return "no difference of over 10% is expected"
    if abs(speedup.value - 1) < NEGLIGIBLE:
        return "which is quicker is not known"
    return f"{'fusing' if speedup.value > 1 else 'splitting'} looks quicker, but that is not known"


def _gain(contest: Contest) -> str:
    written, read = (
        sum(t.bytes for call in contest.split_calls for t in getattr(call, role))
        - sum(t.bytes for call in contest.fused_calls for t in getattr(call, role))
        for role in ("outputs", "inputs")
    )
    if written > 0:
        return f"saves writing and rereading {format_bytes(written)}"
    if read > 0:
        return f"saves reading {format_bytes(read)} a second time"
    is_shorter = len(contest.fused_calls) < len(contest.split_calls)
    return "saves a kernel launch" if is_shorter else "moves work from one kernel to another"


def _losses(edge: Edge, contest: Contest, fused: Effort, split: Effort) -> list[str]:
    losses = []
    if split.is_winograd and all(winograd_saving(call.kernel) == 1 for call in contest.fused_calls):
        losses.append("rules out Winograd's form")
    if split.on_tensor_cores and not fused.on_tensor_cores:
        losses.append("rules out tensor cores")
    if fused.recomputation > (1 + _NOTICEABLE) * max(split.recomputation, 1):
        losses.append(
            f"recomputes {_recomputed(contest.fused.flow, edge)} ({fused.recomputation:.1f}x the arithmetic)"
        )
    if (more := fused.fetched - split.fetched) > _LARGE_SHARE * split.fetched:
        what = "its weights for each tile" if _weights_outweigh(contest) else "its operands"
        losses.append(f"rereads {what} ({format_bytes(more)} more from beyond L2)")
    if fused.scattered - split.scattered > _NOTICEABLE * fused.issues:
        losses.append("moves more elements one at a time")
    if fused.spills - split.spills > _NOTICEABLE * fused.issues:
        losses.append("spills registers")
    if fused.threads < split.threads:
        losses.append(f"keeps {fused.threads} of {split.threads} cores busy")
    elif fused.busy < (1 - _LARGE_SHARE) * split.busy:
        losses.append(f"leaves cores idle ({fused.tasks} tasks for {fused.threads})")
    return losses


def _recomputed(flow: Dataflow, edge: Edge) -> str:
    stages = [] if edge.shared else flow.graph.operations[edge.second].stages
    if any(map(_slides, stages)):
        return "the halo round each tile"
    is_product = flow.graph.operations[edge.second].operator in PRODUCTS and not edge.shared
    return f"{flow.graph.operations[edge.first].name} for each block of outputs" if is_product else "values"


def _slides(stage: Stage) -> bool:
    """Whether it reduces over windows that overlap: one step of an output moves less than a window's width."""
    return any(
        0 < index.coefficient(step) < index.coefficient(tap) * tap.extent
        for reduce in stage.reductions
        for tap in reduce.binds()
        for read in stage.loads
        for index in read.indices
        for step in stage.axes
    )


def _weights_outweigh(contest: Contest) -> bool:
    """Whether constants are most of what the fused side reads."""
    kernels = [call.kernel for call in contest.fused_calls]
    weights = sum(tensor.bytes for kernel in kernels for tensor in kernel.constants)
    return 2 * weights > sum(tensor.bytes for kernel in kernels for tensor in kernel.inputs)
