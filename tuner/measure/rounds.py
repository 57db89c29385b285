"""The order in which rivals are timed. Needs only the stdlib."""

import random
import time
from collections.abc import Callable

WARM_UP_SECONDS = 0.005
SLOW_SECONDS = 0.02
"""A run this long finds nothing of the previous one in the caches, so it needs no warm-up."""


def interleave(
    take: Callable[[int, float], float], entrants: int, rounds: tuple[int, int], deadline: float
) -> list[list[float]]:
    """Each entrant's seconds in each round that fits. `take` gets an entrant and its last time, and times it."""
    times: list[list[float]] = [[] for _ in range(entrants)]
    order = random.Random(0)
    for finished in range(rounds[1]):
        if finished >= rounds[0] and time.monotonic() > deadline:
            break
        # What ran before decides what the caches hold, so each follows another in each round.
        for entrant in order.sample(range(entrants), entrants):
            times[entrant].append(take(entrant, times[entrant][-1] if finished else WARM_UP_SECONDS))
    return times
