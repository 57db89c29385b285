"""Writes the three quantised models of `benchmarks.quantised`, each beside the float model that it comes from.

python -m benchmarks.quantised_models FOLDER [minilm_q smol_q4 resnet50_qdq]

Files that are there already are kept. Needs the extra `bench`, with transformers and onnx-ir.
"""

import argparse
import runpy
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy import ndimage

from benchmarks.builder import Array
from tuner.runtimes.loading import imported

Inputs = dict[str, Array]

_IMAGE = (1, 3, 224, 224)
_CALIBRATION_IMAGES = 8
_PAST_TOKENS = 200


@dataclass(frozen=True)
class Model:
    source: str
    """The name of the float model's file."""
    write_source: Callable[[Path], None]
    quantise: Callable[[Path, Path], None]
    dims: Mapping[str, int]
    inputs: Callable[[Path, np.random.Generator], Inputs]
    """Drawn for the float model at that path."""


def download_minilm(file: str, to: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"), to)


def _sentence(_: Path, random: np.random.Generator) -> Inputs:
    tokens = random.integers(1000, 30000, (1, 128))
    return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": 0 * tokens}


def _export_smol(to: Path) -> None:
    script = Path(__file__).parents[1].absolute() / "examples/smollm2/to_onnx.py"
    with TemporaryDirectory() as folder:
        with chdir(folder):
            runpy.run_path(str(script), run_name="__main__")
        shutil.move(f"{folder}/smollm2.onnx", to)


def to_four_bits(source: Path, to: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(str(source), block_size=32, is_symmetric=True, accuracy_level=4)
    quantiser.process()
    quantiser.model.save_model_to_file(str(to))


def _next_token(source: Path, random: np.random.Generator) -> Inputs:
    """The cache is the float model's own, for the tokens before."""
    session = imported("onnxruntime").InferenceSession(source)
    ids, *past = session.get_inputs()
    tokens = random.integers(100, 20000, (1, _PAST_TOKENS + 1))
    empty = {port.name: np.zeros((*port.shape[:2], 0, port.shape[3]), np.float32) for port in past}
    _, *cache = session.run(None, {ids.name: tokens[:, :-1], **empty})
    return {ids.name: tokens[:, -1:], **dict(zip(empty, cache, strict=True))}


def _export_resnet(to: Path) -> None:
    import torch
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    names = {"input_names": ["pixels"], "output_names": ["logits"]}
    torch.onnx.export(model, (torch.zeros(_IMAGE),), to, opset_version=17, dynamo=False, **names)


def _image(_: Path, random: np.random.Generator) -> Inputs:
    """Noise with structure at every scale, as a photograph has, and a normalised one's mean and deviation."""
    widths = (1, 2, 4, 8, 16, 32)
    pixels = np.sum(
        [w * ndimage.gaussian_filter(random.normal(size=_IMAGE), (0, 1, w, w)) for w in widths], 0
    )
    return {"pixels": ((pixels - pixels.mean()) / pixels.std()).astype(np.float32)}


class _Calibration:
    def __init__(self, samples: Iterator[Inputs]) -> None:
        self.get_next = partial(next, samples, None)


def to_static_qdq(source: Path, to: Path) -> None:
    from onnxruntime.quantization import QuantFormat, QuantType, quantize_static

    random = np.random.default_rng(1)
    quantize_static(
        source,
        to,
        _Calibration(_image(source, random) for _ in range(_CALIBRATION_IMAGES)),
        quant_format=QuantFormat.QDQ,
        per_channel=True,
        activation_type=QuantType.QUInt8,
        weight_type=QuantType.QInt8,
    )


MODELS = {
    "minilm_q": Model(
        "minilm",
        partial(download_minilm, "model.onnx"),
        lambda _, to: download_minilm("model_quantized.onnx", to),
        {"batch_size": 1, "sequence_length": 128},
        _sentence,
    ),
    "smol_q4": Model("smol", _export_smol, to_four_bits, {"seq": 1, "past": _PAST_TOKENS}, _next_token),
    "resnet50_qdq": Model("resnet50", _export_resnet, to_static_qdq, {}, _image),
}


def files_of(name: str, folder: Path) -> tuple[Path, Path]:
    """The float model and the quantised one, which are written if they are missing."""
    model = MODELS[name]
    source, quantised = folder / f"{model.source}.onnx", folder / f"{name}.onnx"
    imported("onnxruntime")
    if not source.exists():
        model.write_source(source)
    if not quantised.exists():
        model.quantise(source, quantised)
    return source, quantised


def parse_models(parser: argparse.ArgumentParser, arguments: Sequence[str] | None) -> argparse.Namespace:
    """With a `folder` that exists, and the names of `models`."""
    parser.add_argument("folder", type=lambda name: Path(name).absolute())
    parser.add_argument("models", nargs="*", metavar="MODEL", default=list(MODELS), help=", ".join(MODELS))
    options = parser.parse_args(arguments)
    if unknown := set(options.models) - MODELS.keys():
        parser.error(f"there is no model {min(unknown)!r}")
    options.folder.mkdir(parents=True, exist_ok=True)
    return options


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quantised_models", description=__doc__)
    options = parse_models(parser, arguments)
    for name in options.models:
        print(*files_of(name, options.folder), flush=True)


if __name__ == "__main__":
    main()
