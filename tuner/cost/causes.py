"""The few causes that a user is told of, and the features behind each."""

from collections.abc import Sequence
from enum import Enum

import numpy as np

from tuner.graph.tensor import Array


class Cause(Enum):
    TRAFFIC = "memory traffic"
    ARITHMETIC = "the amount of arithmetic"
    LAUNCHES = "kernel launches"
    THREADS = "how threads share the work"
    CACHES = "what fits in the caches"
    VECTORS = "the use of vectors"
    REGISTERS = "the use of registers"
    LOOPS = "loop and index overhead"
    PRODUCTS = "the shape of the products"
    PRECEDENT = "the kernels' kind and size"
    DEVICE = "earlier timings on this device"


_FEATURES = {
    Cause.TRAFFIC: """
        memory_share cache_share reading_log_ms written_share final_share constant_share inputs outputs moves stores
        l1_miss_runs l2_miss_runs l1_misses_over_data l2_misses_over_data run_log_bytes written_run streams prefetches
        streaming_share hot_streams hot_outer_streams hot_leap hot_move_share usual_streams usual_leap tile_moves
        passed_over_l2 passed_over_fused weights_share byte_share""",
    Cause.ARITHMETIC: """
        compute_share arithmetic library_calls divisions exponentials polynomials selections merges in_reductions
        recomputation inlined_recomputation unshared halo repeated online half_share stages""",
    Cause.LAUNCHES: "overhead_share",
    Cause.THREADS: """
        threads thread_use tasks_per_thread work_per_thread task_log_us imbalance dynamic split_reduction teams
        block_threads crossing_share strayed_reads strayed_writes split_threads threads_differ strayed
        moved_over_fused""",
    Cause.CACHES: """
        tiles tiles_over_l1 largest_tile_over_l2 reused_over_l2 reread_over_l1 shared_inputs_over_l2 scratch_over_l1
        data_over_l1 data_over_l2 data_over_one_l2 data_over_l3 hot_over_l1 hot_outer_over_l1 split_data_over_l2 sweeps
        graph_weights_over_l3""",
    Cause.VECTORS: """
        shuffles scattered gathered lane_gathers lane_guards lane_indices lane_extent lane_fill lanes_reduce lane_use
        last_extent alignment unaligned partial strided_stores broadcasts scalar hot_lanes hot_tails usual_lanes
        device_lanes""",
    Cause.REGISTERS: "spills stalls register_use unrolling hot_chain hot_chain_share usual_chain",
    Cause.LOOPS: """
        loop_starts loop_steps indexing irregular other_guards reduced_guards nests output_shapes peels code_log_size
        hot_share hot_steps hot_body usual_steps usual_body""",
    Cause.PRODUCTS: """
        multiply_adds products inner_products epilogue prologue winograd winograd_saving sparse packs product_terms
        product_window product_columns product_rows product_fill product_along_output product_operands_over_l2
        product_packed product_density paired in_words abreast_products tiled_products stored_tiled_products
        regrouped_products repeated_products fed_products""",
    Cause.PRECEDENT: """
        estimate_log_ms best_estimate over_sketch correction output_elements is_start heaviest_share heaviest_place
        heaviest_over_fused lightest_over_fused fused_log_ms lightest_log_ms unlikeness bias""",
}
_CAUSE_OF = {name: cause for cause, names in _FEATURES.items() for name in names.split()}


def grouping(features: Sequence[str]) -> Array:
    """A matrix that adds contributions up by cause: a row for each feature, and a column for each cause."""
    causes = (_CAUSE_OF[name.removeprefix("change_").removeprefix("draft_")] for name in features)
    return np.array([[cause is each for each in Cause] for cause in causes], np.float32)
