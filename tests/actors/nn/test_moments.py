import numpy as np
import pytest
import torch

from oppo_actors.nn.moments import ReleasedMoments, RunningMoments


def test_merging_two_batches_counts_each_once():
    moments = RunningMoments(prior_count=0)
    moments.update(torch.tensor([1, 2, 3]))
    moments.update(torch.tensor([4, 5, 6]))
    assert [moments.count, moments.mean, moments.var] == pytest.approx([6, 3.5, 35 / 12])


@pytest.mark.parametrize("seed", range(5))
def test_any_split_gives_the_moments_of_the_whole_and_the_prior(seed):
    rng = np.random.default_rng(seed)
    data, moments = rng.integers(256, size=(200, 3), dtype=np.uint8), RunningMoments((3,))
    for part in np.split(data, np.unique(rng.integers(1, 200, 9))):
        moments.update(torch.from_numpy(part))
    count = 200 + 1e-4  # The prior is 1e-4 samples of mean 0 and variance 1.
    mean = data.sum(0) / count
    np.testing.assert_allclose(moments.mean, mean, rtol=1e-12)
    np.testing.assert_allclose(moments.var, ((data**2.0).sum(0) + 1e-4) / count - mean**2, rtol=1e-10)


def test_a_pixel_that_never_changes_keeps_a_variance_to_divide_by():
    moments = RunningMoments((2,))
    moments.count += 1e9
    moments.var.fill_(1e-13)  # What is left of the prior after that many black frames.
    moments.update(torch.zeros(100, 2))
    assert (moments.var.sqrt().float() > 0).all()


def test_the_released_rule_on_two_samples():
    """x = 2: d = 2, m = 2, v = (1 + 4/2)/2. x = 5: d = 3, m = 3.5, v = (2 * 1.5 + 9 * 2/3)/3."""
    moments = ReleasedMoments()
    moments.update(torch.tensor([2.0]))
    assert (moments.mean, moments.var) == (2, 1.5)
    moments.update(torch.tensor([5.0]))
    assert (moments.mean, moments.var) == (3.5, 3)
