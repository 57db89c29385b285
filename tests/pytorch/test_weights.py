import copy
import ctypes
import mmap
import os
import weakref
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

from tests.pytorch.modules import Of, assert_same, compiled
from tuner.pytorch import native, pages, weights

pytestmark = pytest.mark.long


def network():
    module = nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.ReLU(inplace=True)).eval()
    module[1].running_var.uniform_(0.5, 2)
    return module


def mapped(values, path):
    """As loaders of safetensors files leave a weight."""
    values.numpy().tofile(path)
    return torch.from_file(str(path), shared=False, size=values.numel()).view(values.shape)


def write(address, value):
    ctypes.c_float.from_address(address).value = value


def test_every_change_of_a_weight_shows_with_no_new_bundle(built, runs, monkeypatch, tmp_path):
    module, x = network(), torch.randn(4, 16)
    linear, array, flat = module[0], np.ones((32, 16), np.float32), torch.randn(2, 32, 16)
    fast, made = compiled(module), []
    fast(x)
    monkeypatch.setattr(
        "tuner.pytorch.executable.Model", lambda *given: made.append(1) or native.Model(*given)
    )
    address = linear.weight.data_ptr()
    fast(x)
    changes = [
        lambda: write(address, 3),
        lambda: linear.weight.mul_(2),
        lambda: linear.weight.data[3, 5].add_(1),
        lambda: linear.weight.detach().numpy().__imul__(-1),
        lambda: module[1].running_mean.data.add_(1),
        lambda: module.load_state_dict(network().state_dict()),
        lambda: module.load_state_dict(network().state_dict(), assign=True),
        lambda: setattr(linear, "weight", nn.Parameter(torch.randn(32, 16))),
        lambda: setattr(linear.weight, "data", flat[0]),
        lambda: setattr(linear.weight, "data", flat[1]),
        lambda: flat.neg_(),
        lambda: setattr(linear.weight, "data", torch.from_numpy(array)),
        lambda: array.__setitem__((1, 1), 9),
        lambda: setattr(linear.weight, "data", mapped(torch.randn(32, 16), tmp_path / "weight")),
        lambda: linear.weight.data.add_(1),
        lambda: (module.share_memory(), linear.bias.data.add_(1)),
    ]
    for number, change in enumerate(changes, 1):
        runs.clear()
        change()
        assert_same(fast(x), module(x))
        assert_same(fast(x), module(x))
        assert (len(runs), len(made)) == (2, number)
    assert len(built) == 1

    other = network()
    other[0].bias, made[:] = linear.bias, []
    fast_other = compiled(other)
    for _ in range(2):
        assert_same((fast(x), fast_other(x)), (module(x), other(x)))
    assert (len(built), len(made)) == (1, 1)


def test_a_model_goes_with_its_module(monkeypatch):
    models = weakref.WeakSet()
    monkeypatch.setattr(
        "tuner.pytorch.executable.Model", lambda *given: models.add(model := native.Model(*given)) or model
    )
    call, x = compiled(lambda module, x: module(x)), torch.randn(2, 16)
    call(first := nn.Linear(16, 16), x)
    call(second := copy.deepcopy(first), x)
    before = len(models)
    del second
    assert len(models) == before - 1


def test_a_buffer_that_keeps_changing_becomes_an_input(built, runs):
    fast, x = compiled(module := Of(lambda x, state: x * state)), torch.randn(4)
    for _ in range(7):
        module.state += 1
        assert_same(fast(x), module(x))
    assert len(built) == 2 and module.state.const_data_ptr() in runs[-1]


LARGE = 50_000
needs_tracking = pytest.mark.skipif(not pages._tracker(), reason="needs Linux 6.7 and userfaultfd")


@pytest.fixture
def hashed(monkeypatch):
    """The sizes of what was hashed, apart from the ends of tensors."""
    sizes, digest = [], weights.xxh3_128_digest

    def counted(memory):
        sizes.extend([memory.nbytes] * (memory.nbytes > mmap.PAGESIZE))
        return digest(memory)

    monkeypatch.setattr(weights, "xxh3_128_digest", counted)
    return sizes


