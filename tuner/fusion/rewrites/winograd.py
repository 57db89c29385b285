"""Winograd: a convolution as one matrix product for each point of a transformed patch.

The transforms mix a patch's pixels, so a patch that fails its guard is computed again as written.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace as with_fields
from functools import lru_cache, partial
from math import ceil, prod

from tuner.fusion.kernel import Kernel
from tuner.fusion.rewrites import winograd_guard as guard
from tuner.fusion.rewrites.convolution import Convolution
from tuner.fusion.rewrites.derive import constants_of, derive
from tuner.fusion.rewrites.filtering import PAIRS, Algorithm, both_ways
from tuner.fusion.weighted import weighted_sums
from tuner.graph.expr import Expr, guarded, load
from tuner.graph.index import Axis
from tuner.graph.node import replace
from tuner.graph.operators.draft import At
from tuner.graph.reduction import reduce
from tuner.graph.stage import Stage
from tuner.graph.tensor import Tensor

_LEAST_SAVING = 1.7
_FEWEST_CHANNELS, _FEWEST_FILTERS = 12, 16
"""With less of any, the transforms cost what the products save."""
_PATCHES_A_READ = 8
"""Reading a weight from afar takes as long as using it on so many patches."""


def winograd_forms(kernel: Kernel) -> Iterator[tuple[str, Kernel]]:
    """The likelier comes first."""
    if winograd_saving(kernel) == 1:
        return
    for number, stage in enumerate(kernel.stages):
        for found in _convolutions(stage):
            for algorithm in _algorithms(found):
                steps, result = _in_patches(found, algorithm)
                last = with_fields(stage, body=replace(stage.body, {found.result: result}))
                stages = [*kernel.stages[:number], *steps, last, *kernel.stages[number + 1 :]]
                bulk = frozenset(step.output for step in steps)
                yield f"winograd/{algorithm.size}", with_fields(derive(kernel, stages), bulk=bulk)


def winograd_saving(kernel: Kernel) -> float:
    """How many times fewer multiplications its likelier form has, or 1 if it has none.

    It must hold just one weighted sum. In a chain, each task would recompute whole patches as its halo.
    """
    weighted = [wired for wired in kernel.wiring if _weighted_sums_in(wired.formula)]
    if len(weighted) != 1 or _weighted_sums_in((wired := weighted[0]).formula) != 1:
        return 1
    for found in () if wired.output in kernel.sensitive else _convolutions(wired.formula):
        operands, constants = dict(zip(wired.formal, wired.operands, strict=True)), constants_of(kernel)
        if operands[found.weight.tensor] in constants and operands[found.data.tensor] not in constants:
            return _saving(found, _algorithms(found)[0])
    return 1


@lru_cache(maxsize=4096)
def _weighted_sums_in(stage: Stage) -> int:
    return len({total.reduce for total in weighted_sums(stage)})


@lru_cache(maxsize=4096)
def _convolutions(stage: Stage) -> list[Convolution]:
    matches = (Convolution.of(stage, total) for total in weighted_sums(stage))
    return [found for found in matches if found and _algorithms(found)]


@lru_cache(maxsize=4096)
def _algorithms(found: Convolution) -> list[Algorithm]:
    """Larger patches save more, but have more weights, which a small image hardly reuses."""
    if found.channels < _FEWEST_CHANNELS or found.filter.extent < _FEWEST_FILTERS or found.fewest_taps < 2:
        return []
    offered = (Algorithm(pairs, found.most_taps) for pairs in PAIRS)
    worthwhile = [each for each in offered if each.size > 1 and _saving(found, each) >= _LEAST_SAVING]
    return sorted(worthwhile, key=lambda each: each.reach**2 * (prod(_grid(found, each)) + _PATCHES_A_READ))


def _saving(found: Convolution, algorithm: Algorithm) -> float:
    direct = prod(axis.extent for axis in (*found.batch, *found.places, *found.taps))
    return direct / (prod(_grid(found, algorithm)) * (algorithm.reach * found.stride) ** 2)


def _grid(found: Convolution, algorithm: Algorithm) -> list[int]:
    """Of the patches: by image, row and column."""
    counts = (ceil(place.extent / algorithm.size) for place in found.places)
    return [*(axis.extent for axis in found.batch), *counts]


def _in_patches(found: Convolution, algorithm: Algorithm) -> tuple[list[Stage], Expr]:
    """The stages, all with their channels last, and the load that stands for the sum."""
    size, reach, grid = algorithm.size, algorithm.reach, _grid(found, algorithm)
    channels, filters, abreast = found.channels, found.filter.extent, guard.patches_abreast(algorithm)
    stages: list[Stage] = []

    def define(role: str, shape: Sequence[int], formula: Callable[[At], Expr]) -> Tensor:
        stages.append(Stage.define(f"{role}_{found.name}", tuple(shape), formula))
        return stages[-1].output

    def of_filter(at: At) -> Expr:
        a, b, filter_, channel = at
        steps = range(algorithm.taps)
        rows = [algorithm.of_taps([found.tap(filter_, channel, i, j) for j in steps], b) for i in steps]
        return algorithm.of_taps(rows, a)

    def of_patch(at: At) -> Expr:
        *image, row, column, a, b, channel = at
        square = [
            [load(pixels, [*image, row * size + i, column * size + j, channel]) for j in range(reach)]
            for i in range(reach)
        ]
        return both_ways(algorithm.of_data, square, (a, b))

    def product(at: At) -> Expr:
        a, b, *patch, filter_ = at
        channel = Axis("k0", channels)
        data = load(patches, [*patch, a, b, channel])
        return reduce("add", [channel], data * load(weights, [a, b, filter_, channel]))

    def of_products(at: At) -> Expr:
        *patch, i, j, filter_ = at
        square = [[load(sums, [a, b, *patch, filter_]) for b in range(reach)] for a in range(reach)]
        return both_ways(algorithm.of_products, square, (i, j))

    def checked(at: At) -> Expr:
        *image, row, column, i, j, filter_ = at
        fails = guard.fails(load(margins, [*image, row, column // abreast, filter_]))
        again = found.as_written(pixels, (*image, row * size + i, column * size + j, filter_))
        return guarded(load(results, at), fails=fails, fallback=again)

    guards = [*grid[:-1], ceil(grid[-1] / abreast)]
    covered = [*grid[:-2], *(count * size + algorithm.taps - 1 for count in grid[-2:])]
    weights = define("weights", [reach, reach, filters, channels], of_filter)
    limits = define("limits", [2, filters, channels], partial(guard.of_filter, found))
    pixels = define("pixels", [*covered, channels], found.pixel)
    patches = define("patches", [*grid, reach, reach, channels], of_patch)
    masses = define("masses", [*guards, 2, channels], partial(guard.of_patches, found, algorithm, pixels))
    sums = define("sums", [reach, reach, *grid, filters], product)
    margins = define("margins", [*guards, filters], partial(guard.margin, masses, limits))
    results = define("results", [*grid, size, size, filters], of_products)
    outputs = define("checked", results.shape, checked)
    at = *found.batch, *(p // size for p in found.places), *(p % size for p in found.places), found.filter
    return stages, load(outputs, at)
