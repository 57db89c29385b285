"""The passes from a kernel and a schedule to a routine, in order."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from tuner.fusion.kernel import Kernel
from tuner.graph.stage import Stage
from tuner.loops.nests import Each
from tuner.loops.schedule import Schedule
from tuner.loops.statements import Routine, buffers_in
from tuner.loops.verify import verify
from tuner.lowering.arrange import arrange
from tuner.lowering.cells import deal_cells
from tuner.lowering.fragments.lower import run_fragments
from tuner.lowering.in_place import skip_in_place
from tuner.lowering.lengths import mark_lengths, stop_at_lengths
from tuner.lowering.outline import outline
from tuner.lowering.packing import pack_constants
from tuner.lowering.place import place
from tuner.lowering.placements import Placements
from tuner.lowering.prefetch import prefetch_rows
from tuner.lowering.reductions import (
    block_long_sums,
    contract_products,
    split_across_threads,
    step_inner_loops,
)
from tuner.lowering.run_loops import run_loops
from tuner.lowering.saturation import shorten_saturations
from tuner.lowering.setup import setup_kernel, setup_schedule, split_off_setup
from tuner.lowering.siblings import name_inner_axes
from tuner.lowering.weight_prefetch import prefetch_weights

GENERATOR_VERSION = 9
"""Raise this whenever a schedule lowers to other code: older trials then train the model, but are no facts."""

_log = logging.getLogger("tuner.lowering")


@lru_cache(maxsize=512)
def lower(kernel: Kernel, schedule: Schedule, lanes: int) -> Routine:
    """Raises Unschedulable. The logger `tuner.lowering` shows the kernel after each pass, at level DEBUG."""
    early, form = split_off_setup(kernel, schedule.rewrites)
    routine, copies = run_fragments(form, schedule) if schedule.warps else _run_nests(form, schedule, lanes)
    routine = replace(routine, kernel=_reading(routine, copies))
    verify(routine)
    setup = (setup_kernel(form, stage) for stage in (*early, *copies))
    return replace(routine, setup=tuple(lower(each, setup_schedule(each, schedule), lanes) for each in setup))


def _run_nests(kernel: Kernel, schedule: Schedule, lanes: int) -> tuple[Routine, list[Stage]]:
    root, copies = finish_nests(start_nests(kernel, Placements(schedule, lanes)), kernel, schedule, lanes)
    root = _shown("prefetch_rows", prefetch_rows(root, schedule.prefetch))
    weights = {tensor.name for tensor in (*kernel.constants, *(stage.output for stage in copies))}
    root = _shown("mark_lengths", mark_lengths(root, kernel))
    root = _shown("prefetch_weights", prefetch_weights(root, weights, schedule.weights_ahead, kernel.sizes))
    root = _shown("stop_at_lengths", stop_at_lengths(root, kernel))
    root = _shown("skip_in_place", skip_in_place(root, kernel))
    return run_loops(root, kernel, schedule, schedule.lanes or lanes), copies


def start_nests(kernel: Kernel, placements: Placements) -> Each:
    root = _shown("arrange", arrange(outline(kernel), placements.schedule, placements.lanes))
    root = _shown("place", place(root, kernel, placements))
    root = _shown("shorten_saturations", shorten_saturations(root))
    return _shown("name_inner_axes", name_inner_axes(root))


def finish_nests(root: Each, kernel: Kernel, schedule: Schedule, lanes: int) -> tuple[Each, list[Stage]]:
    """Also returns the stages that pack constants."""
    root = _shown("step_inner_loops", step_inner_loops(root, kernel, schedule, lanes))
    root, copies = pack_constants(root, schedule.packed)
    root = _shown("contract_products", contract_products(_shown("pack_constants", root)))
    root = _shown("split_across_threads", split_across_threads(root, schedule))
    root = _shown("block_long_sums", block_long_sums(root, kernel))
    return _shown("deal_cells", deal_cells(root)), copies


def _reading(routine: Routine, copies: Sequence[Stage]) -> Kernel:
    """Its kernel, with the packed copies among the inputs in place of the constants that they replace."""
    kernel, replaced = routine.kernel, {tensor.name for stage in copies for tensor in stage.inputs}
    replaced -= buffers_in(routine.body) if copies else set()
    kept = (tensor for tensor in kernel.inputs if tensor.name not in replaced)
    return replace(kernel, inputs=(*kept, *(stage.output for stage in copies)))


def _shown(name: str, root: Each) -> Each:
    _log.debug("after %s\n%s", name, root)
    return root
