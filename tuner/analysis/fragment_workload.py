"""What a kernel in fragments asks of a GPU, counted from its instructions. The constants are nominal."""

from collections.abc import Sequence
from math import ceil

from tuner.analysis.roofline import Estimate
from tuner.analysis.workload import Workload
from tuner.graph.primitives import PRIMITIVES
from tuner.graph.tensor import Tensor
from tuner.loops.statements import (
    LOADS,
    MULTIPLIES,
    STORES,
    Address,
    Branch,
    For,
    Let,
    Parallel,
    Register,
    Routine,
    Scratch,
    Statement,
    Write,
    statements_in,
)
from tuner.lowering.fragments.spans import LANES
from tuner.target.device import WARP, Device

_PRODUCTS = {
    "dot_rows": (16, 16),
    "dot_columns": (16, 16),
    "mma_tf32": (20, 128),
    "mma_float32": (80, 128),
    "mma_float16": (10, 128),
    "mma_bfloat16": (10, 128),
    "group_mma_float16": (5, 128),
    "group_mma_bfloat16": (5, 128),
}
"""For each fragment or vector of sums: its time in a warp's multiply-adds, and the terms of each thread."""
_SHARED_READ = 2
"""The time for which a warp's read of 128 bytes holds shared memory, likewise."""
_TRIP_US, _BARRIER_US = 0.5, 0.02
"""To device memory and back; and for a block to meet."""
_REGISTERS, _BESIDE_ACCUMULATORS = 65536, 64
"""Of a multiprocessor, and those that a thread needs for operands and addresses."""


def assess_fragments(routine: Routine, device: Device) -> tuple[Workload, Estimate]:
    assert device.limits is not None
    work = Workload(scratch_bytes=routine.shared_bytes)
    rates, threads = device.roofline, routine.schedule.team
    compute = cache = 0.0
    regions = [part for part in routine.body if isinstance(part, Parallel)]
    for region in regions:
        tally = _Tally(routine, work)
        tally.count(region.body, threads // WARP)
        resident = min(
            device.limits.threads_per_multiprocessor // threads,
            device.l1_bytes // max(routine.shared_bytes, 1),
            _REGISTERS // (threads * (work.accumulators + _BESIDE_ACCUMULATORS)),
        )
        in_turn = ceil(region.tasks / device.threads)
        share, waves = in_turn / region.tasks, ceil(in_turn / max(resident, 1))
        # A multiprocessor has four schedulers, and each needs two warps to hide the latency of arithmetic.
        busy = min(min(in_turn, max(resident, 1)) * threads / WARP / 8, 1) ** 0.5
        compute += max(tally.issues, tally.shared_reads) * share / rates.issues_per_us / busy
        waiting = tally.waiting_us / region.tasks * waves
        cache += max(tally.fetched * share / rates.l2_bytes_per_us, waiting)
        work.l1_miss_bytes += int(tally.fetched)
    work.tasks, work.threads = regions[0].tasks, min(regions[0].tasks, device.threads)
    work.l2_miss_bytes = min(routine.kernel.bytes + 2 * routine.scratch_bytes, work.l1_miss_bytes)
    work.code_size = sum(isinstance(each, Let | Write) for each in statements_in(routine.body)) // LANES
    is_near = routine.kernel.bytes <= device.l2_bytes // 2
    memory = work.l2_miss_bytes / (rates.l2_bytes_per_us if is_near else rates.memory_bytes_per_us)
    return work, Estimate(compute, cache, memory / device.threads, rates.fork_us * len(regions))


class _Tally:
    """Of one launch. It counts instructions for whole warps, and adds them to a workload."""

    def __init__(self, routine: Routine, work: Workload) -> None:
        self.work, self.warps = work, routine.schedule.team // WARP
        self.issues = self.shared_reads = self.fetched = self.waiting_us = 0.0
        scratch = (array for array in routine.body if isinstance(array, Scratch))
        arrays: list[Tensor | Scratch] = [*routine.kernel.inputs, *routine.kernel.outputs, *scratch]
        self._sizes = {array.name: array.dtype.size for array in arrays}
        """Of the elements of each array in device memory. The others are tiles."""

    def count(self, body: Sequence[Statement], runs: float, held: int = 0) -> None:
        """`held` is the accumulators of the loops around."""
        own = 0
        for statement in body:
            match statement:
                case For(counter, sharing=sharing):
                    self.count(
                        statement.body, runs * (1 if sharing == "threads" else counter.extent), held + own
                    )
                case Branch(_, rare):
                    self.count(rare, runs, held)
                case Let(target, "accumulator"):
                    own += LANES if target.vector else 1
                case Let():
                    self._let(statement, runs)
                case Write():
                    self._write(statement, runs)
        self.work.accumulators = max(self.work.accumulators, held + own)

    def _let(self, let: Let, runs: float) -> None:
        work, lanes = self.work, LANES if let.target.vector else 1
        if let.op in LOADS or let.op.startswith("load_fragment"):
            self._access(let.op, let.args[0], let.target, runs)
        elif let.op in PRIMITIVES or let.op == "cast":
            cost = runs * lanes * (PRIMITIVES[let.op].cost if let.op in PRIMITIVES else 1)
            work.arithmetic += cost
            work.operations += cost * WARP
            self.issues += cost
        elif let.op in ("shuffle", "from_member"):
            work.shuffles += runs * lanes
            self.issues += runs * lanes
            self.shared_reads += runs * lanes * _SHARED_READ

    def _write(self, write: Write, runs: float) -> None:
        work = self.work
        match write.op, write.args:
            case op, _ if op in MULTIPLIES:
                (cost, terms), runs = _PRODUCTS[op], runs * ceil(len(write.args[MULTIPLIES[op]]) / 2)
                work.arithmetic += runs * cost
                work.operations += runs * WARP * terms
                self.issues += runs * cost
            case op, (address, *others) if op in STORES:
                value = [each for each in others if isinstance(each, Register)]
                self._access(op, address, value[-1] if value else None, runs)
            case "copy_async", (_, Address(source), int(count), _):
                work.moves += runs
                self.issues += 2 * runs
                self.fetched += runs * WARP * count * self._sizes[source]
            case "barrier", _:
                self.waiting_us += runs / self.warps * _BARRIER_US
            case "wait_for_copies", (int(pending),):
                self.waiting_us += runs / self.warps * _TRIP_US / (pending + 1)

    def _access(self, op: str, address: object, value: Register | None, runs: float) -> None:
        assert isinstance(address, Address)
        lanes = LANES if value and value.vector else 1
        pieces = (
            1 if op.endswith(("aligned", "exchanged")) or "fragment" in op else 2 if "pairs" in op else lanes
        )
        self.work.moves += runs * (pieces < LANES)
        self.work.scattered += runs * pieces * (pieces == LANES)
        self.issues += runs * pieces
        if address.buffer not in self._sizes:  # a fragment is 512 bytes, and threads share all other reads
            self.shared_reads += runs * _SHARED_READ * (4 if "fragment" in op else pieces)
        else:
            self.fetched += runs * WARP * lanes * (value.dtype.size if value else 4)
