"""Rainbow's network: no dueling heads, and noisy layers only on request."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from oppo_actors.envs.base import EnvInfo
from oppo_actors.layers import Dense, Layer, fan_in_uniform, linear, mixed_precision
from oppo_learners.settings import Experiment
from oppo_learners.trunks import conv_trunk


def _dopamine_init(layer: Layer) -> Layer:
    """Variance scaling by fan-in, with scale 1/sqrt(3)."""
    return fan_in_uniform(layer, 3**0.25)


class NoisyDense(nn.Module):
    """A layer with factorised Gaussian noise (Fortunato et al. 2018). One draw serves the whole batch."""

    def __init__(self, inputs: int, outputs: int, sigma: float) -> None:
        super().__init__()
        bound = 1 / math.sqrt(inputs)
        self.weight = nn.Parameter(torch.empty(outputs, inputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound))
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma * bound))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma * bound))

    def forward(self, inputs: Tensor, normal: Tensor) -> Tensor:
        """`normal` holds standard normal draws, the inputs' and then the outputs'. No noisy matrix is formed."""
        into, out_of = (normal.sign() * normal.abs().sqrt()).split(list(self.weight.shape[::-1]))
        noise = linear(inputs * into, self.weight_sigma, self.bias_sigma) * out_of
        return linear(inputs, self.weight, self.bias) + noise


class QNetwork(nn.Module):
    """From observations to fp32 logits [N, actions, atoms]."""

    support: Tensor

    def __init__(self, experiment: Experiment, env: EnvInfo, bf16: bool) -> None:
        super().__init__()
        rainbow = experiment.rainbow
        self._bf16, self._images, self._noisy = bf16, env.has_images, rainbow.noisy
        self.num_actions = env.num_actions
        self.register_buffer("support", torch.linspace(rainbow.v_min, rainbow.v_max, rainbow.atoms), persistent=False)

        self.trunk: nn.Module
        if env.has_images:
            convs = conv_trunk(experiment.network, _dopamine_init)
            self.trunk, features, width = convs, convs.features, 512
        else:
            features = width = experiment.mlp_width
            self.trunk = nn.Sequential(_dopamine_init(nn.Linear(env.frame_shape[0], width)), nn.ReLU())
        shapes = (features, width), (width, env.num_actions * rainbow.atoms)
        self.hidden, self.output = (
            NoisyDense(*shape, rainbow.noisy_sigma) if rainbow.noisy else _dopamine_init(Dense(*shape))
            for shape in shapes
        )
        self._noise_sizes = [sum(shape) * rainbow.noisy for shape in shapes]
        self.noise_size = sum(self._noise_sizes)

    def forward(self, observations: Tensor, rng: np.random.Generator) -> Tensor:
        """Only noisy layers draw from `rng`."""
        noise = torch.from_numpy(self.draw_noise(rng)) if self._noisy else torch.empty(0)
        return self.with_noise(observations, noise.to(self.support.device))

    def draw_noise(self, rng: np.random.Generator, *passes: int) -> np.ndarray:
        """[*passes, size]. The size is 0 without noisy layers."""
        return rng.standard_normal((*passes, self.noise_size), np.float32)

    def with_noise(self, observations: Tensor, noise: Tensor) -> Tensor:
        first, second = ([part] if self._noisy else [] for part in noise.split(self._noise_sizes))
        with mixed_precision(observations, self._bf16):
            features = self.trunk(observations if self._images else observations.float())
            hidden = self.hidden(features, *first).relu_()
        return self.output(hidden.float(), *second).unflatten(1, (self.num_actions, -1))
