from oppo_dist import train
from tests.small_runs import small


def test_the_first_reward_is_counted_at_its_very_step(tmp_path):
    """Without noise, a goal's reward is positive, and comes with the end of its episode."""
    config = small("ppo", "bandit_tile", "none", 3, **{"tile.map": ["S.......G"], "tile.variance": 0})
    run = train(config, tmp_path)
    first = next(episode for episode in run.episodes.to_pylist() if episode["score"] > 0)
    assert run.summary["first_reward_frames"] == first["frames"]
    assert first["frames"] % 256 != 0


def test_a_budget_counts_four_frames_to_a_step_on_atari(tmp_path):
    run = train(small("ppo", "Pong", "none", 2), tmp_path)
    assert (run.summary["frames"], run.summary["steps"], run.summary["first_reward_frames"]) == (128, 32, None)
    rows = run.episodes.select(["frames", "env", "length", "truncated"]).to_pylist()
    assert rows == [{"frames": 88, "env": env, "length": 11, "truncated": True} for env in (0, 1)]
