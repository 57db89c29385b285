"""What the model sees of a kernel before it has a schedule."""

from collections.abc import Iterable
from dataclasses import replace
from math import ceil, log2, prod
from operator import attrgetter
from typing import NamedTuple

from tuner.analysis.roofline import static_estimate
from tuner.analysis.static import StaticFeatures, static_features
from tuner.analysis.static.instructions import Product
from tuner.analysis.static.steps import long_dimensions
from tuner.fusion.kernel import Kernel
from tuner.fusion.rewrites.paired import may_be_paired
from tuner.fusion.rewrites.winograd import winograd_saving
from tuner.graph.operators.quantization import BYTES
from tuner.graph.tensor import Shape, Tensor
from tuner.lowering.setup import split_off_setup
from tuner.schedule.space import Space
from tuner.target.device import CACHE_LINE, Device

_NO_PRODUCT = (-1,) * 16


class KernelFeatures(NamedTuple):
    """Sizes are logarithms, relative to the device where it has such a size."""

    estimate_log_ms: float  # from static features and the device's rates; the model learns to correct it
    compute_share: float  # of the estimate
    memory_share: float
    reading_log_ms: float  # for one core to read the inputs and outputs from the last cache
    arithmetic: float  # this and the next twenty: issue slots per unit of the estimate
    multiply_adds: float
    library_calls: float
    divisions: float
    moves: float
    stores: float
    strided_stores: float
    tile_moves: float
    shuffles: float
    scattered: float
    lane_gathers: float
    merges: float
    lane_guards: float  # of padding or a join, along the lanes
    other_guards: float
    reduced_guards: float
    irregular: float  # loads whose indices are divided
    gathered: float
    epilogue: float  # after a product
    prologue: float  # before one
    in_reductions: float
    loop_starts: float
    recomputation: float  # work done over work needed
    inlined_recomputation: float  # the same if no tile could be used
    unshared: float  # the share of the work that every thread repeats
    halo: float  # the share repeated at one cut between tasks
    tasks_per_thread: float
    work_per_thread: float
    threads: float  # 1 if they are worth waking
    lane_extent: float  # in vectors
    lane_fill: float
    lanes_reduce: float
    tiles_over_l1: float  # of the smallest task
    largest_tile_over_l2: float
    reused_over_l2: float
    reread_over_l1: float
    shared_inputs_over_l2: float
    data_over_l1: float
    data_over_l2: float
    data_over_one_l2: float
    data_over_l3: float
    written_share: float
    final_share: float
    constant_share: float
    crossing_share: float  # that threads divide otherwise than by rows
    half_share: float
    byte_share: float
    weights_share: float  # of the estimate, to read them from where the rest of the graph leaves them
    graph_weights_over_l3: float
    device_lanes: float
    output_elements: float
    last_extent: float  # of the largest output, in vectors
    alignment: float  # of the rows of the largest input or output, in cache lines
    inputs: float
    outputs: float
    output_shapes: float
    stages: float
    tiles: float
    nests: float
    products: float
    winograd_saving: float
    paired: float  # this and the next: 1 if it has that form
    in_words: float
    inner_products: float  # this and the next six: shares of the multiply-adds. Those that a reduction reads
    abreast_products: float  # that share their nest with another product, and so the registers
    tiled_products: float
    stored_tiled_products: float  # whose tile holds an output too
    regrouped_products: float  # that are read at indices that are divided or wrap around
    repeated_products: float  # that the lowering computes for each of several loops
    fed_products: float  # of which the kernel computes an operand
    product_terms: float  # this and the rest: of the largest product
    product_window: float
    product_columns: float  # that share an element of the first operand, in vectors
    product_rows: float  # that share an element of the other
    product_fill: float
    product_along_output: float  # 1 if the columns are the last axis
    product_operands_over_l2: float
    product_packed: float  # 1 if an operand is constant
    product_density: float


