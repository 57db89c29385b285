"""Hand-built stages, for what no operator needs yet: the IR and the lowering carry them all the same."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special

from tests.kernels import DEVICE, DEVICES, GPUS, program_of_call, random_schedule, run
from tuner.fusion.kernel import Call
from tuner.graph.expr import apply, const, load, lookup, select, within
from tuner.graph.index import Axis
from tuner.graph.reduction import Loop, Parameter, Reduce, Reducer, Steps, reduce
from tuner.graph.stage import Stage
from tuner.graph.tensor import DType, Tensor
from tuner.lowering.lower import lower
from tuner.lowering.schedule import Schedule
from tuner.lowering.space import space_of

F32 = DType.FLOAT32


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def tensors(**feeds):
    return [Tensor(name, value.shape, DType(value.dtype.name)) for name, value in feeds.items()]


def call_of(*stages):
    for stage in stages:
        stage.check()
    return Call.of(stages, [stages[-1].output])


def under_many_schedules(call, feeds, count=10):
    for draft in space_of(call.kernel, DEVICE).starts[:2]:
        yield run(program_of_call(call, draft.schedule), feeds)[0]
    for seed in range(count):
        device = (DEVICES + GPUS)[seed % len(DEVICES + GPUS)]
        schedule = random_schedule(call.kernel, device, random.Random(seed))
        yield run(program_of_call(call, schedule, device), feeds, device)[0]


def online_softmax():
    """Keeps the largest score so far, and the weights' sum and the weighted values relative to it."""
    top, weight, total = (Parameter("accumulator", n, F32) for n in range(3))
    first, second, third = (Parameter("next", n, F32) for n in range(3))

    def combined(other_top, other_weight, other_total):
        new_top = apply("max", top, other_top)
        base = select(apply("eq", new_top, -np.inf), 0.0, new_top)  # never -inf - -inf
        mine, theirs = apply("exp", top - base), apply("exp", other_top - base)
        return new_top, weight * mine + other_weight * theirs, total * mine + other_total * theirs

    init = const(-np.inf, F32), const(0, F32), const(0, F32)
    return Reducer(
        "online_softmax", init, combined(first, const(1, F32), second), combined(first, second, third)
    )


@pytest.mark.parametrize("keys", [5, 67, 9001])
def test_online_softmax_into_matmul(keys):
    feeds = {
        "q": normal(13, 9),
        "k": normal(keys, 9),
        "v": normal(keys, 21),
        "mask": np.zeros((13, keys), "f"),
    }
    feeds["mask"][1, : keys - 2] = feeds["mask"][2, :] = feeds["mask"][3, 1:] = -np.inf
    q, k, v, mask = tensors(**feeds)
    depth, key = Axis("d", 9), Axis("key", keys)
    scores = Stage.define(
        "scores",
        (13, keys),
        lambda at: reduce("add", [depth], load(q, (at[0], depth)) * load(k, (at[1], depth))) + load(mask, at),
    )

    def attend(at):
        terms = load(scores.output, (at[0], key)), load(v, (key, at[1]))
        _, weight, total = Reduce((Loop.over(key),), online_softmax(), terms).results
        return total / weight

    with np.errstate(invalid="ignore"):
        want = special.softmax(feeds["q"].astype(float) @ feeds["k"].T + feeds["mask"], 1) @ feeds["v"]
    assert np.isnan(want[2]).all() and np.isfinite(np.delete(want, 2, 0)).all()
    for got in under_many_schedules(call_of(scores, Stage.define("attended", (13, 21), attend)), feeds):
        assert_allclose(got, want, 1e-4, 1e-5)


def conv_stage(name, x, weights, padding):
    filters, channels, _, _ = weights.shape
    c, r, s = Axis("c", channels), Axis("r", 3), Axis("s", 3)
    _, height, width = x.shape

    def formula(at):
        row, column = at[1] + r - padding, at[2] + s - padding
        inside = apply("and", within(row, 0, height - 1), within(column, 0, width - 1))
        pixel = select(inside, load(x, (c, row.clamp(0, height - 1), column.clamp(0, width - 1))), 0.0)
        return apply("max", reduce("add", [c, r, s], pixel * load(weights, (at[0], c, r, s))), 0.0)

    return Stage.define(name, (filters, height - 2 + 2 * padding, width - 2 + 2 * padding), formula)


def conv_relu(x, weights, padding):
    padded = np.pad(x.astype(float), [(0, 0), (padding, padding), (padding, padding)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    return np.maximum(np.einsum("chwrs,fcrs->fhw", windows, weights), 0)


def two_convs(padding):
    feeds = {"x": normal(3, 23, 37), "first": normal(5, 3, 3, 3), "second": normal(6, 5, 3, 3)}
    x, first, second = tensors(**feeds)
    hidden = conv_stage("hidden", x, first, padding)
    call = call_of(hidden, conv_stage("y", hidden.output, second, padding))
    return call, feeds, conv_relu(conv_relu(feeds["x"], feeds["first"], padding), feeds["second"], padding)


@pytest.mark.parametrize("padding", [0, 1])
def test_conv_into_conv(padding):
    call, feeds, want = two_convs(padding)
    for got in under_many_schedules(call, feeds):
        assert_allclose(got, want, 1e-4, 1e-4)


def test_a_tile_holds_only_its_block_and_halo():
    call, feeds, want = two_convs(0)
    # Rows of the output go four to a task, and the last task is ragged.
    schedule = Schedule(
        order=("i1", "i0", "i2"), blocks={"i1": 4}, sharing="dynamic", vectors=("i2",), tiles={"t0": 1}
    )
    assert lower(call.kernel, schedule, DEVICE.lanes).scratch_bytes // 64 == (5 * (4 + 2) * 35 * 4 + 63) // 64
    assert_allclose(run(program_of_call(call, schedule), feeds)[0], want, 1e-4, 1e-4)


def test_a_reduction_over_a_range_that_data_gives():
    matrix = sparse.random_array((19, 31), density=0.2, format="csr", dtype=np.float32, rng=0).tolil()
    matrix[4] = matrix[18] = 0
    matrix = matrix.tocsr()
    feeds = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr, "dense": normal(31, 37)}
    data, indices, indptr, dense = tensors(**feeds)
    entry = Axis("entry", matrix.nnz)

    def formula(at):
        start, stop = (lookup(load(indptr, [at[0] + end]), matrix.nnz) for end in (0, 1))
        term = load(data, [entry]) * load(dense, (lookup(load(indices, [entry]), 30), at[1]))
        everything = reduce("add", [entry], term).reduce
        return everything.with_loops([Loop(entry, start, stop, Steps())]).results[0] + 1.0

    for got in under_many_schedules(call_of(Stage.define("y", (19, 37), formula)), feeds):
        assert_allclose(got, matrix @ feeds["dense"] + 1, 1e-5, 1e-5)
