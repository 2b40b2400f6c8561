"""The networks. Each but `spectral` takes N×3×H×W pictures in 0..1 and returns them restored, unclipped."""

from collections.abc import Sequence

from torch import nn

from unhaze_training.errors import RunError
from unhaze_training.networks.dunet import DUNet
from unhaze_training.networks.fast import Fast
from unhaze_training.networks.spectral import Spectral
from unhaze_training.networks.uavd import UAVDNet

NETWORKS: dict[str, type[Fast | DUNet | UAVDNet | Spectral]] = {
    "fast": Fast,
    "dunet": DUNet,
    "uavd-net": UAVDNet,
    "spectral": Spectral,
}


def build(name: str, without: Sequence[str] = ()) -> nn.Module:
    """A new network, with the named modules switched off as in its paper's ablation table."""
    network = NETWORKS[name]
    if unknown := set(without) - set(network.OPTIONAL):
        choices = ", ".join(network.OPTIONAL) or "none"
        raise RunError(f"{name} has no module {', '.join(sorted(unknown))} to switch off (it has: {choices})")
    return network(**dict.fromkeys(without, False))


def count_parameters(network: nn.Module) -> int:
    return sum(p.numel() for p in network.parameters())
