import copy
import random

import numpy as np
import torch
from torch import nn

from oppo_actors.determinism import load_module, load_optimizer, optimizer_state, seeded, threads, to_arrays
from oppo_actors.devices import CPU, place
from oppo_actors.streams import Purpose, stream


def test_fused_adam_continues_exactly_on_channels_last_weights():
    def build():
        network = nn.Sequential(nn.Conv2d(3, 5, 3), nn.Flatten(), nn.Linear(20, 1))
        place(network, CPU)
        return network, torch.optim.Adam(network.parameters(), 0.1, fused=True)

    def train(network, optimizer):
        for images in torch.randn(3, 2, 3, 4, 4, generator=torch.Generator().manual_seed(0)):
            optimizer.zero_grad()
            network(images).square().mean().backward()
            optimizer.step()

    original, restored = build(), build()
    assert not original[0][0].weight.is_contiguous()
    train(*original)
    weights, state = to_arrays(original[0].state_dict()), optimizer_state(original[1])
    untouched = copy.deepcopy(state)
    assert all(array.flags.c_contiguous for array in (weights | state).values())  # As a checkpoint stores them.
    load_module(restored[0], weights)
    load_optimizer(restored[1], state)
    train(*original)
    train(*restored)
    torch.testing.assert_close(restored[0].state_dict(), original[0].state_dict(), rtol=0, atol=0)
    np.testing.assert_equal(state, untouched)


def test_no_two_streams_are_alike_and_seed_zero_is_a_seed():
    keys = [(s, purpose, g, r) for s in range(5) for purpose in Purpose for g in range(4) for r in range(4)]
    draws = [stream(*key).integers(2**63) for key in keys]
    assert len(set(draws)) == len(keys)
    assert stream(*keys[0]).integers(2**63) == draws[0]


def test_stored_runs_keep_their_streams():
    assert (Purpose.FIRST_RESET, Purpose.EVALUATE) == (0, 11)
    expected = np.random.default_rng(np.random.SeedSequence(3, spawn_key=(2, 5, 7)))
    assert stream(3, Purpose.ACT, 5, 7).random() == expected.random()


def test_a_lent_seed_covers_every_global_generator_and_is_taken_back():
    def draws():
        return torch.rand(()).item(), np.random.rand(), random.random()  # noqa: NPY002

    def lent(seed):
        with seeded(np.random.default_rng(seed)):
            return draws()

    assert lent(0) == lent(0)
    assert not set(lent(0)) & set(lent(1))
    with seeded(np.random.default_rng(0)):
        lent(1)
        assert draws() == lent(0)


def test_a_thread_count_is_put_back():
    with threads(2):
        assert torch.get_num_threads() == 2
    assert torch.get_num_threads() == 1
