"""Blocks of well-known networks that transformers lacks, with random weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class _Joined(nn.Module):  # type: ignore[misc, unused-ignore]
    """Gives its input to each branch, and their results to `join`."""

    def __init__(self, join: Callable[..., Tensor], *branches: Any) -> None:
        super().__init__()
        self.join, self.branches = join, nn.ModuleList(branches)

    def forward(self, x: Tensor) -> Tensor:
        return self.join(*(branch(x) for branch in self.branches))


def _step(function: Callable[[Tensor], Tensor]) -> Any:
    return _Joined(function, nn.Identity())


def _residual(*layers: Any) -> Any:
    return _Joined(torch.add, nn.Identity(), nn.Sequential(*layers))


def _side_by_side(*branches: Any) -> Any:
    return _Joined(lambda *parts: torch.cat(parts, 1), *branches)


def _conv(
    given: int, made: int, window: int = 1, stride: int = 1, *, groups: int = 1, then: Any = nn.ReLU
) -> Any:
    return nn.Sequential(nn.Conv2d(given, made, window, stride, window // 2, groups=groups), then())


def _head(channels: int) -> Any:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 100), nn.Softmax(1))


def densenet() -> Any:
    def layer(channels: int) -> Any:
        grown = nn.BatchNorm2d(channels), nn.ReLU(), _conv(channels, 128), nn.Conv2d(128, 32, 3, padding=1)
        return _side_by_side(nn.Identity(), nn.Sequential(*grown))

    transition = nn.BatchNorm2d(160), nn.ReLU(), nn.Conv2d(160, 80, 1), nn.AvgPool2d(2)
    stem = _conv(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1)
    return nn.Sequential(*stem, *map(layer, (64, 96, 128)), *transition, *map(layer, (80, 112)), _head(144))


def inception() -> Any:
    def block(given: int, width: int) -> Any:
        return _side_by_side(
            _conv(given, 2 * width),
            nn.Sequential(_conv(given, 2 * width), _conv(2 * width, 3 * width, 3)),
            nn.Sequential(_conv(given, width // 2), _conv(width // 2, width, 5)),
            nn.Sequential(nn.MaxPool2d(3, 1, 1), _conv(given, width)),
        )

    stem = _conv(3, 32, 3, 2), _conv(32, 64, 3), nn.MaxPool2d(2), _conv(64, 96, 3), nn.MaxPool2d(2)
    return nn.Sequential(*stem, block(96, 32), nn.MaxPool2d(3, 2, 1), block(224, 48), _head(336))


def mobilenet_v3() -> Any:
    def block(given: int, inner: int, made: int, window: int, stride: int) -> list[Any]:
        gate = (
            nn.AdaptiveAvgPool2d(1),
            _conv(inner, inner // 4),
            _conv(inner // 4, inner, then=nn.Hardsigmoid),
        )
        return [
            _conv(given, inner, then=nn.Hardswish),
            _conv(inner, inner, window, stride, groups=inner, then=nn.Hardswish),
            _Joined(torch.mul, nn.Identity(), nn.Sequential(*gate)),
            nn.Conv2d(inner, made, 1),
        ]

    early = _conv(3, 16, 3, 2, then=nn.Hardswish), *block(16, 72, 24, 3, 2), *block(24, 96, 40, 5, 2)
    late = (
        _residual(*block(40, 240, 40, 5, 1)),
        *block(40, 288, 96, 5, 2),
        _residual(*block(96, 576, 96, 3, 1)),
    )
    return nn.Sequential(*early, *late, _head(96))


def shufflenet() -> Any:
    def shuffled(x: Tensor) -> Tensor:
        return x.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)

    def unit(half: int) -> Any:
        work = _conv(half, half), _conv(half, half, 3, groups=half, then=nn.Identity), _conv(half, half)
        kept, changed = _step(lambda x: x[:, :half]), nn.Sequential(_step(lambda x: x[:, half:]), *work)
        return nn.Sequential(_side_by_side(kept, changed), _step(shuffled))

    stem = _conv(3, 24, 3, 2), nn.MaxPool2d(3, 2, 1), _conv(24, 116, 3, 2)
    return nn.Sequential(*stem, unit(58), unit(58), _conv(116, 232, 1, 2), unit(116), _head(232))


def yolo() -> Any:
    def conv(given: int, made: int, window: int = 1, stride: int = 1) -> Any:
        return _conv(given, made, window, stride, then=nn.SiLU)

    def partial_stage(given: int, half: int) -> Any:
        deep = nn.Sequential(conv(given, half), _residual(conv(half, half), conv(half, half, 3)))
        return nn.Sequential(_side_by_side(deep, conv(given, half)), conv(2 * half, 2 * half))

    pools = _side_by_side(nn.Identity(), nn.MaxPool2d(5, 1, 2), nn.MaxPool2d(9, 1, 4))
    coarse = conv(64, 128, 3, 2), conv(128, 64), pools, conv(192, 64), nn.Upsample(scale_factor=2)
    boxes = nn.Conv2d(64, 84, 1), _step(lambda x: x.flatten(2).transpose(1, 2).sigmoid())
    stem = conv(3, 16, 3, 2), conv(16, 32, 3, 2), partial_stage(32, 16), conv(32, 64, 3, 2)
    neck = _side_by_side(nn.Identity(), nn.Sequential(*coarse)), partial_stage(128, 32)
    return nn.Sequential(*stem, *neck, *boxes)


def unet() -> Any:
    def block(channels: int) -> Any:
        def half() -> list[Any]:
            return [nn.GroupNorm(8, channels), nn.SiLU(), nn.Conv2d(channels, channels, 3, padding=1)]

        return _residual(*half(), *half())

    def level(channels: int, inner: Any, up: Any) -> Any:
        down = nn.Conv2d(channels, 2 * channels, 3, 2, 1)
        skip = _side_by_side(nn.Identity(), nn.Sequential(down, inner, up))
        return nn.Sequential(block(channels), skip, _conv(2 * channels, channels, 3, then=nn.LeakyReLU))

    smooth = nn.Sequential(nn.Upsample(scale_factor=2, mode="bilinear"), nn.Conv2d(128, 64, 1))
    levels = level(32, level(64, block(128), smooth), nn.ConvTranspose2d(64, 32, 2, 2))
    return nn.Sequential(
        nn.Conv2d(3, 32, 3, 2, 1), levels, nn.Conv2d(32, 12, 3, padding=1), nn.PixelShuffle(2)
    )


def mixer() -> Any:
    def mlp(width: int, inner: int) -> list[Any]:
        return [nn.Linear(width, inner), nn.GELU(), nn.Linear(inner, width)]

    def turned() -> Any:
        return _step(lambda x: x.transpose(1, 2))

    across, along = [turned(), *mlp(196, 192), turned()], mlp(384, 1152)
    blocks = (_residual(nn.LayerNorm(384), *layers) for layers in (across, along))
    patches = nn.Conv2d(3, 384, 16, 16), nn.Flatten(2), turned()
    return nn.Sequential(
        *patches, *blocks, nn.LayerNorm(384), _step(lambda x: functional.normalize(x.mean(1)))
    )
