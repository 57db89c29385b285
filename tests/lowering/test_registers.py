"""The C compiler keeps a register tile's operands in registers."""

import re
import subprocess

from tests.codegen.vector_harness import require
from tests.fusion.rewriting import Case, normal
from tests.kernels import AVX512, program_of_call
from tuner.codegen.c import print_candidates, support_headers
from tuner.loops.schedule import Schedule
from tuner.measure.cpu.compiler import flags_for


def test_a_bias_that_waits_for_the_epilogue_takes_no_register_from_the_product(tmp_path):
    require(compiler := "x86_64-linux-gnu-gcc")
    case = Case(
        lambda g, x, w, b: g.add("add", g.add("matmul", x, w), b),
        {"x": normal(128, 384)},
        {"w": normal(384, 384), "b": normal(384)},
    )
    schedule = Schedule(order=("i1", "i0"), blocks={"i1": 48}, sharing="dynamic", packed=("in1",))
    program = program_of_call(case.call, schedule.running(vector="i1", unroll={"i0": 8, "i1": 3}), AVX512)
    for name, text in (support_headers() | print_candidates({"product": program})).items():
        (tmp_path / name).write_text(text)
    command = [compiler, *flags_for(AVX512), "-S", "-o-", "model.c"]
    blocks = re.split(
        r"^\.L\w+:|^\tj.*", subprocess.check_output(command, cwd=tmp_path, text=True), flags=re.M
    )
    (loop,) = (block for block in blocks if block.count("vfmadd") == 24)
    assert "(%rsp)" not in loop
