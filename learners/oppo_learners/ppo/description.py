"""Describes PPO and OPPO to the rest of the product: their defaults and checks."""

import math
from collections.abc import Sequence
from typing import ClassVar

from oppo_actors.arrays import Arrays
from oppo_actors.envs.actions import DiscreteActions
from oppo_actors.envs.env_info import EnvInfo
from oppo_actors.envs.factory import EnvFactory
from oppo_actors.fields import Flat
from oppo_actors.settings import check_divides, largest_divisor
from oppo_learners.algorithm import Algorithm
from oppo_learners.ppo.settings import PPOExperiment
from oppo_learners.replay.sizes import ReplaySize, episode_replay_size

_DEFAULTS: dict[str, Flat] = {
    "images": {"network": "rnd", "ppo.reward_weight": 2.0},
    "grids": {
        "network": "grid",
        "group_size": 16,
        "rollout_steps": 64,
        "lr": 1e-3,
        "max_grad_norm": 0.5,
        "ppo.minibatches": 8,
        "ppo.shuffle": True,
        "ppo.clip": 0.2,
        "ppo.entropy": 0.01,
        "ppo.normalize_advantages": True,
    },
    "vectors": {"network": "mlp", "group_size": 16, "rollout_steps": 64, "lr": 1e-3},
}
# The defaults for images are RND's, for billions of frames. A benchmark of a million steps needs faster learning.
_ON_FEW_IMAGES: Flat = _DEFAULTS["grids"] | {"network": "nature", "lr": 3e-4, "bonus.beta": 0.1, "oppo.beta": 0.1}
_BONUS_ON_GRIDS: Flat = {"bonus.beta": 0.1, "oppo.beta": 0.1, "bonus.epochs": 1}

# For actions that are arrays: boxes, and several choices at once.
_ARRAY_ACTIONS: Flat = {
    "normalize_observations": True,
    "max_grad_norm": 0.5,
    "ppo.shuffle": True,
    "ppo.clip": 0.2,
    "ppo.normalize_advantages": True,
    "ppo.reward_unit": "return",  # In units of one reward, a cost at every step would drown any bonus.
    "ppo.popart": True,
}
_ARRAY_ACTIONS_ON_VECTORS: Flat = {"lr": 3e-4, "adam_epsilon": 1e-5, "ppo.epochs": 10}
_MOST_MINIBATCHES = 16
_LEAST_MINIBATCH_STEPS = 32
_OF_IMITATION = ("ppo.imitation_updates", "ppo.imitation_batch_size", "ppo.imitation_capacity", "ppo.cloning_updates")


class PPODescription(Algorithm[PPOExperiment]):
    """PPO, which has a bonus only if the user names one."""

    name = "ppo"
    title = "PPO"
    summary = "Proximal policy optimisation (Schulman et al. 2017). A bonus is an intrinsic reward."
    class_path = "oppo_learners.ppo.learner:PPO"
    experiment_type = PPOExperiment
    uses: ClassVar[tuple[str, ...]] = "ppo.", "rnn", "rnn_width", "bonus.episodic", "bonus.beta", "bonus.root"
    network_settings = ("rnn",)
    has_value_heads = True
    value_settings = ("ppo.scale_rewards", "ppo.reward_unit")
    smoke_test: ClassVar[Flat] = {"ppo.epochs": 1, "ppo.minibatches": 2}

    def defaults(self, envs: EnvFactory, given: Flat) -> Flat:
        env = envs.info
        has_few_images = envs.is_sample_limited and env.modality == "images"
        defaults = _ON_FEW_IMAGES if has_few_images else _DEFAULTS[env.modality]
        defaults = defaults | {"ppo.scale_rewards": not envs.has_small_rewards}
        if not isinstance(env.actions, DiscreteActions):
            defaults = _with_array_actions(defaults, env, given)
        if any(part.is_text for part in env.layout):
            # Once every mission is obeyed the advantages are noise, and standardising that unlearns the policy.
            defaults["ppo.normalize_advantages"] = False
        return defaults

    def bonus_defaults(self, values: Flat, env: EnvInfo, is_count: bool, tuned: Flat) -> Flat:
        has_images = env.modality == "images"
        defaults: Flat = {
            # A density model's first frames have pseudo-counts far below 1, which would swamp the value head.
            "bonus.max_novelty": 1.0 if is_count else None,
            "bonus.scaling": "return",
            "bonus.epochs": values["ppo.epochs"],
            "bonus.minibatches": math.gcd(values["ppo.minibatches"], values["num_envs"]),
            "bonus.train_fraction": 0.25 if has_images else 1.0,
            "bonus.lr": 1e-4 if has_images else 1e-3,
        }
        if env.modality == "grids":
            defaults |= _BONUS_ON_GRIDS
        elif env.modality == "vectors" and not isinstance(env.actions, DiscreteActions):
            defaults["bonus.epochs"] = 1  # Its minibatches make about as many updates as with discrete actions.
        return defaults | tuned

    def unused_settings(self, values: Flat) -> dict[str, str]:
        unused = {}
        if values["rnn"] == "none":
            unused["rnn_width"] = "rnn is none"
        if not values["ppo.scale_rewards"]:
            unused["ppo.reward_unit"] = "ppo.scale_rewards is off"
        if not values["ppo.self_imitation"]:
            unused |= dict.fromkeys(_OF_IMITATION, "ppo.self_imitation is off")
        elif values["restart_from"] is None or values["restart_order"] != "backward":
            unused["ppo.cloning_updates"] = "only backward restarts have a path to clone"
        return unused

    def check(self, experiment: PPOExperiment) -> None:
        minibatches = experiment.ppo.minibatches
        if experiment.ppo.shuffle and experiment.rnn == "none":
            check_divides("ppo.minibatches", minibatches, "num_envs × rollout_steps", experiment.steps_per_round)
        else:  # A minibatch then holds whole environments.
            check_divides("ppo.minibatches", minibatches, "num_envs", experiment.num_envs)

    def check_can_learn(self, experiment: PPOExperiment) -> None:
        if experiment.ppo.normalize_advantages and self.batch_size(experiment) == 1:
            raise ValueError(
                "ppo.normalize_advantages makes the advantage of a minibatch of one step 0, so the policy would not "
                "learn; turn it off, lower ppo.minibatches or raise rollout_steps"
            )
        if experiment.ppo.self_imitation and experiment.rnn != "none":
            raise ValueError("ppo.self_imitation replays single steps, from which a recurrent network cannot learn")
        if experiment.ppo.self_imitation and experiment.reward_free:
            raise ValueError("ppo.self_imitation imitates rewarded episodes, and with reward_free there are none")

    def replay_size(self, experiment: PPOExperiment, env: EnvInfo) -> ReplaySize:
        if not experiment.ppo.self_imitation:
            return ReplaySize()
        return episode_replay_size("ppo.imitation_capacity", experiment.ppo.imitation_capacity, env)

    def inherited_network(
        self, parent: Arrays, fresh: Arrays, carried_heads: Sequence[bool], parent_experiment: PPOExperiment
    ) -> Arrays:
        from oppo_learners.ppo.inheriting import inherited_weights

        return inherited_weights(parent, fresh, carried_heads)

    def batch_size(self, experiment: PPOExperiment) -> int:
        return experiment.steps_per_round // experiment.ppo.minibatches


