"""`certify`: its test against exact results, its guarantee against the true fidelity, and its validation."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import binom, binomtest
from sklearn.linear_model import LogisticRegression

import psyke_ext as px
from psyke_ext.evaluation.certification.candidate_selection import BinomialTest


def make_rows(n_rows, seed):
    return pd.DataFrame(np.random.default_rng(seed).random((n_rows, 2)), columns=["a", "b"])


def predict_diagonal(X):
    return np.where(X["a"] > X["b"], "yes", "no")


def predict_quadratic(X):
    return 10 * X["a"] ** 2 + X["b"]


def measure_coverage_and_fidelity(theory, model, tolerance=None):
    """Return the coverage and the fidelity on covered rows, on enough new rows to approximate the true values."""
    X = make_rows(100_000, seed=99)
    actual, expected = theory.predict(X), np.asarray(model(X))
    is_covered = pd.notna(actual)
    actual, expected = actual[is_covered], expected[is_covered]
    return is_covered.mean(), np.mean(actual == expected if tolerance is None else abs(actual - expected) <= tolerance)


@pytest.fixture(scope="module")
def certified():
    return px.certify(predict_diagonal, make_rows(1000, 0), calibration=make_rows(3000, 1), fidelity=0.98, max_rules=6)


@pytest.mark.parametrize("n_covered", [1, 58, 59, 100, 1234])
@pytest.mark.parametrize(("fidelity", "confidence"), [(0.95, 0.95), (0.99, 0.9), (0.6, 0.999)])
def test_max_errors_match_the_clopper_pearson_bound(n_covered, fidelity, confidence):
    def compute_lower_bound(n_errors):
        return binomtest(n_covered - n_errors, n_covered, alternative="greater").proportion_ci(confidence).low

    max_errors = int(BinomialTest(fidelity, confidence).compute_max_errors(n_covered))
    assert max_errors == -1 or compute_lower_bound(max_errors) >= fidelity
    assert compute_lower_bound(max_errors + 1) < fidelity


def test_guarantee_holds_on_new_rows_and_counts_match_the_calibration_rows(certified):
    coverage, fidelity = measure_coverage_and_fidelity(certified, predict_diagonal)
    assert fidelity >= 0.98
    assert 0.7 < coverage < 1
    assert len(certified.rules) <= 6

    actual = certified.predict(make_rows(3000, 1))
    is_covered = pd.notna(actual)
    certificate = certified.certificate
    assert (certificate.fidelity, certificate.confidence, certificate.n_rows) == (0.98, 0.95, 3000)
    assert certificate.coverage == is_covered.mean()
    assert certificate.n_wrong == (actual != predict_diagonal(make_rows(3000, 1)))[is_covered].sum()
    assert px.Theory.from_json(certified.to_json()).certificate == certificate


def test_plot_shows_every_candidate_and_the_selected_one(certified):
    certificate = certified.certificate
    candidates = certificate.to_frame()
    assert candidates["coverage"][candidates["passed"]].iloc[-1] == certificate.coverage
    points = {
        collection.get_label(): collection.get_offsets().tolist() for collection in certificate.plot().collections
    }
    assert points["the certified theory"] == [[certificate.coverage, certificate.observed_fidelity]]
    assert len(points["proved"]) + len(points["not proved"]) == len(candidates)


def test_threads_and_the_layout_of_the_calibration_rows_do_not_change_the_result(certified):
    def predict_by_index(X):
        return np.where(X.iloc[:, 0] > X.iloc[:, 1], "yes", "no")

    shuffled = make_rows(3000, 1).assign(note="new")[["note", "b", "a"]]
    repeated = px.certify(
        predict_by_index, make_rows(1000, 0), calibration=shuffled, fidelity=0.98, max_rules=6, n_jobs=1
    )
    assert repeated == certified


def build_strip_case(error_rates):
    """Return rules that predict "no" in strips of `a`, and a model that disagrees with each at its error rate."""
    n_strips = len(error_rates)
    rules = [px.Rule([px.Interval("a", high=(strip + 1) / n_strips)], px.Label("no")) for strip in range(n_strips)]
    theory = px.Theory(rules, px.Schema([px.Feature("a"), px.Feature("b")], classes=["no", "yes"]))
    return theory, lambda X: np.where(X["b"] < np.array(error_rates)[(X["a"] * n_strips).astype(int)], "yes", "no")


@pytest.mark.filterwarnings("ignore:the rules give another class")
def test_false_certificate_rate_is_within_the_confidence_level():
    # Every set of strips has an error rate just above the limit, so each certificate is false.
    theory, model = build_strip_case([0.1001] * 8)
    options = {"theory": theory, "fidelity": 0.9, "confidence": 0.9}
    results = [
        px.certify(model, make_rows(400, run), calibration=make_rows(800, 1000 + run), **options) for run in range(200)
    ]
    n_false = sum(result.certificate.coverage > 0 for result in results)
    assert 0 < n_false <= binom.ppf(0.99, 200, 0.1)


@pytest.mark.filterwarnings("ignore:the rules give another class")
def test_rules_with_the_highest_error_rate_defer_and_keep_their_order():
    theory, model = build_strip_case([0.0, 0.3, 0.02, 0.5])
    result = px.certify(model, make_rows(1000, 0), calibration=make_rows(2000, 1), theory=theory)
    assert [rule.output.defers for rule in result.rules] == [False, True, False, True]
    assert [rule.conditions for rule in result.rules] == [rule.conditions for rule in theory.rules]


def test_failed_certification_defers_all_rows_and_estimates_enough_additional_rows():
    X = make_rows(500, 0)
    theory = px.certify(predict_diagonal, X, calibration=make_rows(100, 1), fidelity=0.99, max_rules=3)
    assert theory.predict(X).tolist() == [None] * 500
    assert theory.certificate.coverage == 0
    n_more = theory.certificate.n_more_rows
    assert f"About {n_more:,} more calibration rows" in str(theory)
    assert 200 < n_more < 2000  # certifying 0.99 takes at least 299 covered rows
    repeated = px.certify(predict_diagonal, X, calibration=make_rows(100 + n_more, 1), fidelity=0.99, max_rules=3)
    assert repeated.certificate.coverage > 0


def test_additional_rows_are_not_suggested_if_they_cannot_help():
    theory, model = build_strip_case([0.4, 0.4])
    result = px.certify(model, make_rows(500, 0), calibration=make_rows(500, 1), theory=theory)
    assert result.certificate.n_more_rows is None
    assert "unlikely to help" in str(result)


def test_regression_agrees_within_tolerance_and_equations_increase_coverage():
    coverages = {}
    for output in ("constant", "linear"):
        options = {"tolerance": 0.4, "max_rules": 3, "output": output}
        theory = px.certify(predict_quadratic, make_rows(500, 0), calibration=make_rows(2000, 1), **options)
        coverages[output], fidelity = measure_coverage_and_fidelity(theory, predict_quadratic, tolerance=0.4)
        assert fidelity >= 0.95
    assert 0.1 < coverages["constant"] < 0.5 < 0.9 < coverages["linear"]


def predict_exponential(X):
    return np.exp(4 * X["a"] + 2 * X["b"])


def test_log_link_certifies_a_product_for_every_row():
    hybrid = px.Hybrid(predict_exponential, tolerance=0.5, max_rules=2, output="linear", link="log")
    theory = hybrid.fit(make_rows(300, 0), calibration=make_rows(300, 1)).theory_
    assert [type(rule.output) for rule in theory.rules] == [px.Product]
    assert theory.certificate.coverage == 1


@pytest.mark.parametrize("output", ["constant", "linear"])
def test_certified_predictions_stay_within_the_bounds(output):
    options = {"tolerance": 5, "max_rules": 2, "output": output, "bounds": (8, 9)}
    theory = px.certify(predict_exponential, make_rows(300, 0), calibration=make_rows(2000, 1), fidelity=0.8, **options)
    predictions = pd.Series(theory.predict(make_rows(1000, 2))).dropna()
    assert len(predictions) > 50
    assert predictions.between(8, 9).all()


def test_certificate_is_for_the_cutoff_decision():
    X = make_rows(600, 0)
    y = predict_diagonal(X)
    model = LogisticRegression().fit(X, y)
    oracle = px.Oracle(model, max_queries=8000)
    theory = px.certify(oracle, X, y, calibration=make_rows(2000, 1), cutoff=0.15, positive="yes", max_rules=4)
    assert "P(yes) >= 0.15" in str(theory)
    assert oracle.n_queries == 8000
    assert all(rule.risk.observed is not None for rule in theory.rules)
    _, fidelity = measure_coverage_and_fidelity(
        theory, lambda new_rows: np.where(model.predict_proba(new_rows)[:, 1] >= 0.15, "yes", "no")
    )
    assert fidelity >= 0.95


def limit_queries(model):
    return px.Oracle(model, max_queries=1500)


def test_fraction_of_x_is_held_out_and_an_unfitted_model_is_fitted_without_it():
    X = make_rows(900, 0)
    theory = px.certify(limit_queries(predict_diagonal), X, calibration=1 / 3, fidelity=0.9, max_rules=3)
    assert theory.certificate.n_rows == 300
    assert sum(rule.support for rule in theory.rules) == 600

    sizes = []

    class RecordingClassifier(LogisticRegression):
        def fit(self, X, y):
            sizes.append(len(X))
            return super().fit(X, y)

    px.certify(limit_queries(RecordingClassifier()), X, predict_diagonal(X), fidelity=0.9, max_rules=3)
    assert sizes == [600]


def test_calibration_rows_may_tie_with_rows_of_x():
    X = make_rows(500, 0)
    coarse = px.certify(
        limit_queries(predict_diagonal), X.round(1), calibration=make_rows(500, 1).round(1), max_rules=3
    )
    assert coarse.certificate.coverage > 0
    assert coarse.certificate.n_rows == 500


@pytest.mark.parametrize("is_given", [False, True])
def test_theory_is_not_certified_on_the_rows_that_it_came_from(is_given):
    X = make_rows(300, 0)
    theory = px.CART(predict_diagonal).extract(X)
    with pytest.raises(px.ParameterError, match="extracted from the rows that would certify it"):
        px.certify(predict_diagonal, X, calibration=X if is_given else 0.5, theory=theory)


def test_rare_misclassified_class_warns():
    theory, model = build_strip_case([0.02])
    with pytest.warns(px.PsykeWarning, match="the model calls 'yes'"):
        px.certify(model, make_rows(500, 0), calibration=make_rows(2000, 1), theory=theory)


def test_class_that_only_the_calibration_rows_have_counts_as_an_error():
    theory, _ = build_strip_case([0.0])
    new_rows = make_rows(300, 1)

    def model(X):
        return np.where(X["b"].isin(new_rows["b"][:3]), "maybe", "no")

    assert px.certify(model, make_rows(100, 0), calibration=new_rows, theory=theory).certificate.n_wrong == 3


@pytest.mark.parametrize("container", [np.asarray, pl.from_pandas])
def test_arrays_and_polars_frames_are_accepted(container):
    def model(X):
        assert type(X) is type(container(make_rows(1, 0)))
        return np.asarray(X)[:, 0] > 0.5

    theory = px.certify(limit_queries(model), container(make_rows(300, 0)), calibration=container(make_rows(300, 1)))
    assert theory.certificate.coverage > 0.95


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (predict_diagonal, {"fidelity": 95}, r"fidelity must be a number in \(0, 1\)"),
        (predict_diagonal, {"confidence": 1}, r"confidence must be a number in \(0, 1\)"),
        (predict_diagonal, {"tolerance": 0.1}, "tolerance must be None for classification"),
        (predict_diagonal, {"output": "linear"}, "requires a regressor"),
        (predict_diagonal, {"link": "log"}, "require a regressor"),
        (predict_diagonal, {"bounds": 3}, "bounds must be a pair"),
        (predict_diagonal, {"max_rules": 64}, r"max_rules must be an integer in \[1, 63\]"),
        (predict_diagonal, {"calibration": make_rows(9, 1)[["a"]]}, "no column named 'b'"),
        (predict_diagonal, {"calibration": np.zeros((9, 3))}, "the calibration rows have 3"),
        (predict_diagonal, {"calibration": 0.5, "sample_weight": np.arange(50)}, "needs calibration rows as a table"),
        (predict_diagonal, {"theory": "rules.json"}, "theory must be an instance of Theory"),
        (predict_diagonal, {"theory": build_strip_case([0])[0], "max_rules": 3}, "are for new rules"),
        (
            px.Oracle(predict_quadratic, task="regression"),
            {"theory": build_strip_case([0])[0], "tolerance": 1},
            "must have the same task",
        ),
        (predict_diagonal, {"calibration": (make_rows(9, 1), [0] * 9)}, "calibration must be one table"),
        (predict_diagonal, {"calibration": 30}, r"calibration must be a number in \(0, 1\)"),
        (predict_diagonal, {"calibration": 0.01}, "leaves no calibration row"),
        (predict_diagonal, {"default_class": "maybe"}, "must be one of the classes"),
        (
            lambda X: X["a"],
            {"response": "probability", "tolerance": 5},
            r"tolerance for .* must be a number in \(0, 1\)",
        ),
        (predict_quadratic, {}, "tolerance is required for regression"),
        (predict_quadratic, {"tolerance": 0}, "tolerance must be a finite number > 0"),
    ],
)
def test_invalid_parameters_are_rejected(model, options, message):
    with pytest.raises(px.PsykeError, match=message):
        px.certify(model, make_rows(50, 0), **{"calibration": make_rows(50, 1), **options})


def test_saved_theory_whose_cutoff_is_edited_loses_its_certificate():
    theory = px.certify(
        limit_queries(lambda X: X["a"]), make_rows(300, 0), calibration=make_rows(300, 1), cutoff=0.25, max_rules=2
    )
    assert px.Theory.from_json(theory.to_json()).certificate == theory.certificate
    with pytest.warns(px.PsykeWarning, match="the response differ"):
        edited = px.Theory.from_json(theory.to_json().replace('"cutoff": 0.25', '"cutoff": 0.5'))
    assert edited.certificate is None


@pytest.mark.parametrize("label", ["yes", "no"])
def test_default_rule_gives_the_chosen_class_or_defers(label):
    def predict_corner(X):
        return np.where((X["a"] > 0.5) & (X["b"] > 0.5), "yes", "no")

    theory = px.certify(
        limit_queries(predict_corner),
        make_rows(300, 0),
        calibration=make_rows(500, 1),
        default_class=label,
        max_rules=3,
    )
    assert theory.rules[-1].output.plain == label
    assert theory.certificate.coverage == 1


@pytest.mark.parametrize("option", [{"cutoff": 0.5}, {"positive": "no"}, {"response": "decision"}])
def test_options_that_contradict_the_response_are_rejected(option):
    X = make_rows(200, 0)
    model = LogisticRegression().fit(X, predict_diagonal(X))
    theory = px.CART(px.Oracle(model, cutoff=0.2, positive="yes")).extract(X)
    with pytest.raises(px.ParameterError, match=r"the theory explains P\(yes\) >= 0.2"):
        px.certify(model, X, calibration=make_rows(200, 1), theory=theory, **option)
    with pytest.raises(px.ParameterError, match="the theory explains"):
        px.Hybrid(px.Oracle(model, **option), theory).predict(X)


def test_scores_and_report_warn_when_another_model_violates_the_certificate(certified):
    def predict_shifted(X):
        return np.where(X["a"] > X["b"] + 0.25, "yes", "no")

    X = make_rows(500, 2)
    certified.evaluate(X, predictor=predict_diagonal)
    with pytest.warns(px.PsykeWarning, match="The certificate does not hold here"):
        certified.evaluate(X, predictor=predict_shifted)
    with pytest.warns(px.PsykeWarning, match="The certificate does not hold here"):
        page = certified.to_html(X, predictor=predict_shifted)
    assert 'id="broken-promise"' in page