def kernel_features(
    kernel: Kernel, device: Device, graph_weights: int = 0, *, sparse: bool = True, winograd: bool = True
) -> KernelFeatures:
    """`graph_weights` is as for `static_estimate`. The flags say which of its forms may run."""
    if kernel.structure and not sparse:
        kernel = replace(kernel, key=f"{kernel.key} dense", structure={})
    saving = winograd_saving(kernel) if winograd and not device.limits else 1
    kernel = kernel if saving > 1 else _in_words(kernel, device)
    static, rates, lanes = static_features(kernel, device.lanes), device.roofline, device.lanes
    work, tasks = static.instructions, static.tasks
    tensors = *kernel.inputs, *kernel.outputs
    data, done, needed = static.touched(tensors) or 1, work.done or 1, work.needed or 1
    estimate = static_estimate(kernel, static, device, saving, graph_weights)
    threads, total = estimate.threads, 1000 * estimate.ms
    slots = total * rates.issues_per_us * threads
    counts = (
        *(work.arithmetic, work.multiply_adds, work.library_calls, work.divisions),
        *(work.moves, work.stores, work.strided_stores, work.tile_moves),
        *(work.shuffles, work.scattered, work.lane_gathers, work.merges),
        *(work.lane_guards, work.other_guards, work.reduced_guards, work.irregular, work.gathered),
        *(work.epilogue, work.prologue, work.in_reductions, work.loop_starts),
    )
    result, largest = (max(each, key=attrgetter("elements")) for each in (kernel.outputs, tensors))
    row_bytes = _last_extent(largest.shape) * largest.dtype.size
    return KernelFeatures._make(
        [
            log2(total / 1000),
            estimate.compute / total,
            estimate.memory / total,
            log2(data / rates.l3_bytes_per_us / 1000),
            *[count / slots for count in counts],
            _log(done / needed),
            _log(work.done_inlined / needed),
            tasks.unshared / done,
            tasks.halo / done,
            _log(tasks.most / device.threads),
            _log(done / device.threads),
            threads > 1,
            _log(work.lane_extent / lanes),
            _fill(work.lane_extent, lanes),
            work.lanes_reduce,
            _log(tasks.tile_bytes / device.l1_bytes),
            _log(tasks.largest_tile / device.l2_bytes),
            _log(_bytes(static.steps.tiles) / device.l2_bytes),
            _log(tasks.reread_bytes / device.l1_bytes),
            _log(min(tasks.shared_bytes, data) / device.l2_bytes),
            _log(data / device.l1_bytes),
            _log(data / device.l2_bytes / threads),
            _log(data / device.l2_bytes),
            _log(data / device.l3_bytes),
            _bytes(kernel.outputs) / data,
            _bytes(kernel.final) / data,
            static.touched(kernel.constants) / data,
            min(tasks.crossing_bytes / data, 1),
            static.touched([tensor for tensor in tensors if tensor.dtype.is_half]) / data,
            static.touched([tensor for tensor in tensors if tensor.dtype.size == 1]) / data,
            estimate.weights / total,
            _log(max(data, graph_weights) / device.l3_bytes),
            lanes,
            _log(result.elements),
            _log(_last_extent(result.shape) / lanes),
            _log((row_bytes & -row_bytes) / CACHE_LINE),
            len(kernel.inputs),
            len(kernel.outputs),
            len({tensor.shape for tensor in kernel.outputs}),
            len(kernel.wiring),
            len(static.steps.tiles),
            work.nests,
            len(work.products),
            saving,
            sparse and device.adds_beside_multiplying and may_be_paired(kernel),
            bool(kernel.packed),
            *(_of_products(static, device) if work.products else _NO_PRODUCT),
        ]
    )


def _in_words(kernel: Kernel, device: Device) -> Kernel:
    """That form, where a dot is one instruction. Elsewhere it costs about as much as the products as written."""
    factors = (tensor for wired in kernel.wiring if wired.formula.reductions for tensor in wired.operands)
    has_bytes = device.has("dot_bytes") and any(tensor.dtype in BYTES for tensor in factors)
    if has_bytes or (kernel.roundable and device.has("dot_halves")):
        return split_off_setup(kernel, Space(kernel, device, rewrites=False).usual_form)[1]
    return kernel


def _of_products(static: StaticFeatures, device: Device) -> tuple[float, ...]:
    products, steps = static.instructions.products, static.steps
    total = sum([product.multiply_adds for product in products]) or 1

    def factors(product: Product) -> list[Tensor]:
        return [product.step.operands[read.operand] for read in product.step.profile.reduced_reads]

    def traits(product: Product) -> list[float]:
        flags = (
            product.is_reduced,
            sum([other.nest is product.nest for other in products]) > 1,
            product.nest.is_tile,
            product.nest.is_tile and product.nest.writes,
            product.is_regrouped,
            product.is_repeated,
            any(tensor.name in steps.computed for tensor in factors(product)),
        )
        return [flag * product.multiply_adds / total for flag in flags]

    largest = max(products, key=attrgetter("multiply_adds"))
    (output, _, profile, density), (columns, rows) = largest.step, largest.grid
    reads = profile.reduced_reads
    return (
        *map(sum, zip(*map(traits, products), strict=True)),
        _log(profile.terms),
        prod([dimension.halo + 1 for read in reads for dimension in read.dimensions]),
        _log(columns / device.lanes),
        _log(rows),
        _fill(columns, device.lanes),
        any(axis not in reads[0].loops for axis in long_dimensions(output.shape)[-1:]),
        _log(_bytes(factors(largest)) / device.l2_bytes),
        not steps.kernel.constants.isdisjoint(factors(largest)),
        density,
    )


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum([tensor.bytes for tensor in tensors])


def _last_extent(shape: Shape) -> int:
    return next((size for size in reversed(shape) if size > 1), 1)


def _fill(extent: int, lanes: int) -> float:
    return extent / lanes / ceil(extent / lanes) if extent else 1


def _log(value: float) -> float:
    return log2(value) if value > 0 else -30
