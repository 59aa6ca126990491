import itertools

import pytest

import psyke_ext as px
from tests.support.theories import make_visit_theory, satisfies_condition


@pytest.mark.parametrize("missing", [False, True])
def test_a_two_sided_member_counts_once(missing):
    members = [px.Interval("a", 1, 3, missing), px.Interval("b", low=0)]
    for a, b, count in itertools.product([1, 2, 3, 4, None], [0, 1, None], [1, 2]):
        expected = sum(satisfies_condition(member, {"a": a, "b": b}) for member in members) >= count
        assert px.AtLeast(count, members).holds_for({"a": a, "b": b}) == expected
        assert (~px.AtLeast(count, members)).holds_for({"a": a, "b": b}) != expected


@pytest.mark.parametrize(
    ("count", "members", "message"),
    [
        (2, [px.Interval("a", 0)], r"in \[1, 1\]; got 2"),
        (1, [px.AtLeast(1, [px.Interval("a", 0)])], "nested"),
        (1, [px.Interval("a", missing=True)], "always or never"),
        (1, [px.Interval("a", low) for low in range(11)], "at most 10 conditions; got 11"),
    ],
)
def test_an_invalid_m_of_n_is_rejected(count, members, message):
    with pytest.raises(px.TheoryError, match=message):
        px.AtLeast(count, members)


def test_text_shows_members_and_dates():
    theory, row = make_visit_theory(), {"day": "2023-12-31", "pulse": 60, "cough": True}
    assert "at least 2 of [day > 2023-12-31; (pulse > 99.5 or missing); cough = True]" in str(theory)
    assert str(theory.counterfactual(row, True)).startswith("Change day from 2023-12-31 to 2024-01-01 to get")
    assert theory.predict(theory.counterfactual(row, True).row).tolist() == [True]
    assert "day > 2023-12-31" in str(theory.disjoint())
