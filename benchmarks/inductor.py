"""Races `torch.compile(backend="fusetune")` against Inductor with freezing and max-autotune, in one process.

python -m benchmarks.inductor --keep compiled

Both keep what they compile in that folder, so a second run is mostly timing. The encoder is downloaded from
Hugging Face; ResNet-18 has random weights.
"""

import argparse
import copy
import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.accuracy import relative_error
from benchmarks.clocks import raced
from benchmarks.models import MOST_ERROR, table_row

_COLUMNS = "fusetune (ms)", "Inductor", "Eager", "Inductor / ours", "Error", "First call (s)", "Inductor's"
_INDUCTOR = {"max_autotune": True, "coordinate_descent_tuning": True}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.inductor", description=__doc__)
    parser.add_argument("models", nargs="*", default=["resnet18", "sentence-transformers/all-MiniLM-L6-v2"])
    parser.add_argument("--budget", type=float, default=60)
    parser.add_argument("--length", type=int, default=128, help="of an encoder's input")
    parser.add_argument("--keep", type=Path, metavar="DIR")
    options = parser.parse_args(arguments)
    with TemporaryDirectory() as temporary:
        folder = (options.keep or Path(temporary)).absolute()
        os.environ.update(
            FUSETUNE_HOME=str(folder / "fusetune"),
            FUSETUNE_DATABASE_URL="",
            TORCHINDUCTOR_CACHE_DIR=str(folder / "inductor"),
            TORCHINDUCTOR_COMPILE_THREADS="1",  # or its workers would stay, beside the timing
        )
        print(table_row(["Model", *_COLUMNS]))
        print(table_row(["---", *["---:"] * len(_COLUMNS)]))
        errors = [_measure(name, options.budget, options.length) for name in options.models]
    return int(not all(error <= MOST_ERROR for error in errors))


def _measure(name: str, budget: float, length: int) -> float:
    import torch
    from torch._inductor import config

    from benchmarks.float_models import MODELS, text_encoder

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.compiler.reset()
    module, inputs = MODELS[name]() if name in MODELS else text_encoder(name, length)
    inputs["return_dict"] = False
    # Freezing may change its module, and eager PyTorch gets its own so that no call leaves it the other's cache.
    frozen, eager = copy.deepcopy(module), partial(copy.deepcopy(module), **inputs)
    ours = partial(
        torch.compile(module, backend="fusetune", fullgraph=True, options={"budget": budget}), **inputs
    )
    theirs = partial(torch.compile(frozen, fullgraph=True, options=_INDUCTOR), **inputs)
    our_seconds = _seconds(ours)
    with config.patch(freezing=True):  # Dynamo reads it too
        their_seconds = _seconds(theirs)
    with torch.compiler.set_stance("fail_on_recompile"):
        ms, their_speed, eager_speed = raced([ours, theirs, eager])
    error = relative_error(*([each.numpy() for each in call()] for call in (ours, eager)))
    times = (f"{each:.2f}" for each in (ms, ms / their_speed, ms / eager_speed))
    cells = [*times, f"{1 / their_speed:.2f}x", f"{error:.0e}", f"{our_seconds:.1f}", f"{their_seconds:.1f}"]
    print(table_row([name, *cells]), flush=True)
    return error


def _seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


if __name__ == "__main__":
    raise SystemExit(main())
