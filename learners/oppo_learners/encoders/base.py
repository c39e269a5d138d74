"""An encoder turns observations into features, on which a learner puts its heads. `docs/networks.md` has an example."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from oppo_actors.envs.base import EnvInfo


class Encoder(nn.Module, ABC):
    """This is the base of a user's network. A constructor's arguments after `env` are the `network_kwargs.*`."""

    def __init__(self, env: EnvInfo | None = None) -> None:
        super().__init__()

    @abstractmethod
    def forward(self, observations: Tensor) -> Tensor:
        """Map [N, *env.observation_shape] to [N, features]. Vectors are float32, and pictures as the env gives them."""
