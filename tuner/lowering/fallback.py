"""Puts the kernel as written behind a form whose NaNs and infinities may be its own making."""

from dataclasses import replace

from tuner.fusion.kernel import Kernel
from tuner.graph.expr import Lookup, const
from tuner.graph.index import Axis, as_index
from tuner.graph.tensor import DType
from tuner.lowering.contraction import read_once
from tuner.lowering.schedule import Schedule
from tuner.lowering.setup import split_off_setup
from tuner.lowering.statements import IN_DOUBT, Address, For, Let, Register, Routine, Scratch, Write
from tuner.lowering.survey import Survey
from tuner.target.device import CACHE_LINE

_ROWS = 4


def fallback_schedule(kernel: Kernel, like: Schedule, lanes: int) -> Schedule:
    """Little code and no packed copy, since every candidate holds it and finite data never runs it.

    What inlining would recompute is a whole tile, so the work stays that of the stages.
    """
    _, kernel = split_off_setup(kernel, ())
    reused = kernel.definitions.keys() - read_once(kernel).keys()
    plain = Schedule(peel=False, tiles=dict.fromkeys(sorted(tensor.name for tensor in reused), 0))
    if (contraction := Survey(kernel).contraction) is None:
        return plain
    weight = min(contraction.operands, key=lambda read: len(read.free))
    filters = [axis for axis in contraction.axes if axis in weight.free]
    pixels = [axis for axis in contraction.axes if axis not in weight.free]
    if not (filters and pixels):
        return plain
    tiled = plain.running(vector=filters[-1].name, unroll={pixels[-1].name: min(_ROWS, pixels[-1].extent)})
    return tiled.with_(sharing=like.sharing).in_blocks({filters[-1]: lanes})


def with_fallback(routine: Routine, fallback: Routine) -> Routine:
    """`fallback` runs afterwards, and overwrites the outputs, if a provisional value was not finite."""
    flag, raised = Address(IN_DOUBT, as_index(0)), Register("again", DType.INT32, False)
    body = (
        Scratch(IN_DOUBT, DType.INT32, 1, "scratch", routine.scratch_bytes),
        Write("store", (flag, const(0, DType.INT32))),
        *routine.body,
        Let(raised, "load", (flag,)),
        For(Axis("as_written", 1), as_index(0), Lookup(raised, 1), "serial", fallback.body),
    )
    inputs = {tensor.name: tensor for each in (routine, fallback) for tensor in each.kernel.inputs}
    setup = {each.kernel.outputs: each for each in (*routine.setup, *fallback.setup)}
    return replace(
        routine,
        kernel=replace(routine.kernel, inputs=tuple(inputs.values())),
        body=body,
        scratch_bytes=max(routine.scratch_bytes + CACHE_LINE, fallback.scratch_bytes),
        setup=tuple(setup.values()),
    )
