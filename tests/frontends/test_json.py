import copy
import json
import random
import re
import time

import numpy as np
import pytest

from tests.graph.checks import assert_same, run_meanings
from tuner.errors import InputError
from tuner.frontends import read_graph

# Format 1 as first written. It must open for ever: add cases, but never edit this one.
BAG = {
    "format": 1,
    "name": "bag",
    "description": "Größe",
    "dims": {"batch": 2},
    "inputs": [{"name": "ids", "shape": ["batch", 3], "dtype": "int64"}, {"name": "gain", "shape": [2]}],
    "constants": [
        {"name": "table", "value": [[1, 2, 3, 4], [10, 20, 30, 40]]},
        {"name": "half", "value": 0.5},
        {"name": "bias", "shape": [2]},
    ],
    "nodes": [
        {"name": "total", "op": "sum", "inputs": ["rows"], "axis": 1},
        {"name": "rows", "op": "gather", "inputs": ["table", "ids"]},
        {"name": "halves", "op": "split", "inputs": ["total"], "axis": -1, "parts": 2, "outputs": ["a", "b"]},
        {"name": "scaled", "op": "mul", "inputs": ["a", "gain"]},
        {"name": "shifted", "op": "add", "inputs": ["b", "half", "bias", 100]},
    ],
    "outputs": ["scaled", "shifted"],
}
FEEDS = {"ids": np.int64([[0, 0, 0], [0, 1, -1]]), "gain": np.float32([1, -1]), "bias": np.float32([0, 1])}
ANSWER = [[[3, -6], [21, -42]], [[109.5, 113.5], [163.5, 185.5]]]


def read(document, **options):
    return read_graph(json.dumps(document).encode(), name="file", **options)


def changed(*path, to):
    document = place = copy.deepcopy(BAG)
    for step in path[:-1]:
        place = place[step]
    place[path[-1]] = to
    return document


def test_format_1():
    graph = read(BAG)
    assert graph.name == "bag"
    assert [tensor.name for tensor in graph.inputs] == ["ids", "gain"]
    assert [tensor.name for tensor in graph.constants] == ["table", "bias"] and [*graph.values] == ["table"]
    assert [operation.name for operation in graph.operations] == [
        "rows",
        "total",
        "halves",
        "scaled",
        "shifted",
    ]
    assert_same(run_meanings(graph, FEEDS), ANSWER)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_any_unicode_encoding_and_line_ending(encoding):
    text = "\n " + json.dumps(BAG, indent=2, ensure_ascii=False)
    assert_same(
        run_meanings(read_graph(text.replace("\n", "\r\n").encode(encoding), name="f"), FEEDS), ANSWER
    )


def test_dims_override_the_files_and_must_all_be_bound():
    graph = read(BAG, dims={"batch": 7, "typo": 1})
    assert graph.outputs[0].shape == (7, 2) and "'typo'" in graph.notes[0]
    with pytest.raises(InputError, match="'batch' of 'ids'; pass --dim batch=N"):
        read(changed("dims", to={}))


def test_inputs_become_constants_by_glob_or_by_value():
    graph = read(
        BAG, const=["g*", "nothing"], constants={"ids": FEEDS["ids"], "half": np.array(2, np.float32)}
    )
    assert not graph.inputs and [*graph.values] == ["ids", "table"]
    assert graph.notes == ("--const: no input matches 'nothing'",)
    assert run_meanings(graph, FEEDS)[1][0, 0] == 111


