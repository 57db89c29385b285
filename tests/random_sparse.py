"""Random layers whose weights are pruned, or are sparse matrices in CSR or BSR form."""

import random

import numpy as np

from tests.random_graphs import GraphGenerator
from tests.sparse_graphs import pruned
from tuner.graph.graph import Graph
from tuner.graph.tensor import DType


def random_sparse_layers(rng: random.Random, size: int) -> Graph:
    """Structure that has no value must be made up validly, as `Sample` does."""
    generator = _SparseGenerator(rng, rng.choices([DType.FLOAT32, DType.FLOAT16], [7, 1])[0])
    return generator.compressed_layers(size) if rng.random() < 0.5 else generator.layers(size)


class _SparseGenerator(GraphGenerator):
    def compressed_layers(self, size):
        x = self.leaf(self.shape(2, 2500), self.float_type, constant=False)
        for _ in range(size):
            x = self.rng.choice([self.unary, self.transpose, lambda x: x])(x)
            x = self.sparse_dense(x)
            x = self.rng.choice([self.unary, self.per_channel, self.normalize, lambda x: x])(x)
        return self.finish()

    def sparse_dense(self, x):
        choose = self.rng.choice
        width = choose([size for size in (1, 2, 3, 4, 5, 7, 16) if x.shape[1] % size == 0])
        block = choose([(), (choose([1, 2, 4, 16]), width)])
        lengths = [choose([0, 0, 1, 2, 5, 32, 45]) for _ in range(choose([1, 3, 5] if block else [1, 7, 33]))]
        columns = x.shape[1] // (width if block else 1)
        indices = [self.rng.randrange(columns) for _ in range(sum(lengths))]
        data = self.leaf((sum(lengths), *block), x.dtype, constant=self.chance(0.6))
        structure = (
            self.integers(f"{data.name}_indices", indices),
            self.integers(f"{data.name}_indptr", [0, *np.cumsum(lengths)]),
        )
        magnitude = self.size_of(x) * (45 * width) ** 0.5
        return self.emit(
            "sparse_dense", x, data, *structure, sparse_lhs=self.chance(0.5), magnitude=magnitude
        )

    def integers(self, name, values):
        """An input, a constant, or a constant whose value is left out."""
        dtype = self.rng.choice(["int32", "int64"])
        if self.chance(0.4):
            return self.builder.input(name, [len(values)], dtype)
        return self.builder.constant(
            name, values if self.chance(0.7) else None, shape=[len(values)], dtype=dtype
        )

    def weight(self, shape, dtype):
        if len(shape) < 2:
            return super().weight(shape, dtype)
        values = pruned(
            *shape, height=self.rng.choice([1, 4, 8]), density=0.25, seed=self.rng.getrandbits(32)
        )
        self.leaves.append(self.builder.constant(f"x{len(self.leaves)}", values, dtype=dtype))
        return self.leaves[-1]
