"""Lookups and products, against a reference in decimal arithmetic."""

import math
import pickle

import numpy as np
import pytest

import psyke_ext as px
from tests.support.tariff_theories import (
    TARIFF_SCHEMA,
    make_additive_tariff,
    make_multiplicative_tariff,
    make_random_tariff,
)
from tests.support.theories import compute_reference_prediction, make_boundary_rows


@pytest.mark.parametrize(
    "theory", [make_additive_tariff(), make_multiplicative_tariff(), *map(make_random_tariff, range(60))]
)
def test_predictions_equal_the_reference_and_serialization_round_trips(theory):
    rows = make_boundary_rows(theory, 30)
    expected = [compute_reference_prediction(theory, row) for row in rows.to_dict("records")]
    np.testing.assert_allclose(theory.predict(rows), np.array(expected, dtype=float), rtol=1e-12)
    assert px.Theory.from_json(theory.to_json()) == pickle.loads(pickle.dumps(theory)) == theory


def test_scalar_and_vectorized_evaluation_agree_exactly():
    theory = make_multiplicative_tariff()
    rows = [{"age": age, "income": 777.0 * age, "smoker": True, "region": "north"} for age in range(18, 60)]
    assert [theory.rules[1].output.value_for(row) for row in rows] == theory.predict(rows).tolist()


def test_the_logarithm_of_a_product_is_a_sum():
    product = make_multiplicative_tariff().rules[1].output
    row = {"age": None, "income": 1234.0, "smoker": True, "region": None}
    assert product.logarithm.value_for(row) == pytest.approx(math.log(product.value_for(row)))


@pytest.mark.parametrize(
    ("make_output", "message"),
    [
        (lambda: px.Product(0), "must be > 0"),
        (lambda: px.Product(1, [px.Factor("age", -1)]), "must be > 0"),
        (lambda: px.Product(1, lookups=[px.Lookup("region", {"east": 2})]), "its `other` must be > 0; got 0"),
        (lambda: px.Linear(1, lookups=[px.Lookup("region", {"west": 2})]), "no category 'west'"),
        (lambda: px.Linear(1, lookups=[px.Lookup("age", {})]), "is not categorical"),
        (lambda: px.Linear(1, lookups=[px.Lookup("region", {"east": np.nan})]), "must be finite; got nan"),
        (lambda: px.Product(1, [px.Factor("region", 2)]), "not a number"),
    ],
)
def test_an_invalid_equation_is_rejected(make_output, message):
    with pytest.raises(px.TheoryError, match=message):
        px.Theory([px.Rule([], make_output())], TARIFF_SCHEMA)
