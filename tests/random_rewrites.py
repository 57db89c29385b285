"""Seeded random graphs that the rewrites apply to, some of which end in a step."""

import random

from tests.random_graphs import GraphGenerator
from tuner.graph.graph import Graph
from tuner.graph.tensor import DType


def random_rewritable(rng: random.Random) -> Graph:
    generator = _RewritableGenerator(rng, DType.FLOAT32)
    y = rng.choice([generator.wide_convolution, generator.scaled_product, generator.attention])()
    if generator.chance(0.15):
        generator.emit(rng.choice(["floor", "sign", "round"]), y)
    elif generator.chance(0.5):
        generator.emit(rng.choice(["relu", "leaky_relu", "gelu"]), y)
    return generator.finish()


class _RewritableGenerator(GraphGenerator):
    def given(self, *shape):
        return self.leaf(shape, DType.FLOAT32, constant=False)

    def stored(self, *shape):
        return self.leaf(shape, DType.FLOAT32, constant=True)

    def wide_convolution(self):
        draw = self.rng.randint
        window, stride = self.rng.choice([(3, 1), (3, 1), (3, 1), (2, 1), (4, 1), (5, 1), (6, 2), (7, 2)])
        channels, layout = draw(12, 36) // stride**2, self.rng.choice(["NCHW", "NHWC"])
        sizes = {"N": draw(1, 2), "C": channels, "H": draw(7, 18) * stride, "W": draw(7, 18) * stride}
        operands = self.given(*map(sizes.get, layout)), self.stored(draw(16, 40), channels, window, window)
        padding = [draw(0, window // 2) for _ in range(4)]
        return self.emit("conv2d", *operands, strides=stride, padding=padding, data_layout=layout)

    def scaled_product(self):
        rows, depth, width = self.shape(3)
        y = self.emit("dense", self.given(rows, depth), self.stored(width, depth))
        for operator in self.rng.sample(["add", "sub", "mul", "div", "div"], self.rng.randint(2, 4)):
            y = self.emit(operator, y, self.rng.choice([3, 7]) if self.chance(0.3) else self.stored(width))
        return y

    def attention(self):
        rows, depth, width = self.shape(3, 3000)
        keys = self.rng.choice([5, 33, 70, 150])
        scores = self.given(rows, keys)
        if self.chance(0.5):
            scores = self.emit(
                "add", self.emit("matmul", self.given(rows, depth), self.given(depth, keys)), scores
            )
        return self.emit("matmul", self.emit("softmax", scores), self.given(keys, width))
