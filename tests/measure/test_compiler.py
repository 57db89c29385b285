import pytest

import tuner
from tests.search.graphs import reshape_sum


@pytest.mark.parametrize("cc", ["no-such-compiler", "false", "true", "'"])
def test_without_a_compiler_tuning_says_so_and_predicting_works(monkeypatch, cc):
    monkeypatch.setenv("CC", cc)
    with pytest.raises(tuner.UnavailableError, match=r"C compiler.*Install GCC or Clang"):
        tuner.tune(reshape_sum(), budget=1)
    assert tuner.predict(reshape_sum()).plans["best"].source == "predicted"


def test_a_compiler_without_openmp_gives_one_thread_and_says_so(monkeypatch, tmp_path):
    wrapper = tmp_path / "plain cc"
    wrapper.write_text('#!/bin/sh\ncase "$*" in *-fopenmp*) exit 1;; esac\nexec cc "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("CC", f"'{wrapper}'")
    monkeypatch.setattr("tuner.measure.host.allowed_cores", lambda: 2)
    report = tuner.build(reshape_sum(), tmp_path / "bundle")
    assert report.device.threads == 1
    assert "no OpenMP" in report.notes[0]
    with pytest.raises(tuner.UnavailableError, match="--threads 1"):
        tuner.build(reshape_sum(), tmp_path / "bundle", threads=2)
