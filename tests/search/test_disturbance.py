"""A busy machine is noticed, and leaves nothing behind."""

import os
import subprocess
import sys

import pytest

import tuner
from tests.kernels import DEVICE, compiler
from tests.search.graphs import bag, fusing_costs
from tests.search.test_tune import logged
from tuner.measure.cpu.station import CpuStation
from tuner.measure.lab import open_lab
from tuner.store import tables
from tuner.target.device import Roofline


@pytest.fixture
def machine(simulated, monkeypatch):
    """`machine.waiting` is the share of the time for which other programs hold the cores."""

    def waiting_in(station, work):
        if work:
            work()
        return simulated.waiting

    monkeypatch.delenv("FUSETUNE_MAX_DISTURBANCE")
    monkeypatch.setattr(CpuStation, "waiting_in", waiting_in)
    simulated.waiting, simulated.ms = 0, fusing_costs(1.5)
    return simulated


def test_a_program_on_the_same_core_shows_as_waiting():
    with open_lab(compiler(), DEVICE.model_copy(update={"threads": 1})) as lab:
        core = {min(os.sched_getaffinity(0))}
        os.sched_setaffinity(lab.runner.start().pid, core)
        spin = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
        with subprocess.Popen(spin, stdout=subprocess.PIPE) as other:
            os.sched_setaffinity(other.pid, core)
            other.stdout.readline()
            waiting = lab.waiting_in(lambda: [lab.runner.ask("load", 60) for _ in range(5)])
            other.kill()
    assert waiting > 0.3


@pytest.mark.parametrize("is_known", [False, True])
def test_nothing_from_a_busy_machine_is_kept(machine, is_known):
    if is_known:
        tuner.tune(bag(bags=8), budget=1)
    kept = tables.devices, tables.trials, tables.duels, tables.tunings
    before, predicted = list(map(logged, kept)), tuner.predict(bag())
    machine.waiting = 0.5
    report = tuner.tune(bag(), budget=10)
    assert report.disturbed and any("the machine was busy" in note for note in report.notes)
    assert report.fusions[0].verdict == "tie"
    assert list(map(logged, kept)) == before and tuner.predict(bag()) == predicted

    machine.waiting = 0
    report = tuner.tune(bag(), budget=10)
    assert (report.disturbed, report.trials.reused, report.fusions[0].verdict) == (False, 0, "fuse")


def test_a_first_roofline_does_not_rest_on_one_probe(machine, monkeypatch):
    rates = iter([3600, 7200, 3600])
    monkeypatch.setattr(CpuStation, "measure_roofline", lambda _: Roofline(issues_per_us=next(rates)))
    tuner.tune(bag(), budget=1)
    assert logged(tables.devices)[0].description["roofline"]["issues_per_us"] == 7200


def test_a_slow_roofline_gives_way_to_a_quicker_one_and_any_to_a_retune(machine, monkeypatch):
    def rate_after_a_tune(probed, bags, **options):
        monkeypatch.setattr(CpuStation, "measure_roofline", lambda _: Roofline(issues_per_us=probed))
        tuner.tune(bag(bags=bags), budget=1, **options)
        return logged(tables.devices)[0].description["roofline"]["issues_per_us"]

    rates = [rate_after_a_tune(probed, bags) for bags, probed in enumerate([2000, 5000, 3000], 1)]
    assert [*rates, rate_after_a_tune(3000, 1, retune=True)] == [2000, 5000, 5000, 3000]
