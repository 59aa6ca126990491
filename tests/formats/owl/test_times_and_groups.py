"""Times of every kind, and one-hot groups. test_ontologies.py runs the same theories on Pellet."""

import numpy as np
import pandas as pd
import pytest
import rdflib

import psyke_ext as px
from tests.support.versioned_theories import (
    SHIFT_RULES_FIRED,
    SHIRT_RULES_FIRED,
    make_shift_rows,
    make_shift_theory,
    make_shirt_rows,
    make_shirt_theory,
)

CASES = {
    "times": (make_shift_theory(), make_shift_rows(), SHIFT_RULES_FIRED),
    "one-hot": (make_shirt_theory(), make_shirt_rows(), SHIRT_RULES_FIRED),
}


def apply_with_rdflib(theory, path):
    triples = rdflib.Graph().parse(path).query(theory.to_sparql())
    numbers = {str(row): int(value.partition("#Rule")[2]) for row, _, value in triples if "#Rule" in value}
    return [numbers[row] - 1 for row in sorted(numbers)]


@pytest.mark.parametrize("format", ["xml", "turtle", "json-ld", "nt"])
@pytest.mark.parametrize("theory", [make_shift_theory(), make_shirt_theory()], ids=CASES)
def test_round_trip_is_lossless(theory, format):
    loaded = px.Theory.from_owl(theory.to_owl(format=format), format)
    assert (loaded, str(loaded)) == (theory, str(theory))


@pytest.mark.parametrize(("theory", "rows", "expected_indices"), CASES.values(), ids=CASES)
def test_rows_and_their_individuals_get_the_same_predictions(theory, rows, expected_indices, tmp_path):
    path = tmp_path / "rows.ttl"
    path.write_text(px.to_individuals(rows, theory, format="turtle"), "utf-8")
    reasoner = px.OwlReasoner(theory, "sparql")
    assert theory.apply(rows).tolist() == expected_indices
    assert reasoner.apply(rows).tolist() == expected_indices
    assert apply_with_rdflib(theory, path) == expected_indices
    assert reasoner.infer(path).tolist() == [theory.rules[index].output.value for index in expected_indices]


def test_exports_state_the_unit_of_a_time_feature():
    for text in (
        make_shift_theory().to_owl(),
        make_shift_theory().to_sparql(),
        px.to_individuals(make_shift_rows(), make_shift_theory()),
    ):
        assert "a duration in hours" in text
        assert "seconds since midnight" in text


def test_times_round_trip_through_individuals_in_the_unit_of_the_graph(tmp_path):
    path = tmp_path / "rows.ttl"
    path.write_text(px.to_individuals(make_shift_rows(), make_shift_theory(), format="turtle"), "utf-8")
    X, _, schema = px.read_individuals(path)
    for name, column in make_shift_rows().items():
        assert X[name].isna().tolist() == column.isna().tolist()
        assert X[name].dropna().tolist() == column.dropna().tolist()
    assert schema["wait"].unit == "hours"  # from these values alone, it would be minutes

    def is_long(rows):
        return (rows["wait"] > pd.Timedelta("90 min")).to_numpy()

    theory = px.CART(is_long, schema=schema).extract(X)
    assert np.array_equal(theory.predict(X), is_long(X))
    assert apply_with_rdflib(theory, path) == theory.apply(X).tolist()


@pytest.mark.parametrize(
    ("name", "number"), [("start", "90000"), ("day", "19723.5"), ("day", "1e300"), ("month", "1e30"), ("wait", "1e30")]
)
def test_number_that_encodes_no_valid_time_is_rejected(name, number, tmp_path):
    values = {"wait": "1", "start": "1", "month": "1", "day": "1", name: number}
    statements = " ; ".join(f":{key} {value}" for key, value in values.items())
    (tmp_path / "g.ttl").write_text(f"@prefix : <urn:g#> . :a a :Shift ; {statements} .")
    with pytest.raises(px.DataError, match=f"g.ttl: '{name}' must hold"):
        px.OwlReasoner(make_shift_theory(), "sparql").infer(tmp_path / "g.ttl")
