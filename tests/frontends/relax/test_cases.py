"""Scripts as TVM prints them and people write them, each beside a NumPy reference, and what mail does to them."""

import re
import runpy
import textwrap
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tuner
from tests.frontends.relay.reading import names, read
from tests.kernels import on_the_main_plans
from tuner.errors import InputError
from tuner.fusion.dataflow import Dataflow

CASES = Path(__file__).parent / "cases"
TEXTS = {path.stem: path.read_text() for path in sorted(CASES.glob("*.relax"))}
OTHER = '@I.ir_module\nclass After:\n    @R.function\n    def main(z: R.Tensor((3,), "int32")):\n        return z\n'


@cache
def reference_of(case):
    return runpy.run_path(str(CASES / f"{case}.ref.py"))


def graph_of(case, text=None):
    return read(text or TEXTS[case], dims=reference_of(case).get("DIMS", {}))


def described(graph):
    return Dataflow(graph).key, names(graph), graph.inputs, graph.constants, graph.submitted


@pytest.mark.parametrize("case", TEXTS)
def test_each_plan_gives_the_reference(case):
    reference, graph, random, feeds = reference_of(case), graph_of(case), np.random.default_rng(0), {}
    for name, (shape, dtype) in reference["INPUTS"].items():
        if name in reference.get("INT_RANGE", ()):
            feeds[name] = random.integers(*reference["INT_RANGE"][name], shape, dtype)
        else:
            values = random.standard_normal(shape, dtype)
            feeds[name] = abs(values) + 0.5 if name in reference.get("POSITIVE", ()) else values
    assert [tensor.name for tensor in (*graph.inputs, *graph.constants)] == list(feeds)
    for outputs in on_the_main_plans(graph, feeds):
        for got, want in zip(outputs, reference["reference"](**feeds), strict=True):
            assert_allclose(got, want, 1e-3, 1e-3)


def test_marked_functions_are_the_submitted_groups():
    graph = graph_of("relax09_composite_codegen")
    assert graph.submitted == (("lv.lv", "lv.lv1", "lv"), ("lv3", "lv4", "lv1"))
    assert graph_of("relax01_forward_rms_swiglu").submitted is None


def wrapped(text, width=64):
    lines = (
        textwrap.fill(line, width, break_long_words=False, break_on_hyphens=False)
        for line in text.splitlines()
    )
    return "\n".join(lines) + "\n"


def flush(text):
    return "\n".join(map(str.strip, text.splitlines()))


def folded(text):
    return "\n".join(line[at : at + 50] for line in text.splitlines() for at in range(0, len(line) + 1, 50))


DAMAGE = {
    "fenced": (lambda t: f"Why is it slow?\n\n```python\n{t}```\nThanks, it's urgent!", "ignored the text"),
    "in prose": (lambda t: f"Hi all,\n\n{t}\nThat's all (really)\n-- \nAda", "ignored the text"),
    "before and after": (lambda t: f"Before:\n{t}\nAfter:\n{OTHER}", "first of several"),
    "indented": (lambda t: textwrap.indent(t, "    "), ""),
    "tabs": (lambda t: t.replace("    ", "\t").replace("\n", "\r\n"), ""),
    "coloured": (lambda t: re.sub(r"@\w+|def|return", "\x1b[38;5;28;01m\\g<0>\x1b[39;00m", t), ""),
    "double spaced": (lambda t: t.replace("\n", "\n\n"), ""),
    "flush": (flush, "indentation"),
    "partly flush": (lambda t: re.sub(r"(?m)^ +(?=\w+\[|R.output|return)", "", t), "indentation"),
    "wrapped": (wrapped, "wrapped"),
    "wrapped and flush": (lambda t: flush(wrapped(t, 61)), "indentation"),
    "quoted": (
        lambda t: "Ada wrote:\n" + textwrap.indent(wrapped(t), "> ", bool) + "\nSame here.",
        "quoting",
    ),
    "folded": (folded, "rejoined"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_changes_nothing_but_the_notes(damage):
    change, note = DAMAGE[damage]
    for case, text in TEXTS.items():
        graph = graph_of(case, change(text))
        assert described(graph) == described(graph_of(case)), case
        assert note in " ".join(graph.notes), case


@pytest.mark.parametrize("path", sorted(CASES.glob("*__no_indent.txt")), ids=lambda path: path.stem)
def test_lost_indentation(path):
    assert described(tuner.load_graph(path)) == described(graph_of(path.stem.partition("__")[0]))


def test_a_last_line_may_break_at_any_space():
    """Cut short there, it would still be a script, of another meaning."""
    case = "legalized_layers"
    start, want = TEXTS[case].rindex("T_split_1[v_ax0"), described(graph_of(case))
    for at in [at for at in range(start, TEXTS[case].index("\n", start)) if TEXTS[case][at] == " "]:
        assert described(graph_of(case, f"{TEXTS[case][:at]}\n{TEXTS[case][at + 1 :]}")) == want


def test_places_are_those_of_the_users_file():
    text = 'Hello,\n\n> @R.function\n> def f(x: R.Tensor((4,), "float32")):\n> return R.add(x, y)\n'
    with pytest.raises(InputError, match="line 5, column 19: 'y' is not defined"):
        read(text)


def test_a_module_that_was_cut_before_its_entry_is_refused():
    with pytest.raises(InputError, match="no Relax function calls these prim_funcs"):
        read(TEXTS["relax07_call_tir_block_legacy"].partition("@R.function")[0])
