"""What `oppo-dist train` prints."""

from tests.command_line import invoke


def test_the_last_lines_give_the_totals_and_the_folder(tmp_path):
    one_episode = ["env=deep_sea", "env_kwargs.size=20", "num_envs=1", "rollout_steps=32", "ppo.minibatches=1"]
    settings = [f"--set={setting}" for setting in one_episode]
    result = invoke("train", "--algo=ppo", "--frames=32", "--runtime=inline", "--out", tmp_path, *settings)
    totals, folder = result.stdout.splitlines()[-2:]
    assert totals.startswith("done: 32 frames, 1 episode, score ") and folder == f"results are in {tmp_path}"
