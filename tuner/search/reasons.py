"""Why a fusion gains or loses, in a user's words."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuner.lowering.space import Draft
from tuner.measure.memory import format_bytes
from tuner.report import Verdict
from tuner.search.contest import Contest

_NOTICEABLE = 0.05


@dataclass(frozen=True)
class _Totals:
    operations: float
    issues: float
    scattered: float
    spills: float
    threads: int

    @staticmethod
    def of(drafts: Sequence[Draft]) -> "_Totals":
        work = [draft.workload for draft in drafts]
        return _Totals(
            operations=sum(w.operations for w in work),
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
        return "nothing to gain: a view costs nothing, so both plans run the same kernels"
    gain = _gain(contest)
    losses = _losses(_Totals.of(fused), _Totals.of(split)) if fused and split else None
    if verdict == "split":
        return f"{' and '.join(losses or ['the fused loops run slower'])}, which outweighs that it {gain}"
    if losses:
        return f"{gain}, but {' and '.join(losses)}"
    if verdict == "tie":
        return f"{gain}, {'but the clock cannot tell the two apart' if measured else 'but only a measurement can tell'}"
    return gain if losses is None else f"{gain}; nothing is recomputed"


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
    if fused.operations > (1 + _NOTICEABLE) * split.operations > 0:
        losses.append(f"recomputes values ({fused.operations / split.operations:.1f}x the arithmetic)")
    if fused.scattered - split.scattered > _NOTICEABLE * fused.issues:
        losses.append("moves more elements one at a time")
    if fused.spills - split.spills > _NOTICEABLE * fused.issues:
        losses.append("spills registers")
    if fused.threads < split.threads:
        losses.append(f"keeps {fused.threads} of {split.threads} threads busy")
    return losses
