import copy

import pytest
import torch

from oppo_actors.devices import CPU, place
from oppo_actors.nn.inference import acting
from oppo_actors.nn.pictures import GRID_CONVS, PictureConvs


def both(shape, symbols):
    torch.manual_seed(0)
    plain = PictureConvs(shape, GRID_CONVS, symbols=symbols)
    for conv in plain.layers[::2]:
        torch.nn.init.normal_(conv.bias)
    place(fast := copy.deepcopy(plain), CPU)
    assert fast.cpu_kernel is not None
    return fast, plain


@pytest.mark.parametrize(("count", "sides", "symbols"), [(1, (7, 7), (11, 6, 4)), (19, (5, 9), (3, 2, 4, 3, 2, 4))])
def test_the_kernel_and_its_gradients_are_pytorchs(count, sides, symbols):
    fast, plain = both((len(symbols), *sides), symbols)
    grids = torch.stack([torch.randint(each, (count, *sides), dtype=torch.uint8) for each in symbols], 1)
    grad = torch.randn(plain.features, count).T
    for convs in (fast, plain):
        convs(grids).backward(grad)
    for ours, theirs in zip(fast.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-4, rtol=1e-4)
    with acting():
        torch.testing.assert_close(fast(grids), plain(grids), atol=1e-5, rtol=1e-4)


def test_a_symbol_beyond_the_planes_raises():
    fast, _ = both((1, 7, 7), (3,))
    with pytest.raises(RuntimeError, match="out of bounds"):
        fast(torch.full((1, 1, 7, 7), 3, dtype=torch.uint8))
