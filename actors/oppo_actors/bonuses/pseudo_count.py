"""CTS and PixelCNN share this step from density to count (Bellemare et al. 2016; Taïga et al. 2020, section 2.1)."""

from torch import Tensor

SIDE = 42
LEVELS = 8
MAX_GAIN = 25.0


def inverse_pseudo_count(gain: Tensor) -> Tensor:
    """Return 1/N̂ from the prediction gain log ρ'(x) - log ρ(x), by eq. 2 without 1 - ρ', which is 1 for a frame.

    The cap is the released code's for CTS. It keeps the result finite.
    """
    return gain.clamp(0, MAX_GAIN).expm1()
