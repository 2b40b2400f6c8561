"""Weights inside an ONNX file: stored once, in half precision, and read back for fine-tuning."""

import json
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import nn

from unhaze_training.networks import build
from unhaze_training.runs import Record, fill

PREFIX, HALF = "network.", ".half"


def halve(model: onnx.ModelProto) -> None:
    """Runtimes fold the casts back to float32 as they load, so only the file shrinks."""
    for tensor in model.graph.initializer:
        values, name = numpy_helper.to_array(tensor), tensor.name
        if values.dtype == np.float32 and values.ndim > 1:
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), name + HALF))
            model.graph.node.insert(
                0, helper.make_node("Cast", [name + HALF], [name], to=onnx.TensorProto.FLOAT)
            )


def load_exported(folder: Path) -> tuple[nn.Module, Record]:
    """The network in a version's folder, and how it was trained."""
    record = Record(**json.loads((folder / "card.json").read_text("utf-8"))["training"])
    graph = onnx.load(folder / "model.onnx").graph
    stored = {tensor.name.removesuffix(HALF): numpy_helper.to_array(tensor) for tensor in graph.initializer}
    # The exporter stores equal tensors once, and names the others through Identity nodes.
    aliases = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Identity"}
    network = build(record.recipe["model"], record.recipe["without"])
    keys = {name: aliases.get(PREFIX + name, PREFIX + name) for name in network.state_dict()}
    fill(network, {name: torch.tensor(stored[key]) for name, key in keys.items() if key in stored})
    return network.eval(), record
