"""What the model sees of a scheduled kernel. Sizes and times are relative, so that they carry between machines."""

from collections.abc import Collection, Sequence
from math import ceil, log2, prod
from statistics import fmean
from typing import NamedTuple

from tuner.analysis.busy_loops import BusyLoop
from tuner.fusion.rewrites.paired import PAIRED
from tuner.fusion.rewrites.sparse import is_sparse
from tuner.fusion.rewrites.words import is_in_words
from tuner.graph.tensor import Tensor
from tuner.schedule.space import Draft
from tuner.target.device import Device


class ScheduleFeatures(NamedTuple):
    estimate_log_ms: float  # the roofline estimate, which the model learns to correct
    compute_share: float  # of the estimate
    cache_share: float
    memory_share: float
    overhead_share: float
    arithmetic: float  # this and the next twenty-five: issue slots per unit of the estimate
    library_calls: float
    shuffles: float
    moves: float
    scattered: float
    indexing: float
    stalls: float
    spills: float
    loop_steps: float
    loop_starts: float
    stores: float
    strided_stores: float
    tile_moves: float
    broadcasts: float
    unaligned: float
    partial: float
    lane_guards: float
    other_guards: float
    lane_indices: float
    l1_miss_runs: float
    l2_miss_runs: float
    divisions: float
    exponentials: float
    polynomials: float
    selections: float
    scalar: float
    recomputation: float  # work over that of the stages one by one
    repeated: float  # the share of the work that no task owns
    lane_use: float  # elements per arithmetic instruction, over the lanes
    register_use: float  # accumulators over registers
    code_log_size: float
    hot_share: float  # this and the next twelve: of the loop with most work
    hot_steps: float
    hot_body: float
    hot_lanes: float
    hot_streams: float
    hot_leap: float
    hot_tails: float
    hot_over_l1: float
    hot_outer_over_l1: float
    hot_chain: float  # the longest, of operations that wait for each other
    hot_chain_share: float
    hot_move_share: float
    hot_outer_streams: float
    usual_steps: float  # this and the next six: over the busy loops, weighted by their work
    usual_body: float
    usual_chain: float
    usual_streams: float
    usual_leap: float
    usual_lanes: float
    streaming_share: float  # of the work, in loops that touch an input or an output
    scratch_over_l1: float
    data_over_l2: float  # inputs and outputs, over all threads' private caches
    data_over_l3: float
    written_share: float  # of those bytes
    constant_share: float
    strayed_reads: float  # the share of the changing inputs that threads divide in an unusual way
    strayed_writes: float
    l1_misses_over_data: float
    l2_misses_over_data: float
    run_log_bytes: float  # the typical contiguous stretch fetched from beyond L2
    written_run: float  # the same, of what a task writes
    thread_use: float
    tasks_per_thread: float
    task_log_us: float
    imbalance: float
    unrolling: float  # the product of all unroll factors
    tiles: float
    sweeps: float
    dynamic: float  # this and the rest: 1 if the schedule does so
    split_reduction: float
    streams: float
    prefetches: float  # or how far ahead
    peels: float
    packs: float
    sparse: float
    online: float
    winograd: float
    paired: float
    in_words: float
    is_start: float
    device_lanes: float  # narrower vectors come with fewer registers, and no masks
    teams: float  # on a GPU: the threads that share a task
    block_threads: float


def schedule_features(draft: Draft, device: Device) -> ScheduleFeatures:
    work, estimate, kernel, schedule = draft.workload, draft.estimate, draft.kernel, draft.schedule
    fine, microseconds, data = work.loop_features, 1000 * estimate.ms, kernel.bytes or 1
    slots = microseconds * device.roofline.issues_per_us * work.threads
    counts = (
        *(work.arithmetic, work.library_calls, work.shuffles, work.moves, work.scattered, work.indexing),
        *(work.stalls, work.spills, work.loop_steps, work.loop_starts),
        *(fine.stores, fine.strided_stores, fine.tile_moves, fine.broadcasts, fine.unaligned, fine.partial),
        *(fine.lane_guards, fine.other_guards, fine.lane_indices, work.l1_miss_runs, work.l2_miss_runs),
        *(
            fine.arithmetic[kind]
            for kind in ("divisions", "exponentials", "polynomials", "selections", "scalar")
        ),
    )
    return ScheduleFeatures._make(
        [
            log2(estimate.ms),
            *(part / microseconds for part in vars(estimate).values()),
            *(count / slots for count in counts),
            draft.recomputation,
            fine.repeated,
            work.operations / max(work.arithmetic, 1) / device.lanes,
            work.accumulators / device.registers,
            log2(work.code_size),
            *_of_hot_loop(fine.loops[0], device),
            *_of_busy_loops(fine.loops, device),
            work.scratch_bytes / device.l1_bytes,
            data / (device.l2_bytes * work.threads),
            data / device.l3_bytes,
            sum(tensor.bytes for tensor in kernel.outputs) / data,
            sum(tensor.bytes for tensor in kernel.constants) / data,
            _share([tensor for tensor in kernel.inputs if tensor not in kernel.constants], work.strayed),
            _share(kernel.outputs, work.strayed),
            work.l1_miss_bytes / data,
            work.l2_miss_bytes / data,
            log2(1 + work.l2_miss_bytes / max(work.l2_miss_runs, 1)),
            fine.written_run,
            work.threads / device.threads,
            work.tasks / work.threads,
            log2(microseconds * work.threads / work.tasks),
            ceil(work.tasks / work.threads) * work.threads / work.tasks,
            log2(prod(schedule.unroll.values())),
            len(schedule.tiles),
            len(schedule.sweeps),
            schedule.sharing == "dynamic",
            schedule.parts > 1,
            schedule.stream,
            schedule.prefetch,
            schedule.peel,
            bool(schedule.packed),
            is_sparse(schedule.rewrites),
            any(name.startswith("online") for name in schedule.rewrites),
            bool(kernel.bulk),
            PAIRED in schedule.rewrites,
            is_in_words(schedule.rewrites),
            draft.is_start,
            device.lanes,
            schedule.team,
            schedule.block_threads,
        ]
    )


def _of_hot_loop(hot: BusyLoop, device: Device) -> tuple[float, ...]:
    return (
        *(hot.share, hot.steps, hot.body, hot.lanes / device.lanes, hot.streams, hot.leap, hot.tails),
        *(hot.footprint / device.l1_bytes, hot.outer_footprint / device.l1_bytes),
        *(hot.chain, hot.chain / max(hot.body, 1), hot.moves / max(hot.body, 1), hot.outer_streams),
    )


def _of_busy_loops(loops: Sequence[BusyLoop], device: Device) -> list[float]:
    def traits(loop: BusyLoop) -> tuple[float, ...]:
        sizes = loop.steps, loop.body, loop.chain, loop.streams, loop.leap
        return *(log2(1 + size) for size in sizes), loop.lanes / device.lanes, bool(loop.outer_streams)

    shares = [loop.share or 1 for loop in loops]
    return [fmean(trait, shares) for trait in zip(*map(traits, loops), strict=True)]


def _share(tensors: Sequence[Tensor], names: Collection[str]) -> float:
    return sum(t.bytes for t in tensors if t.name in names) / (sum(t.bytes for t in tensors) or 1)


def named_features(draft: Draft, device: Device) -> dict[str, float]:
    """As the log keeps them."""
    return {name: float(f"{value:.5g}") for name, value in schedule_features(draft, device)._asdict().items()}
