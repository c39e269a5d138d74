import numpy as np
import torch

from oppo_actors.devices import CPU, place
from oppo_actors.envs.actions import DiscreteActions
from oppo_actors.nn.conv_stack import ConvStack
from oppo_learners.optim.threaded_backward import backward
from oppo_learners.ppo.networks import NatureActorCritic


def test_num_threads_give_the_plain_gradient_and_the_same_bits_every_time():
    torch.manual_seed(0)
    network = NatureActorCritic(ConvStack(4, 84, scale=1 / 255), DiscreteActions(3), 1, bf16=False)
    states = torch.randint(256, (131, 4, 84, 84)).byte()
    place(network, CPU)

    def losses(rows):
        for part in np.array_split(rows, 2):
            logits, values = network(states[part])
            yield logits.square().sum() + values.sum(), torch.tensor([len(part)])

    def gradients(num_threads):
        network.zero_grad()
        assert backward(losses, np.arange(131), list(network.parameters()), num_threads).tolist() == [131]
        assert all(each.grad.stride() == each.stride() for each in network.parameters())
        return [each.grad for each in network.parameters()]

    for plain, first, second in zip(gradients(1), gradients(2), gradients(2), strict=True):
        assert (first - plain).norm() <= 1e-5 * plain.norm()
        assert torch.equal(first, second)
    assert torch.get_num_threads() == 1
