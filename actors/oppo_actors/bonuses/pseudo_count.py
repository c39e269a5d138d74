"""What the two density models share (Bellemare et al. 2016; Taïga et al. 2020, section 2.1)."""

from torch import Tensor

SIDE = 42
LEVELS = 8
MAX_GAIN = 25.0


def inverse_pseudo_count(gain: Tensor) -> Tensor:
    """1/N̂ from the prediction gain log ρ'(x) - log ρ(x): eq. 2 without its factor 1 - ρ', which is 1 for a frame.

    The cap is the released code's for CTS. It keeps the result finite.
    """
    return gain.clamp(0, MAX_GAIN).expm1()
