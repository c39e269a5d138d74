"""Masks are found wherever an environment gives them, checked, and recorded for the states that they belong to."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from oppo_actors.envs.action_masks import as_masks, random_actions, random_log_probs
from oppo_actors.envs.actions import action_space_of
from oppo_actors.envs.registry import open_envs
from oppo_actors.errors import BrokenRule
from oppo_actors.rollout.collection import collect
from oppo_actors.rollout.group import Group
from oppo_actors.rollout.policy import RandomPolicy
from oppo_actors.rollout.segment import join
from tests.masked_envs import IllegalAction, MultiBinaryRing, MultiDiscreteRing, Ring

THREE = action_space_of(spaces.Discrete(3))
TWO_PARTS = action_space_of(spaces.MultiDiscrete([2, 3]))


@pytest.fixture
def factory_of(monkeypatch):
    def factory(make, **settings):
        spec = gymnasium.envs.registration.EnvSpec("Masks-v0", lambda: make())
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
        return open_envs({"env": spec.id} | settings)

    return factory


def played(envs, steps=40, seed=0):
    rng = np.random.default_rng(seed)
    group = Group(envs.make_batch([0, 1]))
    group.begin(rng)
    return collect(group, RandomPolicy(envs.info.actions), range(steps), rng, rng).segment


class Scripted(gymnasium.Env):
    """Gives these masks in turn, and shows how many steps it has taken. The last step ends the episode."""

    observation_space = spaces.Box(0, 9, (1,))
    action_space = spaces.Discrete(3)

    def __init__(self, masks, end="terminated"):
        self.masks = masks
        self.end = end

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self._state()

    def step(self, action):
        self.steps += 1
        observation, info = self._state()
        is_last = self.steps == len(self.masks) - 1
        return observation, 0.0, is_last and self.end == "terminated", is_last and self.end == "truncated", info

    def _state(self):
        mask = self.masks[self.steps]
        return np.float32([self.steps]), {} if mask is None else {"action_mask": mask}


@pytest.mark.parametrize(
    "given",
    [[1, 0, 1], (True, False, True), np.float32([1, 0, 1]), np.int8([[1, 0, 1]]), torch.tensor([True, False, True])],
)
def test_a_mask_may_have_any_type(given):
    assert as_masks(given, THREE).tolist() == [[True, False, True]]


@pytest.mark.parametrize("given", [[0, 1, 1, 0, 1], (np.int8([0, 1]), np.int8([1, 0, 1])), [[0, 1], [1, 0, 1]]])
def test_the_parts_of_a_mask_may_lie_end_to_end_or_apart(given):
    assert as_masks(given, TWO_PARTS).tolist() == [[False, True, True, False, True]]


def test_random_play_is_uniform_over_the_legal_actions():
    masks = np.tile([True, True, True, False, True], (8000, 1))
    drawn = random_actions(TWO_PARTS, np.random.default_rng(0), len(masks), masks)
    actions, counts = np.unique(drawn, axis=0, return_counts=True)
    assert actions.tolist() == [[0, 0], [0, 2], [1, 0], [1, 2]]
    np.testing.assert_allclose(counts / len(masks), 1 / 4, atol=0.02)
    np.testing.assert_allclose(random_log_probs(masks[:1], TWO_PARTS), np.log(1 / 4))


@pytest.mark.parametrize("way", ["info", "observation", "method"])
@pytest.mark.parametrize("wrapper", ["RecordEpisodeStatistics", "FlattenObservation", "FrameStackObservation"])
def test_each_way_gives_the_same_masks_behind_wrappers(factory_of, way, wrapper):
    arguments = {"stack_size": 2} if wrapper == "FrameStackObservation" else {}
    envs = factory_of(lambda: getattr(gymnasium.wrappers, wrapper)(Ring(way), **arguments))
    segment = played(envs)
    assert way.replace("method", "action_masks()") in envs.protocol_lines()[0]
    assert not segment.action_masks.all()
    np.testing.assert_array_equal(segment.action_masks, played(factory_of(Ring)).action_masks)


@pytest.mark.parametrize("ring", [Ring, MultiDiscreteRing, MultiBinaryRing])
def test_the_checks_before_a_run_play_only_legal_actions(factory_of, ring):
    envs = factory_of(ring, env_kwargs={"max_episode_steps": 5})
    envs.check_new_run()
    assert envs.check() is None
    with pytest.raises(IllegalAction):
        factory_of(ring, action_masks=False).check()


def test_a_wrappers_own_method_comes_first(factory_of):
    class OnlyTheFirst(gymnasium.Wrapper):
        def action_masks(self):
            return np.arange(5) == self.unwrapped.mask.argmax()

    assert (played(factory_of(lambda: OnlyTheFirst(Ring("method")))).action_masks.sum(2) == 1).all()


@pytest.mark.parametrize("way", ["info", "observation", "method"])
def test_a_wrapper_that_renumbers_the_actions_must_renumber_the_masks(factory_of, way):
    class Reversed(gymnasium.ActionWrapper):
        def action(self, action):
            return 4 - action

    class ReversedWithMasks(Reversed):
        def action_masks(self):
            return self.unwrapped.mask[::-1]

    class Unchanged(gymnasium.ActionWrapper):
        def action(self, action):
            return int(action)

    with pytest.raises(BrokenRule, match="Reversed changes the actions"):
        factory_of(lambda: gymnasium.wrappers.RecordEpisodeStatistics(Reversed(Ring(way)))).check_new_run()
    for wrapper in ReversedWithMasks, Unchanged:
        envs = factory_of(lambda wrapper=wrapper: wrapper(Ring(way)))
        envs.check_new_run()
        assert not played(envs).action_masks.all()  # The ring raises at an illegal action.


@pytest.mark.parametrize(
    ("end", "last", "expected"),
    [
        ("truncated", [0, 0, 1], [0, 0, 1]),
        ("truncated", [0, 0, 0], [0, 1, 0]),
        ("truncated", None, [0, 1, 0]),
        ("terminated", [0, 0, 0], [0, 1, 0]),
        ("terminated", None, [0, 1, 0]),
    ],
)
def test_an_episodes_last_state_has_its_own_mask_or_else_the_one_before(factory_of, end, last, expected):
    envs = factory_of(lambda: Scripted([[1, 0, 0], [0, 1, 0], last], end))
    segment = join([played(envs, steps=3), played(envs, steps=3)])
    assert segment.actions[:, 3].tolist() == [0, 1, 0]
    assert segment.action_masks[:, 3].tolist() == [[1, 0, 0], [0, 1, 0], [1, 0, 0], [0, 1, 0]]
    assert segment.next_action_masks[:, 3].tolist() == [[0, 1, 0], expected, [0, 1, 0]]


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ([0, 0, 0], "leaves no legal action, and the episode has not ended"),
        (None, "is missing in the middle of an episode"),
        ([1, 0], r"should have 3 entries, one for each action in Discrete\(3\), and has 2"),
        ([0, 1, 2], r"should hold True or 1 where an action is legal.*it is \[0, 1, 2\]"),
        (np.array([0, -np.inf, 0]), "should hold True or 1"),
        ({0, 1}, "should hold True or 1"),
        ("101", "should hold True or 1"),
    ],
)
def test_a_bad_mask_is_explained(factory_of, mask, message):
    def make():
        return Scripted([[1, 1, 1], mask, None])

    with pytest.raises(BrokenRule, match=rf'Masks-v0\'s info\["action_mask"\] {message}.*action_masks=false'):
        factory_of(make).check()
    assert factory_of(make, action_masks=False).check() is None


def test_masks_that_reset_does_not_give_are_not_ignored_unasked(factory_of):
    def make():
        return Scripted([None, [1, 0, 1], None])

    with pytest.raises(BrokenRule, match="after a step, but not after reset"):
        factory_of(make).check_new_run()
    factory_of(make, action_masks=False).check_new_run()


def test_masks_that_do_not_follow_from_the_seed_are_found_out(factory_of):
    rng = np.random.default_rng(0)

    class Unrepeatable(Scripted):
        def action_masks(self):
            return rng.permutation([1, 1, 0])

    assert "another action mask" in factory_of(lambda: Unrepeatable([None] * 4)).check()


def test_a_run_with_masks_never_plays_without_them(factory_of):
    envs = factory_of(lambda: Scripted([None, None]), action_masks=True)
    with pytest.raises(BrokenRule, match="has action_masks on, and Masks-v0 gives none"):
        played(envs)
