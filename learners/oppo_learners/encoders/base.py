"""The base class of encoders, which turn observations into features. `docs/guides/networks.md` has an example."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from oppo_actors.envs.env_info import EnvInfo


class Encoder(nn.Module, ABC):
    """A network without its heads, which the learner adds. Subclass it to write your own network.

    A constructor's arguments after `env` become the settings `network_kwargs.*`.
    """

    def __init__(self, env: EnvInfo | None = None) -> None:
        super().__init__()

    @abstractmethod
    def forward(self, observations: Tensor) -> Tensor:
        """Map [N, *env.observation_shape] to [N, features]. Vectors are float32, and pictures as the env gives them."""
