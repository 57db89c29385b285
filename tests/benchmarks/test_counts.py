"""The table of counts for a GPU, and the targets that its rows meet."""

import pytest

from benchmarks import counts
from tests.cuda.conftest import needs_the_executor, nvrtc  # noqa: F401
from tests.cuda.counter import Access
from tuner.measure.gpu.nvrtc import Usage
from tuner.options import Options
from tuner.target.gpus import ARCHITECTURES

CONFLICTING = ("inverted_residual",)
REPEATED = "sparse_csr", "sparse_bsr", "linear_float16"
"""Their kernels are those of another row, but for an epilogue."""
ON_TARGET = [(name, "sm_80") for name in counts.ROWS if name not in (*CONFLICTING, *REPEATED)]
ON_TARGET += [(name, "sm_90") for name, row in counts.ROWS.items() if row.memory_bound]


@pytest.mark.parametrize(
    ("threads", "registers", "shared_bytes", "warps"),
    [
        (256, 32, 0, 64),
        (32, 32, 0, 32),  # 32 blocks
        (256, 33, 0, 48),  # 40 registers each, so 12 warps for a scheduler
        (128, 255, 0, 8),
        (128, 32, 40 << 10, 16),
        (128, 32, 41 << 10, 12),  # with the 1 KiB that CUDA reserves, a fourth block does not fit
    ],
)
def test_occupancy_of_an_a100(threads, registers, shared_bytes, warps):
    launch = {"block": threads, "shared_bytes": shared_bytes}
    assert counts.occupancy(launch, Usage(registers, 0, 0, 0), ARCHITECTURES["sm_80"]) == warps / 64


def test_misses_weigh_launches_by_their_grids():
    def launch(grid, used_bytes, spilled=0, conflict=2):
        load = Access(1, "load", "global", 4, 1, 1, used_bytes, 4, 0, 0, 0)
        tile = Access(2, "load", "shared", 4, 2, 2, 0, 0, 2, 2 * conflict, conflict)
        return counts.Counts({"grid": grid}, Usage(32, spilled, 0, 0), 1, [load, tile], 1, "")

    row = counts.ROWS["column_sum"]
    assert not list(counts.misses(row, [launch(9, 128), launch(1, 32)]))
    assert list(counts.misses(row, [launch(1, 128, spilled=8), launch(1, 32, conflict=4)])) == [
        "spills 8 bytes",
        "has a 4-way conflict in a loop",
        "uses 62.5% of the bytes that it fetches",
    ]


@pytest.mark.usefixtures("nvrtc")
def test_a_row_is_counted_without_its_scans():
    workload = counts.ROWS["embedding_bag"].workload(False, "cuda", sizes=(512, 8, 100, 128))
    (gather,) = counts.count(workload, Options.of(arch="sm_80"), blocks=2**31 - 1)
    stored = sum(s.used_bytes for s in gather.sites if (s.instruction, s.space) == ("store", "global"))
    assert stored == 512 * 128 * 4 and gather.usage.registers > 0


@pytest.mark.long
@pytest.mark.usefixtures("nvrtc")
@pytest.mark.parametrize(("name", "arch"), ON_TARGET)
def test_targets(name, arch):
    row = counts.ROWS[name]
    assert not list(
        counts.misses(
            row, counts.count(row.workload(False, "cuda"), Options.of(arch=arch), 1 + row.memory_bound)
        )
    )
