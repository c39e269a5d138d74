"""This module lists the built-in networks with their traits. It loads no torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class NetworkSpec:
    """A user's network gets these defaults."""

    summary: str = "your own"  # For the start-up lines.
    encoder: str = ""  # Its class in `built_in.py`.
    reads: tuple[str, ...] = ("images", "grids", "vectors")  # The values of `EnvInfo.modality` that it takes.
    has_width: bool = False  # Whether `mlp_width` applies.
    allows_bf16: bool = True


NETWORKS = {
    "nature": NetworkSpec("convolutional", "Nature", ("images",)),
    "rnd": NetworkSpec("convolutional", "RNDNetwork", ("images",)),
    "dopamine": NetworkSpec("convolutional", "Dopamine", ("images",)),
    "impala": NetworkSpec("convolutional, residual", "Impala", ("images", "grids")),
    "grid": NetworkSpec("convolutional", "Grid", ("grids",)),
    "mlp": NetworkSpec("dense", "MLP", ("vectors",), has_width=True, allows_bf16=False),
}


def network_spec(name: str) -> NetworkSpec:
    return NETWORKS.get(name, NetworkSpec())
