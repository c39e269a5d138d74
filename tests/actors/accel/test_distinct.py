"""Layers that compute each distinct patch once must give what dense layers give, whatever the pictures."""

import copy
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from oppo_actors.accel import distinct, distinct_impala, distinct_plan, numbering
from oppo_actors.determinism import threads
from oppo_actors.devices import CPU, place
from oppo_actors.nn.conv_stack import NATURE_CONVS, ConvStack
from oppo_actors.nn.impala import ImpalaConvs
from oppo_actors.nn.inference import acting
from oppo_actors.nn.layers import Dense, mixed_precision
from oppo_actors.nn.pictures import PictureConvs
from oppo_actors.nn.repeats import taking_notes
from oppo_actors.rollout.transitions import Transitions
from tests.actors.playing import real_game


@cache
def frames(game="pong"):
    return Transitions.of(real_game(game, steps=40, size=2)[1]).state[-24:]


def noise(count=8):
    return torch.from_numpy(np.random.default_rng(0).integers(256, size=(count, 4, 84, 84), dtype=np.uint8))


def smooth(channels):
    """Rounding cannot flip its gradient, as it can a ReLU's. It mixes the channels, and so needs the right axis."""
    return channels.tanh() + 0.1 * channels.mean(1, keepdim=True)


def with_dense_layer(convs):
    network = nn.Sequential(convs, Dense(convs.features, 48))
    for name, parameter in network.named_parameters():
        if name.endswith("bias"):
            nn.init.normal_(parameter, std=0.1)
    return network


def nature(**options):
    torch.manual_seed(0)
    return with_dense_layer(ConvStack(4, 84, **{"scale": 1 / 255, "activation": smooth} | options))


def placed(network):
    network = copy.deepcopy(network)
    place(network, CPU)
    return network


def values_and_gradients(network, images):
    outputs = network(images)
    weights = torch.linspace(-1, 2, outputs.numel()).view_as(outputs)  # Equal rows get different gradients.
    return [outputs, *torch.autograd.grad((outputs * weights).sum(), list(network.parameters()))]


def assert_same_as_dense(network, images):
    expected = values_and_gradients(network, images)
    for ours, theirs in zip(values_and_gradients(placed(network), images), expected, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-5 * theirs.abs().max().item())


@pytest.fixture
def layers_run(monkeypatch):
    """The plan of each layer that has run on distinct inputs. The choice is made as on a processor without AVX-512."""
    plans, run = [], distinct.distinct_layer
    monkeypatch.setattr(distinct, "distinct_layer", lambda *arguments: plans.append(arguments[-1]) or run(*arguments))
    for module in "convolutions", "dense":
        monkeypatch.setattr(f"oppo_actors.accel.{module}.dense_speed", lambda *_, **__: 1.0)
    return plans


@pytest.fixture
def never_dense(monkeypatch):
    monkeypatch.setattr(distinct_plan, "MAX_COST", np.inf)
    monkeypatch.setattr(distinct_plan, "MAX_NEW_BLOCKS", np.inf)


@pytest.mark.parametrize("same", [False, True])
@pytest.mark.parametrize("game", ["pong", "montezuma_revenge"])
def test_real_frames_need_a_small_share_of_the_products(layers_run, game, same):
    assert_same_as_dense(nature(same=same), frames(game))
    assert len(layers_run) == 4
    assert len(layers_run[0].inputs) < 0.1 * 24 * 400 * 4


def test_noise_goes_to_the_dense_layers(layers_run):
    assert_same_as_dense(nature(), noise())
    assert layers_run == []


@pytest.mark.parametrize("num_threads", [1, 3])
def test_noise_gives_the_same_even_if_it_is_forced_through(layers_run, never_dense, num_threads):
    with threads(num_threads):
        assert_same_as_dense(nature(same=True), noise(5))
    assert [plan.num_blocks for plan in layers_run] == [3, 1, 1, 1]


