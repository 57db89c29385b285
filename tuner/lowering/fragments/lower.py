"""The passes from a kernel and a schedule with a warp tiling to a routine, in order."""

from tuner.fusion.kernel import Kernel
from tuner.graph.stage import Stage
from tuner.loops.schedule import Schedule, Unschedulable
from tuner.loops.statements import Routine, Scratch
from tuner.lowering.fragments.masks import skip_masked_blocks
from tuner.lowering.fragments.matrices import as_matrices
from tuner.lowering.fragments.operands import Packing
from tuner.lowering.fragments.spans import LANES
from tuner.lowering.fragments.windows import block_long_sums, split_in_parts
from tuner.lowering.fragments.writer import FragmentWriter
from tuner.lowering.values import Values


def run_fragments(kernel: Kernel, schedule: Schedule) -> tuple[Routine, list[Stage]]:
    """Also returns the stages for load time."""
    if (matrices := as_matrices(kernel)) is None or (tiling := schedule.warps) is None:
        raise Unschedulable("the kernel is no product of matrices")
    constants, tables = {tensor.name for tensor in kernel.constants}, list[Stage]()
    if tiling.skips:
        launches, tables = skip_masked_blocks(matrices, constants, tiling.rows)
    else:
        launches = split_in_parts(matrices, tiling, schedule.parts)
    launches = [block_long_sums(each, tiling) for each in launches]
    values, packing = Values(LANES, on_gpu=True), Packing(constants)
    for store in (store for each in launches[:-1] for store in each.stores):
        values.add(Scratch(store.tensor.name, store.tensor.dtype, store.tensor.elements, "scratch"))
    for each in launches:
        FragmentWriter(values, each, tiling, packing).write()
    return values.routine(kernel, schedule), [*tables, *packing.stages]
