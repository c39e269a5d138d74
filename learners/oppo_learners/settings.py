"""The experiment: everything that decides what a run computes. `docs/settings.md` explains each key."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from oppo_actors.fields import AnyCase, Count, NonNegative, Positive, Real, Settings, Share, Whole
from oppo_actors.settings import ActingSettings, check_divides


class PPOSettings(Settings):
    epochs: Count = 4
    minibatches: Count = 4
    shuffle: bool = False
    gae_lambda: Share = 0.95
    clip: Positive = 0.1
    entropy: NonNegative = 0.001
    value_weight: NonNegative = 0.5
    reward_weight: NonNegative = 1.0
    normalize_advantages: bool = False


class OPPOSettings(Settings):
    beta: NonNegative = 1.0
    c: Positive = 1.0
    eta2: Annotated[Literal["mean", "sum"], AnyCase] = "mean"


class RainbowSettings(Settings):
    atoms: Annotated[Count, Field(ge=2, le=1024)] = 51
    v_min: Real = -10.0
    v_max: Real = 10.0
    n_step: Annotated[Count, Field(le=128)] = 3
    batch_size: Annotated[Count, Field(le=65_536)] = 32
    steps_per_update: Count = 4
    target_every_steps: Count = 8_000
    min_replay_steps: Whole = 20_000
    replay_capacity: Count = 1_000_000
    epsilon: Share = 0.01
    epsilon_decay_steps: Count = 250_000
    noisy: bool = False
    noisy_sigma: Positive = 0.5


class Experiment(ActingSettings):
    algo: Annotated[Literal["oppo", "ppo", "rainbow"], AnyCase] = "oppo"
    network: Annotated[Literal["nature", "rnd", "dopamine", "mlp"], AnyCase] = "nature"
    mlp_width: Annotated[Count, Field(le=8192)] = 64
    gamma: Share = 0.99
    lr: Positive = 1e-4
    anneal_frames: Count | None = None
    adam_epsilon: Positive = 1e-8
    max_grad_norm: Positive | None = None
    clip_rewards: bool = True
    bootstrap_truncated: bool = True
    ppo: PPOSettings = PPOSettings()
    oppo: OPPOSettings = OPPOSettings()
    rainbow: RainbowSettings = RainbowSettings()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.algo == "rainbow":
            self._check_rainbow()
        elif self.ppo.shuffle:
            check_divides("ppo.minibatches", self.ppo.minibatches, "num_envs × rollout_steps", self.steps_per_round)
        else:
            check_divides("ppo.minibatches", self.ppo.minibatches, "num_envs", self.num_envs)
        if self.bonus.on_actors:
            check_divides("bonus.minibatches", self.bonus.minibatches, "num_envs", self.num_envs)
        return self

    @property
    def min_replay_capacity(self) -> int:
        """Room for a whole round, in which every step could add a last frame, and for the open windows before it."""
        return self.num_envs * (2 * (self.rollout_steps + self.rainbow.n_step) + 8)

    def _check_rainbow(self) -> None:
        rainbow = self.rainbow
        if self.network == "rnd":
            raise ValueError("network rnd is an actor-critic; Rainbow takes dopamine, nature or mlp")
        if rainbow.v_min >= rainbow.v_max:
            raise ValueError(f"rainbow.v_min ({rainbow.v_min}) must be below rainbow.v_max ({rainbow.v_max})")
        if rainbow.replay_capacity < self.min_replay_capacity:
            raise ValueError(
                f"rainbow.replay_capacity ({rainbow.replay_capacity}) must be at least {self.min_replay_capacity}, "
                "about two rounds"
            )
        if rainbow.min_replay_steps < (least := self.num_envs * rainbow.n_step):
            raise ValueError(f"rainbow.min_replay_steps must be at least {least}, so that an n-step window has closed")