@pytest.mark.parametrize("num_threads", [1, 3])
@pytest.mark.parametrize("outputs", [30, 2500])
@pytest.mark.parametrize("silent_share", [0.1, 0.6, 1.0])
def test_silent_channels_are_left_out_without_changing_a_value_or_a_gradient(num_threads, outputs, silent_share):
    rng = np.random.default_rng(outputs)
    torch.manual_seed(0)
    patches = rng.integers(7, size=(outputs, 5), dtype=np.int32) + 7 * np.arange(5, dtype=np.int32)
    is_heard = torch.rand(5, 1, 32) > silent_share  # Each tap has its own 7 inputs, and its own silent channels.
    inputs = (torch.randn(5, 7, 32).relu() * is_heard).flatten(0, 1).requires_grad_()
    weight = torch.randn(208, 5, 32, requires_grad=True)
    bias = torch.randn(208, requires_grad=True)
    grad = torch.randn(outputs, 208) * (torch.rand(208) > silent_share)
    grad[:-1, -1] = 0  # A channel that only one row may use.
    plan = numbering.plan_products(patches, len(inputs), distinct_plan.block_size(outputs))

    with threads(num_threads):
        torch.full_like(weight, torch.nan)  # Freed at once, so that a gradient which is never written may show.
        ours = distinct.distinct_layer(inputs, weight, bias, plan)
        our_grads = torch.autograd.grad(ours, [inputs, weight, bias], grad)
    dense = functional.linear(inputs[torch.from_numpy(patches)].flatten(1), weight.flatten(1), bias)
    dense_grads = torch.autograd.grad(dense, [inputs, weight, bias], grad)
    for result, expected in zip([ours, *our_grads], [dense, *dense_grads], strict=True):
        torch.testing.assert_close(result, expected, rtol=0, atol=2e-5 * expected.abs().max().item())


def test_patches_with_the_same_hash_stay_apart(layers_run, monkeypatch):
    images = frames()[:6]
    expected = values_and_gradients(placed(nature()), images)
    monkeypatch.setattr(numbering, "HASH_MULTIPLIERS", np.zeros_like(numbering.HASH_MULTIPLIERS))
    assert all(map(torch.equal, values_and_gradients(placed(nature()), images), expected))
    assert_same_as_dense(nature(), images)
    assert len(layers_run) == 3 * 4


@pytest.mark.parametrize("count", [7, 8])  # Our own dense kernels take multiples of 8.
@pytest.mark.parametrize("layers", [1, 2, 3])
def test_dense_layers_can_take_over_after_any_layer(layers_run, monkeypatch, layers, count):
    costs = iter([0] * layers + [1])
    for module in distinct, distinct_plan:
        monkeypatch.setattr(module, "relative_cost", lambda *_: next(costs))
    assert_same_as_dense(nature(same=True), frames()[:count])
    assert len(layers_run) == layers


def test_pixels_that_repeat_only_in_small_blocks_use_only_the_first_layer(layers_run):
    rng = np.random.default_rng(0)
    tiles = torch.from_numpy(rng.integers(256, size=(40, 4, 4, 4), dtype=np.uint8))
    mosaics = tiles[rng.integers(40, size=(8, 21, 21))].permute(0, 3, 1, 4, 2, 5).reshape(8, 4, 84, 84)
    assert_same_as_dense(nature(), mosaics)
    assert len(layers_run) == 1


