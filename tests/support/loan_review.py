"""A loan model, its rows and approximate rules for it, for the tests of the cases, the checks and the changes."""

import html
import re

import numpy as np
import pandas as pd

import psyke_ext as px


def build_applicants(n_rows=200):
    """Build rows in which every income is unique, and one row has the job "astronaut"."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "name": [f"person {number}" for number in range(n_rows)],
            "age": rng.integers(18, 70, n_rows),
            "income": rng.uniform(10_000, 90_000, n_rows).round() + 0.37,
            "job": rng.choice(["clerk", "cook, <b>", "owner"], n_rows),
            "sex": rng.choice(["f", "m"], n_rows),
        }
    )
    X.loc[0, "job"] = "astronaut"
    return X


def predict_loan(rows):
    min_income = np.where(rows["sex"] == "f", 31_234, 22_345)
    return np.where((rows["income"] > min_income) | (rows["job"] == "astronaut"), "grant", "refuse")


def build_loan_schema(X, classes=("grant", "refuse")):
    features = px.Schema.infer(X, ignore=["name"]).features
    return px.Schema(features, "loan", classes=classes)


def build_loan_theory(X, min_income=27_000):
    low_income_rule = px.Rule([px.Interval("income", high=min_income)], px.Label("refuse"))
    return px.Theory([low_income_rule, px.Rule([], px.Label("grant"))], build_loan_schema(X))


def extract_section(page, name):
    return re.search(rf'<section id="{name}">.*?</section>', page, re.DOTALL)[0]


def extract_text(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", markup)).split())
