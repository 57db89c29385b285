"""Which part of a message is the dump, and which of the code before it counts."""

import re
import textwrap

import numpy as np
import pytest

from tests.frontends.relay.reading import names, outputs, read
from tuner.errors import InputError
from tuner.frontends import read_graph

RELAY = "def @main(%x: Tensor[(4), float32]) {\n  exp(%x)\n}\n"
BARE = "free_var %x: Tensor[(4), float32];\nexp(%x)\n"
RELAX = '@R.function\ndef main(x: R.Tensor((4,), "float32")):\n    return R.exp(x)\n'
SIZED = RELAX.replace("4", "N")
each_dump = pytest.mark.parametrize("dump", [RELAY, BARE, RELAX], ids=["relay", "bare", "relax"])


@each_dump
def test_an_unfenced_dump_comes_before_a_fenced_one(dump):
    graph = read(f"Before:\n{dump}After:\n```\n{dump.replace('exp', 'tanh')}```\n")
    assert names(graph) == ["exp"] and "first of several" in graph.notes[0]


@pytest.mark.parametrize(
    ("cut", "cause"),
    [
        (RELAY.replace("exp(%x)\n}", "%0 = exp(%x);"), "line 4.*cut short"),
        (BARE.replace("exp(%x)", "%0 = exp(%x);"), "line 4"),
        (RELAX.replace("return", "y ="), "line 4.*without a return"),
        (RELAX.replace("return R.exp(x)", "..."), "line 4.*left out"),
    ],
)
def test_a_first_dump_that_is_cut_short_is_not_passed_over(cut, cause):
    with pytest.raises(InputError, match=cause):
        read(f"Before:\n{cut}After:\n```\n{RELAY}```\n")


@each_dump
def test_a_quoted_header_is_skipped_with_a_note(dump):
    graph = read(f"Why\n{dump.splitlines()[0]}\nin this?\n```\n{dump}```\n")
    assert names(graph) == ["exp"] and "line 2 for a quotation" in graph.notes[0]


@each_dump
def test_fences_on_the_lines_of_the_dump(dump):
    assert names(read(f"```{dump.rstrip()}```\nThanks")) == ["exp"]


@pytest.mark.parametrize(("opening", "closing"), [("/", "/"), ("/*", "/"), ("/", "*/")])
def test_comments_that_markdown_took_for_emphasis(opening, closing):
    typed = f"{opening} ty=Tensor[(2, 1), float32] span=/a/b:0:0 {closing}"
    graph = read(RELAY.replace("exp(%x)", f"%0 = exp(meta[relay.Constant][0] {typed}) {typed};\n  %0 / %x"))
    assert graph.outputs[0].shape == (2, 4) and "Markdown" in graph.notes[0]


@each_dump
def test_only_the_code_must_be_utf8(dump):
    assert names(read_graph(f"Voil\xe0:\n{dump}".encode("cp1252"), name="test")) == ["exp"]
    with pytest.raises(InputError, match=r"line \d, column \d+: .* save the file as UTF-8"):
        read_graph(dump.replace(": ", ":\xa0").encode("cp1252"), name="test")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PK\x03\x04\0\0", "zip archive"),
    ],
)
def test_a_file_that_is_no_graph_is_named(data, cause):
    with pytest.raises(InputError, match=cause):
        read_graph(data, name="test")


def test_a_missing_shape_has_its_place_once():
    with pytest.raises(InputError, match=r"^line 3, column 12: the text does not show"):
        read(RELAX.replace("exp(x", 'add(x, metadata["relax.expr.Constant"][0]'))


@each_dump
@pytest.mark.parametrize(
    "message",
    [
        "My model:\n```python\n@tf.function\ndef f(x):\n    return tf.tanh(x)\n```\ngives\n```\nDUMP```",
        "@tf.function\ndef f(x):\n    return tf.tanh(x)\n\nDUMP",
        "Why is there no `fn (%p0: Tensor, Primitive=1) -> Tensor` in this?\n\nDUMP",
        "Why is there no fn (%p0: Tensor[(4), float32]) in this?\n\nDUMP",
        "This line is slow:\n%0 = tanh(%x);\nIt is from\n```\nDUMP```",
        "DUMP\n- 2 kernels come out",
        "DUMP* exp(%x) is slow",
        "DUMP\n> - 2\n> - 3",
    ],
)
def test_prose_that_resembles_code(message, dump):
    graph = read(message.replace("DUMP", dump))
    assert names(graph) == ["exp"] and "ignored the text" in graph.notes[-1]


