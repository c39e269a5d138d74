import numpy as np
import pytest
import torch
from torch import nn

from oppo_actors.nn.inference import acting
from oppo_actors.nn.repeats import MAX_TABULATED, once_per_grid, once_per_state


class Network(nn.Module):
    def __init__(self, cells):
        super().__init__()
        torch.manual_seed(0)
        self.layers, self.rows_seen = nn.Sequential(nn.Linear(cells, 8), nn.Tanh(), nn.Linear(8, 3)), 0

    def forward(self, inputs):
        self.rows_seen += len(inputs)
        return self.layers(inputs.float())


def one_hot(cells, size):
    return torch.eye(size, dtype=torch.uint8)[cells]


@pytest.mark.parametrize("seed", range(5))
def test_outputs_and_gradients_are_those_of_every_row(seed):
    rng, network = np.random.default_rng(seed), Network(20)
    cells, weights = rng.integers(12, size=100), torch.tensor(rng.normal(size=(100, 3)))
    ours = once_per_state(network.forward, one_hot(cells, 20))
    assert network.rows_seen == len(set(cells))
    naive = network(one_hot(cells, 20))
    torch.testing.assert_close(ours, naive)
    torch.testing.assert_close(
        *(torch.autograd.grad((each * weights).sum(), list(network.parameters())) for each in (ours, naive))
    )


@pytest.mark.parametrize(("size", "rows_seen"), [(20, 20), (MAX_TABULATED + 1, 4)])
def test_an_actor_tabulates_a_small_map_once_a_round(size, rows_seen):
    network, steps = Network(size), [one_hot([3, 3, 7], size), one_hot([19, 0, 0], size)]
    for _ in range(2):
        network.rows_seen = 0
        with acting():
            ours = [once_per_state(network.forward, step) for step in steps]
        assert network.rows_seen == rows_seen
        torch.testing.assert_close(ours, [network(step) for step in steps])
        with torch.no_grad():
            network.layers[2].bias += 1


@pytest.mark.parametrize("rows", [[[1, 0], [0, 0]], [[1, 1], [0, 0]], [[1, 0], [2, 0]], [[1, 0], [1, 1]]])
def test_rows_that_are_not_one_hot_are_not_merged(rows):
    network, inputs = Network(2), torch.tensor(rows, dtype=torch.uint8)
    assert torch.equal(once_per_state(network.forward, inputs), network(inputs))


def test_repeated_grids_give_the_outputs_and_gradients_of_all_rows():
    torch.manual_seed(0)
    grids, layer, sizes = torch.randint(2, (200, 2, 1, 2), dtype=torch.uint8), torch.nn.Linear(4, 3), []

    def network(rows):
        sizes.append(len(rows))
        return layer(rows.flatten(1).float())

    results, weights = (once_per_grid(network, grids), network(grids)), torch.randn(200, 3)
    assert sizes == [16, 200]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(each, layer.weight, weights) for each in results))
