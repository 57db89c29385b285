"""The passes from a kernel and a schedule to a routine, in order."""

import logging
from functools import lru_cache

from tuner.fusion.kernel import Kernel
from tuner.lowering.arrange import arrange
from tuner.lowering.loops import run_loops
from tuner.lowering.nests import Each
from tuner.lowering.outline import outline
from tuner.lowering.place import place
from tuner.lowering.prefetch import prefetch_rows
from tuner.lowering.reductions import (
    block_long_sums,
    contract_products,
    split_across_threads,
    step_inner_loops,
)
from tuner.lowering.schedule import Schedule
from tuner.lowering.siblings import name_inner_axes
from tuner.lowering.statements import Routine

GENERATOR_VERSION = 1
"""Raise this whenever a schedule lowers to other code: older trials then train the model, but are no facts."""

_log = logging.getLogger("tuner.lowering")


@lru_cache(maxsize=512)
def lower(kernel: Kernel, schedule: Schedule, lanes: int) -> Routine:
    """Raises Unschedulable. The logger `tuner.lowering` shows the kernel after each pass, at level DEBUG."""
    root = _shown("arrange", arrange(outline(kernel), schedule, lanes))
    depths = schedule.tiles
    root = _shown(
        "place", place(root, kernel, depths, lambda tensor, _: depths[tensor.name], pad=schedule.pad)
    )
    root = _shown("name_inner_axes", name_inner_axes(root))
    root = finish_nests(root, schedule, lanes)
    root = _shown("prefetch_rows", prefetch_rows(root, schedule.prefetch))
    return run_loops(root, kernel, schedule, schedule.lanes or lanes)


def finish_nests(root: Each, schedule: Schedule, lanes: int) -> Each:
    root = _shown("step_inner_loops", step_inner_loops(root, schedule, lanes))
    root = _shown("contract_products", contract_products(root))
    root = _shown("split_across_threads", split_across_threads(root, schedule))
    return _shown("block_long_sums", block_long_sums(root))


def _shown(name: str, root: Each) -> Each:
    _log.debug("after %s\n%s", name, root)
    return root
