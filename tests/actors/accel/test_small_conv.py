import numpy as np
import pytest
import torch
from torch.nn import functional

from oppo_actors.accel.small_conv import small_conv


@pytest.mark.parametrize("seed", range(20))
def test_a_small_convolution_and_its_gradients_are_pytorchs(seed):
    rng = np.random.default_rng(seed)
    (count, stride, *kernel), (inputs, outputs) = rng.integers(1, 4, 4).tolist(), (4 * rng.integers(1, 17, 2)).tolist()
    shape, taps = (count, *rng.integers(3, 14, 2).tolist(), inputs), int(rng.integers(1, kernel[0] * kernel[1] + 1))
    images, weight, bias = (
        torch.tensor(rng.normal(size=each), requires_grad=True) for each in (shape, (taps * inputs, outputs), outputs)
    )
    whole = functional.pad(weight, (0, 0, 0, (kernel[0] * kernel[1] - taps) * inputs)).view(*kernel, inputs, outputs)
    expected = functional.conv2d(images.permute(0, 3, 1, 2), whole.permute(3, 2, 0, 1), bias, stride).permute(
        0, 2, 3, 1
    )
    expected.backward(grad := torch.tensor(rng.normal(size=expected.shape)))

    x, w, b, g = (each.detach().float().numpy() for each in (images, weight, bias, grad.flatten(0, 2)))
    conv = small_conv(shape, tuple(kernel), stride, taps)
    np.testing.assert_allclose(conv.forward(x, w, b).reshape(conv.output_shape), expected.detach(), atol=1e-4)
    np.testing.assert_allclose(conv.weight_gradient(x, g), weight.grad, atol=1e-4)
    np.testing.assert_allclose(conv.bias_gradient(g), bias.grad, atol=1e-4)
    np.testing.assert_allclose(conv.images_gradient(w, g), images.grad, atol=1e-4)
