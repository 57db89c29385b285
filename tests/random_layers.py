"""Seeded random chains of products, convolutions and pools, with small, ragged shapes and any layout."""

import random
from math import prod

from tests.random_tensors import MAX_ELEMENTS, TensorGenerator
from tuner.graph.graph import Graph
from tuner.graph.operators.rules import FLOATS
from tuner.graph.tensor import DType

MAX_TERMS = 200_000
"""In all the sums of one product or pool."""


def random_layers(rng: random.Random, size: int, dtype: DType | None = None) -> Graph:
    """A chain of `size` products, convolutions and pools, with what networks have between them."""
    return LayerGenerator(rng, dtype or rng.choices(FLOATS, [8, 1, 1])[0]).layers(size)


class LayerGenerator(TensorGenerator):
    def __init__(self, rng, float_type):
        super().__init__(rng, float_type)
        self.layouts = {}

    def layers(self, size):
        choose = self.rng.choice
        between = [
            lambda x: self.emit(choose(["relu", "gelu", "sigmoid"]), x),
            lambda x: self.emit(choose(["add", "mul"]), x, self.partner(x), magnitude=2 * self.size_of(x)),
            self.per_channel,
        ]
        if self.chance(0.6):
            layout = self.layout("NC" + choose(["W", "HW", "HW"]))
            sizes = {"N": choose([1, 2, 3]), "C": choose([1, 3, 4, 6, 17])}
            shape = tuple(sizes.get(letter) or choose([5, 8, 11, 19]) for letter in layout)
            self.layouts[shape] = layout
            layers = [self.convolve, self.convolve, self.convolve, self.pool]
        else:
            shape = (*choose([(), (), (3,), (2, 3)]), *self.shape(2, 2500))
            layers = [self.multiply]
            between += [lambda x: self.emit("softmax", x, magnitude=1)] * 2
        x = self.leaf(shape, self.float_type, constant=False)
        for _ in range(size):
            x = choose(between)(x) if self.chance(0.3) else x
            x = choose(layers)(x)
            x = choose(between)(x) if self.chance(0.6) else x
        return self.finish() if self.made else self.builder.finish(x)

    def weight(self, shape, dtype):
        return self.leaf(shape, dtype, constant=self.chance(0.6))

    def bias(self, count, dtype):
        return [self.weight([count], dtype)] if self.chance(0.5) else []

    def multiply(self, x):
        if x.dtype is DType.BOOL or not x.rank:
            return x
        operator = self.rng.choice(["matmul", "matmul", "dense", "gemm"] if x.dtype.is_float else ["matmul"])
        transpose_x = operator != "dense" and x.rank > 1 and self.chance(0.2)
        transpose_other = operator == "dense" or self.chance(0.3)
        depth = x.shape[-2 if transpose_x else -1]
        (width,) = self.shape(1, min(MAX_ELEMENTS * depth, MAX_TERMS) // x.elements)
        matrix = (width, depth) if transpose_other else (depth, width)
        attributes = {"magnitude": self.size_of(x) * depth**0.5 + 1}
        if operator == "dense":
            return self.emit(
                operator, x, self.weight(matrix, x.dtype), *self.bias(width, x.dtype), **attributes
            )
        if operator == "gemm":
            operands = [x, self.weight(matrix, x.dtype), *self.bias(width, x.dtype)]
            attributes |= {"alpha": self.rng.choice([1.0, -0.5]), "beta": self.rng.choice([1.0, 0.25])}
        else:
            batch = [1 if self.chance(0.2) else size for size in x.shape[self.rng.choice([0, 0, 1, 9]) : -2]]
            fits = prod(batch) * depth * width <= MAX_ELEMENTS
            shape = (*batch, *matrix) if fits and self.chance(0.9) else (depth,)
            operands = [x, self.weight(shape, x.dtype)]
            if self.chance(0.2):  # with `x` on the right, the result is transposed
                operands.reverse()
                transpose_x, transpose_other = not transpose_other, not transpose_x
        return self.emit(
            operator, *operands, transpose_a=transpose_x, transpose_b=transpose_other, **attributes
        )

    def layout(self, standard):
        channels_last = standard[0] + standard[2:] + standard[1]
        return self.rng.choice([standard, channels_last, "".join(self.rng.sample(standard, len(standard)))])

    def image(self, x):
        """`x` as a float image, its layout, and its sizes by letter. A shape keeps the layout that it came in."""
        x = self.floats(x)
        if x.rank not in (3, 4):
            rank = self.rng.choice([3, 4])
            x = self.emit("reshape", x, shape=[-1, *(1, 1, 1, *x.shape)[1 - rank :]])
        layout = self.layouts.get(x.shape) or self.layout("NCW" if x.rank == 3 else "NCHW")
        return x, layout, dict(zip(layout, x.shape, strict=True))

    def windows(self, sizes):
        """Taps and attributes. Every window fits, and meets the data."""
        rows = []
        for size in (sizes[letter] for letter in "HW" if letter in sizes):
            taps, dilation = self.rng.choice([1, 2, 3, 3, 5]), min(self.rng.choice([1, 1, 1, 2, 3]), size)
            reach = (taps - 1) * dilation
            before, after = (self.rng.randint(0, min(reach, 3)) if self.chance(0.5) else 0 for _ in range(2))
            if reach >= before + size + after:
                taps, before, after = 1, 0, 0
            rows.append((taps, self.rng.choice([1, 1, 1, 2, 3]), dilation, before, after))
        taps, strides, dilation, before, after = zip(*rows, strict=True)
        return taps, {"strides": strides, "dilation": dilation, "padding": before + after}

    def emit_image(self, operator, *operands, result_layout, **attributes):
        """Leaves out a layer that would be too large, and then returns its first operand."""
        operation = self.builder.draft(operator, operands, attributes, "trial", None)
        stage = operation.stages[-1]
        terms = prod(loop.span for total in stage.reductions for loop in total.loops)
        if stage.output.elements > min(MAX_ELEMENTS, MAX_TERMS // terms):
            return operands[0]
        self.layouts[stage.output.shape] = result_layout
        magnitude = self.size_of(operands[0]) * (terms**0.5 if operator.startswith("conv") else 1) + 1
        return self.emit(operator, *operands, magnitude=magnitude, **attributes)

    def convolve(self, x):
        x, layout, sizes = self.image(x)
        space, channels = "HW"[4 - x.rank :], sizes["C"]
        taps, attributes = self.windows(sizes)
        divisors = [count for count in range(1, channels + 1) if channels % count == 0]
        groups = self.rng.choice([1, 1, channels, self.rng.choice(divisors)])
        filters = groups * self.rng.choice([1, 2, 5, 16, 19] if groups == 1 else [1, 1, 2, 3])
        kernel = dict(zip("OI" + space, (filters, channels // groups, *taps), strict=True))
        kernel_layout = self.layout("OI" + space)
        out_layout = self.layout("NC" + space) if self.chance(0.2) else None
        return self.emit_image(
            f"conv{len(space)}d",
            *(x, self.weight([kernel[letter] for letter in kernel_layout], x.dtype)),
            *self.bias(filters, x.dtype),
            result_layout=out_layout or layout,
            **attributes,
            groups=groups,
            data_layout=layout,
            kernel_layout=kernel_layout,
            out_layout=out_layout,
        )

    def pool(self, x):
        x, layout, sizes = self.image(x)
        style, what = self.rng.choice(["", "", "", "adaptive_", "global_"]), self.rng.choice(["max", "avg"])
        attributes = {}
        if not style:
            taps, attributes = self.windows(sizes)
            attributes |= {"pool_size": taps, "ceil_mode": self.chance(0.4)}
            attributes |= {"count_include_pad": self.chance(0.5)} if what == "avg" else {}
        elif style == "adaptive_":
            attributes = {"output_size": [self.rng.randint(1, 7) for _ in range(x.rank - 2)]}
        operator = f"{style}{what}_pool{x.rank - 2}d"
        return self.emit_image(operator, x, result_layout=layout, layout=layout, **attributes)

    def per_channel(self, x):
        x = self.floats(x)
        if not x.rank:
            return x
        axis = self.layouts[x.shape].index("C") if x.shape in self.layouts else self.rng.randrange(x.rank)
        bias = self.weight([x.shape[axis]], x.dtype)
        if self.chance(0.3):
            return self.emit("bias_add", x, bias, axis=axis, magnitude=self.size_of(x) + 1)
        scale, mean, variance = (self.weight(bias.shape, x.dtype) for _ in range(3))
        operands = x, scale, bias, mean, self.positive(variance)
        return self.emit("batch_norm", *operands, axis=axis, magnitude=2 * self.size_of(x) + 1)
