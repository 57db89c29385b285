"""Operators that mean something else under a header before 0.0.5, which TVM printed up to v0.6."""

from tuner.frontends.relay import arithmetic, layers
from tuner.frontends.relay.call import Call, Flag, converter
from tuner.graph.operators.registry import Operator
from tuner.graph.stage import Kind
from tuner.graph.tensor import Tensor

LAST_VERSION = 4
CONVERTERS: dict[str, Operator] = {}


@converter(Kind.outEWiseFusable, "nn.batch_matmul", table=CONVERTERS)
def batch_matmul(
    call: Call,
    a: Tensor,
    b: Tensor,
    *,
    out_dtype: str = "",
    transpose_a: Flag = False,
    transpose_b: Flag = True,
) -> Tensor:
    """It had no flags, and always transposed `b`."""
    return layers.matmul(call, a, b, out_dtype=out_dtype, transpose_a=transpose_a, transpose_b=transpose_b)


@converter(Kind.broadcast, table=CONVERTERS)
def where(call: Call, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """It did not broadcast. A vector of conditions chose along the first axis."""
    if condition.rank == 1:
        condition = call.reshape(condition, [*condition.shape, *[1] * (a.rank - 1)])
    return arithmetic.where(call, condition, a, b)
