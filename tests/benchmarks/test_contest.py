import psutil
import pytest

from benchmarks.contest import run_contest
from benchmarks.folder import Folder
from benchmarks.rows import ROWS
from benchmarks.systems import OURS

MODEL = """
class Model:
    calls = 0

    def __call__(self, x):
        self.calls += 1
        if self.calls == 1:
            print("chatter on standard output", flush=True)
        {body}
"""


@pytest.fixture
def contest(tmp_path):
    workload = ROWS["transpose_sum"].workload(ragged=True)
    folder = Folder.create(tmp_path, workload)

    def run(body):
        if body:
            folder.bundle.mkdir()
            (folder.bundle / "model.py").write_text(MODEL.format(body=body))
        before = set(psutil.Process().children())
        (timing,) = run_contest(workload, folder, [OURS], rounds=1)
        assert set(psutil.Process().children()) <= before
        return timing

    return run


def test_right_bundle_is_timed(contest):
    timing = contest("return [x.sum((0, 2))]")
    assert timing.problem is None
    assert timing.rounds_ms == [timing.ms]


def test_bundle_that_is_right_only_at_first_does_not_count(contest):
    timing = contest("return [x.sum((0, 2)) * (1 if self.calls == 1 else 1.001)]")
    assert timing.error == pytest.approx(1e-3, rel=0.01)
    assert timing.ms is None


def test_crash_is_reported_with_its_cause(contest):
    timing = contest("raise OSError('no libmodel.so')")
    assert timing.problem == ("failed", "exit status 1: OSError: no libmodel.so")


def test_absent_bundle_is_reported(contest):
    assert contest(None).problem == ("missing", "no bundle was exported")
