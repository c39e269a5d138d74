from functools import partial

import pytest
import torch
from torch.nn import functional

from oppo_actors.accel import dense, direct
from oppo_actors.determinism import threads
from oppo_actors.devices import CPU, PLAIN_CPU, place
from oppo_actors.nn.conv_stack import NATURE_CONVS, ConvStack
from oppo_actors.nn.inference import acting
from oppo_actors.nn.layers import Dense, mixed_precision

LEAKY = partial(functional.leaky_relu, negative_slope=0.2, inplace=True)
STACKS = {
    "nature": (4, 84, NATURE_CONVS, {"scale": 1 / 255}),
    "dopamine": (4, 84, NATURE_CONVS, {"scale": 1 / 255, "same": True}),
    "predictor": (1, 84, NATURE_CONVS, {"same": True, "activation": LEAKY}),
    "icm": (4, 42, [(32, 3, 2)] * 4, {"scale": 1 / 255, "same": True, "activation": functional.elu}),
}


@pytest.fixture(params=["auto", "off", "own fp32 kernels"])
def hardware(request, monkeypatch):
    """The fp32 kernels are slow without AVX-512, but run anywhere."""
    if request.param == "own fp32 kernels":
        for module in (direct, dense):
            monkeypatch.setattr(module, "suits_processor", lambda dtype: dtype == torch.float32)
    return PLAIN_CPU if request.param == "off" else CPU


def naive(stack, images, same=False, scale=1.0, activation=torch.relu):
    x = images.double() * scale
    for layer in stack.layers:
        side, kernel, stride = x.shape[-1], layer.kernel_size[0], layer.stride[0]
        padding = (-(-side // stride) - 1) * stride + kernel - side if same else 0
        x = functional.pad(x, [padding // 2, padding - padding // 2] * 2)
        x = activation(functional.conv2d(x, layer.weight.double(), layer.bias.double(), stride))
    return x.permute(0, 2, 3, 1).flatten(1)


def assert_alike(module, results, expected, tolerance):
    parameters, target = list(module.parameters()), torch.rand(expected.shape)
    ours, theirs = ([each, *torch.autograd.grad((each * target).sum(), parameters)] for each in (results, expected))
    for one, other in zip(ours, theirs, strict=True):
        assert (one - other).norm() < tolerance * other.norm()


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-5), (True, 0.05)])
@pytest.mark.parametrize("count", [3, 16, 35])
@pytest.mark.parametrize("name", STACKS)
def test_convolutions_equal_the_naive_ones_however_they_are_computed(name, count, bf16, tolerance, hardware):
    torch.manual_seed(0)
    channels, side, shapes, options = STACKS[name]
    stack, shape = ConvStack(channels, side, shapes, **options), (count, channels, side, side)
    place(stack, hardware)
    for layer in stack.layers:
        torch.nn.init.uniform_(layer.bias, -0.1, 0.1)
    images = torch.randint(256, shape, dtype=torch.uint8) if "scale" in options else torch.randn(shape)
    with threads(1), mixed_precision(images, bf16):
        results = stack(images)
    assert_alike(stack, results, naive(stack, images, **options), tolerance)


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-5), (True, 0.01)])
@pytest.mark.parametrize("count", [1, 8, 32, 100])
def test_a_wide_layer_equals_the_naive_one_in_learning_and_in_acting(count, bf16, tolerance, hardware):
    torch.manual_seed(0)
    layer, inputs = Dense(1032, 64), torch.randn(count, 1032)
    place(layer, hardware)
    expected = inputs.double() @ layer.weight.double().T + layer.bias
    with acting(), mixed_precision(inputs, bf16):
        assert (layer(inputs) - expected).norm() < tolerance * expected.norm()
    with mixed_precision(inputs, bf16):
        results = layer(inputs)
    assert_alike(layer, results, expected, tolerance)


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("count", [4, 8])
def test_each_round_of_acting_uses_the_weights_that_were_loaded_before_it(count, bf16, hardware):
    torch.manual_seed(0)
    old, new = (torch.nn.Sequential(ConvStack(4, 84, scale=1 / 255), Dense(3136, 32)) for _ in range(2))
    place(old, hardware)
    place(new, hardware)
    images = torch.randint(256, (count, 4, 84, 84), dtype=torch.uint8)

    def act(network):
        with acting(), mixed_precision(images, bf16):
            return network(images)

    assert not torch.equal(act(old), act(new))
    old.load_state_dict(new.state_dict())
    assert torch.equal(act(old), act(new))
