"""No setting is accepted and then ignored: in each kind of run, changing any accepted key changes the weights."""

import itertools

import pytest

from oppo_actors.settings import RESTART_KEYS
from oppo_dist import Config, train
from oppo_dist.config.keys import fields_of, flatten
from oppo_dist.config.placement import Placement
from oppo_learners.settings import Experiment

SMALL = {"runtime": "inline", "learner_threads": 1, "device": "cpu", "num_envs": 4, "group_size": 4, "rollout_steps": 8}
TILE = SMALL | {"env": "bandit_tile", "frames": 96, "mlp_width": 8, "tile.map": "g.S.G", "tile.max_steps": 4}
TILE |= {"tile.variance": 4}  # Rewards beyond 1, for the clipping to cut.
PPO = {"ppo.epochs": 2, "ppo.minibatches": 2}
RAINBOW = {"algo": "rainbow", "rainbow.min_replay_steps": 24, "rainbow.batch_size": 8, "rainbow.steps_per_update": 8}
RAINBOW |= {"rainbow.epsilon_decay_steps": 1, "frames": 256}
RAINBOW |= {"lr": 0.05}  # So that the greedy action changes from round to round, without which a lag has no effect.
ATARI = SMALL | {"env": "Pong", "frames": 64, "num_envs": 1, "group_size": 1, "rollout_steps": 16, "precision": "fp32"}
ATARI |= {"network": "nature", "ppo.epochs": 1, "ppo.minibatches": 1}
OF_PROTOCOL = "atari.protocol", "atari.sticky", "atari.max_frames", "atari.full_action_space"
RAM = SMALL | PPO | {"env": "Breakout", "frames": 256, "algo": "ppo", "atari.observation": "ram"}
MINIGRID = {"env": "MiniGrid-Empty-5x5-v0", "frames": 32, "algo": "ppo", "rnn": "gru"}

