"""What an ONNX file must pass before it enters a repository."""

from collections.abc import Iterator, Mapping

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import helper
from torch import nn

from unhaze.core.spectrum import Kind, Spectrum
from unhaze.models.bands import questions
from unhaze_training.errors import ExportError
from unhaze_training.synthesis.chance import Dice
from unhaze_training.synthesis.terrain import terrain

# The operators that our networks need, each listed as supported by TensorRT 8.5's ONNX parser.
TENSORRT_OPERATORS = frozenset(
    """Abs Add AveragePool BatchNormalization Cast Clip Concat Constant ConstantOfShape Conv DepthToSpace
    Div Equal Erf Exp Expand Flatten Gather Gemm GlobalAveragePool GlobalMaxPool HardSigmoid Identity
    InstanceNormalization Log MatMul Max MaxPool Min Mul Neg Pad Pow ReduceMax ReduceMean ReduceMin
    ReduceSum Relu Reshape Resize Shape Sigmoid Slice Softmax Split Sqrt Squeeze Sub Tanh Tile Transpose
    Unsqueeze Where""".split()  # noqa: SIM905
)
TOLERANCE_LEVELS, TOLERANCE_LOG_ODDS = 0.25, 0.02


def tensorrt_objections(model: onnx.ModelProto) -> Iterator[str]:
    """Why TensorRT 8.5 to 10 would refuse the graph. A reading of its limits, not a run of it."""
    if (opset := model.opset_import[0].version) > 17:
        yield f"opset {opset} is above 17"
    constants = {tensor.name for tensor in model.graph.initializer}
    constants |= {node.output[0] for node in model.graph.node if node.op_type == "Constant"}
    for node in model.graph.node:
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        if node.op_type not in TENSORRT_OPERATORS:
            yield f"{node.op_type} is not known to be supported"
        elif node.op_type == "InstanceNormalization" and not set(node.input[1:]) <= constants:
            yield "InstanceNormalization needs a constant scale and bias"
        elif node.op_type == "Resize" and (attributes.get("mode") == b"cubic" or attributes.get("antialias")):
            yield "Resize must be linear or nearest, without antialiasing"
        elif node.op_type == "Cast" and attributes["to"] == onnx.TensorProto.UINT8:
            yield "uint8 is for inputs and outputs only"


def reference_thumbnails(size: int) -> NDArray[np.uint8]:
    """Made-up ground under even haze, and under cloud."""
    with torch.random.fork_rng([]):
        torch.manual_seed(4)
        ground = terrain(torch.empty(2, 3, size, size))
        dice = Dice(ground)
        depth = 0.8 * torch.exp(dice.fractal(2.5) * dice.colour(0, 0.4).view(2, 1, 1, 1))
    return (torch.lerp(torch.tensor(0.8), ground, torch.exp(-depth)) * 255).round().byte().numpy()


def reference_planes(size: int) -> NDArray[np.uint8]:
    """The same for a spectral network: as a picture with infrared, and as the reflectance of eight bands."""
    spectra = (
        Spectrum((640, 550, 470, 850), Kind.PICTURE),
        Spectrum((660, 560, 490, 840, 710, 440, 1610, 2200), Kind.REFLECTANCE),
    )
    planes = []
    for colours, spectrum in zip(reference_thumbnails(size).transpose(0, 2, 3, 1), spectra, strict=True):
        bands = colours[..., [0, 1, 2, 1, 0, 2, 1, 0][: len(spectrum.wavelengths)]] / np.float32(255)
        planes.append(next(questions(bands * (1 if spectrum.kind == Kind.PICTURE else 0.4), spectrum)))
    return np.rint(255 * np.stack(planes).transpose(0, 3, 1, 2)).astype(np.uint8, order="C")


def check_against_torch(
    graph: nn.Module, thumbnails: NDArray[np.float32], outputs: Mapping[str, NDArray[np.float32]]
) -> float:
    """The most, in levels, by which a runtime's field and torch's can differ on any pixel value."""
    with torch.no_grad():
        true_gain, true_offset, last = (part.numpy() for part in graph(torch.from_numpy(thumbnails)))
    if "evidence" in outputs and not np.abs(outputs["evidence"] - last).max() <= TOLERANCE_LOG_ODDS:
        raise ExportError("the ONNX graph's evidence differs from the torch network's")
    at_black = outputs["offset"] - true_offset
    at_white = at_black + outputs["gain"] - true_gain
    drift = 255 * float(np.abs([at_black, at_white]).max())
    if not drift <= TOLERANCE_LEVELS:
        raise ExportError(f"the ONNX graph differs from the torch network by {drift:.2f} levels")
    return drift