@pytest.mark.parametrize("seed", range(12))
def test_pictures_of_any_shape(layers_run, never_dense, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    monkeypatch.setattr(distinct_plan, "OUTPUTS_AT_ONCE", int(rng.choice([50, 1024])))
    shape = int(rng.choice([1, 3, 12])), *rng.integers(36, 130, size=2).tolist()
    pictures = torch.from_numpy(rng.integers(256, size=(1, *shape), dtype=np.uint8)).repeat(rng.integers(1, 6), 1, 1, 1)
    pictures[torch.rand(pictures.shape) < 0.002] = 0
    convs = PictureConvs(shape, NATURE_CONVS, 1 / 255, activation=nn.Tanh)
    with threads(1 + seed % 2):
        assert_same_as_dense(with_dense_layer(convs), pictures if seed % 3 else pictures.float())
    assert len(layers_run) >= len(convs.output_sizes)


def test_a_first_layer_whose_stride_does_not_divide_its_kernel(layers_run):
    torch.manual_seed(0)
    curiosity = ConvStack(4, 42, [(32, 3, 2)] * 4, same=True, scale=1 / 255, activation=functional.elu)
    assert_same_as_dense(with_dense_layer(curiosity), functional.avg_pool2d(frames().float(), 2))
    assert len(layers_run) >= 3


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("is_forced", [False, True])
def test_impalas_pooling_and_residual_blocks(monkeypatch, request, channels, is_forced):
    if is_forced:
        request.getfixturevalue("never_dense")
    calls, run = [], distinct_impala.distinct_layer
    monkeypatch.setattr(distinct_impala, "distinct_layer", lambda *arguments: calls.append(0) or run(*arguments))
    for name in "relu", "relu_":  # As with `smooth`.
        monkeypatch.setattr(torch.Tensor, name, lambda tensor: tensor.tanh())
    torch.manual_seed(0)
    pictures = frames("montezuma_revenge")[:4, :channels, :83, :61]
    convs = ImpalaConvs(pictures.shape[1:], 1 / 255)
    convs[-2] = nn.Tanh()
    assert_same_as_dense(convs, pictures if channels > 1 else pictures.float())
    assert len(calls) == 15 if is_forced else 5 <= len(calls) < 15


def test_relu_acting_and_bf16(layers_run):
    network = nature(activation=torch.relu_)
    fast, expected = placed(network), network(frames()[:8]).detach()
    with acting():
        torch.testing.assert_close(fast(frames()[:8]), expected, rtol=0, atol=1e-5)
        with mixed_precision(expected, True):
            torch.testing.assert_close(fast(frames()[:8]).float(), expected, rtol=0, atol=0.02)
    assert len(layers_run) == 2 * 4


def test_inference_mode_works_too():
    network = nature()
    fast, expected = placed(network), network(frames()).detach()
    with torch.inference_mode(), taking_notes(batch := frames().clone(), {}):
        torch.testing.assert_close(fast(batch), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("shape", [(7, 3, 84, 84), (7, 4, 64, 84), (7, 4, 84, 96)])
def test_images_of_another_shape_are_refused_and_not_cut_to_fit(shape):
    with pytest.raises((ValueError, RuntimeError)):
        placed(nature())(torch.zeros(shape, dtype=torch.uint8))


def test_features_that_were_changed_in_place_are_read_as_they_are():
    convs, dense = placed(nature())
    with torch.no_grad():
        features = convs(frames())
        features[0] += 1
        torch.testing.assert_close(dense(features), functional.linear(features, dense.weight, dense.bias))


def test_images_that_need_a_gradient_get_one(layers_run):
    convs = PictureConvs((4, 84, 84), NATURE_CONVS, 1 / 255)
    images = frames()[:2].float().requires_grad_()
    ours, theirs = (torch.autograd.grad(each(images).sum(), images)[0] for each in (placed(convs), convs))
    torch.testing.assert_close(ours, theirs)


def test_a_batch_is_numbered_once_for_all_epochs_but_one_derived_from_it_is_not_mistaken_for_it(monkeypatch):
    plans, plan = [], distinct.plan_convolutions
    monkeypatch.setattr(distinct, "plan_convolutions", lambda *arguments: plans.append(0) or plan(*arguments))
    network, notes = placed(nature()), {}
    expected = network(frames())
    for _ in range(3):
        with taking_notes(batch := frames().clone(), notes):
            assert torch.equal(network(batch), expected)
    assert len(plans) == 2

    with taking_notes(batch, notes):
        assert torch.equal(network(batch[:8]), network(frames()[:8]))
        assert torch.equal(network(batch.flip(3)), network(frames().flip(3)))
        assert torch.equal(network(batch.transpose(2, 3)), network(frames().transpose(2, 3)))
        assert torch.equal(network(batch.bitwise_not_()), network(~frames()))
