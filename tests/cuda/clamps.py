"""Clamps that ptxas 13.0 compiles wrongly for sm_90, if it sees their minima as signed."""

from tests.kernels import one_group, program_of
from tuner.fusion.dataflow import Dataflow
from tuner.graph.builder import GraphBuilder
from tuner.loops.schedule import Schedule

EXTREMA = """
#include "ft_cuda.h"
extern "C" __global__ void clip(int *values, long long *wide) {
    const int x = values[threadIdx.x];
    values[threadIdx.x] = ft_max_i32(ft_min_i32(x, 3), 0);
    wide[threadIdx.x] = ft_max_i64(ft_min_i64(x, 3), 0) + ft_clamp<i64>((i64)x, 0, 3) + ft_clamp<int>(x, 0, 3);
}
"""


def peeled_padding(gpu):
    """Its first three rows would stay unwritten."""
    g = GraphBuilder("padded")
    flow = Dataflow(g.finish(g.add("pad", g.input("x", [16, 33, 7]), -1.0, pads=[[-1, 1], [3, 2], [3, 3]])))
    blocks = {"i0": 1, "i1": 8, "i2": 1}
    schedule = Schedule(
        order=tuple(blocks), blocks=blocks, sharing="grid", team=512, block_threads=512, most_blocks=32
    )
    return flow, program_of(one_group(flow), gpu, lambda _: schedule)
