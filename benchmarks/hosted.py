"""Tunes ONNX models for ONNX Runtime, then checks and races each exported file against its original there.

python -m benchmarks.hosted piper minilm.onnx:batch_size=1,sequence_length=128 densenet121 --budget 120

`piper` is a voice from Hugging Face, on 60 phonemes with no noise. Any other name that is no file is a model from the
`onnx` package, with random weights. The status is 1 if a result is wrong.
"""

import argparse
import os
import time
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

import tuner
from benchmarks.accuracy import relative_error
from benchmarks.builder import Array
from benchmarks.models import MOST_ERROR, made_up_inputs, table_row
from benchmarks.shipped import with_random_weights
from tuner.dims import Dim, parse_dims
from tuner.regions.process import RuntimeProcess
from tuner.regions.race import race

_COLUMNS = (
    "Model",
    "ONNX Runtime (ms)",
    "Exported (ms)",
    "Speed",
    "Reported (ms)",
    "Regions",
    "Error",
    "Tune (s)",
)
_PHONEMES, _SECONDS = 60, 10


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hosted", description=__doc__)
    parser.add_argument("models", nargs="+", metavar="FILE[:DIM=N,...]")
    parser.add_argument("--budget", type=float, default=120)
    options = parser.parse_args(arguments)
    print(table_row(_COLUMNS), table_row(["---", *["---:"] * (len(_COLUMNS) - 1)]), sep="\n")
    errors = [_measure(model, options.budget) for model in options.models]
    return int(not all(error <= MOST_ERROR for error in errors))


def _measure(model: str, budget: float) -> float:
    name, _, sizes = model.partition(":")
    file, dims, inputs = name, parse_dims(filter(None, sizes.split(","))), None
    with TemporaryDirectory() as folder:
        os.environ.update(FUSETUNE_HOME=folder, FUSETUNE_DATABASE_URL="")
        if name == "piper":
            file, dims, inputs = _piper()
        elif not Path(name).exists():
            onnx.save(with_random_weights(name), file := f"{folder}/{name}.onnx")
        graph, bundle = tuner.load_graph(file, dims=dims), Path(folder, "bundle")
        own = {info.name for info in onnx.load(file, load_external_data=False).graph.input}
        inputs = inputs or made_up_inputs(vars(tensor) for tensor in graph.inputs if tensor.name in own)
        start = time.perf_counter()
        report = tuner.tune(graph, runtime="onnxruntime", inputs=inputs, budget=budget, export=bundle)
        seconds = time.perf_counter() - start
        theirs, ours = (RuntimeProcess(Path(folder), each, report.device.threads) for each in "ab")
        try:
            theirs.load(Path(file))
            ours.load(bundle / "model.onnx", bundle / "libmodel.so")
            wanted, got = (list(each.results(list(each.run(inputs))).values()) for each in (theirs, ours))
            timed = race([theirs, ours], _SECONDS)
        finally:
            theirs.stop()
            ours.stop()
    speed, error = timed.speedup(1, over=0), relative_error(got, wanted)
    cells = [
        Path(name).stem + " (busy)" * timed.was_disturbed,
        *(f"{timed.median_ms(entrant):.2f}" for entrant in (0, 1)),
        f"{speed.value:.2f}x ({speed.low:.2f}-{speed.high:.2f})",
        f"{report.plans['best'].ms:.2f} ({report.runtimes['onnxruntime'].speedup:.2f}x)",
        str(sum(region.count for region in report.regions if region.is_exported)),
        f"{error:.0e}",
        f"{seconds:.0f}",
    ]
    print(table_row(cells), flush=True)
    return error


def _piper() -> tuple[str, dict[str, Dim], dict[str, Array]]:
    from huggingface_hub import hf_hub_download

    file = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    inputs = {
        "input": np.random.default_rng(0).integers(100, size=(1, _PHONEMES)),
        "input_lengths": np.array([_PHONEMES]),
        "scales": np.array([0, 1, 0], np.float32),
    }
    return file, {"batch_size": 1, "phonemes": _PHONEMES}, inputs


if __name__ == "__main__":
    raise SystemExit(main())
