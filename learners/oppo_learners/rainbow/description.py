"""Describes Rainbow to the rest of the product: its defaults, checks and memory needs."""

from collections.abc import Sequence
from typing import ClassVar

from oppo_actors.arrays import Arrays
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.fields import Flat
from oppo_learners.algorithm import Algorithm
from oppo_learners.encoders.registry import NETWORKS, network_spec
from oppo_learners.rainbow.settings import RainbowExperiment
from oppo_learners.replay.sizes import ReplaySize, bytes_per_transition, check_capacity, default_capacity_for_images

_FOR_IMAGES = {"network": "dopamine", "lr": 6.25e-5}
_FOR_VECTORS = {
    "network": "mlp",
    "mlp_width": 128,
    "rollout_steps": 32,
    "lr": 1e-3,
    "rainbow.batch_size": 64,
    "rainbow.target_every_steps": 500,
    "rainbow.min_replay_steps": 1_000,
    "rainbow.replay_capacity": 100_000,
    "rainbow.epsilon_decay_steps": 10_000,
}
_FOR_GRIDS = _FOR_VECTORS | {"network": "grid", "lr": 2.5e-4, "rainbow.batch_size": 32}
_DEFAULTS: dict[str, Flat] = {"images": _FOR_IMAGES, "grids": _FOR_GRIDS, "vectors": _FOR_VECTORS}


def _usable_networks() -> tuple[str, ...]:
    """Return the built-in networks that are no actor-critics. Messages list them with the default for images first."""
    names = [name for name, spec in NETWORKS.items() if not spec.is_actor_critic]
    return tuple(sorted(names, key=lambda name: name != _FOR_IMAGES["network"]))


def _default_support(envs: EnvFactory, given: Flat) -> Flat:
    """Return the papers' support for Atari's clipped rewards, and otherwise `auto`.

    If the user gives a number for one end, the other end is fixed too.
    """
    ends = "rainbow.v_min", "rainbow.v_max"
    is_as_in_papers = envs.defaults(given)["clip_rewards"] and given.get("clip_rewards", True)
    given_ends = [given[key] for key in ends if key in given]
    if "auto" in given_ends or not (given_ends or is_as_in_papers):
        return dict.fromkeys(ends, "auto")
    radius = 10.0 if envs.has_small_rewards else 100.0
    return {"rainbow.v_min": -radius, "rainbow.v_max": radius}


class RainbowDescription(Algorithm[RainbowExperiment]):
    """Rainbow, with Dopamine's settings on Atari and a smaller, faster set for grids and vectors."""

    name = "rainbow"
    title = "Rainbow"
    summary = "Distributional DQN with n-step returns and prioritised replay (Hessel et al. 2018), as in Dopamine."
    class_path = "oppo_learners.rainbow.learner:Rainbow"
    experiment_type = RainbowExperiment
    uses = "rainbow.", "bonus.beta", "bonus.root", "bonus.clip_total"
    networks = _usable_networks()
    extra_networks = 1
    is_value_based = True
    network_settings = "rainbow.noisy", "rainbow.atoms"
    smoke_test: ClassVar[Flat] = {"rainbow": {"batch_size": 8, "min_replay_steps": 8, "replay_capacity": 128}}

    def defaults(self, envs: EnvFactory, given: Flat) -> Flat:
        values: Flat = {"num_envs": 8, "group_size": 4, "policy_lag": 1, "adam_epsilon": 1.5e-4}
        values |= _DEFAULTS[envs.info.modality]
        if envs.info.modality == "images":
            values["rainbow.replay_capacity"] = default_capacity_for_images(envs.info)
        return values | _default_support(envs, given)

    def bonus_defaults(self, values: Flat, env: EnvInfo, is_count: bool, tuned: Flat) -> Flat:
        own: Flat = {"bonus.scaling": "none" if is_count else "return", "bonus.clip_total": is_count}
        own |= {"bonus.beta": 0.1, "bonus.epochs": 1} | tuned
        if values["bonus.scaling"] == "return":  # The user asked for it, and the tuned weights suit an unscaled bonus.
            own["bonus.beta"] = 0.1
        if not values["clip_rewards"]:  # The clamp would cut the environment's own rewards.
            own |= {"bonus.clip_total": False, "bonus.max_novelty": 1.0 if is_count else None}
        return own

    def unused_settings(self, values: Flat) -> dict[str, str]:
        unused = {} if values["bonus.scaling"] == "return" else {"bonus.gamma": "bonus.scaling is not return"}
        if values["rainbow.noisy"]:
            of_epsilon = "rainbow.epsilon", "rainbow.epsilon_decay_steps", "rainbow.ez_greedy"
            return unused | dict.fromkeys(of_epsilon, "rainbow.noisy is on")
        return unused | {"rainbow.noisy_sigma": "rainbow.noisy is off"}

    def check(self, experiment: RainbowExperiment) -> None:
        rainbow = experiment.rainbow
        if network_spec(experiment.network).is_actor_critic:
            raise ValueError(
                f"network {experiment.network} is an actor-critic; Rainbow takes {', '.join(self.networks)}"
            )
        if rainbow.v_min == "auto" or rainbow.v_max == "auto":
            if rainbow.v_min != rainbow.v_max:
                raise ValueError(
                    f"rainbow.v_min is {rainbow.v_min} and rainbow.v_max is {rainbow.v_max}; "
                    "give a number for both, or auto for both"
                )
        elif rainbow.v_min >= rainbow.v_max:
            raise ValueError(f"rainbow.v_min ({rainbow.v_min}) must be below rainbow.v_max ({rainbow.v_max})")
        check_capacity(experiment, "rainbow.replay_capacity", rainbow.replay_capacity, rainbow.n_step)
        least = experiment.num_envs * rainbow.n_step
        if rainbow.min_replay_steps < least:
            raise ValueError(f"rainbow.min_replay_steps must be at least {least}, so that an n-step window has closed")

    def exploration(self, settings: Flat) -> list[str]:
        labels = {"rainbow.noisy": "noisy nets", "rainbow.ez_greedy": "εz-greedy"}
        return [label for key, label in labels.items() if settings.get(key)]

    def replay_size(self, experiment: RainbowExperiment, env: EnvInfo) -> ReplaySize:
        return ReplaySize("rainbow.replay_capacity", experiment.rainbow.replay_capacity, bytes_per_transition(env))

    def inherited_network(
        self, parent: Arrays, fresh: Arrays, carried_heads: Sequence[bool], parent_experiment: RainbowExperiment
    ) -> Arrays:
        """A support that follows the rewards is part of the weights, and starts as the parent's. A fixed one is not."""
        from oppo_learners.rainbow.support import first_support

        if "support" in fresh:
            return {"support": first_support(parent_experiment.rainbow).numpy()} | parent
        return {name: array for name, array in parent.items() if name != "support"}

    def batch_size(self, experiment: RainbowExperiment) -> int:
        return experiment.rainbow.batch_size


DESCRIPTIONS = (RainbowDescription(),)