OTHER_VALUES = {
    "seed": 1,
    "num_envs": 8,
    "group_size": 2,
    "rollout_steps": 4,
    "mlp_width": 9,
    "gamma": 0.5,
    "lr": 0.01,
    "anneal_frames": 500,
    "adam_epsilon": 0.1,
    "max_grad_norm": 1e-3,
    "network": "dopamine",
    "rnn": "lstm",
    "rnn_width": 9,
    "env_wrappers": [{"TimeLimit": {"max_episode_steps": 3}}],
    "pictures": "flat",
    "atari.protocol": "rnd",
    "atari.sticky": 0.9,
    "atari.max_frames": 32,
    "atari.mode": 4,
    "atari.observation": "pixels",
    "atari.difficulty": 1,
    "levels": 1,
    "tile.map": "G.S.g",
    "tile.high_mean": 0.6,
    "tile.low_mean": 0.2,
    "tile.variance": 1,
    "tile.max_steps": 2,
    "bonus.scored": "state",
    "bonus.beta": 0.05,
    "bonus.max_novelty": 1e-6,
    "bonus.gamma": 0.5,
    "bonus.warmup_steps": 3,
    "bonus.lr": 0.01,
    "bonus.epochs": 3,
    "bonus.minibatches": 1,
    "bonus.train_fraction": 0.5,
    "bonus.alpha": 0.9,
    "bonus.side": 84,
    "bonus.levels": 256,
    "bonus.bin_width": 0.001,
    "bonus.c": 1e-3,
    "bonus_anneal_frames": 100,
    "bonus_half_life_frames": 100,
    "bonus.features": 8,
    "bonus.ridge": 1,
    "bonus.neighbours": 2,
    "bonus.capacity": 2,
    "bonus.coins": 3,
    "bonus.estimate": "paper",
    "bonus.targets": 3,
    "bonus.models": 2,
    "ppo.epochs": 1,
    "ppo.minibatches": 1,
    "ppo.gae_lambda": 0.5,
    "ppo.clip": 1e-6,
    "ppo.entropy": 0.1,
    "ppo.value_weight": 0.1,
    "ppo.value_clip": 1e-6,
    "ppo.reward_weight": 3,
    "ppo.reward_unit": "reward",
    "ppo.reward_clip": 0.1,
    "ppo.self_imitation": 1,
    "oppo.beta": 2,
    "oppo.c": 5,
    "oppo.eta2": "sum",
    "rainbow.atoms": 11,
    "rainbow.v_min": -5,
    "rainbow.v_max": 5,
    "rainbow.n_step": 2,
    "rainbow.batch_size": 4,
    "rainbow.steps_per_update": 16,
    "rainbow.target_every_steps": 32,
    "rainbow.min_replay_steps": 64,
    "rainbow.replay_capacity": 128,
    "rainbow.epsilon": 0.9,
    "rainbow.epsilon_decay_steps": 1000,
    "rainbow.noisy_sigma": 0.1,
    "bootstrapped_dqn.members": 2,
    "bootstrapped_dqn.prior_scale": 0,
    "bootstrapped_dqn.mask_probability": 0.5,
    "bootstrapped_dqn.epsilon": 0.9,
    "ube.optimism": 0,
    "ube.beta": 5,
    "pqn.trace_lambda": 0,
    "pqn.epochs": 1,
    "pqn.minibatches": 1,
    "pqn.epsilon": 0.9,
    "pqn.epsilon_decay_steps": 1000,
}
REPLAY_KEYS = "batch_size", "steps_per_update", "target_every_steps", "min_replay_steps", "replay_capacity"
OTHER_VALUES |= {
    f"{algo}.{key}": OTHER_VALUES[f"rainbow.{key}"] for algo in ("bootstrapped_dqn", "ube") for key in REPLAY_KEYS
}
DEFINING = {"env", "algo", "bonus.name", "bonus.sha256", "sha256", "env_kwargs", "network_kwargs", "algo_kwargs"}
"""These choose the kind of run."""
OF_A_BRANCH = {"parent_sha256", "start_fresh"}  # test_branching.py tries these.
OF_RESTARTS = set(RESTART_KEYS)  # test_restarts.py tries these.

