"""Dumps as TVM prints them, each beside a NumPy reference, and what mail and forums do to them."""

import runpy
import textwrap
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tuner
from tests.frontends.relay.reading import names, read
from tests.kernels import on_the_main_plans
from tuner.errors import InputError
from tuner.frontends import read_graph
from tuner.fusion.dataflow import Dataflow

CASES = Path(__file__).parent / "cases"
TEXTS = {path.stem: path.read_text() for path in sorted(CASES.glob("*.relay"))}
OTHER = "def @main(%z: Tensor[(3), float32]) {\n  exp(%z)\n}\n"


def feeds_for(reference):
    random, feeds = np.random.default_rng(0), {}
    for name, (shape, dtype) in reference["INPUTS"].items():
        if dtype.startswith("int"):
            value = random.integers(*reference.get("INT_RANGE", {}).get(name, (0, 2)), shape)
        elif name in reference.get("POSITIVE", ()):
            value = random.uniform(0.5, 2, shape)
        else:
            value = random.standard_normal(shape)
        feeds[name] = value.astype(dtype)
    reference.get("adjust", lambda *_: None)(feeds, random)
    return feeds


@pytest.mark.parametrize("case", TEXTS)
def test_each_plan_gives_the_reference(case):
    reference = runpy.run_path(str(CASES / f"{case}.ref.py"))
    graph, feeds = tuner.load_graph(CASES / f"{case}.relay"), feeds_for(reference)
    assert [tensor.name for tensor in (*graph.inputs, *graph.constants)] == list(feeds)
    assert not graph.notes
    for outputs in on_the_main_plans(graph, feeds):
        for got, want in zip(outputs, reference["reference"](**feeds), strict=True):
            assert_allclose(got, want, 1e-3, 1e-3)


def wrapped(text):
    lines = (
        textwrap.fill(line, 60, break_long_words=False, break_on_hyphens=False) for line in text.splitlines()
    )
    return "\n".join(lines) + "\n"


DAMAGE = {
    "fenced": (
        lambda t: f"[Relay] why is `def @main(...)` slow?\n\n```text\n{t}```\nThanks!",
        "ignored the text",
    ),
    "in prose": (lambda t: f"Hi all,\n\n{t}\n(that's all of it)\n-- \nAda", "ignored the text"),
    "in a log": (lambda t: f"[09:41:07] transform.cc:655: PrintIR():\n{t}", "ignored the text"),
    "in a script": (lambda t: f'mod = tvm.relay.fromtext("""\n{t}""")\nprint(mod)\n', "ignored the text"),
    "before and after": (lambda t: f"Before:\n{t}\nAfter:\n{OTHER}", "first of several"),
    "two fences": (lambda t: f"```\n{t}```\nbecomes\n```\n{OTHER}```\n", "first of several"),
    "quoted": (
        lambda t: "Ada wrote:\n" + textwrap.indent(wrapped(t), "> > ", bool) + "\nSame here.",
        "quoting",
    ),
    "typeset": (
        lambda t: t.replace(" ", "\xa0").replace('="', "=\u201c").replace('",', "\u201d,"),
        "typographic",
    ),
    "at a prompt": (lambda t: f">>> mod.astext()\n{t!r}\n>>> ", "ignored the text"),
    "printed twice": (lambda t: t + OTHER, "first of several"),
    "wrapped": (wrapped, ""),
    "one line": (lambda t: " ".join(t.split()), ""),
}


def described(graph):
    return Dataflow(graph).key, names(graph), graph.inputs, graph.constants, graph.submitted


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_changes_nothing_but_the_notes(damage):
    change, note = DAMAGE[damage]
    for text in TEXTS.values():
        graph = read(change(text))
        assert described(graph) == described(read(text))
        assert note in " ".join(graph.notes)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_files_saved_on_windows(encoding):
    text = TEXTS["relay02_primitive_mlp"]
    graph = read_graph(text.replace("\n", "\r\n").encode(encoding), name="test")
    assert described(graph) == described(read(text)) and not graph.notes


def test_wrapping_and_lost_indentation_are_noted():
    clean, mailed = (
        TEXTS["relay02_primitive_mlp"],
        (CASES / "relay02_primitive_mlp__mail_wrapped.txt").read_text(),
    )
    flush = "\n".join(map(str.strip, clean.splitlines()))
    for text, note in ((mailed, "wrapped"), (flush, "indentation")):
        assert described(read(text)) == described(read(clean))
        assert note in read(text).notes[0]


def test_places_are_those_of_the_users_file():
    text = (
        "Hello,\r\n\r\n> ```\r\n> fn (%x: Tensor[(4), float32]) {\r\n>   add(%x,\xa0%y)\r\n> }\r\n> ```\r\n"
    )
    with pytest.raises(InputError, match="line 5, column 13: %y is not defined"):
        read(text)


@pytest.mark.parametrize("path", sorted((Path(__file__).parents[3] / "examples").glob("*.relay")), ids=str)
def test_the_examples_read(path):
    assert len(tuner.load_graph(path).operations) >= 3
