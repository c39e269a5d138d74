import numpy as np
import pytest

from oppo_actors.rollout.transitions import Transitions
from tests.actors.playing import Scripted, play, scripted_group


def test_a_score_is_the_sum_of_raw_rewards_across_rounds():
    group = scripted_group(Scripted([100, 300, -5]))
    first, second = play(group, 2, 2), play(group, 2, 2)
    assert (first.episodes, first.segment.rewards.ravel().tolist()) == ([], [100, 300])
    assert [(e.step, e.score, e.length, e.truncated) for e in second.episodes] == [(0, 395, 3, False)]


def test_a_truncated_episode_leaves_nothing_to_the_next():
    played = play(scripted_group(Scripted([3, 4], truncated=True)), 2, 4)
    assert [(e.score, e.length, e.truncated) for e in played.episodes] == [(7, 2, True)] * 2
    assert played.segment.truncated.ravel().tolist() == [False, True] * 2
    assert not played.segment.terminated.any()


def test_an_episode_whose_score_counter_rolls_over_is_flagged_and_has_its_true_score():
    rewards = [1000, -999_000, 5]
    group = scripted_group(Scripted(rewards), Scripted([-30_000, 0, 0]))
    played = play(group, 2, 3)
    assert [(e.score, e.wrapped) for e in played.episodes] == [(2005, True), (-30_000, False)]
    assert played.segment.rewards[:, 0].tolist() == rewards
    rewards[1] = 0
    assert not any(e.wrapped for e in play(group, 2, 3).episodes)


@pytest.mark.parametrize("truncated", [False, True])
def test_a_reset_is_never_a_transition(truncated):
    seen = Transitions.of(play(scripted_group(Scripted([0, 0, 0], truncated=truncated)), 2, 7).segment)
    pairs = np.concatenate([seen.state, seen.next_state], axis=1).tolist()
    assert pairs == [[0, 1], [1, 2], [2, 3]] * 2 + [[0, 1]]
    assert seen.frame.ravel().tolist() == [1, 2, 3, 1, 2, 3, 1]


def test_a_state_is_a_copy_that_carries_the_unfinished_episode():
    group, twin = scripted_group(Scripted([1, 2, 4])), scripted_group(Scripted([1, 2, 4]))
    play(group, 2, 2)
    state = group.state()
    play(group, 2, 2)
    twin.restore(state)
    assert [(e.score, e.length) for e in play(twin, 2, 1).episodes] == [(7, 3)]
