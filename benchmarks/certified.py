"""`px.certify`: its coverage against a tree's under the same test, its time, and whether its guarantees hold.

It also measures the rules for a cutoff decision. A second run resumes from the saved results.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from peers import OneHotCaseEncoder
from protocols import (
    DEVELOPMENT_DATASETS,
    RESULTS_DIRECTORY,
    compute_geometric_mean,
    list_data_files,
    load_case,
    measure_cpu_seconds,
    print_table,
)
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from threadpoolctl import threadpool_limits

import psyke_ext as px

FIDELITIES = (0.95, 0.99)
TOLERANCE = 0.5  # of the standard deviation of the model's predictions
CUTOFF = 0.15
N_RUNS = 200


def certify_tree(case, **options):
    """Certify the 8-leaf tree, which predicts in its purest leaves. Each leaf is a rule, so that it can defer alone."""
    encoder = OneHotCaseEncoder(case)
    tree_class = DecisionTreeRegressor if case.is_regression else DecisionTreeClassifier
    tree = tree_class(max_leaf_nodes=8, random_state=0).fit(
        encoder.encode_unimputed(case.train), case.model.predict(case.train)
    )

    def add_leaf_column(X):
        return X.copy().assign(leaf=tree.apply(encoder.encode_unimputed(X)))

    train = add_leaf_column(case.train)
    leaf_predictions = (
        pd.Series(tree.predict(encoder.encode_unimputed(case.train))).groupby(train["leaf"].to_numpy()).first()
    )
    output = px.Constant if case.is_regression else px.Label
    rules = [px.Rule([px.OneOf("leaf", [leaf])], output(prediction)) for leaf, prediction in leaf_predictions.items()]
    leaf = px.Feature("leaf", "categorical", categories=tuple(leaf_predictions.index))
    schema = px.Schema([leaf], classes=None if case.is_regression else tuple(case.model.classes_))
    options["calibration"] = add_leaf_column(options["calibration"])
    theory = px.certify(
        lambda rows: case.model.predict(rows.drop(columns="leaf")), train, theory=px.Theory(rules, schema), **options
    )
    return lambda X: theory.predict(add_leaf_column(X))


def score_covered_rows(predictions, expected, tolerance):
    is_covered = pd.notna(predictions)
    predictions, expected = predictions[is_covered], expected[is_covered]
    agrees = predictions == expected if tolerance is None else np.abs(predictions - expected) <= tolerance
    return {"coverage": is_covered.mean(), "delivered": agrees.mean() if is_covered.any() else np.nan}


def measure_coverage(case):
    half = len(case.test) // 2
    calibration, test = case.test[:half], case.test[half:]
    expected = case.model.predict(test)
    tolerance = TOLERANCE * case.model.predict(case.train).std() if case.is_regression else None
    for output in ("constant", "linear") if case.is_regression else ("constant",):
        distiller = px.Distiller(case.model, output=output, n_jobs=1)
        distiller.extract(case.train[:50])  # compiles
        extraction_seconds, _ = measure_cpu_seconds(lambda: distiller.extract(case.train))
        for fidelity in FIDELITIES:
            options = {"calibration": calibration, "fidelity": fidelity, "tolerance": tolerance}
            seconds, theory = measure_cpu_seconds(
                lambda: px.certify(case.model, case.train, output=output, n_jobs=1, **options)
            )
            scores = score_covered_rows(theory.predict(test), expected, tolerance)
            tool = "certify, linear" if output == "linear" else "certify"
            yield {"tool": tool, "fidelity": fidelity, **scores, "time": seconds / extraction_seconds}
            if output == "constant":
                scores = score_covered_rows(certify_tree(case, **options)(test), expected, tolerance)
                yield {"tool": "tree", "fidelity": fidelity, **scores}


def print_coverage(directory):
    results_path = RESULTS_DIRECTORY / "certified.json"
    rows = pd.read_json(results_path, precise_float=True).to_dict("records") if results_path.exists() else []
    for case in map(load_case, list_data_files(directory)):
        if case.name not in {row["set"] for row in rows}:
            rows += [{"set": case.name, **row} for row in measure_coverage(case)]
            pd.DataFrame(rows).to_json(results_path, orient="records")
    table = pd.DataFrame(rows)
    table = table.assign(group=table["set"].str.partition("/")[0], development=table["set"].isin(DEVELOPMENT_DATASETS))
    print_table(table.pivot(index="set", columns=["fidelity", "tool"], values="coverage"))
    means = {"sets": ("set", "count"), "coverage": ("coverage", "mean"), "delivered": ("delivered", "mean")}
    times = {"time": ("time", compute_geometric_mean), "slowest": ("time", "max")}
    for keys in (["group", "development"], ["group"]):
        print_table(table.groupby([*keys, "fidelity", "tool"]).agg(**means, **times))


def measure_cutoff_errors(directory):
    """Yield the errors on the binary sets in `mixed`, for the decision P(rarer class) >= CUTOFF."""
    for case in map(load_case, sorted(directory.glob("mixed/*.csv*"))):
        if len(case.model.classes_) != 2:
            continue
        rare = case.model.predict_proba(case.train).mean(axis=0).argmin()
        positive = case.model.classes_[rare]
        decisions, expected = (case.model.predict_proba(X)[:, rare] >= CUTOFF for X in (case.train, case.test))
        encoder = OneHotCaseEncoder(case)
        tree = DecisionTreeClassifier(max_leaf_nodes=8, random_state=0).fit(
            encoder.encode_unimputed(case.train), decisions
        )
        theory = px.extract(case.model, case.train, cutoff=CUTOFF, positive=positive)
        theory_error = np.mean((theory.predict(case.test) == positive) != expected)
        tree_error = np.mean(tree.predict(encoder.encode_unimputed(case.test)) != expected)
        yield {
            "set": case.name,
            "rules": theory_error,
            "tree": tree_error,
            "ratio": (theory_error + 0.001) / (tree_error + 0.001),
        }


def validate_guarantees():
    """Certify random curved boundaries and surfaces, and measure the true fidelity on 200,000 new rows."""
    for run in range(N_RUNS):
        rng = np.random.default_rng(run)
        slopes, amplitudes = rng.normal(size=(2, 4)) * [1, 0.7, 0.4, 0.2]
        is_number = run % 4 == 3
        tolerance = np.linalg.norm(slopes) / 4 if is_number else None
        fidelity = rng.choice([0.9, 0.95, 0.99])

        def model(rows):
            score = rows @ slopes + np.sin(3 * rows) @ amplitudes / 4
            return score if is_number else score > 0

        X, calibration, population = (rng.uniform(-1, 1, (n, 4)) for n in (500, rng.integers(300, 3000), 200_000))
        theory = px.certify(model, X, calibration=calibration, fidelity=fidelity, tolerance=tolerance, random_state=run)
        yield {"fidelity": fidelity, **score_covered_rows(theory.predict(population), model(population), tolerance)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=("coverage", "cutoff", "promises"))
    options = parser.parse_args()
    RESULTS_DIRECTORY.mkdir(exist_ok=True)
    warnings.simplefilter("ignore", px.PsykeWarning)  # identifier columns, and rare classes
    with threadpool_limits(1):
        if options.only in (None, "coverage"):
            print_coverage(options.data)
        if options.only in (None, "cutoff"):
            errors = pd.DataFrame(measure_cutoff_errors(options.data)).set_index("set")
            print_table(errors)
            mean_ratio = compute_geometric_mean(errors["ratio"])
            print(f"Error on the decision over the tree's, geometric mean: {mean_ratio:.3f}\n")
        if options.only in (None, "promises"):
            runs = pd.DataFrame(validate_guarantees())
            n_violated = (runs["delivered"] < runs["fidelity"]).sum()
            print(
                f"Of {len(runs)} runs, {runs['delivered'].count()} certified some rules, and {n_violated} fell short."
            )
