"""What drove a prediction, in a user's words."""

from math import log, prod

from tuner.cost.attribution import Factors
from tuner.cost.causes import Cause
from tuner.measure.statistics import NEGLIGIBLE

_MOST_NAMED = 3
_LEAST = 0.005
_LEAST_BESIDE_THE_LARGEST = 0.25


def drivers(factors: Factors, speedup: float) -> str:
    """A clause for a reason: the largest factors of the speed-up, those on its side first."""
    if speedup == 1 and prod(factors.values()) > 1 + NEGLIGIBLE:
        return "; no gain is expected of so long a chain of products until it is timed"
    sizes = {cause: abs(log(factor)) for cause, factor in factors.items()}
    least = max(_LEAST, _LEAST_BESIDE_THE_LARGEST * max(sizes.values()))
    ranked = sorted(sizes, key=sizes.__getitem__, reverse=True)
    named = [cause for cause in ranked[:_MOST_NAMED] if sizes[cause] >= least]
    sides = {
        "gains": [cause for cause in named if factors[cause] > 1],
        "loses": [cause for cause in named if factors[cause] < 1],
    }

    def listed(causes: list[Cause]) -> str:
        return " and ".join(f"{cause.value} ({factors[cause]:.2f}x)" for cause in causes)

    order = ("gains", "loses") if speedup >= 1 else ("loses", "gains")
    clauses = [f"{verb} by {listed(sides[verb])}" for verb in order if sides[verb]]
    return f"; in the model, fusing {', and '.join(clauses) or 'changes next to nothing'}"
