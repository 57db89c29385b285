"""What the generators of random graphs share: ragged shapes, leaves, values, and magnitudes kept in check."""

from math import prod

import numpy as np

from tuner.graph.builder import GraphBuilder
from tuner.graph.graph import Graph
from tuner.graph.tensor import DType, Tensor

EXTENTS = (1, 2, 3, 5, 7, 16, 17, 33, 70)
MAX_ELEMENTS = 20_000
LARGE = 50
"""A float tensor whose typical magnitude is estimated above this is scaled down."""

STEPS = ("floor", "ceil", "round", "sign", "thresholded_relu", "shrink")
MOVES = (
    *("identity", "reshape", "flatten", "squeeze", "expand_dims", "transpose", "broadcast_to", "tile"),
    *("slice", "concat", "split", "pad", "gather", "gather_elements"),
)
EXACT = frozenset([*MOVES, *STEPS, "relu", "neg", "abs", "max", "min", "maximum", "minimum", "where", "cast"])


def random_feeds(graph: Graph, seed: int = 0) -> dict[str, np.ndarray]:
    """Values for the inputs and the constants that lack one. Integers are small, and some are negative."""
    rng = np.random.default_rng(seed)
    given = [tensor for tensor in (*graph.inputs, *graph.constants) if tensor.name not in graph.values]
    return {tensor.name: _values(rng, tensor.shape, tensor.dtype) for tensor in given}


def _values(rng, shape, dtype):
    if dtype.is_float:
        return np.asarray(rng.standard_normal(shape), dtype.numpy)
    return np.asarray(rng.random(shape) < 0.5 if dtype is DType.BOOL else rng.integers(-9, 20, shape), dtype)


class TensorGenerator:
    def __init__(self, rng, float_type):
        self.rng = rng
        self.float_type = float_type
        self.builder = GraphBuilder("random")
        self.made = []
        self.used = set()
        self.rounded = set()
        self.magnitude = {}
        self.leaves = []

    def finish(self):
        outputs = [tensor for tensor in self.made if tensor not in self.used or self.chance(0.08)]
        return self.builder.finish(*outputs)

    def chance(self, probability):
        return self.rng.random() < probability

    def shape(self, rank, room=MAX_ELEMENTS):
        sizes = []
        for _ in range(rank):
            sizes.append(self.rng.choice([size for size in EXTENTS if size * prod(sizes) <= max(room, 1)]))
        self.rng.shuffle(sizes)
        return tuple(sizes)

    def leaf(self, shape, dtype, constant=None):
        name = f"x{len(self.leaves)}"
        if self.chance(0.25) if constant is None else constant:
            values = _values(np.random.default_rng(self.rng.getrandbits(32)), shape, dtype)
            self.leaves.append(self.builder.constant(name, values))
        else:
            self.leaves.append(self.builder.input(name, shape, dtype))
        return self.leaves[-1]

    def partner(self, x, dtype=None, exact=False):
        """A tensor that broadcasts to the shape of `x`: an earlier one if possible, or a new leaf."""
        dtype = dtype or x.dtype
        earlier = [
            other
            for other in self.leaves + self.made
            if other.dtype is dtype and other is not x and other.rank <= x.rank
            if all(
                size in (1, wanted) for size, wanted in zip(other.shape[::-1], x.shape[::-1], strict=False)
            )
            if not (exact and other in self.rounded)
        ]
        if earlier and self.chance(0.6):
            return self.rng.choice(earlier)
        shape = x.shape[self.rng.randint(0, x.rank) if self.chance(0.4) else 0 :]
        return self.leaf([1 if self.chance(0.15) else size for size in shape], dtype)

    def emit(self, operator, *operands, magnitude=None, **attributes):
        if any(each.dtype.numpy.kind == "u" for each in operands if isinstance(each, Tensor)):
            operands = [each if isinstance(each, Tensor) else abs(each) for each in operands]
        outputs = self.builder.add_many(operator, *operands, **attributes)
        self.used.update(operands)
        self.made.extend(outputs)
        for output in outputs:
            self.magnitude[output] = magnitude or max(map(self.size_of, operands))
            if output.dtype.is_float and (operator not in EXACT or self.rounded.intersection(operands)):
                self.rounded.add(output)
        result = self.rng.choice(outputs)
        if result.dtype.is_float and self.size_of(result) > LARGE:
            return self.emit("mul", result, 1 / self.size_of(result), magnitude=1)
        return result

    def size_of(self, x):
        return self.magnitude.get(x, 1)

    def floats(self, x):
        if x.dtype.is_float:
            return x
        return self.emit(
            "cast", x if x.dtype is DType.BOOL else self.emit("fmod", x, 4), to=self.float_type, magnitude=2
        )

    def positive(self, x):
        return self.emit("add", self.emit("abs", x), 1.5)
