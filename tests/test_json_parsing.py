"""The limit on the nesting depth of JSON, and values that a saved theory must not hold."""

import json

import pytest

import psyke_ext as px
from psyke_ext.json_parsing import MAX_JSON_DEPTH, parse_json
from tests.support.certified_theories import make_credit_theory
from tests.support.theories import make_loan_theory, make_price_theory


def nest_json(depth):
    return '[{"a": ' * (depth // 2) + ("[]" if depth % 2 else "0") + "}]" * (depth // 2)


@pytest.mark.parametrize("encoding", [None, "utf-8-sig", "utf-16", "utf-32-be"])
def test_the_limit_is_exact_in_every_encoding(encoding):
    allowed, too_deep = (nest_json(MAX_JSON_DEPTH + excess) for excess in (0, 1))
    assert parse_json(allowed.encode(encoding) if encoding else allowed) == json.loads(allowed)
    with pytest.raises(ValueError, match="at most 200; got 201"):
        parse_json(too_deep.encode(encoding) if encoding else too_deep)


def test_brackets_in_strings_do_not_count():
    strings = ["[" * 500, '"' + "{" * 500, "\\", "[" * 500]
    assert parse_json(json.dumps(strings)) == strings
    with pytest.raises(ValueError, match="got 201"):
        parse_json(f'["\\"{"]" * 500}\\\\", {nest_json(MAX_JSON_DEPTH)}]')


@pytest.mark.parametrize(
    ("build_theory", "key", "value", "message"),
    [
        (make_loan_theory, "fidelity", "NaN", "'fidelity' must be a finite number"),
        (make_loan_theory, "support", "9" * 400, "'support' must be a finite number"),
        (make_loan_theory, "target", '"\\ud800"', "'target' must be valid Unicode"),
        (make_price_theory, "terms", '[{"feature": [], "coefficient": 1, "fill": 0}]', "'feature' must be a string"),
        (make_credit_theory, "tolerance", '"x"', "tolerance must be a number"),
        (make_credit_theory, "n_wrong", "0.5", "n_wrong must be an integer"),
    ],
)
def test_a_theory_that_could_not_be_printed_or_saved_does_not_load(build_theory, key, value, message):
    def replace_value(fields):
        return fields | {key: json.loads(value)} if key in fields else fields

    document = json.loads(build_theory().to_json(), object_hook=replace_value)
    with pytest.raises(px.TheoryError, match=message):
        px.Theory.from_json(json.dumps(document))
