"""Writes the real models that the starter is collected from, and prints each as `benchmarks.collection` takes it.

python -m benchmarks.collection.architectures FOLDER [NAME ...]

Most have random weights and few layers: further layers repeat the same kernels. Both of PyTorch's exporters are
used, as they write the same layer in other operators. Needs the extras `torch` and `bench`, and transformers.
"""

import argparse
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers as hf

from benchmarks.float_models import classifier
from benchmarks.quantised_models import download_minilm, to_four_bits, to_static_qdq
from tuner.runtimes.loading import imported

_TEXT, _IMAGES = "batch=1..2,seq=12..320", "batch=1,side=96..256"
_MINILM = "batch_size=1..2,sequence_length=12..320"
_VOCABULARY = 4096


class _Call(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """Takes its inputs by position, and gives tensors."""

    def __init__(self, module: Any, names: Sequence[str]) -> None:
        super().__init__()
        self.module, self.names = module, names

    def forward(self, *inputs: torch.Tensor) -> Any:
        result = self.module(**dict(zip(self.names, inputs, strict=True)))
        return result if isinstance(result, torch.Tensor) else result[0]


class _Step(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """Of a decoder with one layer, with its cache in and out."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module = module

    def forward(self, ids: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> Any:
        (cache := hf.DynamicCache()).update(keys, values, 0)
        logits = self.module(input_ids=ids, past_key_values=cache, use_cache=True).logits
        return logits, cache.layers[0].keys, cache.layers[0].values


Inputs = Mapping[str, tuple[torch.Tensor, Mapping[int, str]]]
"""An example of each, and the names of its axes that vary."""


def _export(module: Any, inputs: Inputs, to: Path, *, dynamo: bool = False) -> None:
    examples = tuple(example for example, _ in inputs.values())
    varying = {} if dynamo else {"dynamic_axes": {name: axes for name, (_, axes) in inputs.items()}}
    settings = {"input_names": list(inputs), "external_data": False, "verbose": False, **varying}
    torch.onnx.export(module.eval(), examples, to, dynamo=dynamo, opset_version=18, **settings)


def _vision(config: Any, to: Path, *, side: int | None = None, dynamo: bool = False) -> None:
    """With a `side`, the image has no other."""
    axes = {0: "batch"} if side else {0: "batch", 2: "side", 3: "side"}
    pixels = {"pixels": (torch.randn(1, 3, side or 224, side or 224), axes)}
    _export(_Call(classifier(config)[0], ["pixel_values"]), pixels, to, dynamo=dynamo)


def _text(kind: Any, config: Any, to: Path, *, length: int = 24, dynamo: bool = False) -> None:
    config.vocab_size, config.use_cache = _VOCABULARY, False
    module = kind._from_config(config, attn_implementation="eager")
    ids, axes = torch.randint(_VOCABULARY, (1, length)), {0: "batch", 1: "seq"}
    inputs = {"input_ids": (ids, axes), "attention_mask": (torch.ones_like(ids), axes)}
    _export(_Call(module, list(inputs)), inputs, to, dynamo=dynamo)


def _decoder(config: Any, to: Path) -> None:
    config.vocab_size = _VOCABULARY
    module = hf.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    cache = (1, config.num_key_value_heads, 5, config.hidden_size // config.num_attention_heads)
    past = {name: (torch.randn(cache), {2: "past"}) for name in ("keys", "values")}
    _export(_Step(module), {"ids": (torch.ones(1, 3, dtype=torch.long), {1: "seq"}), **past}, to)


def _sound(
    module: Callable[[], Any], name: str, shape: Sequence[int], axes: Mapping[int, str], to: Path
) -> None:
    _export(_Call(module(), [name]), {name: (torch.randn(shape), axes)}, to)


def _to_dynamic_bytes(source: Path, to: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(source, to)


def _from(name: str, quantise: Callable[[Path, Path], None], to: Path) -> None:
    imported("onnxruntime")
    quantise(written(name, to.parent), to)


@dataclass(frozen=True)
class Architecture:
    family: str
    write: Callable[[Path], None]
    dims: str = ""
    precisions: Sequence[str] = ("float32",)


def _whisper() -> Any:
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "max_source_positions": 400}
    return hf.WhisperModel._from_config(hf.WhisperConfig(**sizes), attn_implementation="eager").encoder


def _wav2vec() -> Any:
    sizes = {"hidden_size": 384, "num_attention_heads": 6, "intermediate_size": 1536, "conv_dim": [192] * 7}
    return hf.Wav2Vec2Model._from_config(
        hf.Wav2Vec2Config(num_hidden_layers=1, **sizes), attn_implementation="eager"
    )


def _vocoder() -> Any:
    sizes = {"resblock_kernel_sizes": [3, 7], "resblock_dilation_sizes": [[1, 3], [1, 5]]}
    return hf.SpeechT5HifiGan(hf.SpeechT5HifiGanConfig(upsample_initial_channel=256, **sizes))


def _widths(hidden: int, heads: int, inner: int, layers: int = 1) -> dict[str, Any]:
    names = "hidden_size", "num_attention_heads", "intermediate_size", "num_hidden_layers"
    return dict(zip(names, (hidden, heads, inner, layers), strict=True))


_BOTH = ("float32", "bfloat16")
_EAGER: dict[str, Any] = {"attn_implementation": "eager"}
ARCHITECTURES = {
    "resnet_basic": Architecture(
        "resnet",
        partial(
            _vision, hf.ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
        ),
        _IMAGES,
    ),
    "minilm": Architecture("bert", partial(download_minilm, "model.onnx"), _MINILM, _BOTH),
    "mobilenetv2": Architecture(
        "mobilenet", partial(_vision, hf.MobileNetV2Config(), side=224), "batch=1..2"
    ),
    "llama_step": Architecture(
        "llama",
        partial(_decoder, hf.LlamaConfig(num_key_value_heads=4, **_widths(1024, 16, 2816))),
        "seq=1,past=8..512",
    ),
    "swin": Architecture(
        "swin", partial(_vision, hf.SwinConfig(depths=[2, 2, 2, 1], **_EAGER), side=224, dynamo=True)
    ),
    "resnet_qdq": Architecture("resnet", partial(_from, "resnet", to_static_qdq), _IMAGES),
    "gpt2": Architecture("gpt", partial(_text, hf.GPT2LMHeadModel, hf.GPT2Config(n_layer=2)), _TEXT),
    "convnext": Architecture("convnext", partial(_vision, hf.ConvNextConfig(depths=[1, 1, 2, 1])), _IMAGES),
    "whisper": Architecture("whisper", partial(_sound, _whisper, "input_features", (1, 80, 800), {})),
    "minilm_q": Architecture("bert", partial(download_minilm, "model_quantized.onnx"), _MINILM),
    "efficientnet": Architecture(
        "efficientnet",
        partial(
            _vision,
            hf.EfficientNetConfig(width_coefficient=1.0, depth_coefficient=0.5, hidden_dim=1280),
            side=224,
        ),
        "batch=1",
    ),
    "t5": Architecture(
        "t5",
        partial(
            _text, hf.T5EncoderModel, hf.T5Config(num_layers=2, d_ff=1024, feed_forward_proj="gated-gelu")
        ),
        _TEXT,
    ),
    "vocoder": Architecture(
        "vocoder", partial(_sound, _vocoder, "spectrogram", (1, 20, 80), {1: "frames"}), "frames=8..48"
    ),
    "vit": Architecture(
        "vit", partial(_vision, hf.ViTConfig(**_widths(384, 6, 1536, 2), **_EAGER), side=224), "batch=1..2"
    ),
    "llama_q4": Architecture("llama", partial(_from, "llama_step", to_four_bits), "seq=1..8,past=8..512"),
    "regnet": Architecture(
        "regnet",
        partial(
            _vision, hf.RegNetConfig(depths=[1, 2, 2, 1], hidden_sizes=[48, 104, 208, 440], groups_width=8)
        ),
        _IMAGES,
    ),
    "qwen": Architecture(
        "llama",
        partial(_decoder, hf.Qwen2Config(num_key_value_heads=2, **_widths(896, 14, 2432))),
        "seq=4..160,past=1..128",
    ),
    "resnet": Architecture("resnet", partial(_vision, hf.ResNetConfig(depths=[2] * 4)), _IMAGES, _BOTH),
    "wav2vec": Architecture(
        "wav2vec", partial(_sound, _wav2vec, "input_values", (1, 8000), {1: "samples"}), "samples=8000..40000"
    ),
    "bert_base": Architecture(
        "bert", partial(_text, hf.BertModel, hf.BertConfig(num_hidden_layers=2), length=100, dynamo=True)
    ),
    "poolformer": Architecture("poolformer", partial(_vision, hf.PoolFormerConfig(depths=[1] * 4)), _IMAGES),
    "vit_q": Architecture("vit", partial(_from, "vit", _to_dynamic_bytes), "batch=1..2"),
    "segformer": Architecture(
        "segformer", partial(_vision, hf.SegformerConfig(depths=[1] * 4, **_EAGER), side=192, dynamo=True)
    ),
}


def written(name: str, folder: Path) -> Path:
    """A file that is there already is kept."""
    if not (file := folder / f"{name}.onnx").exists():
        torch.manual_seed(0)
        with redirect_stdout(sys.stderr):
            ARCHITECTURES[name].write(file)
    return file


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.collection.architectures", description=__doc__
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", default=list(ARCHITECTURES))
    options = parser.parse_args(arguments)
    if unknown := set(options.names) - ARCHITECTURES.keys():
        parser.error(f"there is no model {min(unknown)!r}, but {', '.join(ARCHITECTURES)}")
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.names:
        each, file = ARCHITECTURES[name], written(name, options.folder)
        for precision in each.precisions:
            print(f"{each.family}:{file}:{each.dims}:{precision}", flush=True)


if __name__ == "__main__":
    main()
