"""The experiment: everything that decides what a run computes."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from oppo_actors.fields import AnyCase, Count, Positive, Share, listed_names
from oppo_actors.settings import ActingSettings


class Experiment(ActingSettings):
    """The settings that all learners share. Each learner's folder has a subclass that adds its own sections."""

    algo: str = "oppo"
    """A built-in learner, or `FILE.py:Class`."""
    algo_kwargs: dict[str, Any] = Field(default={})
    """The arguments of your own learner."""
    network: str = "nature"
    """A built-in network, or `FILE.py:Class`."""
    network_kwargs: dict[str, Any] = Field(default={})
    """The arguments of your own network."""
    normalize_observations: bool = False
    """Standardise vectors by their running moments."""
    mlp_width: Annotated[Count, Field(le=8192)] = 64
    """Units in each hidden layer of `mlp`."""
    gamma: Share = 0.99
    """The reward's discount per step."""
    lr: Positive = 1e-4
    """Adam's learning rate."""
    anneal_frames: Count | None = None
    """The frame at which `lr` reaches 0, falling linearly. It is the default and the limit of `frames`."""
    adam_epsilon: Positive = 1e-8
    """Adam's ε."""
    max_grad_norm: Positive | None = None
    """The limit on the gradient's norm."""
    clip_rewards: bool = True
    """Learn from rewards clamped to [−1, 1]. Scores stay raw."""
    reward_free: bool = False
    """Learn from the bonus alone. Scores, and the rewards that a bonus sees, stay raw."""
    bootstrap_truncated: bool = True
    """Bootstrap from a truncated episode's last state. If off, truncation counts as termination."""
    parent_sha256: str | None = None
    """The hash of the weights that `start_from` names. If given, they must match."""
    start_fresh: Annotated[
        list[Annotated[Literal["values", "bonus"], AnyCase]],
        BeforeValidator(listed_names),
        AfterValidator(lambda parts: sorted(set(parts))),
    ] = Field(default=[])
    """Parts not to take from the parent run: `values`, `bonus`."""


class RecurrentExperiment(Experiment):
    """An experiment whose learner can have a recurrent core."""

    rnn: Annotated[Literal["none", "gru", "lstm"], AnyCase, BeforeValidator(lambda kind: kind or "none")] = "none"
    """A recurrent layer: `none`, `gru` or `lstm`."""
    rnn_width: Annotated[Count, Field(le=8192)] = 128
    """Units in the recurrent layer."""


E = TypeVar("E", bound=Experiment)
