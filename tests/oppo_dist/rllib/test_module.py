"""An RLModule that an earlier release saved gets the network that it was saved with."""

from pathlib import Path

import numpy as np
import pytest
from ray.rllib.core.rl_module.rl_module import RLModule

from oppo_dist import Config, load_run
from oppo_dist.rllib import AgentModule
from tests.oppo_dist.export.made_envs import SHOWING

STORED = Path(__file__).parents[2] / "stored"
RGB = [("observation", (3, 150, 200), 1 / 255, ())]
NESTED = [
    ("view", (3, 6, 7), 1 / 255, ()),
    *(("bag.0", (3,), 1.0, ()), ("bag.1", (4,), 1.0, ()), ("angle", (1,), 1.0, ()), ("speed", (2,), 1.0, ())),
]


def showing(space, **settings):
    return {"env": SHOWING, "env_kwargs.space": space} | settings


@pytest.mark.parametrize(
    ("settings", "saved"),
    [
        ({"env": "pong"}, {"frame_shape": (84, 84), "frames_per_step": 4, "wrap_reward": -50_000}),
        (showing("large_rgb", pictures="grey"), {"frame_shape": (84, 84), "parts": RGB, "is_stacked": False}),
        (showing("large_rgb"), {"frame_shape": (3, 96, 128), "parts": RGB, "is_stacked": True}),
        (showing("nested"), {"frame_shape": (136,), "parts": NESTED, "is_stacked": False}),
    ],
    ids=["atari", "grey", "stacked", "nested"],
)
def test_a_description_without_a_layout_is_read_as_the_same_environment(settings, saved):
    resolved = Config(algo="ppo", **settings).resolved
    info = resolved.envs.info
    saved = saved | {"kind": info.kind, "dtype": info.dtype, "num_actions": info.num_actions, "has_rooms": False}
    model_config = {"experiment": resolved.experiment.model_dump(mode="json"), "env": saved}
    module = AgentModule(action_space=info.actions.as_gymnasium(), model_config=model_config)
    assert module._env == info


@pytest.mark.parametrize("name", ["rllib-2", "rllib-3"])
def test_a_stored_module_acts_on_its_runs_observations(name):
    module = RLModule.from_checkpoint(STORED / name / "learner_group/learner/rl_module/default_policy")
    env = load_run(STORED / name / "run").make_env()
    logits = module.forward_inference({"obs": env.reset(seed=0)[0][None]})["action_dist_inputs"]
    assert logits.shape == (1, env.action_space.n) and np.isfinite(logits.numpy()).all()
