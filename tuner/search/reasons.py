"""Why a fusion gains or loses, in a user's words."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuner.fusion.dataflow import Role
from tuner.lowering.space import Draft
from tuner.lowering.workload import kernel_work
from tuner.measure.memory import format_bytes
from tuner.report import Verdict
from tuner.search.contest import Contest

_NOTICEABLE = 0.05


@dataclass(frozen=True)
class _Totals:
    recomputation: float
    """Arithmetic done, over the least that the stages need."""
    issues: float
    scattered: float
    spills: float
    threads: int

    @staticmethod
    def of(drafts: Sequence[Draft]) -> "_Totals":
        work = [draft.workload for draft in drafts]
        needed = sum(kernel_work(draft.kernel).operations for draft in drafts)
        return _Totals(
            recomputation=sum(w.operations for w in work) / needed if needed else 1,
            issues=sum(w.arithmetic + w.moves + w.scattered + w.spills for w in work),
            scattered=sum(w.scattered for w in work),
            spills=sum(w.spills for w in work),
            threads=max(drafts, key=lambda draft: draft.estimate.ms).workload.threads,
        )


def reason(
    contest: Contest, verdict: Verdict, fused: Sequence[Draft], split: Sequence[Draft], *, measured: bool
) -> str:
    """`fused` and `split` are empty where the kernels were not drafted."""
    if contest.is_empty:
        flow = contest.fused.flow
        is_view = any(flow.units[unit].role is Role.VIEW for link in contest.edge.links for unit in link)
        cause = "a view costs nothing" if is_view else "one of them has nothing to compute"
        return f"nothing to gain: {cause}, so both plans run the same kernels"
    gain = _gain(contest)
    losses = _losses(_Totals.of(fused), _Totals.of(split)) if fused and split else []
    if verdict == "split":
        return f"{' and '.join(losses or ['the fused loops run slower'])}, which outweighs that it {gain}"
    if verdict == "tie":
        doubt = (
            "the clock cannot tell the two apart"
            if measured
            else "only a measurement can tell which is quicker"
        )
        return f"{' but '.join([gain, *losses[:1]])}; {doubt}"
    if losses:
        return f"{gain}, although it {' and '.join(losses)}"
    return (
        f"{gain}; nothing is recomputed"
        if fused and _Totals.of(fused).recomputation < 1 + _NOTICEABLE
        else gain
    )


def _gain(contest: Contest) -> str:
    written, read = (
        sum(t.bytes for call in contest.split_calls for t in getattr(call, role))
        - sum(t.bytes for call in contest.fused_calls for t in getattr(call, role))
        for role in ("outputs", "inputs")
    )
    if written > 0:
        return f"saves writing and rereading {format_bytes(written)}"
    return f"saves reading {format_bytes(read)} a second time" if read > 0 else "saves a kernel launch"


def _losses(fused: _Totals, split: _Totals) -> list[str]:
    losses = []
    if fused.recomputation > (1 + _NOTICEABLE) * max(split.recomputation, 1):
        losses.append(f"recomputes values ({fused.recomputation:.1f}x the arithmetic)")
    if fused.scattered - split.scattered > _NOTICEABLE * fused.issues:
        losses.append("moves more elements one at a time")
    if fused.spills - split.spills > _NOTICEABLE * fused.issues:
        losses.append("spills registers")
    if fused.threads < split.threads:
        losses.append(f"keeps {fused.threads} of {split.threads} cores busy")
    return losses
