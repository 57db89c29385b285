import logging
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.pytorch.modules import Of, assert_same, compiled, halved
from tuner.pytorch import region

pytestmark = pytest.mark.long


def test_unknown_operators_run_in_pytorch_between_regions(built, caplog):
    def function(x):
        doubled = torch.cat([torch.tensor([]), x]) * 2
        values, places = halved(doubled).sort()
        return F.dropout(values) + doubled, places

    caplog.set_level(logging.INFO, "fusetune.torch")
    fast, x = compiled(function), torch.randn(3, 8)
    results = []
    for each in (fast, function):
        torch.manual_seed(1)
        results.append(each(x))
    assert_same(*results)
    assert len(built) == 2 and "sort is left to PyTorch" in caplog.text


def test_writes_and_shared_memory_are_as_in_pytorch(runs):
    def function(x, y):
        own = x * 2
        view = own.t()
        own[0] += 1
        x += 1  # y may be x
        later = (own + y).relu_()
        return own, view, later, later, x.view(-1), own.shape[0]

    fast = compiled(function)
    for are_one in (False, True):
        given = [(x := torch.arange(6.0).view(2, 3), x if are_one else x + 5) for _ in range(2)]
        runs.clear()
        ours, theirs = fast(*given[0]), function(*given[1])
        assert len(runs) >= 2 and ours[2] is ours[3]
        for results in (ours, theirs):
            results[0].neg_()
            results[4].neg_()
        assert_same((ours, given[0]), (theirs, given[1]))


def test_dense_tensors_pass_without_a_copy_and_results_have_pytorchs_strides(runs):
    def function(x):
        return x.relu() * 2

    fast, x = compiled(function, dynamic=False), torch.randn(2, 3, 4, 6)
    for given, is_dense in (
        (x.to(memory_format=torch.channels_last), True),
        (x[1], True),
        (x[1, ..., ::2], False),
    ):
        result = fast(given)
        assert_same(result, function(given))
        assert result.stride() == function(given).stride()
        assert (runs[-1][0] == given.const_data_ptr(), runs[-1][1]) == (is_dense, result.const_data_ptr())


def test_changing_sizes_share_a_bundle_for_a_range(built, runs):
    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.norm = nn.Linear(8, 8), nn.LayerNorm(8)

        def forward(self, x):
            heads = self.linear(x).view(1, x.shape[1], 2, 4).transpose(1, 2)
            mixed = F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
            return self.norm(mixed.transpose(1, 2).flatten(2)) / x.shape[1]

    fast = compiled(module := Attention(), dynamic=True)
    for length in (5, 2, 32, 17):
        runs.clear()
        assert_same(fast(x := torch.randn(1, length, 8)), module(x))
        assert runs
    assert built == [[(2, 32)]]


def test_the_keys_and_values_of_all_layers_share_one_range(built):
    def step(x, caches):
        for keys, values in caches:
            x = F.scaled_dot_product_attention(x, keys, values) / values.shape[2]
        return x

    fast, x = compiled(step), torch.randn(1, 2, 1, 4)
    for lengths in ((5, 5), (6, 6), (7, 7), (20, 20), (7, 9)):
        caches = [[torch.randn(1, 2, length, 4) for _ in "kv"] for length in lengths]
        assert_same(fast(x, caches), step(x, caches))
    assert built == [[], [(2, 32)], [(2, 32), (2, 32)]]


def test_a_size_beyond_the_range_gets_the_next_one(built):
    fast = compiled(lambda x: x.sum(1), dynamic=True)
    for length in (40, 128, 129):
        assert_same(fast(x := torch.rand(1, length)), x.sum(1))
    assert built == [[(33, 128)], [(129, 512)]]


def test_sizes_and_numbers_that_no_range_covers_get_their_own_bundles_up_to_a_limit(
    built, monkeypatch, caplog
):
    def function(x, factor):
        return x.view(-1, 2).sum(1) * factor

    monkeypatch.setattr(region, "MOST_BUNDLES", 2)
    fast = compiled(function, dynamic=True)
    for length, factor in ((6, 0.5), (6, 1.5), (6, 0.5), (8, 0.5)):
        assert_same(fast(x := torch.randn(length), factor), function(x, factor))
    assert built == [[], []] and "2 bundles already" in caplog.text


