"""Reports on synthetic data, each of which stresses a different part of the layout."""

import numpy as np
import pandas as pd

import psyke_ext as px
from tests.support.tables import StubClassifier
from tests.support.tariff_theories import make_additive_tariff, make_multiplicative_tariff

N_ROWS = 600
LONG_NUMERIC_COLUMN = "Durchschnittliche_Jahresniederschlagsmenge_im_Einzugsgebiet_in_Millimetern"
LONG_CATEGORY_COLUMN = "Κατηγορία επαγγελματικής δραστηριότητας του αιτούντος"
LONG_DATE_COLUMN = "Дата первоначальной регистрации транспортного средства"
TIMESTAMP_COLUMN = "Czas złożenia wniosku"
LONG_CATEGORIES = [
    f"Établissement public de coopération intercommunale à fiscalité propre n° {number}" for number in range(4)
]
SIXTEEN_CLASSES = np.array([f"Überschwemmungsgefährdungsklasse {number} (außergewöhnlich)" for number in range(16)])


def _build_loans(seed):
    rng = np.random.default_rng(seed)
    debt = rng.uniform(0, 100, N_ROWS)
    return pd.DataFrame(
        {
            "debt": np.where(rng.random(N_ROWS) < 0.1, np.nan, debt),
            "income": rng.uniform(9_000, 250_000, N_ROWS),
            "job": rng.choice(["clerk", "self-employed", "none", None], N_ROWS),
        }
    )


def _compute_default_probability(X):
    risk = X["debt"].fillna(70) / 12 - X["income"] / 60_000 + 2 * (X["job"] == "none") - 3
    return 1 / (1 + np.exp(-risk.to_numpy(dtype=float)))


def _sample_labels(X):
    is_bad = np.random.default_rng(0).random(len(X)) < _compute_default_probability(X)
    return pd.Series(np.where(is_bad, "bad", "good"), name="credit")


def build_binary_page():
    model = StubClassifier(_compute_default_probability)
    X = _build_loans(0)
    held_out = _build_loans(1)
    theory = px.CART(model, max_rules=5).extract(X, _sample_labels(X))
    older = px.CART(model, max_rules=3).extract(X, _sample_labels(X))
    checks = [px.Explainer(model, X, random_state=0).check(px.Interval("debt", low=60), then="bad")]
    return theory.to_html(
        held_out, _sample_labels(held_out), model, group="job", checks=checks, older=older, show_rows=True
    )


def build_certified_page():
    model = StubClassifier(_compute_default_probability)
    held_out = _build_loans(1)
    theory = px.CART(model, max_rules=6).extract(_build_loans(0))
    theory = px.certify(
        model, _build_loans(0), calibration=_build_loans(2), theory=theory, fidelity=0.93, random_state=0
    )
    assert theory.defers
    return theory.to_html(held_out, _sample_labels(held_out), model, group="job")


def build_regression_page():
    def model(X):
        return (X["income"] * np.where(X["job"] == "none", 1.5, 4.2) - 19 * X["debt"].fillna(70) ** 2).to_numpy()

    held_out = _build_loans(1)
    theory = px.GridREx(model, max_rules=4).extract(_build_loans(0))
    assert not all(rule.output.is_fixed for rule in theory.rules)
    y = model(held_out) + np.random.default_rng(0).normal(0, 20_000, N_ROWS)
    return theory.to_html(held_out, y, model, group="job")


def _build_sites(seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            LONG_NUMERIC_COLUMN: rng.uniform(0, 2000, N_ROWS),
            LONG_CATEGORY_COLUMN: rng.choice(LONG_CATEGORIES, N_ROWS),
            LONG_DATE_COLUMN: pd.Timestamp("2015-01-01") + pd.to_timedelta(rng.integers(0, 3650, N_ROWS), unit="D"),
            TIMESTAMP_COLUMN: pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 10**7, N_ROWS), unit="s"),
        }
    )


def build_multiclass_page():
    def model(X):
        bits = [
            X[LONG_NUMERIC_COLUMN] > 1000,
            X[LONG_CATEGORY_COLUMN].isin(LONG_CATEGORIES[:2]),
            X[LONG_DATE_COLUMN] > "2020-01-01",
        ]
        bits.append(X[TIMESTAMP_COLUMN] > "2024-03-01")
        return SIXTEEN_CLASSES[np.column_stack(bits) @ [1, 2, 4, 8]]

    X = _build_sites(0)
    held_out = _build_sites(1)
    theory = px.CART(model, max_rules=16).extract(X, pd.Series(model(X), name="Hochwasserrisikomanagementeinstufung"))
    assert len(theory.features) == X.shape[1]
    return theory.to_html(held_out, model(held_out), model, group=LONG_CATEGORY_COLUMN)


def build_tariff_page():
    """Build a page of products with lookups, which are sums in the older theory."""
    rng = np.random.default_rng(0)
    columns = {
        "age": rng.integers(18, 81, N_ROWS),
        "income": rng.uniform(0, 200_000, N_ROWS),
        "smoker": rng.random(N_ROWS) < 0.3,
        "region": rng.choice(["east", "north", "it's south", None], N_ROWS),
    }
    X = pd.DataFrame(columns)
    theory = make_multiplicative_tariff()
    y = theory.predict(X) * rng.lognormal(0, 0.1, N_ROWS)
    checks = [px.Explainer(theory.predict, X, random_state=0).check(never_falls="age")]
    return theory.to_html(X, y, theory.predict, checks=checks, older=make_additive_tariff(), show_rows=True)


SAMPLE_PAGE_BUILDERS = [
    build_binary_page,
    build_regression_page,
    build_multiclass_page,
    build_certified_page,
    build_tariff_page,
]
