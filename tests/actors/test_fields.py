import pytest

from oppo_actors.fields import parse_whole


@pytest.mark.parametrize("typed", ["10M", "1e7", "10_000_000", "10,000,000", "0.01B", " 10.000 m ", 1e7, 10**7])
def test_a_whole_number_is_read_exactly(typed):
    assert parse_whole(typed) == 10**7


@pytest.mark.parametrize("typed", ["10.000", "10,000", "1.5", "ten", "", True, float("inf")])
def test_what_is_ambiguous_or_not_whole_is_refused(typed):
    with pytest.raises(ValueError, match="should be a whole number"):
        parse_whole(typed)
