"""What `oppo-dist train` prints."""

from tests.command_line import invoke


def test_the_last_lines_give_the_totals_and_the_folder(tmp_path):
    one_episode = ["env=deep_sea", "env_kwargs.size=20", "num_envs=1", "rollout_steps=32", "ppo.minibatches=1"]
    settings = [f"--set={setting}" for setting in one_episode]
    result = invoke("train", "--algo=ppo", "--frames=32", "--runtime=inline", "--out", tmp_path, *settings)
    totals, folder = result.stdout.splitlines()[-2:]
    assert totals.startswith("done: 32 frames, 1 episode, score ") and folder == f"results are in {tmp_path}"


def test_the_first_lines_state_the_protocol_and_that_it_is_not_the_ids(tmp_path):
    printed = invoke("train", "--env=PongNoFrameskip-v4", "--dry-run", "--out", tmp_path / "run").stdout
    assert "sticky actions with probability 0.25" in printed
    assert "not the protocol of an id such as PongNoFrameskip-v4" in printed