@pytest.fixture(params=["tracked", "hashed"])
def each_way(request, monkeypatch):
    if request.param == "hashed":
        monkeypatch.setattr(pages, "_USERFAULTFD", {})
        monkeypatch.setattr(pages, "_tracker", cache(pages._tracker.__wrapped__))


def watching(*tensors):
    watch = weights.Watch(tensors)
    return lambda: watch.changed(tensors)


@needs_tracking
def test_a_weight_that_nothing_wrote_to_is_not_read(hashed, tmp_path):
    own, of_a_file = torch.ones(LARGE), mapped(torch.ones(LARGE), tmp_path / "weight")
    changed, elsewhere = watching(own, of_a_file), watching(own, of_a_file)
    hashed.clear()
    array = own.numpy()
    assert array.sum() + of_a_file.sum() and elsewhere() == changed() == [] and not hashed
    array[LARGE // 2] = 1
    assert changed() == elsewhere() == changed() == elsewhere() == [] and len(hashed) == 2


@pytest.mark.parametrize("size", [8, LARGE])
def test_each_watch_sees_every_write_through_an_earlier_address(size, each_way):
    weight = torch.ones(size + 2)[1:-1]
    address = weight.data_ptr()
    first, second = watching(weight), watching(torch.ones(3), weight)
    for value, place in enumerate([0, size // 2, size // 2, size - 1], 2):
        write(address + 4 * place, value)
        assert (first(), second(), first(), second()) == ([0], [1], [], [])
    for beside in (-1, size):
        write(address + 4 * beside, 9)
        assert first() == []


def test_a_new_watch_of_some_pages_hides_no_write_from_an_older_one():
    changed = watching(weight := torch.ones(2 * LARGE))
    weight[LARGE // 2] = 2
    assert (watching(weight[:LARGE])(), changed()) == ([], [0])


def test_what_the_kernel_writes_or_discards_shows(each_way, tmp_path):
    memory = mmap.mmap(-1, 4 * LARGE, mmap.MAP_PRIVATE)
    changed = watching(torch.frombuffer(memory, dtype=torch.float32))
    (path := tmp_path / "values").write_bytes(b"1234")
    with path.open("rb", buffering=0) as file:
        assert file.readinto(memoryview(memory)[LARGE:]) == 4
    assert (changed(), changed()) == ([0], [])
    memory.madvise(mmap.MADV_DONTNEED)
    assert (changed(), changed()) == ([0], [])


@pytest.mark.parametrize("shared", [False, True])
def test_a_weight_in_a_file_is_seen_to_change_whenever_it_does(shared, each_way, tmp_path):
    np.ones(LARGE, np.float32).tofile(path := tmp_path / "weight")
    weight, other = torch.from_file(str(path), shared=shared, size=LARGE), np.memmap(path, np.float32)
    changed = watching(weight)
    for change in [
        lambda: other.__setitem__(LARGE // 2, 2),
        lambda: other.__setitem__(LARGE // 2, 3),
        lambda: weight[LARGE // 3].add_(1),
        lambda: np.where(np.arange(LARGE) == LARGE // 4, 7, weight.numpy()).astype(np.float32).tofile(path),
    ]:
        before = weight.clone()
        change()
        assert changed() == [0] * (not weight.equal(before))


def test_memory_that_devices_may_write_to_is_always_read(hashed, monkeypatch):
    changed = watching(weight := torch.ones(LARGE))
    monkeypatch.setattr(pages, "_has_pinned_memory", lambda: True)
    weight[LARGE // 2] = 1  # as pinning does
    hashed.clear()
    assert changed() == changed() == [] and len(hashed) == 2


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_watches_its_own_weights():
    changed = watching(weight := torch.ones(LARGE))

    def sees_writes():
        return all(write(weight.data_ptr() + LARGE, n) or (changed(), changed()) == ([0], []) for n in (2, 3))

    if not (child := os.fork()):
        try:
            os._exit(not sees_writes())
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0 and changed() == [] and sees_writes()
