"""The graph that is served: a thumbnail in, a field out, whichever network is inside."""

import io
import math
import warnings

import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unhaze_training.networks.cells import CELL
from unhaze_training.networks.fast import MAX_DEPTH, Fast

# The last opset without LayerNormalization, which TensorRT 8.5 lacks.
OPSET = 16


def _worth(change: Tensor, least: float) -> Tensor:
    """0 for a mean change of under `least` levels, rising to 1 at twice that."""
    return (change.abs().mean((1, 2, 3), keepdim=True) * (255 / least) - 1).clamp(0, 1)


class PredictedField(nn.Module):
    """The field as if there were haze, unless it is too faint to see; and the log-odds that there is."""

    outputs = ("gain", "offset", "evidence")

    def __init__(self, network: Fast) -> None:
        super().__init__()
        self.network = network

    def forward(self, thumbnail: Tensor) -> tuple[Tensor, ...]:
        gain, offset, evidence = self.network.predict(thumbnail)
        worth = _worth((gain - 1) * F.avg_pool2d(thumbnail, CELL) + offset, least=1.5)
        return 1 + worth * (gain - 1), worth * offset, evidence


class FittedField(nn.Module):
    """The local linear fit (a guided filter) between a network's input and its output."""

    outputs = ("gain", "offset", "detail")
    RADIUS = 6
    # Below this variance a window is flat, and takes the whole picture's gain instead of fitting noise.
    FLAT = 0.01**2

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def _mean(self, x: Tensor) -> Tensor:
        side = 2 * self.RADIUS + 1
        x = F.avg_pool2d(x, (side, 1), 1, (self.RADIUS, 0), count_include_pad=False)
        return F.avg_pool2d(x, (1, side), 1, (0, self.RADIUS), count_include_pad=False)

    def forward(self, thumbnail: Tensor) -> tuple[Tensor, ...]:
        restored = self.network(thumbnail)
        worth = _worth(restored.clamp(0, 1) - thumbnail, least=4)
        before, after = self._mean(thumbnail), self._mean(restored)
        # One gain for the three channels: separate ones would amplify colour noise unevenly.
        variance = self._mean((thumbnail - before) ** 2).mean(1, keepdim=True)
        covariance = self._mean((thumbnail - before) * (restored - after)).mean(1, keepdim=True)
        overall = (covariance.mean((2, 3), keepdim=True) + self.FLAT) / (
            variance.mean((2, 3), keepdim=True) + self.FLAT
        )
        gain = ((covariance + self.FLAT * overall) / (variance + self.FLAT)).clamp(0.5, math.exp(MAX_DEPTH))
        gain, offset = self._mean(gain).repeat(1, 3, 1, 1), self._mean(after - gain * before)
        detail = restored - (gain * thumbnail + offset)
        return 1 + worth * (gain - 1), worth * offset, worth * detail


def field_graph(network: nn.Module) -> PredictedField | FittedField:
    return (PredictedField(network) if isinstance(network, Fast) else FittedField(network)).eval()


def to_onnx(graph: PredictedField | FittedField, size: int) -> onnx.ModelProto:
    """Weights keep their names and are not folded, so that training can start from the file."""
    example, buffer = torch.rand(2, 3, size, size), io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        # The tracer warns of each size that it fixes, and of its successor, which starts at opset 18.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            graph,
            (example,),
            buffer,  # type: ignore[arg-type]
            input_names=["thumbnail"],
            output_names=list(graph.outputs),
            opset_version=OPSET,
            dynamic_axes={name: {0: "batch"} for name in ("thumbnail", *graph.outputs)},
            do_constant_folding=False,
            dynamo=False,
        )
        results = graph(example)
    model = onnx.load_from_string(buffer.getvalue())
    # Triton compares these shapes with config.pbtxt, and the tracer leaves them symbolic.
    for output, result in zip(model.graph.output, results, strict=True):
        for dimension, length in zip(output.type.tensor_type.shape.dim[1:], result.shape[1:], strict=True):
            dimension.dim_value = length
    for node in model.graph.node:
        node.ClearField("doc_string")
    return model
