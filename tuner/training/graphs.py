"""Small random graphs of many kinds and sizes. Fusions that lose are sought out, as they are the rarer."""

import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from math import prod

from tuner.analysis.workload import stage_work
from tuner.errors import InputError
from tuner.graph.graph import Graph
from tuner.graph.tensor import Tensor
from tuner.training import steps as s
from tuner.training.drawing import Drawing, Style, Unsuitable, require

Menu = Mapping[s.Step, float]
"""Steps, each with its odds."""

_FEWEST_ELEMENTS, _MOST_ELEMENTS = 1 << 8, 1 << 23
_MOST_OPERATIONS = 2e9
_MOST_OPERATORS = 6
_HALF_ODDS = {"cpu": 0.03, "cuda": 0.3}
"""That a graph is in float16. On a GPU, its products are of another kind."""

_POINTWISE: Menu = {s.activation: 3, s.costly: 3, s.combination: 3, s.mask: 0.5}
_MOVING: Menu = {
    s.transposition: 4,
    s.reshaping: 2,
    s.slicing: 1,
    s.padding: 1.5,
    s.joining: 1.5,
    s.gathering: 2,
}
_REDUCING: Menu = {s.normalisation: 4, s.reduction: 4, s.centring: 3, s.side_output: 2, s.pairing: 2}
_PRODUCTS: Menu = {s.dense: 3, s.product: 3}
_WINDOWS: Menu = {s.convolution: 5, s.depthwise: 2, s.pooling: 2}
_BETWEEN_WINDOWS: Menu = {
    **{s.activation: 4, s.batch_norm: 3, s.costly: 1.5, s.combination: 1.5, s.padding: 2, s.joining: 1},
    **{s.upsampling: 0.7, s.centring: 1.5, s.normalisation: 0.7, s.transposition: 0.5},
}
_ANY: Menu = {**_POINTWISE, **_MOVING, **_REDUCING, **_PRODUCTS}


def _array(d: Drawing) -> Tensor:
    elements = d.size(1 << 11, 1 << 23) if d.maybe(0.5) else d.size(1 << 16, 1 << 22)
    last = d.size(3, min(elements / 2, 1 << 14)) if d.maybe(0.3) else d.size(32, 2048)
    outer = [d.size(2, (elements / last) ** 0.7)] * d.maybe(0.4)
    return d.input(*outer, d.size(*[elements / last / prod(outer)] * 2), last)


def _rows(d: Drawing) -> Tensor:
    """Tokens or samples, from one to many."""
    if d.maybe(0.15):
        return _heads(d)
    return d.input(d.size(1, 16) if d.maybe(0.2) else d.size(16, 2048), d.size(64, 2048))


def _heads(d: Drawing) -> Tensor:
    return d.input(d.size(2, 32), d.size(32, 768), d.size(32, 128) if d.maybe(0.7) else d.size(128, 768))


def _looked_up(d: Drawing) -> Tensor:
    table = d.weight(d.size(1 << 10, 1 << 17), d.size(16, 512))
    return d.add("gather", table, d.input(d.size(16, 4096), d.size(2, 64), dtype="int64"), axis=0)


def _image(d: Drawing) -> Tensor:
    side = d.pick([7, 7, 14, 14, 28, 28, 56, 56, 112, 224]) if d.maybe(0.6) else d.size(6, 160)
    channels = 3 if side > 100 and d.maybe(0.6) else d.size(max(400 / side, 8), 6000 / side)
    return d.input(d.pick([1, 1, 1, 2, 4, 8]), channels, side, side + d.pick([0, 0, 0, 3]))


def _few_rows(d: Drawing) -> Tensor:
    return d.input(d.size(1, 48), d.size(256, 2048))


_SPREADING: Menu = {s.gathering: 3, s.pairing: 3, s.padding: 1, s.joining: 1, s.transposition: 1}
_SEAMED: Menu = {s.joining: 3, s.padding: 3, s.slicing: 1, s.gathering: 2, s.reshaping: 2, s.transposition: 2}
_ACROSS: Menu = {s.centring: 3, s.side_output: 3, s.normalisation: 2}

_AFTER_A_LAYER: Menu = {s.activation: 4, s.costly: 3, s.combination: 2, s.residual: 2, s.gate: 1}
_IN_A_NETWORK: Menu = {s.activation: 5, s.batch_norm: 3, s.residual: 1.5, s.costly: 1}
_ALONG_ROWS: Menu = {s.row_normalisation: 3, s.reduction: 2, s.centring: 1}

_Recipes = Sequence[tuple[float, Callable[[Drawing], Tensor], Sequence[Menu]]]
"""Each with its odds: a first tensor, and a menu for each step after it."""

