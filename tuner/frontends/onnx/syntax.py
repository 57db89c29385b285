"""Tells ONNX's two kinds of text by their first words. It does not import `onnx`, which is slow to load."""

import re
from typing import Literal

_LEAD = rb"(?:\xef\xbb\xbf)?(?:\s|#[^\n]*+)*+"
_FIELD = rb"(?:ir_version|opset_import|producer_name|producer_version|domain|model_version|doc_string)"

_START = re.compile(
    rb"%b(?:(?P<onnx><%b%b\s*:)|%b\s*[:{]|graph\s*:?\s*\{)" % (_LEAD, _LEAD, _FIELD, _FIELD),
)
_USES = {
    "onnx": rb"=\s*+(?:ai\.onnx\.)?(?P<name>%b)\s*+[<(]",
    "protobuf": rb"""op_type\s*+:\s*+["'](?P<name>%b)["']""",
}


def text_syntax(data: bytes) -> Literal["onnx", "protobuf"] | None:
    """ONNX's own syntax, or protobuf's text format."""
    if found := _START.match(data):
        return "onnx" if found["onnx"] else "protobuf"
    return None


def line_of_operator(data: bytes, operator: str) -> int | None:
    """Where text first applies this operator of the default domain. ONNX's parsers keep no places."""
    if not (syntax := text_syntax(data)):
        return None
    use = _USES[syntax] % re.escape(operator.encode())
    for found in re.finditer(rb'#[^\n]*+|%b|"(?:[^"\\]++|\\.)*+"' % use, data):
        if found["name"]:
            return data.count(b"\n", 0, found.start("name")) + 1
    return None
