"""JSON graphs and ONNX text as people paste them."""

import textwrap

import pytest

from tests.frontends.relay.reading import names, read
from tuner.errors import InputError
from tuner.frontends import read_graph

JSON = """{
  "inputs": [{"name": "x", "shape": [4]}],
  "format": 1,
  "nodes": [{"name": "y", "op": "exp", "inputs": ["x"]}],
  "outputs": ["y"]
}
"""
ONNX = """<
  ir_version: 9, opset_import: ["" : 18]
>
g (float[4] x) => (float[4] y) {
  y = Exp(x)
}
"""
each_document = pytest.mark.parametrize("document", [JSON, ONNX], ids=["json", "onnx"])


@each_document
@pytest.mark.parametrize(
    "message",
    [
        "```json\nDUMP```\n",
        "```DUMP```",
        "DUMP```\n",
        '# Slow\nWith {"budget": 3}:\n\n~~~\nDUMP~~~\nAny idea? :-}',
        "[help] Here it is: DUMP\nThanks",
        "DUMP\nThanks",
        'Is {"format": 1} or ir_version: 9 right in\n```\nDUMP```',
    ],
)
def test_text_around_is_ignored_with_a_note(document, message):
    for quoting in ("", "> ", ">> "):
        graph = read(textwrap.indent(message.replace("DUMP", document), quoting))
        assert names(graph) == ["y"] and "ignored the text" in graph.notes[-1]


@each_document
def test_what_editors_do(document):
    typeset = document.replace('"', "\u201d").replace("  ", "\xa0 ").replace("\n", "\r\n")
    for encoding in ("utf-8", "utf-16"):
        graph = read_graph(typeset.encode(encoding), name="test")
        assert names(graph) == ["y"] and "typographic" in graph.notes[0]


def test_typography_inside_a_valid_file_is_kept():
    assert names(read(JSON.replace('"y"', '"a\u2013b"'))) == ["a\u2013b"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"// my graph\n{JSON}", "line 1, column 1: JSON has no comments; remove '// my graph'"),
        (f"/* mine */ {JSON}", r"line 1, column 1: JSON has no comments; remove '/\* mine"),
        (f"See:\n```jsonc\n// mine\n{JSON}```", "line 3, column 1: JSON has no comments"),
        (JSON.replace("1,", "1, # first"), "line 3, column 16: JSON has no comments; remove '# first'"),
        (textwrap.indent(JSON.replace('["y"]', '["y",]'), "> "), "line 5, column 21: .*comma"),
        (JSON.replace('"', "'"), "line 2, column 3: .*double quotes"),
        (f"```\n{JSON[:-4]}\n```", "not valid JSON"),
        (ONNX + '<domain: "d", opset_import: ["": 18]> f (a) => (b) { b = Re', "not valid ONNX text"),
        (JSON * 2, "line 7, column 1: Extra data"),
        (f"Hi\n```\n{ONNX.replace('Exp', 'Epx')}```", "^line 7: .*'Exp'"),
        (ONNX.partition(">\n")[2], "has no header; start it with <ir_version"),
    ],
)
def test_the_cause_is_named(text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)
