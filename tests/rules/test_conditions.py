import itertools

import numpy as np
import pandas as pd
import pytest

import psyke_ext as px

SCHEMA = px.Schema([px.Feature("age"), px.Feature("income"), px.Feature("job", "categorical", ("a", "b", "c"))])
ROWS = pd.DataFrame(
    itertools.product([10, 30, 45, 60, 70, np.nan], [20, 50, 80, np.nan], ["a", "b", "c", "unseen", None]),
    columns=SCHEMA.names,
)
AGE, INCOME, JOB = ROWS["age"], ROWS["income"], ROWS["job"]
# Each condition, with its mask as pandas computes it.
CONDITION_MASKS = [
    (px.Interval("age", 30, 60), (AGE > 30) & (AGE <= 60)),
    (px.Interval("age", 30, 60, missing=True), ((AGE > 30) & (AGE <= 60)) | AGE.isna()),
    (px.Interval("age", low=30), AGE > 30),
    (px.Interval("age", 0, 0, missing=True), AGE.isna()),
    (px.Interval("income", high=50), INCOME <= 50),
    (px.OneOf("job", ["a", "b"]), JOB.isin(["a", "b"])),
    (px.OneOf("job", ["b"], negated=True, missing=True), JOB != "b"),
]


def evaluate_statement(statement):
    premises = statement if isinstance(statement, tuple) else [statement]
    return (px.Theory([px.Rule(premises, px.Constant(1))], SCHEMA).apply(ROWS) == 0).tolist()


@pytest.mark.parametrize(("condition", "expected_mask"), CONDITION_MASKS, ids=lambda item: str(item)[:30])
def test_the_negation_holds_exactly_where_the_condition_fails(condition, expected_mask):
    assert evaluate_statement(condition) == expected_mask.tolist()
    assert evaluate_statement(~condition) == (~expected_mask).tolist()
    assert evaluate_statement(~~condition) == expected_mask.tolist()


def test_a_conjunction_holds_where_both_operands_do():
    for (first, first_mask), (second, second_mask) in itertools.product(CONDITION_MASKS, repeat=2):
        assert evaluate_statement(first & second) == (first_mask & second_mask).tolist()
        assert evaluate_statement(first & ~second) == (first_mask & ~second_mask).tolist()
        assert evaluate_statement(~(first & second)) == (~(first_mask & second_mask)).tolist()


def test_conjunctions_are_associative_and_nest_in_a_list():
    (age, in_age), _, _, _, (income, in_income), (job, in_job), _ = CONDITION_MASKS
    expected = (in_age & in_income & in_job).tolist()
    assert (
        evaluate_statement(age & income & job)
        == evaluate_statement(age & (income & job))
        == evaluate_statement((age & income, job))
        == expected
    )


def test_an_inexpressible_combination_is_an_error():
    with pytest.raises(px.TheoryError, match="both as a number and as a category"):
        px.Interval("age", low=3) & px.OneOf("age", [4])
    with pytest.raises(px.TheoryError, match="would nest"):
        ~(~px.Interval("age", 30, 60) & px.OneOf("job", ["a"]))
    with pytest.raises(px.TheoryError, match="expected an Interval"):
        px.Interval("age", low=3) & True


@pytest.mark.parametrize(
    ("category", "variant"), [("S", "s"), ("New York", " new  york"), ("größe", "GRÖSSE"), (7, "7"), ("02134", 2134)]
)
def test_a_spelling_variant_is_an_error_that_names_the_category(category, variant):
    schema = px.Schema([px.Feature("port", "categorical", (category, "other"))])
    theory = px.Theory([px.Rule([px.OneOf("port", [category])], px.Constant(1)), px.Rule([], px.Constant(0))], schema)
    with pytest.raises(px.DataError, match=f"'port'.*did you mean {category!r}"):
        theory.predict([{"port": variant}])
    assert theory.predict([{"port": category}, {"port": "new"}]).tolist() == [1, 0]
