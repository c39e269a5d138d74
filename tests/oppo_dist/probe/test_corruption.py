"""Noise changes a part of each observation, and leaves it valid."""

import numpy as np

from oppo_dist import Config
from oppo_dist.probe.corruption import with_noise
from oppo_dist.probe.recording import record
from tests.oppo_dist.probe.probing import named


def clean_and_noisy(env):
    config = Config(env=named(env, "made_envs.py"), num_envs=4).resolved
    info, ((segment,),) = config.envs.info, record(config, rounds=1, steps=110).rounds
    both = segment, with_noise(segment, info, np.random.default_rng(0))
    assert len(segment.last_frames)
    return info, *(np.concatenate([each.frames.reshape(-1, *info.frame_shape), each.last_frames]) for each in both)


def test_a_quarter_of_one_hot_states_become_other_states():
    _, clean, noisy = clean_and_noisy("bandit_tile")
    assert (noisy.sum(1) == 1).all() and 0.18 < (clean != noisy).any(1).mean() < 0.32


def test_a_corner_of_a_grid_gets_every_symbol_and_no_other():
    info, clean, noisy = clean_and_noisy("MiniGrid-Empty-5x5-v0")
    assert tuple(noisy.max((0, 2, 3)) + 1) == info.symbols
    assert (clean != noisy).any((1, 2, 3)).all() and (clean != noisy).any((0, 1)).sum() == 3 * 3


def test_each_part_of_a_dict_gets_noise_of_its_own_kind():
    info, *frames = clean_and_noisy("Mixed")
    clean, noisy = map(info.split, frames)
    assert set(np.unique(noisy["picture"])) == set(range(256))
    assert (clean["picture"] != noisy["picture"]).any(0).mean() == 1 / 4
    assert (noisy["place"].sum(1) == 1).all() and (noisy["place"] != clean["place"]).any()
    assert (noisy["speed"] != clean["speed"]).all(0).tolist() == [True, False]
    assert 0 <= noisy["speed"][:, 0].min() < noisy["speed"][:, 0].max() <= 5 / 7
