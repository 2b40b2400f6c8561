"""The graph that is served: a thumbnail in, a field out, whichever network is inside."""

import io
import math
import warnings

import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unhaze.core.spectrum import LONGEST, Kind
from unhaze.models.bands import ANCHORS, ASKED
from unhaze_training.networks.cells import CELL
from unhaze_training.networks.fast import Fast
from unhaze_training.networks.spectral import Spectral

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
    MAX_GAIN = math.exp(2.3)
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
        gain = ((covariance + self.FLAT * overall) / (variance + self.FLAT)).clamp(0.5, self.MAX_GAIN)
        gain, offset = self._mean(gain).repeat(1, 3, 1, 1), self._mean(after - gain * before)
        detail = restored - (gain * thumbnail + offset)
        return 1 + worth * (gain - 1), worth * offset, worth * detail


class SpectralField(nn.Module):
    """From the planes that `unhaze.models.bands` lays out, to the field of the bands that they ask about."""

    outputs = ("gain", "offset", "evidence")
    # Of a cell's darkest value. A veil that took all of it would leave an index with nothing to divide by.
    THICKEST = 0.95
    # In log-odds. A sensor with short-wave infrared flies high, so its bare counts have a veil on any day.
    MARGIN = 1.5

    def __init__(self, network: Spectral) -> None:
        super().__init__()
        self.network = network

    def forward(self, thumbnail: Tensor) -> tuple[Tensor, ...]:
        side, anchors = int(thumbnail.shape[2]), len(ANCHORS)
        bands = thumbnail[:, : -len(Kind)].reshape(-1, anchors + ASKED, 4, side, side)
        kind, microns = thumbnail[:, -len(Kind) :, 0, 0], bands[:, :, 3, 0, 0] * (LONGEST / 1000)
        haze = self.network(bands[:, :, :3], microns, kind)
        transmission, veil = (part[:, anchors:] for part in haze.layers())
        veil = torch.minimum(veil, self.THICKEST * bands[:, anchors:, 0])
        swir = list(ANCHORS).index("swir1")
        evidence = haze.evidence - self.MARGIN * (1 - kind[:, :1]) * microns[:, swir : swir + 1].clamp(max=1)
        # Written as 1 / x, it would become an operator that is not on TensorRT's list.
        return torch.tensor(1.0) / transmission, -veil / transmission, evidence


Graph = PredictedField | FittedField | SpectralField


def field_graph(network: nn.Module) -> Graph:
    if isinstance(network, Spectral):
        return SpectralField(network).eval()
    return (PredictedField(network) if isinstance(network, Fast) else FittedField(network)).eval()


def to_onnx(graph: Graph, shape: tuple[int, ...]) -> onnx.ModelProto:
    """Weights keep their names and are not folded, so that training can start from the file."""
    example, buffer = torch.rand(2, *shape), io.BytesIO()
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
