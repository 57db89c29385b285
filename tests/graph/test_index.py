"""The index simplifier, against plain Python integers."""

import itertools
import random
from math import prod

from tuner.graph.index import Axis, Clamp, Div, Linear, Mod, as_index, flatten, unflatten
from tuner.graph.node import substitute
from tuner.graph.stage import axes_over

NUMBERS = (1, 2, 2, 3, 4, 4, 5, 6, 8, 12, 16, 24)


def value_of(index, point):
    match index:
        case Linear(multiples, offset):
            return offset + sum(value_of(atom, point) * factor for atom, factor in multiples)
        case Div(inner, divisor):
            return value_of(inner, point) // divisor
        case Mod(inner, divisor):
            return value_of(inner, point) % divisor
        case Clamp(inner, low, high):
            return min(max(value_of(inner, point), low), high)
    return point[index]


def random_formula(rng, axes, points, depth):
    """An index, and its value at each point as Python computes it with no simplifying."""
    if depth == 0:
        axis = rng.choice(axes)
        return axis, [point[axis] for point in points]
    index, values = random_formula(rng, axes, points, depth - 1)
    n, m, shift = rng.choice(NUMBERS), rng.choice(NUMBERS), rng.randint(-20, 20)
    match rng.choice(["sum", "sum", "shift", "scale", "div", "div", "mod", "mod", "digits", "clamp"]):
        case "sum":
            other, others = random_formula(rng, axes, points, rng.randrange(depth))
            return index * n + other, [a * n + b for a, b in zip(values, others, strict=True)]
        case "clamp":
            return index.clamp(shift, shift + n - 1), [min(max(v, shift), shift + n - 1) for v in values]
        case step:
            both = {
                "shift": lambda x: x + shift,
                "scale": lambda x: x * -n,
                "div": lambda x: x // n,
                "mod": lambda x: x % n,
                "digits": lambda x: x // n % m * n + x % n,
            }[step]
            return both(index), [both(value) for value in values]


def test_simplified_formulas_keep_their_values_and_stay_within_their_bounds():
    for seed in range(2500):
        rng = random.Random(seed)
        axes = [Axis(name, rng.choice(NUMBERS[:9])) for name in "ijk"[: rng.randint(1, 3)]]
        grid = list(itertools.product(*[range(axis.extent) for axis in axes]))
        points = [dict(zip(axes, at, strict=True)) for at in rng.sample(grid, min(len(grid), 48))]
        index, values = random_formula(rng, axes, points, rng.randint(1, 6))
        assert [value_of(index, point) for point in points] == values, (seed, index)
        assert index.bounds[0] <= min(values) and max(values) <= index.bounds[1], (seed, index)
        pinned = substitute(index, {axis: as_index(at) for axis, at in points[0].items()})
        assert pinned is as_index(values[0]), (seed, index)


def random_shape(rng, elements):
    shape = []
    for _ in range(rng.randint(0, 4)):
        rest = elements // prod(shape)
        shape.append(rng.choice([size for size in range(1, 65) if rest % size == 0]))
    shape.append(elements // prod(shape))
    return rng.sample(shape, len(shape))


def test_flattening_undoes_unflattening():
    for seed in range(2000):
        rng = random.Random(seed)
        elements = prod(rng.choices([2, 2, 2, 3, 3, 5, 7, 17], k=rng.randint(1, 7)))
        first, second = random_shape(rng, elements), random_shape(rng, elements)
        at = [axis if axis.extent > 1 else as_index(0) for axis in axes_over("i", first)]
        offset = flatten(at, first)
        assert flatten(unflatten(offset, second), second) is offset, (first, second)
        assert unflatten(offset, first) == tuple(at), first
