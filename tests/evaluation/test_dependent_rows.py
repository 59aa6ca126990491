"""Certificates, discoveries and local rules on rows that repeat, or that come in groups."""

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

import psyke_ext as px

SCHEMA = px.Schema([px.Feature("a"), px.Feature("b")], classes=["no", "yes"])
ALWAYS_NO = px.Theory([px.Rule([], px.Label("no"))], SCHEMA)


def make_rows(n_rows, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).random((n_rows, 2)), columns=["a", "b"])


def repeat_rows(X, n_copies):
    return X.loc[X.index.repeat(n_copies)].reset_index(drop=True)


def predict_rare_class(X):
    """Disagree with ALWAYS_NO on 7% of uniform rows, so a certificate for 95% is false."""
    return np.where(X["b"] < 0.07, "yes", "no")


def predict_diagonal(X):
    return np.where(X["a"] > X["b"], "yes", "no")


def limit_queries(model):
    return px.Oracle(model, max_queries=3000)


@pytest.mark.parametrize("kind", ["function", "fitted", "frozen", "frozen part"])
def test_fitted_predictor_requires_calibration(kind):
    X = make_rows(90)
    y = predict_diagonal(X)
    fitted = LogisticRegression().fit(X, y)
    frozen = FrozenEstimator(fitted)
    models = {"function": predict_diagonal, "fitted": fitted, "frozen": frozen}
    model = models.get(kind, CalibratedClassifierCV(frozen))
    with pytest.raises(px.ParameterError, match="calibration is required, because the predictor is already fitted"):
        px.certify(model, X, y)
    with pytest.raises(px.ParameterError, match="calibration is required"):
        px.Hybrid(model).fit(X, y)


def test_given_theory_requires_calibration():
    X = make_rows(90)
    with pytest.raises(px.ParameterError, match="the theory may have been extracted from X"):
        px.certify(LogisticRegression(), X, predict_diagonal(X), theory=ALWAYS_NO)


@pytest.mark.filterwarnings("ignore::psyke_ext.PsykeWarning")
@pytest.mark.parametrize("kind", ["copies", "groups"])
def test_at_most_five_percent_of_certificates_are_false(kind):
    def count_false_certificates(declares_independence):
        n_false = 0
        for seed in range(60):
            X = repeat_rows(make_rows(60, seed), 20)
            groups = None
            if kind == "groups":
                X["a"] = make_rows(len(X), seed + 1000)["a"]
                groups = np.arange(60).repeat(20)
            groups = False if declares_independence else groups
            theory = px.certify(predict_rare_class, X, calibration=0.5, groups=groups, theory=ALWAYS_NO)
            n_false += theory.certificate.confirmed
        return n_false

    assert count_false_certificates(declares_independence=False) <= 3 < count_false_certificates(True)


