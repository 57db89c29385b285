import pytest

import tuner
from tests.search.graphs import reshape_sum


@pytest.mark.parametrize("cc", ["no-such-compiler", "false", "true", "'"])
def test_without_a_compiler_tuning_says_so_and_predicting_works(monkeypatch, cc):
    monkeypatch.setenv("CC", cc)
    with pytest.raises(tuner.UnavailableError, match=r"C compiler.*Install GCC or Clang"):
        tuner.tune(reshape_sum(), budget=1)
    assert tuner.predict(reshape_sum()).plans["best"].source == "predicted"