@pytest.mark.parametrize("quoting", ["", "> ", ">> "])
@pytest.mark.parametrize(("operator", "want"), [(">", [0, 0, 0, 2]), (">=", [0, 0, 1, 2])])
def test_a_wrapped_comparison_is_no_quoting(quoting, operator, want):
    text = f"""@T.prim_func
def main(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
    for i in range(4):
        B[i] = T.if_then_else(A[i]
{operator} +1.0, A[i], T.float32(0))
"""
    assert outputs(read(textwrap.indent(text, quoting)), A=np.float32([-1, 0, 1, 2]))[0].tolist() == want


def test_a_wrapped_result_is_noted():
    assert read(RELAY.replace("exp(%x)", "sum(%x,\nkeepdims=True)")).notes == (
        "joined lines that were wrapped",
    )


@pytest.mark.parametrize("copies", [1, 2])
def test_no_statement_is_joined_to_a_comment(copies):
    line = "    x = R.exp(x)  # the exponential first, and then the activation on top of it\n"
    with pytest.raises(InputError, match="hardswish"):
        read(RELAX.replace("    return", f"{line}    x = R.nn.hardswish(x)\n" * copies + "    return"))


@pytest.mark.parametrize(
    "before",
    [
        "N = 8\nnp.random.seed(0)  # :(\n",
        "N: int = 4\nN = N * 2\nprint(\n    N,\n)\n",
        'N = 8\n@cache\ndef helper(N):\n    """Some\n    words."""\n    N = 2\n    return N\n',
        "N = 8\nif big:\n    M = 2\n",
        "Here is my script:\nN = 8\n",
    ],
)
def test_settings(before):
    assert read(before + SIZED).inputs[0].shape == (8,)


def test_settings_of_the_function_that_holds_the_module():
    text = "N = 2\ndef build():\n" + textwrap.indent(f"N = 8\n{SIZED}", "    ")
    assert read(text).inputs[0].shape == (8,)
    with pytest.raises(InputError, match="--dim N="):
        read("N = 2\ndef build(N):\n" + textwrap.indent(SIZED, "    "))


@pytest.mark.parametrize(
    "change",
    [
        "if big:\n    N = 1024\nelse:\n    N = 8",
        "if big:\nN = 1024\nelse:\nN = 8",
        "if big: N = 1024",
        "try:\n    N = 4\nexcept OSError:\n    pass",
        "for N in sizes:\n    print(N)",
        "N *= 2",
    ],
)
def test_a_setting_that_may_have_changed_is_asked_for(change):
    with pytest.raises(InputError, match="--dim N="):
        read(f"N = 2\n{change}\n{SIZED}")


MODULE = """@I.ir_module
class Net:
    @T.prim_func
    def double(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
        for i in range(4):
            B[i] = A[i] * T.float32(2)

    @R.function
    def main(
        x: R.Tensor((4,), "float32"),
    ):
        cls = Net
        y = R.call_tir(cls.double, (x,), R.Tensor((4,), "float32"))
        return R.negative(y)
"""


@pytest.mark.parametrize("lost", ["@", "@I", "@[TR]", "@[IT]"])
@pytest.mark.parametrize("message", ["DUMP", "Hi\n```\nDUMP```", "Before:\n\nDUMP\nAfter:\nDUMP"])
def test_a_module_that_has_lost_its_decorators(lost, message):
    text = message.replace("DUMP", re.sub(rf" *{lost}.*\n", "", MODULE))
    for each in (text, re.sub(r"(?m)^ +", "", text)):
        assert outputs(read(each), x=np.float32([0, 1, 2, 3]))[0].tolist() == [0, -2, -4, -6]


def test_a_function_without_a_decorator_is_read_unless_it_is_a_quotation():
    bare = RELAX.removeprefix("@R.function\n")
    assert names(read(bare)) == ["exp"]
    assert names(read(f"Why is\n{bare.replace('exp', 'tanh')}not this?\n{RELAX}")) == ["exp"]