def test_an_index_out_of_range_is_pytorchs_error(runs):
    fast = compiled(module := nn.Embedding(10, 4))
    assert_same(fast(ids := torch.tensor([0, 9])), module(ids))
    assert module.weight.const_data_ptr() in runs[-1]
    for bad in (10, -1):
        with pytest.raises(IndexError):
            fast(torch.tensor([0, bad]))


def test_gradients_flow_and_a_frozen_part_is_compiled(built):
    module, x = nn.Sequential(nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 2)), torch.randn(3, 4)
    with torch.enable_grad():
        ours, theirs = (torch.autograd.grad(f(x).sum(), module[1].weight) for f in (compiled(module), module))
    assert_same(ours, theirs)
    assert len(built) == 1


def test_what_cannot_be_compiled_says_so_and_is_right(built, caplog):
    fast, x = compiled(module := nn.Linear(4, 4)), torch.randn(3, 4, requires_grad=True)
    with torch.enable_grad():
        assert_same(*(torch.autograd.grad(f(x).sum(), [x, module.weight]) for f in (fast, module)))
    with torch.autocast("cpu"):
        assert_same(fast(x), module(x))

    def with_autocast(x):
        with torch.autocast("cpu"):
            return module(x).relu()

    for function in (with_autocast, lambda x: (x + 1).t_() * 2, torch.vmap(torch.sin), lambda x: x[:0] + 1):
        assert_same(compiled(function)(x), function(x))
    assert not built
    assert all(cause in caplog.text for cause in ("torch.no_grad()", "autocast is on", "strides in place"))


def test_a_mutated_buffer_and_half_types_under_inference_mode(runs):
    def function(x, state):
        return (x * state.add_(1)).bfloat16().exp()

    fast, module = compiled(Of(function)), Of(function)
    with torch.inference_mode():
        for _ in range(2):
            torch.testing.assert_close(fast(x := torch.randn(4)), module(x))
    assert runs


def test_inductors_freezing_may_be_on(runs):
    module, x = nn.Linear(4, 4), torch.randn(3, 4)
    with torch._inductor.config.patch(freezing=True):
        fast = compiled(module)
        fast(x)
        module.weight.data += 1
        assert_same(fast(x), module(x))
    assert runs and module.weight.const_data_ptr() not in runs[-1]


def test_a_bundle_that_disagrees_with_pytorch_is_not_used(monkeypatch, caplog):
    from tuner.frontends.pytorch import decompositions

    monkeypatch.setitem(decompositions.decompositions(), torch.ops.aten.sin.default, torch.cos)
    assert_same(compiled(lambda x: x.sin())(x := torch.randn(4)), x.sin())
    assert "does not give PyTorch's results" in caplog.text


def test_bundles_run_on_pytorchs_threads_from_any_caller():
    torch.set_num_threads(2)
    fast, x = compiled(module := nn.Linear(256, 256)), torch.randn(256, 256)
    expected = module(x) + 0
    fast(x)
    threads = psutil.Process().num_threads()
    assert_same(fast(x), expected)
    assert psutil.Process().num_threads() == threads
    (source,) = Path(os.environ["FUSETUNE_HOME"]).glob("torch/*/model.c")
    assert "ft_parallel" in source.read_text()
    with ThreadPoolExecutor(3) as callers:
        assert_same(list(callers.map(torch.no_grad()(fast), [x] * 6)), [expected] * 6)


def test_a_damaged_bundle_is_made_again(built):
    for count, is_damaged in ((1, False), (1, True), (2, False)):
        torch.compiler.reset()
        assert_same(compiled(lambda x: x + 1)(x := torch.randn(4)), x + 1)
        assert len(built) == count
        for library in Path(os.environ["FUSETUNE_HOME"]).glob("torch/*/libmodel.so") if is_damaged else ():
            library.write_bytes(b"")


@pytest.mark.parametrize(
    "options", [{"budgett": 1}, {"budget": -1}, {"target": "cuda"}, {"bind_constants": True}, {"server": 1}]
)
def test_a_bad_option_is_named(options):
    with pytest.raises(Exception, match=f"InputError: option {next(iter(options))}:"):
        compiled(lambda x: x + 1, **options)(torch.ones(2))


def test_a_gradient_of_zeros_that_has_no_memory_is_left_to_pytorch():
    x = torch.ones(4, requires_grad=True)
    with torch.enable_grad():
        (zeros,) = torch.autograd.grad(x.sgn().sum(), x)
    assert zeros._is_zerotensor()
    assert compiled(lambda x: x * 2 + 1)(zeros).tolist() == [1] * 4
