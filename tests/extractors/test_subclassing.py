"""A user's subclass of Extractor, written with the public names alone."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import psyke_ext as px

X = pd.DataFrame({"age": np.arange(20, 80).repeat(2), "debt": np.tile([1, 2, 3], 40)})


class QuantileRules(px.Extractor):
    """One rule for each quantile bin of the first feature."""

    parameter_constraints = {"n_bins": px.IntegerRange(2, 20)}  # noqa: RUF012

    def __init__(
        self, predictor, *, n_bins=4, max_rules=None, min_support=None, default_class=None, schema=None, random_state=0
    ):
        super().__init__(predictor, max_rules, min_support, default_class, schema, random_state)
        self.n_bins = n_bins

    def learn_rules(self, job):
        feature = job.schema.usable[0]
        n_bins = min(self.n_bins, self.max_rules or self.n_bins)
        thresholds = job.X[feature].quantile(np.arange(1, n_bins) / n_bins)
        return job.fit_rules([*([px.Interval(feature, high=threshold)] for threshold in thresholds), []])


def predict_age_group(rows):
    return np.where(rows["age"] >= 65, "senior", "adult")


def extract_with(learn_rules, predictor=predict_age_group, **parameters):
    extractor_class = type("Custom", (px.Extractor,), {"learn_rules": lambda self, job: learn_rules(job)})
    return extractor_class(predictor, **parameters).extract(X)


def test_subclass_works_with_fit_clone_compare_and_export():
    extractor = clone(QuantileRules(predict_age_group, n_bins=8)).fit(X)
    theory = extractor.theory_
    assert (theory.method, extractor.n_bins, extractor.score(X)) == ("QuantileRules", 8, 1)
    assert [rule.support for rule in theory.rules] == [90, 30]
    assert "senior" in theory.to_prolog()
    assert px.Theory.from_json(theory.to_json()) == theory

    comparison = px.compare(predict_age_group, X, methods=[QuantileRules, "cart"], max_rules=4, min_support=5)
    assert set(comparison.theories) == {"QuantileRules", "CART"}
    assert comparison.table.loc["QuantileRules", "fidelity"] > 0.9


def test_subclass_gets_default_class_and_min_support():
    for default_class in ("adult", "senior"):
        theory = QuantileRules(predict_age_group, default_class=default_class).extract(X)
        assert (theory.rules[-1].conditions, theory.rules[-1].output.plain) == ((), default_class)
        assert theory.predict(X).tolist() == predict_age_group(X).tolist()
    rules = QuantileRules(lambda rows: rows["age"] / 7, n_bins=10, min_support=20).extract(X).rules
    assert len(rules) > 1
    assert min(rule.support for rule in rules) >= 20


@pytest.mark.parametrize(
    ("parameters", "message"),
    [({"n_bins": 1}, r"n_bins must be an integer in \[2, 20\]; got 1"), ({"max_rules": 0}, "max_rules must be")],
)
def test_declared_and_inherited_constraints_are_validated_before_any_query(parameters, message):
    with pytest.raises(px.ParameterError, match=message):
        QuantileRules(lambda rows: pytest.fail("the predictor was queried"), **parameters).fit(X)


def test_job_provides_labeled_rows_and_queries():
    def learn_rules(job):
        assert isinstance(job, px.ExtractionJob)
        assert job.sample_weight is None
        assert job.predictions.tolist() == job.oracle.predict(job.X).tolist() == predict_age_group(X).tolist()
        generated = job.label_rows(job.X.assign(age=job.rng.integers(70, 80, len(job.X))))
        return job.fit_rules([[]], generated)

    (rule,) = extract_with(learn_rules).rules
    assert (rule.output.plain, rule.support, rule.fidelity) == ("senior", 120, 0.25)


def test_unscored_rules_get_statistics():
    rules = [px.Rule([px.Interval("age", low=64)], px.Label("senior")), px.Rule([], px.Label("adult"))]
    assert [(rule.support, rule.fidelity) for rule in extract_with(lambda job: rules).rules] == [(30, 1), (90, 1)]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "Custom.learn_rules must return a non-empty sequence of Rule; got None"),
        ([], "non-empty"),
        ([[px.Interval("age", low=64)]], "sequence of Rule"),
        ([px.Rule([px.Interval("height", low=1)], px.Label("adult"))], "height"),
        ([px.Rule([px.Interval("age", low=64)], px.Label("senior")), px.Rule([], px.Label("adult"))], "max_rules=1"),
    ],
)
def test_invalid_result_of_learn_rules_is_rejected(result, message):
    with pytest.raises(px.TheoryError, match=message):
        extract_with(lambda job: result, max_rules=1)
