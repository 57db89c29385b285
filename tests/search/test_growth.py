"""Work grows in proportion to the graph. It is counted in calls, which no other process can disturb."""

import cProfile
import json
import pstats

import pytest

import tuner
from benchmarks.growth import FAMILIES, document


def calls_to_predict(family, operators):
    text = json.dumps(document(family, operators)).encode()
    with cProfile.Profile(subcalls=False) as profile:
        tuner.predict(tuner.load_graph(text))
    return pstats.Stats(profile).total_calls


@pytest.mark.long
@pytest.mark.parametrize("family", FAMILIES)
def test_three_times_the_operators_take_about_three_times_the_calls(family):
    small, large = (calls_to_predict(family, operators) for operators in (600, 1800))
    assert large < 4 * small
