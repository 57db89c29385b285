"""Seeded random graphs with small, ragged shapes, for property tests.

They are finite and well conditioned on standard normal inputs: functions get arguments inside their domains,
magnitudes are kept in check, and a step function (a comparison, floor, a cast to an integer) sees only values
that no rounding has touched, so that float32 and float64 take the same side. A graph may start in a half
type, and then casts between the float types.
"""

import random
from math import prod

import numpy as np

from tests.random_layers import LayerGenerator
from tests.random_tensors import MAX_ELEMENTS, STEPS
from tuner.graph.graph import Graph
from tuner.graph.operators.rules import FLOATS
from tuner.graph.tensor import DType

MAX_RANK = 5

BOUNDED = ("tanh", "sigmoid", "erf", "softsign", "hard_sigmoid", "sin", "cos", "atan")
GENTLE = ("relu", "neg", "abs", "leaky_relu", "elu", "selu", "celu", "gelu", "silu", "hard_swish", "softplus")
GROWING = ("exp", "expm1", "sinh", "cosh", "square", "mish", "asinh")
OF_POSITIVES = ("sqrt", "rsqrt", "log", "log1p", "reciprocal", "acosh")
OF_FRACTIONS = ("asin", "acos", "atanh", "tan")
COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")

NARROW_INTEGERS = (DType.UINT8, DType.INT8, DType.UINT16, DType.INT16)


def random_graph(rng: random.Random, size: int, dtype: DType | None = None) -> Graph:
    """At least `size` operations, and seldom more than twice that. `dtype` is the first input's."""
    dtype = dtype or rng.choices(FLOATS, [4, 1, 1])[0]
    return GraphGenerator(rng, dtype if dtype.is_float else DType.FLOAT32).graph(size, dtype)