class OPPODescription(PPODescription):
    """OPPO, which shares PPO's network, policy and settings, and always has a bonus."""

    name = "oppo"
    title = "OPPO"
    summary = "Optimistic PPO (Imagawa et al. 2019), which takes the bonus as the uncertainty of its values."
    class_path = "oppo_learners.ppo.oppo:OPPO"
    uses = "ppo.", "oppo.", "rnn", "rnn_width", "bonus.episodic"

    def defaults(self, envs: EnvFactory, given: Flat) -> Flat:
        """Return PPO's defaults, with a lower c where states are few: η₂ becomes small, and a c of 1 would hide it."""
        defaults = super().defaults(envs, given)
        if envs.info.is_one_hot:
            defaults["oppo.c"] = 1e-3
        return defaults

    def default_bonus(self, env: EnvInfo) -> str:
        """Return the paper's bonus or, for MiniGrid's symbols, the one that won the study `minigrid`."""
        return "noveld" if any(part.symbols for part in env.layout) else "rnd"

    def bonus_defaults(self, values: Flat, env: EnvInfo, is_count: bool, tuned: Flat) -> Flat:
        own = {
            "bonus.scaling": "none" if is_count else "return",
            "bonus.gamma": round(values["gamma"] ** 2, 12),  # The uncertainty is a variance, and so decays by γ².
        }
        return super().bonus_defaults(values, env, is_count, own | tuned)

    def unused_settings(self, values: Flat) -> dict[str, str]:
        own = dict.fromkeys(("bonus.beta", "bonus.root"), "algo is oppo; use oppo.beta to weigh the bonus")
        return super().unused_settings(values) | own

    def check_can_learn(self, experiment: PPOExperiment) -> None:
        if not experiment.bonus.is_on:
            raise ValueError("OPPO needs a bonus as its uncertainty; choose one, such as rnd, or use algo ppo")
        super().check_can_learn(experiment)


def _with_array_actions(defaults: Flat, env: EnvInfo, given: Flat) -> Flat:
    defaults = defaults | _ARRAY_ACTIONS
    if not env.actions.choices:  # A Gaussian's entropy has no limit, and clipping hides the cost of more.
        defaults["ppo.entropy"] = 0.0
    if env.modality == "vectors":
        defaults |= _ARRAY_ACTIONS_ON_VECTORS
        defaults["ppo.minibatches"] = _minibatches(defaults | given)
    return defaults


def _minibatches(values: Flat) -> int:
    """Return a number of minibatches that divides the round, and leaves enough steps in each to standardise."""
    num_envs = values.get("num_envs", PPOExperiment.model_fields["num_envs"].default)
    steps = num_envs * values["rollout_steps"]
    is_recurrent = values.get("rnn", "none") != "none"
    most = 4 if is_recurrent else _MOST_MINIBATCHES  # A recurrent update takes as long for few sequences as for many.
    whole = steps if values["ppo.shuffle"] and not is_recurrent else num_envs
    return largest_divisor(whole, at_most=max(min(most, steps // _LEAST_MINIBATCH_STEPS), 1))


DESCRIPTIONS = OPPODescription(), PPODescription()
