"""The experiment: everything that decides what a run computes. `docs/reference/settings.md` explains each key."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from oppo_actors.fields import AnyCase, Count, Positive, Share, listed_names
from oppo_actors.settings import ActingSettings


class Experiment(ActingSettings):
    """The settings that all learners share. Each learner's folder has a subclass that adds its own sections."""

    algo: str = "oppo"
    algo_kwargs: dict[str, Any] = Field(default={})
    network: str = "nature"
    network_kwargs: dict[str, Any] = Field(default={})
    normalize_observations: bool = False
    mlp_width: Annotated[Count, Field(le=8192)] = 64
    gamma: Share = 0.99
    lr: Positive = 1e-4
    anneal_frames: Count | None = None
    adam_epsilon: Positive = 1e-8
    max_grad_norm: Positive | None = None
    clip_rewards: bool = True
    reward_free: bool = False
    bootstrap_truncated: bool = True
    parent_sha256: str | None = None
    start_fresh: Annotated[
        list[Annotated[Literal["values", "bonus"], AnyCase]],
        BeforeValidator(listed_names),
        AfterValidator(lambda parts: sorted(set(parts))),
    ] = Field(default=[])


class RecurrentExperiment(Experiment):
    """An experiment whose learner can have a recurrent core."""

    rnn: Annotated[Literal["none", "gru", "lstm"], AnyCase, BeforeValidator(lambda kind: kind or "none")] = "none"
    rnn_width: Annotated[Count, Field(le=8192)] = 128


E = TypeVar("E", bound=Experiment)
