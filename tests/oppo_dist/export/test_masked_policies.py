"""An exported policy that was trained with masks takes one as an input, and rules out the illegal actions."""

import numpy as np
import onnxruntime
import pytest

from oppo_dist import load_run
from tests import masked_envs
from tests.oppo_dist.export.exports import PPO, RAINBOW, TINY, exported, trained

LONG = pytest.mark.long


@pytest.mark.parametrize(
    ("settings", "env"),
    [
        pytest.param(PPO, "Ring", id="ppo"),
        pytest.param(PPO | {"rnn": "gru"}, "MultiDiscreteRing", marks=LONG, id="recurrent-parts"),
        pytest.param(PPO, "MultiBinaryRing", marks=LONG, id="bits"),
        pytest.param(RAINBOW | {"rainbow.noisy": True}, "Ring", marks=LONG, id="rainbow"),
        pytest.param(TINY | {"algo": "pqn", "pqn.minibatches": 2}, "Ring", id="pqn"),
    ],
)
def test_its_outputs_keep_to_the_mask(tmp_path, settings, env):
    run = trained(tmp_path, settings | {"env": f"{masked_envs.__file__}:{env}"})
    session = onnxruntime.InferenceSession(exported(run, tmp_path / "policy.onnx", "--trust"))
    assert "action_mask, bool [batch, " in session.get_modelmeta().description

    ring = load_run(run, trust=True).make_env()
    starts = [ring.reset(seed=seed) for seed in range(9)]
    masks = np.array([info["action_mask"] for _, info in starts], bool)
    inputs = {"observations": np.stack([observation for observation, _ in starts]), "action_mask": masks}
    for port in session.get_inputs():
        shape = [len(starts) if size == "batch" else size for size in port.shape]
        inputs.setdefault(port.name, np.zeros(shape, np.float32))
    first_output = session.run(None, inputs)[0]

    if env == "MultiBinaryRing":
        is_possible = np.stack([first_output < 1, first_output > 0], axis=2).reshape(masks.shape)
    else:
        is_possible = first_output > (0 if session.get_outputs()[0].name == "probabilities" else -1e29)
    np.testing.assert_array_equal(is_possible, masks)
