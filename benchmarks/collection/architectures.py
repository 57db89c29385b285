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

from benchmarks.collection import networks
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


def _network(make: Callable[[], Any], to: Path, *, side: int = 224, dynamo: bool = False) -> None:
    _export(make(), {"pixels": (torch.randn(1, 3, side, side), {0: "batch"})}, to, dynamo=dynamo)


def _text(kind: Any, config: Any, to: Path, *, length: int = 24, dynamo: bool = False) -> None:
    config.vocab_size, config.use_cache = _VOCABULARY, False
    module = (kind._from_config if kind else hf.AutoModel.from_config)(config, attn_implementation="eager")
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


def _language(family: str, config: Any, *, dynamo: bool = False) -> Architecture:
    write = partial(_text, None, config, length=77 if dynamo else 24, dynamo=dynamo)
    return Architecture(family, write, "" if dynamo else _TEXT)


def _images(family: str, config: Any, side: int = 224, *, dynamo: bool = False) -> Architecture:
    return Architecture(
        family, partial(_vision, config, side=side, dynamo=dynamo), "" if dynamo else "batch=1"
    )


def _blocks(make: Callable[[], Any], side: int, *, dynamo: bool = False) -> Architecture:
    write = partial(_network, make, side=side, dynamo=dynamo)
    return Architecture(make.__name__.split("_")[0], write, "" if dynamo else "batch=1..2")


def _conformer() -> Any:
    config = hf.Wav2Vec2ConformerConfig(conv_dim=[96] * 7, **_widths(256, 4, 1024))
    return hf.Wav2Vec2ConformerModel._from_config(config, attn_implementation="eager")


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
    "distilbert": _language("bert", hf.DistilBertConfig(n_layers=2)),
    "densenet": _blocks(networks.densenet, 160),
    "albert": _language("albert", hf.AlbertConfig(**_widths(512, 8, 2048, 2)), dynamo=True),
    "mobilenet_v3": _blocks(networks.mobilenet_v3, 224),
    "neox": _language("neox", hf.GPTNeoXConfig(**_widths(512, 8, 2048, 2))),
    "pvt": _images("pvt", hf.PvtV2Config(depths=[1] * 4), 160),
    "mobilebert": _language("mobilebert", hf.MobileBertConfig(num_hidden_layers=2)),
    "unet": _blocks(networks.unet, 96),
    "gemma": _language(
        "gemma", hf.Gemma3TextConfig(head_dim=128, num_key_value_heads=1, **_widths(640, 4, 2048, 2))
    ),
    "yolo": _blocks(networks.yolo, 256),
    "opt": _language(
        "opt", hf.OPTConfig(ffn_dim=2048, hidden_size=512, num_attention_heads=8, num_hidden_layers=2)
    ),
    "dinov2": _images(
        "dinov2", hf.Dinov2Config(hidden_size=384, num_attention_heads=6, num_hidden_layers=2), dynamo=True
    ),
    "mpnet": _language("mpnet", hf.MPNetConfig(num_hidden_layers=2)),
    "inception": _blocks(networks.inception, 160),
    "phi": _language("phi", hf.PhiConfig(**_widths(640, 8, 2560, 2)), dynamo=True),
    "swiftformer": _images("swiftformer", hf.SwiftFormerConfig(depths=[2, 1, 2, 2])),
    "clip": _language("clip", hf.CLIPTextConfig(num_hidden_layers=2, max_position_embeddings=512)),
    "shufflenet": _blocks(networks.shufflenet, 224),
    "modernbert": _language("modernbert", hf.ModernBertConfig(pad_token_id=0, **_widths(512, 8, 768, 2))),
    "convnext_v2": _images(
        "convnext", hf.ConvNextV2Config(depths=[1] * 4, hidden_sizes=[48, 96, 192, 384]), dynamo=True
    ),
    "convbert": _language("convbert", hf.ConvBertConfig(embedding_size=128, **_widths(256, 4, 1024, 2))),
    "mixer": _blocks(networks.mixer, 224, dynamo=True),
    "conformer": Architecture(
        "conformer",
        partial(_sound, _conformer, "input_values", (1, 16000), {}),
    ),
    "mobilenet_v1": _images("mobilenet", hf.MobileNetV1Config(depth_multiplier=0.75), 192),
    "gptj": _language("gptj", hf.GPTJConfig(n_embd=512, n_head=8, n_layer=2, rotary_dim=32)),
    "beit": _images(
        "beit", hf.BeitConfig(use_relative_position_bias=True, **_widths(256, 4, 1024, 2), **_EAGER)
    ),
    "gpt2_q": Architecture("gpt", partial(_from, "gpt2", _to_dynamic_bytes), _TEXT),
    "swin_v2": _images(
        "swin", hf.Swinv2Config(depths=[2, 2], num_heads=[3, 6], window_size=8, image_size=128), 128
    ),
    "mobilenetv2_qdq": Architecture("mobilenet", partial(_from, "mobilenetv2", to_static_qdq), "batch=1"),
    "hgnet": _images("hgnet", hf.HGNetV2Config(stage_num_blocks=[1] * 4, stage_numb_of_layers=[3] * 4), 128),
    "falcon": _language(
        "falcon", hf.FalconConfig(hidden_size=576, num_attention_heads=9, num_hidden_layers=2)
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
