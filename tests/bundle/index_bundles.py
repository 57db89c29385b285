"""What a bundle must do with indices and with the names of inputs, on either target."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tuner
from tests.bundle.test_bundle import model_in
from tuner.graph.builder import GraphBuilder

TABLE = np.arange(10, dtype=np.float32)
IDS, SHIFT = np.arange(37) % 20 - 10, np.int32([1, 2])


def lookups():
    """At an input, at a value computed from one, at a constant, and at a value computed from that."""
    g = GraphBuilder("lookups")
    table, order = g.constant("table", TABLE), g.constant("order", np.int64([0, 1]))
    indices = {
        "direct": g.input("input.1", IDS.shape, "int64"),
        "shifted": g.add("add", g.input("self", [2], "int32"), 3),
        "fixed": order,
        "doubled": g.add("mul", order, 2),
    }
    return g.finish(*(g.add("gather", table, at, strict=True, name=name) for name, at in indices.items()))


def changed(array, at, value):
    array = array.copy()
    array[at] = value
    return array


def check_lookups(folder, on_device=np.asarray, **options):
    tuner.build(lookups(), folder, **options)
    model, named = model_in(folder), {"self": SHIFT, "input.1": IDS}
    for at, value in ((0, 10), (20, -11), (36, 2**32)):
        with pytest.raises(ValueError, match=rf"'input.1': .* 'direct': .* -10 to 9, .* \[{at}\] is {value}"):
            model(on_device(changed(IDS, at, value)), SHIFT)
    with pytest.raises(ValueError, match="computed from 'self' is outside the table of 'shifted'"):
        model(IDS, changed(SHIFT, 1, 7))
    for order, message in (([0, 10], "'order': .* 'fixed'"), ([0, 5], "from the constants .* 'doubled'")):
        with pytest.raises(ValueError, match=message):
            model_in(folder, constants={"order": order})

    for direct, shifted, *_ in (model(**named), model(named), model(IDS, **{"self": SHIFT})):
        assert_array_equal(direct, TABLE[IDS])
        assert_array_equal(shifted, [4, 5])
    for inputs, keywords, message in (
        ((), named | {"input": 0}, r"no inputs named \['input'\]"),
        ((IDS,), named, r"\['input.1'\] are given both"),
        ((), {"self": SHIFT}, r"\['input.1'\] must be given too"),
    ):
        with pytest.raises(TypeError, match=message):
            model(*inputs, **keywords)
    return model
