import os
import subprocess
import sys

import pytest

from fusetune.workers.hardware import find_device
from tuner.measure import turns
from tuner.measure.gpu.devices import find_gpu
from tuner.measure.lab import open_lab
from tuner.measure.runner import Runner
from tuner.measure.turns import turn_on
from tuner.search.budget import Budget

WAITER = "from tuner.measure.turns import turn_on\nwith turn_on('cuda', lambda: exit(7)): pass"


def test_each_gpu_has_one_lock_whatever_it_is_called(fake_gpu, monkeypatch):
    def status_on(visible):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        return subprocess.run([sys.executable, "-c", WAITER]).returncode

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    with turn_on("cuda"):
        assert [status_on("0,1"), status_on("GPU-1")] == [0, 7]
    assert find_device("cuda").memory == 16 << 30


@pytest.mark.parametrize(("is_shared", "statuses"), [("0", [7, 7]), ("1", [0, 7])])
def test_a_shared_gpu_is_held_only_while_the_child_uses_it(nvrtc, fake_gpu, monkeypatch, is_shared, statuses):
    def try_for_a_turn(*_, **__):
        found.append(subprocess.run([sys.executable, "-c", WAITER]).returncode)

    found, gpu = [], find_gpu()
    monkeypatch.setenv("FUSETUNE_SHARE_GPU", is_shared)
    with Budget(1).turn("cuda", "tuning"), open_lab(nvrtc, gpu) as lab:
        try_for_a_turn()
        turns._gpu(os.environ.get("CUDA_VISIBLE_DEVICES"))  # which asks a child too
        monkeypatch.setattr(Runner, "ask", try_for_a_turn)
        lab.runner.ask("race", 1)
    assert found == statuses


def test_a_check_holds_a_shared_gpu_only_for_its_kernels(nvrtc, fake_gpu, monkeypatch):
    def note(_runner, verb, *_, **__):
        is_held[verb] = subprocess.run([sys.executable, "-c", WAITER]).returncode == 7

    is_held, gpu = {}, find_gpu()
    monkeypatch.setenv("FUSETUNE_SHARE_GPU", "1")
    with open_lab(nvrtc, gpu) as lab:
        turns._gpu(os.environ.get("CUDA_VISIBLE_DEVICES"))
        monkeypatch.setattr(Runner, "ask", note)
        lab.runner.ask("run", 1)
    assert is_held == {"prepare": False, "launch": True, "collect": False}