_USUAL: _Recipes = [
    # Pieces of networks.
    (1.5, _rows, [{s.dense: 1}, _AFTER_A_LAYER, {s.dense: 1}]),
    (1.5, _rows, [{s.dense: 1}, _AFTER_A_LAYER, {**_AFTER_A_LAYER, s.row_normalisation: 6, s.reshaping: 3}]),
    (1, _rows, [{**_AFTER_A_LAYER, s.row_normalisation: 12}, _PRODUCTS, _AFTER_A_LAYER]),
    (1, _heads, [{s.scores: 1}, {s.softmax: 1}, {s.mixing: 1}]),
    (0.7, _heads, [{**_POINTWISE, s.scores: 10}, {s.softmax: 1}, {s.mixing: 2, s.gate: 1, s.reduction: 1}]),
    (1.5, _image, [_WINDOWS, _IN_A_NETWORK, _WINDOWS]),
    (1.5, _image, [_WINDOWS, _IN_A_NETWORK, {**_IN_A_NETWORK, s.pooling: 4}]),
    (1.3, _image, [_BETWEEN_WINDOWS, _WINDOWS]),
    (2.5, _array, [_AFTER_A_LAYER, _ALONG_ROWS, _AFTER_A_LAYER]),
    (1, _array, [_ALONG_ROWS, _AFTER_A_LAYER, _ALONG_ROWS]),
    (0.8, _looked_up, [{s.reduction: 12, s.row_normalisation: 3, **_POINTWISE}]),
    # Anything next to anything.
    (2, _array, [_ANY, _ANY]),
    (1, _array, [_ANY, _ANY, _ANY]),
    (3, _array, [{**_POINTWISE, **_MOVING}, _REDUCING]),
    (1.5, _array, [_POINTWISE, _MOVING, {**_POINTWISE, s.reduction: 8}]),
]
# Values used many times, seams inside a vector, and loops that disagree.
_OFTEN_LOSING: _Recipes = [
    (2, _array, [{s.costly: 3, s.normalisation: 1}, _SPREADING]),
    (2, _array, [_SEAMED, {**_REDUCING, **_PRODUCTS}]),
    (1.5, _array, [{**_ACROSS, s.costly: 4}, _ACROSS]),
    (1, _few_rows, [{s.dense: 1}, {**_POINTWISE, s.row_normalisation: 3}, {s.dense: 1}]),
    (1, _rows, [_PRODUCTS, {**_SEAMED, **_ACROSS}]),
    (0.7, _image, [_WINDOWS, {s.upsampling: 2, s.joining: 2, **_ACROSS, **_WINDOWS}]),
]
_QUANTISED: _Recipes = [
    (2, _rows, [{s.quantising: 1}, {s.integer_dense: 1}, {**_AFTER_A_LAYER, s.quantising: 6}]),
    (1, _rows, [{**_AFTER_A_LAYER, s.row_normalisation: 9}, {s.quantising: 1}, {s.integer_dense: 1}]),
    (1.5, _image, [{s.quantising: 1}, {s.integer_convolution: 1}, {s.activation: 1, s.quantising: 2}]),
    (1, _array, [{**_POINTWISE, **_ALONG_ROWS}, {s.quantising: 1}, {**_MOVING, s.dequantising: 6}]),
    (1, _array, [{s.quantising: 1}, {s.dequantising: 1}, _ANY]),
]
_BY_STYLE: Mapping[Style, _Recipes] = {"losing": _OFTEN_LOSING, "quantised": _QUANTISED}


def drawn_graph(seed: int, target: str = "cpu", style: Style = "any") -> Graph:
    """The same for the same arguments."""
    chance, recipes = random.Random(seed), _BY_STYLE.get(style, [*_USUAL, *_OFTEN_LOSING])
    ((_, first, menus),) = chance.choices(recipes, [odds for odds, _, _ in recipes])
    while True:
        with suppress(Unsuitable, InputError):
            drawing = Drawing(f"drawn{seed}", chance, _HALF_ODDS[target], style)
            x = first(drawing)
            for menu in menus:
                (step,) = chance.choices(list(menu), list(menu.values()))
                require(x.elements >= _FEWEST_ELEMENTS)
                drawing.earlier.append(x)
                x = step(drawing, x)
            graph = drawing.builder.finish(x, *drawing.side_outputs)
            require(_is_affordable(graph))
            return graph


def _is_affordable(graph: Graph) -> bool:
    stages = [stage for operation in graph.operations for stage in operation.stages]
    tensors = [*graph.inputs, *graph.constants, *(stage.output for stage in stages)]
    return (
        len(graph.operations) <= _MOST_OPERATORS
        and all(0 < tensor.elements <= _MOST_ELEMENTS for tensor in tensors)
        and sum(stage_work(stage).operations for stage in stages) <= _MOST_OPERATIONS
    )