class GraphGenerator(LayerGenerator):
    def graph(self, size, first_type):
        families = {
            self.unary: 4,
            self.binary: 5,
            self.compare_and_select: 2,
            self.convert: 3 if self.float_type.is_half else 1,
            self.reshape: 3,
            self.transpose: 2,
            self.broadcast: 1,
            self.slice: 1,
            self.concat: 1,
            self.split: 1,
            self.pad: 1,
            self.gather: 2,
            self.reduce: 4,
            self.reduce_and_broadcast_back: 3,
            self.normalize: 2,
            self.multiply: 2,
            self.convolve: 1,
            self.pool: 2,
            self.per_channel: 1,
        }
        self.leaf(self.shape(self.rng.choice([1, 2, 2, 2, 3, 3, 4])), first_type, constant=False)
        while len(self.made) < max(size, 1):
            self.rng.choices(list(families), list(families.values()))[0](self.pick())
        return self.finish()

    def axes(self, x):
        if x.rank and self.chance(0.7):
            return [self.rng.choice([x.rank - 1, self.rng.randrange(x.rank)])]
        return self.rng.sample(range(x.rank), self.rng.randint(min(x.rank, 1), x.rank))

    def pick(self):
        """Mostly the newest tensor, which makes chains; sometimes an older one, which makes diamonds."""
        return (
            self.made[-1] if self.made and self.chance(0.7) else self.rng.choice(self.leaves[:1] + self.made)
        )

    def small(self, x):
        return x if self.size_of(x) <= 1 else self.emit("tanh", x, magnitude=1)

    def unary(self, x):
        choose = self.rng.choice
        if x.dtype is DType.BOOL:
            return self.emit("not", x)
        if not x.dtype.is_float:
            return self.emit(choose(["neg", "abs", "sign", "relu", "not", "square"]), x)
        return choose(
            [
                lambda: self.emit(choose(BOUNDED), x, magnitude=1),
                lambda: self.emit(choose(GENTLE), x),
                lambda: self.emit(choose(["relu", "exp", "tanh"]), self.small(x), magnitude=2),
                lambda: self.emit("gelu", x, approximate="tanh"),
                lambda: self.emit(choose(GROWING), self.small(x), magnitude=4),
                lambda: self.emit(choose(OF_POSITIVES), self.positive(x)),
                lambda: self.emit(choose(OF_FRACTIONS), self.emit("clip", x, -0.9, 0.9), magnitude=1),
                lambda: self.emit(choose(GENTLE if x in self.rounded else STEPS), x),
                lambda: self.emit("pow", self.small(x), choose([2, 3]), magnitude=5),
                lambda: self.emit("pow", self.positive(x), choose([0.5, -0.5, -1, 0.3])),
            ]
        )()

    def binary(self, x):
        other = self.partner(x) if x.dtype is DType.BOOL or self.chance(0.85) else self.rng.choice([2, 3, -1])
        if x.dtype is DType.BOOL:
            operators = ["and", "or", "xor", "equal"]
        elif x.dtype.is_float:
            operators = ["add", "add", "sub", "mul", "mul", "div", "maximum", "minimum", "average", "prelu"]
        else:
            operators = ["add", "sub", "mul", "div", "mod", "fmod", "maximum", "minimum", "and", "or", "xor"]
        operator = self.rng.choice(operators)
        if operator == "div" and x.dtype.is_float:
            return self.emit("div", x, other if isinstance(other, int) else self.positive(other))
        magnitude = 1.5 * self.size_of(x) * self.size_of(other) if operator in ("mul", "prelu") else None
        return self.emit(operator, *self.rng.sample([x, other], 2), magnitude=magnitude)

    def compare_and_select(self, x):
        if self.chance(0.3):
            condition = self.partner(x, DType.BOOL)
        elif x.dtype.is_float and self.chance(0.1):
            condition = self.emit(self.rng.choice(["isnan", "isinf"]), x)
        else:
            dtype = DType.INT32 if x.dtype is DType.BOOL else x.dtype
            left = x if x.dtype is dtype and x not in self.rounded else self.partner(x, dtype, exact=True)
            right = self.partner(x, dtype, exact=True) if self.chance(0.5) else 0
            condition = self.emit(self.rng.choice(COMPARISONS), left, right)
        if self.chance(0.8):
            self.emit(
                "where", condition, x, self.partner(x) if x.dtype is DType.BOOL or self.chance(0.6) else -2
            )

    def convert(self, x):
        if x.dtype.is_float and self.float_type.is_half and self.chance(0.7):
            return self.emit("cast", x, to=self.rng.choice(FLOATS))
        if not x.dtype.is_float and self.chance(0.6):
            return self.floats(x)
        source = self.partner(x, exact=True) if x in self.rounded else x
        return self.emit("cast", source, to=self.rng.choice(["int32", "int64", "bool"]))

    def reshape(self, x):
        style = self.rng.choice(["reshape"] * 4 + ["flatten", "squeeze", "expand_dims", "identity"])
        if style == "flatten":
            return self.emit(style, x, axis=self.rng.randint(0, x.rank))
        if style == "expand_dims" and x.rank < MAX_RANK:
            return self.emit(style, x, axis=self.rng.randint(0, x.rank))
        if style in ("squeeze", "identity"):
            return self.emit(style, x)
        shape, rest = [], x.elements
        for _ in range(self.rng.randint(0, 3)):
            shape.append(self.rng.choice([size for size in range(1, 71) if rest % size == 0]))
            rest //= shape[-1]
        shape.insert(self.rng.randint(0, len(shape)), -1)
        return self.emit("reshape", x, shape=shape)

    def transpose(self, x):
        return self.emit("transpose", x, perm=self.rng.sample(range(x.rank), x.rank))

    def broadcast(self, x):
        room = MAX_ELEMENTS // x.elements
        if x.rank and self.chance(0.3):
            repeats = [1] * x.rank
            repeats[self.rng.randrange(x.rank)] = min(self.rng.randint(2, 3), max(room, 1))
            return self.emit("tile", x, repeats=repeats)
        padded = (1, *x.shape) if x.rank < MAX_RANK else x.shape
        sizes = iter(self.shape(padded.count(1), room))
        return self.emit("broadcast_to", x, shape=[next(sizes) if size == 1 else size for size in padded])

    def slice(self, x):
        axes = self.axes(x)
        starts, stops, steps = [], [], []
        for axis in axes:
            low, high = sorted(self.rng.randrange(x.shape[axis]) for _ in range(2))
            steps.append(self.rng.choice([1, 1, 1, 2, 3, -1, -2]))
            starts.append(low if steps[-1] > 0 else high)
            stops.append(high + 1 if steps[-1] > 0 else low - 1 - x.shape[axis])
        return self.emit("slice", x, starts=starts, stops=stops, steps=steps, axis=axes)

    def concat(self, x):
        if not x.rank or x.elements * 3 > MAX_ELEMENTS:
            return
        axis, parts = self.rng.randrange(x.rank), [x]
        alike = [other for other in self.made if (other.shape, other.dtype) == (x.shape, x.dtype)]
        for _ in range(self.rng.randint(1, 2)):
            shape = (*x.shape[:axis], self.rng.randint(1, x.shape[axis]), *x.shape[axis + 1 :])
            parts.append(self.rng.choice(alike) if alike and self.chance(0.5) else self.leaf(shape, x.dtype))
        self.emit("concat", *self.rng.sample(parts, len(parts)), axis=axis)

    def split(self, x):
        if axes := [axis for axis, size in enumerate(x.shape) if size > 1]:
            axis = self.rng.choice(axes)
            size = x.shape[axis]
            cuts = sorted(self.rng.sample(range(1, size), min(self.rng.randint(1, 2), size - 1)))
            self.emit("split", x, axis=axis, sizes=np.diff([0, *cuts, size]).tolist())

    def pad(self, x):
        axes = self.axes(x)
        pads = [
            [self.rng.randint(-1 if size > 2 else 0, 4) if axis in axes else 0 for _ in range(2)]
            for axis, size in enumerate(x.shape)
        ]
        if prod(size + sum(both) for size, both in zip(x.shape, pads, strict=True)) <= MAX_ELEMENTS:
            mode = self.rng.choice(["constant", "constant", "constant", "edge", "reflect", "wrap"])
            value = [True if x.dtype is DType.BOOL else -1] if mode == "constant" and self.chance(0.5) else []
            self.emit("pad", x, *value, pads=pads, mode=mode)

    def gather(self, x):
        if not x.rank:
            return
        axis, dtype = self.rng.randrange(x.rank), self.rng.choice([DType.INT32, DType.INT64])
        room = MAX_ELEMENTS * x.shape[axis] // x.elements
        attributes = {"axis": axis, "mode": self.rng.choice(["from_end", "from_end", "clip"])}
        if self.chance(0.2):
            shape = (*x.shape[:axis], *self.shape(1, room), *x.shape[axis + 1 :])
            self.emit("gather_elements", x, self.leaf(shape, dtype), **attributes)
            return
        fitting = [
            t for t in self.made if t.dtype is dtype and t.elements <= room and t.rank + x.rank <= MAX_RANK
        ]
        shape = self.shape(min(self.rng.choice([0, 1, 1, 2, 2]), MAX_RANK + 1 - x.rank), room)
        self.emit("gather", x, self.rng.choice(fitting) if fitting else self.leaf(shape, dtype), **attributes)

    def reduce(self, x, keepdims=None):
        axes = self.axes(x)
        length = prod(x.shape[axis] for axis in axes)
        operators = ["max", "min"]
        if x.dtype is not DType.BOOL:
            operators += ["sum"] * 5 + ["max", "mean", "mean", "prod", "sum_square", "l1_norm"]
        if x.dtype.is_float:
            operators += ["l2_norm", "log_sum", "log_sum_exp"]
        operator = self.rng.choice(operators)
        if x.dtype.is_float and operator == "prod":
            x = self.emit("hard_sigmoid", self.small(x), alpha=0.5 / length, beta=1.0)
        elif operator == "log_sum":
            x = self.positive(x)
        growth = {
            "sum": length,
            "l1_norm": length,
            "l2_norm": length**0.5,
            "sum_square": length * self.size_of(x),
        }
        keepdims = self.chance(0.4) if keepdims is None else keepdims
        return self.emit(
            operator, x, axis=axes, keepdims=keepdims, magnitude=self.size_of(x) * growth.get(operator, 2)
        )

    def reduce_and_broadcast_back(self, x):
        reduced = self.reduce(x, keepdims=True)
        operator = "xor" if x.dtype is DType.BOOL else self.rng.choice(["sub", "add", "mul", "maximum"])
        magnitude = self.size_of(x) * self.size_of(reduced) if operator == "mul" else None
        self.emit(operator, x, reduced, magnitude=magnitude)

    def normalize(self, x):
        x = self.floats(x)
        operator = self.rng.choice(["softmax", "softmax", "log_softmax", "layer_norm", "rms_norm"])
        if operator.endswith("softmax"):
            return self.emit(operator, x, axis=self.axes(x))
        weights = [self.partner(x) for _ in range(self.rng.randint(0, 2 if operator == "layer_norm" else 1))]
        # A large epsilon keeps nearly constant rows, which earlier operations often make, well conditioned.
        return self.emit(operator, x, *weights, axis=self.axes(x), epsilon=0.1)
