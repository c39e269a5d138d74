"""An algorithm that was trained with masks acts by them, and one from before masks is restored without them."""

import numpy as np
import pytest
import torch

from oppo_dist import InputError, make_env
from oppo_dist.store.migrations.rllib_states import upgraded_state
from oppo_dist.store.migrations.settings import upgraded_settings
from tests.oppo_dist.rllib.small import config


@pytest.mark.parametrize("algo", ["oppo", "rainbow"])
def test_its_actions_and_its_module_keep_to_the_mask(build, algo):
    algorithm = build(config(algo, "Taxi-v3").env_runners(num_env_runners=0), iterations=1)
    starts = [make_env("Taxi-v3").reset(seed=seed) for seed in range(4)]
    observations = np.stack([observation for observation, _ in starts])
    masks = np.stack([info["action_mask"] for _, info in starts])

    logits = algorithm.get_module().forward_inference({"obs": observations, "action_mask": torch.tensor(masks)})
    np.testing.assert_array_equal(logits["action_dist_inputs"].softmax(1) > 0, masks)
    for only_legal in range(6):
        assert algorithm.compute_single_action(observations[0], action_mask=np.arange(6) == only_legal) == only_legal
    with pytest.raises(InputError, match="trained with action masks"):
        algorithm.compute_single_action(observations[0])


def test_a_state_from_before_masks_keeps_them_off():
    state = {"run": {"config.yaml": b"a run's settings"}}
    settings = upgraded_settings({"algo": "ppo", "env": "Taxi-v3"})
    kept_defaults = upgraded_state(state, lambda _: settings)["kept_defaults"]
    assert kept_defaults["action_masks"] is False and kept_defaults["missions"] is False
