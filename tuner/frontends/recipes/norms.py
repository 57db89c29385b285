"""Layer, instance and group norms, all as our `layer_norm`."""

from tuner.errors import InputError
from tuner.frontends.recipes.steps import Operand, Steps
from tuner.graph.operators.rules import Dimensions, describe, dimension, dimensions
from tuner.graph.tensor import Tensor

Affine = tuple[Tensor | None, Tensor | None]
"""The scale and the bias, where they apply."""


def applied(gamma: Tensor, beta: Tensor, scale: bool, center: bool) -> Affine:
    """TVM's norms take both weights, whether they use them or not."""
    return gamma if scale else None, beta if center else None


def along(steps: Steps, weight: Tensor, x: Tensor, axes: Dimensions) -> Tensor:
    """A weight whose dimensions are `axes` of `x`, in that order, shaped to broadcast onto it."""
    own = dimensions(axes, x.rank)
    if weight.shape != (wanted := tuple(x.shape[d] for d in own)):
        raise InputError(f"{describe(weight)} must have shape {list(wanted)}")
    if list(own) != sorted(own):
        weight = steps.step("transpose", weight, perm=[own.index(d) for d in sorted(own)])
    spanned = range(min(own, default=x.rank), x.rank)
    return steps.reshape(weight, [x.shape[d] if d in own else 1 for d in spanned])


def norm(
    steps: Steps, x: Tensor, affine: Affine, *, weighted: Dimensions, over: Dimensions, epsilon: float
) -> Tensor:
    """A layer norm's weights lie along the axes that it is over, and an instance norm's along the channels."""
    weights = [each and along(steps, each, x, weighted) for each in affine]
    return steps.emit("layer_norm", x, *_operands(*weights), axis=over, epsilon=epsilon)


def group_norm(
    steps: Steps,
    x: Tensor,
    affine: Affine,
    *,
    groups: int,
    channels: int,
    over: Dimensions,
    epsilon: float,
    may_share: bool = False,
) -> Tensor:
    """With `may_share`, a weight may have one value for each group, and not for each channel."""
    c = dimension(channels, x.rank)
    if groups < 1 or x.shape[c] % groups:
        raise InputError(f"the channels of {describe(x)} do not divide into {groups} groups")
    members, after = x.shape[c] // groups, x.shape[c + 1 :]
    grouped = steps.reshape(x, [*x.shape[:c], groups, members, *after])
    shape = [groups, -1 if may_share else members, *[1] * len(after)]
    weights = [each and steps.reshape(each, shape) for each in affine]
    within = sorted([c + 1, *[d + (d > c) for d in dimensions(over, x.rank) if d != c]])
    result = steps.step("layer_norm", grouped, *_operands(*weights), axis=within, epsilon=epsilon)
    return steps.emit("reshape", result, shape=x.shape)


def _operands(scale: Tensor | None, bias: Tensor | None) -> list[Operand]:
    return [scale or 1.0, bias] if bias else [scale or 1.0]
