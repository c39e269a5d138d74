import math
from fractions import Fraction

import numpy as np
import pytest

from oppo_actors.envs.info_values import info_values


class Plain:
    pass


class Unprintable:
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        pytest.param(10**400, math.inf, id="huge"),
        pytest.param(-(10**400), -math.inf, id="hugely negative"),
        pytest.param(np.array([10**400], object), math.inf, id="huge in an array"),
        pytest.param([10**5000], "<list>", id="too long to print"),
        (Fraction(1, 4), 0.25),
        (Plain(), f"<{__name__}.Plain object>"),
        ([object()], "[<object object>]"),
        pytest.param(Unprintable(), "<Unprintable>", id="unprintable"),
        ({"key", "door", "ball"}, "{ball, door, key}"),
        ("crashed at 0x1f", "crashed at 0x1f"),
    ],
)
def test_any_value_becomes_a_number_or_text_that_is_the_same_in_every_process(value, stored):
    assert info_values({"key": value}, ["key"]) == {"key": stored}
