"""The choices for the loops of a nest that holds products."""

from functools import partial
from math import ceil, prod

from tuner.analysis.workload import is_contiguous
from tuner.graph.expr import Load
from tuner.graph.index import Axis
from tuner.graph.tensor import Tensor
from tuner.loops.contraction import Contraction
from tuner.loops.schedule import Schedule
from tuner.schedule.choices import Chooser
from tuner.schedule.cpu.register_tile import register_tiles
from tuner.schedule.kernel_analysis import names
from tuner.target.device import Device

Order = tuple[str, ...]


def stationary_orders(contraction: Contraction, vector: str | None, device: Device) -> list[Order]:
    """For each operand, the order in which a panel of it stays in cache while the others pass. Likeliest first.

    What passes should fit the second cache. If all does, the vectors pass, since they come in one stream.
    """

    def rank(read: Load) -> tuple[int, bool]:
        per_batch = read.tensor.bytes // prod(axis.extent for axis in batch)
        return -per_batch * (per_batch > device.l2_bytes // 2), vector in names(read.free)

    def varies_with(read: Load) -> frozenset[Axis]:
        is_sparse = not any(axis in read.free for axis in contraction.axes)
        return read.free | (contraction.range_periods.keys() if is_sparse else set())

    batch = [
        a for a in contraction.axes if not contraction.shared_along(a) and a not in contraction.range_periods
    ]
    orders = (
        names(sorted(contraction.axes, key=lambda axis: (axis not in batch, axis not in varies_with(read))))
        for read in sorted(contraction.operands, key=rank)
    )
    return list(dict.fromkeys(orders))


def unrolls_near(default: int, axis: Axis, lanes: int) -> list[int]:
    steps = ceil(axis.extent / lanes)
    options = (1, 2, 3, 4, 6, 8, 12, default - 1, default + 1, steps)
    return [unroll for unroll in dict.fromkeys(options) if 1 <= unroll <= min(steps, 16)]


def _is_by_rows(contraction: Contraction, lanes: int) -> bool:
    """Whether it multiplies long rows of data by one vector. Lanes across the rows would have to transpose them."""
    matrices = [read for read in contraction.operands if not read.free.isdisjoint(contraction.axes)]
    innermost = [product.loops[-1] for product in contraction.products]
    return len(matrices) < len(contraction.operands) and all(
        read.tensor not in contraction.constants
        and any(
            x.axis in read.free and x.span >= 3 * lanes and is_contiguous(read.offset, x) for x in innermost
        )
        for read in matrices
    )


def choose_tile_loops(
    choose: Chooser, tensor: Tensor, contraction: Contraction, schedule: Schedule, device: Device
) -> Schedule:
    tiles, own = register_tiles(contraction, device), names(contraction.axes)
    default_vector = None if _is_by_rows(contraction, device.lanes) else next(iter(tiles))
    vector = choose.axis(f"lanes.{tensor.name}", [*tiles], default_vector, "vectors")
    orders = stationary_orders(contraction, vector, device)
    order = choose(
        f"order.{tensor.name}", orders, orders[0], lambda base: tuple(n for n in base.tile_order if n in own)
    )
    unroll = {}
    for axis in contraction.axes:
        default = tiles[vector].unroll_of(axis) if vector else min(tiles[None].unroll_of(axis), 4)
        options = unrolls_near(default, axis, device.lanes if axis.name == vector else 1)
        unroll[axis.name] = choose(f"unroll.{axis}", options, default, partial(Schedule.unroll_of, axis=axis))
    return schedule.running(vector=vector, unroll=unroll).with_(tile_order=schedule.tile_order + order)
