"""Moves what depends on constants alone out of a kernel, into kernels that run when a bundle loads."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache

from tuner.fusion.hoisting import is_worth_keeping
from tuner.fusion.kernel import Kernel
from tuner.fusion.rewrites import Rewrites, forms
from tuner.fusion.rewrites.panels import in_panels
from tuner.fusion.wiring import Wired
from tuner.graph.node import fingerprint
from tuner.graph.stage import Stage
from tuner.graph.tensor import Tensor
from tuner.loops.schedule import Schedule, Unschedulable
from tuner.lowering.outline import outline

_MOST_GROWTH = 2
"""A constant that is broadcast further than this is cheaper to recompute than to keep."""


@lru_cache(maxsize=4096)
def split_off_setup(kernel: Kernel, rewrites: Rewrites) -> tuple[tuple[Stage, ...], Kernel]:
    """Of one form of `kernel`: the stages for load time, and the kernel that is left to run."""
    if (form := forms(kernel).get(rewrites) if rewrites else kernel) is None:
        raise Unschedulable(f"the kernel has no form {', '.join(rewrites)}")
    if form.constants.issuperset(form.inputs):
        return (), form
    constants, early = set(form.constants), []
    written = in_panels(form) if form.sizes and not form.bulk else form.stages
    for stage in written:
        fits = stage.output in form.bulk | form.packed | form.laid_out or is_worth_keeping(
            [stage.output], stage.inputs, _MOST_GROWTH
        )
        if fits and constants.issuperset(stage.inputs) and stage.output not in form.outputs:
            constants.add(stage.output)
            early.append(stage)
    if not early and not rewrites:
        return (), form
    stages = tuple(stage for stage in written if stage.output not in constants)
    return tuple(early), _of_stages(replace(form, key=f"{form.key} run"), stages, constants)


def setup_kernel(host: Kernel, stage: Stage) -> Kernel:
    key = f"{host.key} {stage.output} {fingerprint(stage.body)}"
    return _of_stages(
        replace(host, key=key, outputs=(stage.output,), final=frozenset(), bulk=frozenset(), sizes=None),
        [stage],
        (),
    )


def setup_schedule(kernel: Kernel, like: Schedule) -> Schedule:
    """The least code, since it is compiled for every candidate and timed for none."""
    if like.sharing != "grid":
        last = outline(kernel).axes[-1:] if kernel.laid_out else ()  # the paired form has much to compute
        return Schedule(peel=False, vectors=tuple(axis.name for axis in last))
    one_each = Schedule(sharing="grid", peel=False, block_threads=256, most_blocks=4096)
    return one_each.in_blocks(dict.fromkeys(outline(kernel).axes, 1))


def _of_stages(kernel: Kernel, stages: Sequence[Stage], constants: Collection[Tensor]) -> Kernel:
    defined = {stage.output for stage in stages}
    inputs = dict.fromkeys(tensor for stage in stages for tensor in stage.inputs if tensor not in defined)
    inputs |= dict.fromkeys(filter(None, [kernel.sizes]))
    wiring = tuple(map(Wired.of, stages))
    known = frozenset(inputs.keys() & constants)
    return replace(kernel, inputs=tuple(inputs), wiring=wiring, constants=known, bulk=kernel.bulk & defined)