def test_certificate_counts_each_unit_once():
    X = repeat_rows(make_rows(400), 3)
    hybrid = px.Hybrid(limit_queries(predict_diagonal), fidelity=0.8, max_rules=3).fit(X, calibration=0.25)
    assert hybrid.theory_.certificate.n_rows == 100
    assert hybrid.theory_.certificate.confirmed
    assert sum(rule.support for rule in hybrid.theory_.rules) == 900
    hybrid.set_params(predictor=limit_queries(predict_diagonal)).fit(X, calibration=0.25, groups=np.arange(1200) // 6)
    assert hybrid.theory_.certificate.n_rows == 50


def test_calibration_rows_that_are_in_x_or_in_its_groups_do_not_count():
    X = make_rows(300)
    calibration = pd.concat([X[:100], repeat_rows(make_rows(200, 1), 2)])
    options = {"calibration": calibration, "fidelity": 0.7, "max_rules": 2}
    assert px.certify(limit_queries(predict_diagonal), X, **options).certificate.n_rows == 200
    groups = (np.arange(300), np.concatenate([np.arange(100), np.arange(250, 450).repeat(2)]))
    assert px.certify(limit_queries(predict_diagonal), X, groups=groups, **options).certificate.n_rows == 150


@pytest.mark.parametrize("decimals", [0, 9])
def test_training_rows_are_rejected_as_calibration_rows(decimals):
    X = make_rows(300).round(decimals)
    with pytest.raises(px.DataError, match="all 300 are copies of rows of X"):
        px.certify(predict_diagonal, X, calibration=X)


def test_group_labels_that_could_be_of_either_table_are_rejected():
    with pytest.raises(px.ParameterError, match="groups must be a pair"):
        px.certify(predict_diagonal, make_rows(50), calibration=make_rows(50, 1), groups=np.arange(50))


def test_empty_certificate_explains_that_copies_count_once():
    calibration = repeat_rows(make_rows(40, 1), 5)
    with pytest.warns(px.PsykeWarning, match="only 40 of the 200 calibration rows are new and independent"):
        theory = px.certify(limit_queries(predict_diagonal), make_rows(300), calibration=calibration, max_rules=2)
    assert not theory.certificate.confirmed


def test_table_with_natural_ties_is_certified_on_all_its_rows():
    X = pd.DataFrame(np.random.default_rng(0).choice(list("xyz"), (900, 3)), columns=["a", "b", "c"])
    theory = px.certify(limit_queries(lambda rows: (rows["a"] == "x") & (rows["b"] != "y")), X, calibration=0.5)
    assert (theory.certificate.n_rows, theory.certificate.coverage) == (450, 1)


@pytest.mark.filterwarnings("ignore::psyke_ext.PsykeWarning")
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["frequent row", "large groups"])
def test_errors_in_a_few_large_units_prevent_a_certificate(kind, seed):
    X = make_rows(600).assign(b=lambda rows: 0.1 + 0.9 * rows["b"])
    misclassified = make_rows(600, 1).assign(b=0.01)
    groups = np.concatenate([np.arange(600), 600 + np.arange(600) // 200])
    if kind == "frequent row":
        misclassified, groups = misclassified.assign(a=0.5), None
    options = {"calibration": 0.5, "groups": groups, "theory": ALWAYS_NO, "random_state": seed}
    assert not px.certify(predict_rare_class, pd.concat([X, misclassified]), **options).certificate.confirmed


@pytest.mark.filterwarnings("ignore::psyke_ext.PsykeWarning")
@pytest.mark.parametrize("kind", ["copies", "groups", "frozen", "function"])
def test_discovery_finds_no_scenario_in_noise(kind):
    discoveries = []
    for seed in range(6):
        X = make_rows(100, seed)
        y = np.random.default_rng(seed + 100).random(100) < 0.3
        model = ExtraTreesClassifier(5, random_state=0)
        groups = None
        if kind in ("copies", "groups"):
            X, y = repeat_rows(X, 4), y.repeat(4)
        if kind == "groups":
            X += make_rows(400, seed + 200) / 1000
            groups = np.arange(100).repeat(4)
        if kind in ("frozen", "function"):
            model = FrozenEstimator(model.fit(X, y)) if kind == "frozen" else model.fit(X, y).predict
        discoveries.append(px.discover(model, X, y, groups=groups, n_samples=500))
    assert sum(discovery.is_significant for discovery in discoveries) <= 1
    assert np.nanmean([discovery.trajectory["lift"][discovery.best] for discovery in discoveries]) < 1.2


def test_copies_do_not_narrow_the_intervals_of_a_discovery():
    X = make_rows(150)
    y = (X["a"] > 0.6) ^ (make_rows(150, 1)["a"] < 0.15)
    widths = []
    for n_copies in (1, 8):
        discovery = px.discover(ExtraTreesClassifier(), repeat_rows(X, n_copies), y.repeat(n_copies), generator=None)
        assert discovery.is_significant
        widths.append(discovery.trajectory.eval("density_high - density_low")[discovery.best])
    assert widths[1] == pytest.approx(widths[0], rel=0.3)


def test_local_rule_is_not_confirmed_on_copies():
    explainer = px.Explainer(predict_diagonal, repeat_rows(make_rows(60), 30))
    assert explainer.rule({"a": 0.9, "b": 0.1}).certificate.local.n_real <= 30