@pytest.mark.parametrize(
    ("constants", "cause"),
    [
        ({"bais": np.float32([0, 1])}, "no input or constant 'bais'"),
        ({"bias": np.float32([0])}, "'bias' is float32[1], but the graph has float32[2]"),
        ({"bias": np.float64([0, 1])}, "'bias' is float64[2]"),
    ],
)
def test_given_constants_are_checked(constants, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        read(BAG, constants=constants)


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ([], "not a graph"),
        (changed("format", to=2), "in format 2"),
        (changed("format", to=True), "'format': should be a valid integer"),
        (changed("ouputs", to=[]), "'ouputs': unknown key"),
        (changed("outputs", to=[]), "no outputs"),
        (changed("outputs", 0, to="nope"), "output 'nope' is not defined"),
        (changed("inputs", 0, "shape", 1, to=-1), "input 'ids', 'shape'[1]: should be a whole number"),
        (changed("inputs", 0, "shape", 1, to=10**30), "input 'ids': shape [2, more than 2^64] is too large"),
        (changed("inputs", 0, "shape", to=[1] * 99), "input 'ids', 'shape'"),
        (changed("inputs", 0, "dtype", to="complex64"), "input 'ids', 'dtype'"),
        (changed("inputs", 1, "name", to="ids"), "'ids' is defined twice"),
        (changed("inputs", 1, "name", to="a\0"), "must not contain '\\x00'"),
        (changed("inputs", 1, "name", to="\ud800"), "\\ud800"),
        (changed("inputs", 1, "shape", to=[3]), "node 'scaled' (mul): the shapes of"),
        (
            changed("constants", 0, "value", to=[[1], [1, 2]]),
            "constant 'table': the values are not rectangular",
        ),
        (changed("constants", 0, "value", to=["1"]), "constant 'table', 'value': should be a number"),
        (changed("constants", 0, "dtype", to="bool"), "constant 'table': the values do not fit bool"),
        (changed("constants", 0, "shape", to=[4, 2]), "constant 'table': the values have shape [2, 4]"),
        (changed("constants", 2, to={"name": "bias"}), "constant 'bias': give a value or a shape"),
        (changed("nodes", 0, "op", to="summ"), "node 'total': unknown operator 'summ'"),
        (changed("nodes", 0, "keep", to=True), "node 'total' (sum): unknown attribute 'keep'"),
        (changed("nodes", 0, "inputs", to=["row"]), "node 'total': tensor 'row' is not defined"),
        (changed("nodes", 0, "inputs", to=[None]), "node 'total', 'inputs'[0]: should be the name"),
        (changed("nodes", 1, "inputs", 0, to="a"), "cycle: 'total' -> 'halves' -> 'rows' -> 'total'"),
        (changed("nodes", 2, "name", to="total"), "another node has this name"),
        (changed("nodes", 2, "parts", to=4), "has 4 outputs, not 2"),
        (changed("nodes", 3, "name", to="gain"), "tensor 'gain' is defined twice"),
    ],
)
def test_bad_documents(document, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        read(document)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \n", "empty"),
        (b'{"format": 1,\n', "line 2"),
        (b'{"format": 1, "format": 1}', "'format' is given twice"),
        (b'{"name": "\xe9"}', "save it as UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"format": ' + b"9" * 5000 + b"}", "too many digits"),
        (b"\x89PNG\r\n", "not an ONNX model, a JSON graph"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_bytes(data, cause):
    with pytest.raises(InputError, match=cause):
        read_graph(data, name="f")


def test_any_value_in_any_place_is_read_or_refused_cleanly():
    def places(tree, path=()):
        children = (
            tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ()
        )
        for key, child in children:
            yield (*path, key)
            yield from places(child, (*path, key))

    oddities = [
        None,
        True,
        0,
        -1,
        2**63,
        10**400,
        1.5,
        np.nan,
        "",
        "a",
        "\udc80",
        [],
        [[]],
        [0],
        {},
        {"\udc80": 1},
    ]
    refused = 0
    for path in places(BAG):
        for oddity in random.Random(str(path)).sample(oddities, 12):
            try:
                read(changed(*path, to=oddity))
            except InputError as error:
                assert str(error).isprintable()
                refused += 1
    assert refused > 500


def test_a_long_chain_in_reverse_order_reads_in_linear_time():
    def seconds(length):
        nodes = [{"name": f"t{n + 1}", "op": "relu", "inputs": [f"t{n}"]} for n in reversed(range(length))]
        document = {"format": 1, "inputs": [{"name": "t0", "shape": [4]}], "nodes": nodes}
        start = time.process_time()
        assert len(read(document | {"outputs": [f"t{length}"]}).operations) == length
        return time.process_time() - start

    assert seconds(5000) < 40 * seconds(500)
