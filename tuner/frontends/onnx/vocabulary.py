"""The operators of ONNX's default domain, as runtimes know it, and the search for misspelt ones."""

from functools import cache

import onnx

from tuner.errors import InputError
from tuner.frontends.onnx.protos import DEFAULT_DOMAINS, all_nodes, name_of
from tuner.frontends.onnx.syntax import line_of_operator
from tuner.frontends.spelling import Vocabulary

_OUTSIDE_THE_STANDARD = """
    ATen Affine ConstantFill ConstantLike Crop DynamicSlice GRUUnit GivenTensorFill ImageScaler MemcpyFromHost
    MemcpyToHost ParametricSoftplus Scale ScaledTanh SimplifiedLayerNormalization"""
"""Experiments that it has dropped, and ONNX Runtime's additions."""


@cache
def _vocabulary() -> Vocabulary:
    standard = (schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain)
    return Vocabulary([*standard, *_OUTSIDE_THE_STANDARD.split()])


def check_spelling(model: onnx.ModelProto, source: bytes) -> None:
    """Other domains have names of their own."""
    checked = {function.name for function in model.functions if function.domain in DEFAULT_DOMAINS}
    for node in all_nodes([*model.graph.node, *(node for each in model.functions for node in each.node)]):
        if node.domain in DEFAULT_DOMAINS and node.op_type not in checked:
            checked.add(node.op_type)
            if cause := _vocabulary().misspelling(node.op_type):
                line = line_of_operator(source, node.op_type)
                raise InputError(f"{f'line {line}: ' if line else ''}node {name_of(node)!r}: {cause}")
