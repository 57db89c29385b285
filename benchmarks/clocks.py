"""Times calls, on the host or on a GPU. A clock returns the seconds of one call."""

import statistics
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from benchmarks.workload import Target
from tuner.runtimes.clock import Call, host_clock, median_of_calls

MIN_READINGS = 3
CALLS_PER_BATCH = 10
_ROUNDS = 7
_HOLD_SOURCE = """
extern "C" __global__ void hold() {
    const long long start = clock64();
    while (clock64() - start < 10000000) {}
}
"""


def median_seconds(call: Call, target: Target) -> float:
    """Of one call, after warming up."""
    clock, warm_up, duration = (host_clock, 0.1, 0.3) if target == "cpu" else (_gpu_clock, 0.05, 0.1)
    return median_of_calls(call, warm_up, duration, fewest=MIN_READINGS, clock=clock)


def raced(calls: Sequence[Call]) -> list[float]:
    """On the host, in turns: the first one's milliseconds, and then each other's speed over its."""
    return raced_in_turns([partial(median_seconds, call, "cpu") for call in calls])


def raced_in_turns(turns: Sequence[Callable[[], float]]) -> list[float]:
    """The same, where each turn times itself and returns seconds."""
    rounds = []
    for number in range(_ROUNDS):
        order = [(number + place) % len(turns) for place in range(len(turns))]
        rounds.append({place: turns[place]() for place in order})
    shares = (
        statistics.median(times[0] / times[place] for times in rounds) for place in range(1, len(turns))
    )
    return [1000 * statistics.median(times[0] for times in rounds), *shares]


def _gpu_clock(call: Call) -> float:
    """CuPy and PyTorch both launch on CUDA's default stream, so these events time either."""
    import cupy

    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    # The GPU is kept busy while the calls are queued, so that it never waits for Python between them.
    _hold_kernel()((1,), (1,), ())
    start.record()
    for _ in range(CALLS_PER_BATCH):
        call()
    end.record()
    end.synchronize()
    return float(cupy.cuda.get_elapsed_time(start, end)) / 1e3 / CALLS_PER_BATCH


@cache
def _hold_kernel() -> Any:
    import cupy

    return cupy.RawKernel(_HOLD_SOURCE, "hold")