EVERY_KEY = ""
# The settings, and the beginnings of the keys to try: all of them, or those that earlier runs leave in doubt.
RUNS = {
    "oppo rnd": (TILE | PPO | {"bonus.warmup_steps": 8}, EVERY_KEY),
    "ppo count": (TILE | PPO | {"algo": "ppo", "bonus.name": "count"}, "bonus."),
    "rainbow": (TILE | RAINBOW, "rainbow."),
    "rainbow icm": (TILE | RAINBOW | {"bonus.name": "icm"}, ("bonus.alpha", "bonus.clip_total")),
    **{
        algo: (
            TILE | {"algo": algo, "frames": 192, f"{algo}.min_replay_steps": 24, f"{algo}.steps_per_update": 32},
            f"{algo}.",
        )
        for algo in ("bootstrapped_dqn", "ube")
    },
    "pqn": (TILE | {"algo": "pqn", "pqn.minibatches": 2, "pqn.epsilon_decay_steps": 1}, "pqn."),
    "noisy": (SMALL | {"env": "CartPole-v1", "frames": 32, "algo": "rainbow", "rainbow.noisy": True}, "rainbow.noisy_"),
    "cartpole count": (SMALL | PPO | {"env": "CartPole-v1", "frames": 32, "bonus.name": "count"}, "bonus.bin_width"),
    "pendulum": (SMALL | PPO | {"env": "Pendulum-v1", "frames": 64, "algo": "ppo"}, "ppo."),
    "taxi": (SMALL | PPO | {"env": "Taxi-v3", "frames": 32}, "action_masks"),
    "cartpole": (SMALL | PPO | {"env": "CartPole-v1", "frames": 32, "algo": "ppo"}, "levels"),
    "fetch": (SMALL | PPO | {"env": "MiniGrid-Fetch-5x5-N2-v0", "frames": 32}, "missions"),
    "minigrid gru": (SMALL | PPO | MINIGRID, ("rnn", "pictures", "env_wrappers")),
    **{
        name: (TILE | PPO | {"bonus.name": name}, keys)
        for name, keys in {
            "e3b_rnd": ("bonus.alpha", "bonus.features", "bonus.ridge"),
            "ngu": ("bonus.neighbours", "bonus.capacity"),
            "cfn": ("bonus.coins", "bonus.capacity"),
            "drnd": ("bonus.estimate", "bonus.targets", "bonus.capacity"),
            "disagreement": "bonus.models",
        }.items()
    },
    "re3": (  # On a small tile, every state would soon be its own nearest neighbours.
        SMALL | PPO | {"env": "CartPole-v1", "frames": 32, "bonus.name": "re3"},
        ("bonus.neighbours", "bonus.capacity", "bonus.warmup_steps"),
    ),
    "atari count": (ATARI | {"bonus.name": "count"}, (*OF_PROTOCOL, "network", "bonus.side", "bonus.levels")),
    "atari ram": (RAM, ("atari.mode", "atari.difficulty", "atari.observation")),
    "atari pixelcnn": (ATARI | {"bonus.name": "pixelcnn", "bonus.max_novelty": None}, ("bonus.c", "bonus.lr")),
}
EVERY_PAIR = {
    f"{algo} {bonus}{' online' * online}": (
        TILE
        | (RAINBOW if algo == "rainbow" else PPO)
        | {"algo": algo, "bonus.name": bonus}
        | ({"bonus.online": True} if online else {}),
        EVERY_KEY,
    )
    for algo, bonus, online in itertools.product(("oppo", "ppo", "rainbow"), ("none", "count", "rnd", "icm"), (0, 1))
    if (algo, bonus) != ("oppo", "none") and (not online or bonus in ("rnd", "icm"))
}


def changes(settings, prefixes):
    """Each key of the experiment that this run accepts, with another value for it."""
    resolved = flatten(Config(**settings).to_dict())
    fixed = DEFINING | {"frames", *Placement.model_fields}
    fixed |= {"network"} if resolved["network"] == "mlp" else set()  # The only one for vectors.
    fixed |= {"bonus.online"} if resolved["bonus.name"] == "count" else set()
    fixed |= {"ppo.self_imitation"} if resolved["env"] == "Pendulum-v1" else set()  # It never pays a reward.
    for key, value in resolved.items():
        if key.startswith(prefixes) and key not in fixed:
            flipped = {"policy_lag": 1 - (value == 1), "bonus.scaling": "none" if value == "return" else "return"}
            yield key, not value if isinstance(value, bool) else (OTHER_VALUES | flipped)[key]


def without_effect(settings, prefixes, folder):
    def weights(name, **change):
        given = settings | change
        if change.get("rainbow.noisy"):
            del given["rainbow.epsilon_decay_steps"]
        return train(Config(**given), folder / name).summary["weights_sha256"]

    before = weights("before")
    assert weights("again") == before  # Or else any run would differ.
    tried = dict(changes(settings, prefixes))
    assert tried
    return [key for key, value in tried.items() if weights(key, **{key: value}) == before]


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.long] * ("atari" in name)) for name in RUNS])
def test_every_accepted_key_changes_the_weights(name, tmp_path):
    assert without_effect(*RUNS[name], tmp_path) == []


@pytest.mark.long
@pytest.mark.parametrize("name", EVERY_PAIR)
def test_every_accepted_key_changes_the_weights_of_every_pair(name, tmp_path):
    assert without_effect(*EVERY_PAIR[name], tmp_path) == []


def test_no_key_is_left_untried():
    tried = {key for run in RUNS.values() for key, _ in changes(*run)}
    assert fields_of(Experiment).keys() - tried == DEFINING | OF_A_BRANCH | OF_RESTARTS
