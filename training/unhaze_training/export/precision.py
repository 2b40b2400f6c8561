"""A second graph, which says for itself what is computed in half precision.

A runtime that is left to choose also rounds the statistics and the head, which moves the field by levels.
"""

from collections.abc import Callable, Collection

import onnx
from onnx import TensorProto, helper

from unhaze_training.export.weights import PREFIX

_PRODUCTS = ("Conv", "Gemm")


def mixed(model: onnx.ModelProto, modules: Collection[str]) -> onnx.ModelProto:
    """The convolutions and linear layers of those modules of the network compute in FP16, and no more."""
    starts = tuple(PREFIX + module for module in modules)

    def is_chosen(node: onnx.NodeProto) -> bool:
        return node.input[1].startswith(starts)

    return _between_casts(model, is_chosen, TensorProto.FLOAT16, TensorProto.FLOAT)


def simulated(model: onnx.ModelProto) -> onnx.ModelProto:
    """A mixed graph with the same roundings, for a CPU, whose runtime would otherwise skip them."""

    def is_half(node: onnx.NodeProto) -> bool:
        return node.output[0].endswith(_suffix(TensorProto.FLOAT16))

    return _between_casts(model, is_half, TensorProto.FLOAT, TensorProto.FLOAT16)


def _suffix(kind: int) -> str:
    return f".{TensorProto.DataType.Name(kind).lower()}"


def _between_casts(
    model: onnx.ModelProto, is_chosen: Callable[[onnx.NodeProto], bool], inside: int, outside: int
) -> onnx.ModelProto:
    changed = onnx.ModelProto()
    changed.CopyFrom(model)
    nodes, suffix, cast = [], _suffix(inside), set()
    for node in changed.graph.node:
        if node.op_type not in _PRODUCTS or not is_chosen(node):
            nodes.append(node)
            continue
        for name in (name for name in node.input if name not in cast):
            nodes.append(helper.make_node("Cast", [name], [f"{name}.as{suffix}"], to=inside))
            cast.add(name)
        result = node.output[0]
        node.input[:] = [f"{name}.as{suffix}" for name in node.input]
        node.output[0] = result + suffix
        nodes += [node, helper.make_node("Cast", node.output, [result], to=outside)]
    changed.graph.CopyFrom(
        helper.make_graph(
            nodes, model.graph.name, model.graph.input, model.graph.output, model.graph.initializer
        )
    )
    return changed
