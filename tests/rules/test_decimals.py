import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from psyke_ext.rules.decimals import format_number, select_threshold

doubles = st.floats(-1e300, 1e300)


@pytest.mark.parametrize(
    ("below", "above", "is_integral", "expected"),
    [(2.4, 2.5, False, 2.45), (1.2e-6, 2.9e-6, False, 2e-6), (3, 4, True, 3), (83, 121, True, 100), (-1, 2, False, 0)],
)
def test_thresholds_are_short_decimals(below, above, is_integral, expected):
    assert select_threshold(below, above, is_integral) == expected


@given(doubles, doubles)
def test_a_threshold_separates_any_two_doubles_and_is_formatted_exactly(first, second):
    assume(first != second)
    below, above = sorted((first, second))
    assert below <= float(format_number(select_threshold(below, above, is_integral=False))) < above
