"""Writes models of Hugging Face's transformers as single ONNX files with batch 1, for `benchmarks.models`.

python -m benchmarks.float_models FOLDER [resnet18 mobilenetv2 swin whisper vit_small distilbert]

Files that are there already are kept. Needs the extra `torch`, and transformers.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers

Example = tuple[Any, dict[str, Any]]
"""A module and its inputs."""


def _image() -> dict[str, Any]:
    return {"pixel_values": torch.randn(1, 3, 224, 224)}


def classifier(config: Any) -> Example:
    """With random weights. Its batch norms get the statistics of some images, or its values would vanish."""
    config.num_labels = 1000
    module = transformers.AutoModelForImageClassification.from_config(config)
    if norms := [each for each in module.modules() if isinstance(each, torch.nn.BatchNorm2d)]:
        for norm in norms:
            norm.momentum = 1
        with torch.no_grad():
            module.train()(torch.randn(2, 3, 224, 224))
    return module.eval(), _image()


def resnet18() -> Example:
    sizes = {"depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}
    return classifier(transformers.ResNetConfig(layer_type="basic", **sizes))


def text_encoder(name: str, length: int = 128) -> Example:
    module = transformers.AutoModel.from_pretrained(name).eval()
    ids = torch.randint(module.config.vocab_size, (1, length))
    return module, {"input_ids": ids, "attention_mask": torch.ones_like(ids)}


def _whisper_encoder() -> Example:
    module = transformers.AutoModel.from_pretrained("openai/whisper-tiny").encoder.eval()
    return module, {"input_features": torch.randn(1, 80, 3000)}


MODELS: dict[str, Callable[[], Example]] = {
    "resnet18": resnet18,
    "mobilenetv2": lambda: classifier(transformers.MobileNetV2Config()),
    # The exporter fails on the strides that its default attention leaves.
    "swin": lambda: classifier(transformers.SwinConfig(attn_implementation="eager")),
    "whisper": _whisper_encoder,
    "vit_small": lambda: (transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval(), _image()),
    "distilbert": partial(text_encoder, "distilbert/distilbert-base-uncased"),
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.float_models", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", metavar="MODEL", default=list(MODELS), help=", ".join(MODELS))
    options = parser.parse_args(arguments)
    if unknown := set(options.models) - MODELS.keys():
        parser.error(f"there is no model {min(unknown)!r}")
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.models:
        if not (file := options.folder / f"{name}.onnx").exists():
            torch.manual_seed(0)
            module, inputs = MODELS[name]()
            torch.onnx.export(module, (), file, kwargs=inputs, external_data=False, verbose=False)
        print(file, flush=True)


if __name__ == "__main__":
    main()
