"""Checks of the model: exact verdicts against enumeration, and their time on real models of 100 trees.

python benchmarks/model_checks.py enumeration [--seeds 2] [--statements 9]
python benchmarks/model_checks.py timing DATA_DIRECTORY [--time-limit 20]
"""

import argparse
import os
import sys
import time
from itertools import islice, product
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from protocols import list_data_files, load_case, print_table
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import Pipeline
from xgboost import XGBClassifier, XGBRegressor

import psyke_ext as px
from psyke_ext.predictors.base import get_final_step

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.tree_enumeration import DTYPES, MODEL_KINDS, TASKS, EnumeratedModel

DATASET_NAMES = ("adult", "telco_churn", "wine", "california")
NARROW_FRACTION = 0.05  # of its range, on either side of a real row's number
N_SAMPLED = 2000
MIN_PROBABILITY = 0.9


def compare_with_enumeration(n_seeds: int, n_statements: int) -> int:
    """Print the verdict counts by model kind and by dtypes, and return the number of false verdicts."""
    records = []
    dtype_names = list(DTYPES)
    for seed, (kind, task, _) in enumerate(product(MODEL_KINDS, TASKS, range(n_seeds))):
        dtypes = dtype_names[np.random.default_rng([seed, 1]).integers(len(dtype_names))]
        model = EnumeratedModel.from_seed(kind, task, seed, dtypes)
        for _ in range(n_statements if model else 0):
            outcome, message = model.check_random_statement()
            records.append({"kind": kind, "dtypes": dtypes, "outcome": outcome})
            if message:
                print(f"{outcome} ({kind}, {task}, {dtypes}, seed {seed}): {message}", flush=True)
    table = pd.DataFrame(records)
    for key in ("kind", "dtypes"):
        counts = pd.crosstab(table[key], table["outcome"], margins=True, margins_name="all")
        print_table(counts.reindex(columns=["proved", "refuted", "unknown", "wrong", "all"], fill_value=0))
    return int((table["outcome"] == "wrong").sum())


def train_equivalent_models(case):
    """Yield the case's model, and other libraries' models with the same encoder, fitted to its predictions."""
    yield "histogram boosting", case.model
    predictions = case.model.predict(case.train)
    y = predictions if case.is_regression else np.unique(predictions, return_inverse=True)[1]
    others = {
        "XGBoost": (XGBRegressor if case.is_regression else XGBClassifier)(n_estimators=100, max_depth=4, n_jobs=1),
        "LightGBM": (LGBMRegressor if case.is_regression else LGBMClassifier)(verbose=-1, n_jobs=1),
        "forest": (RandomForestRegressor if case.is_regression else RandomForestClassifier)(
            max_depth=8, random_state=0
        ),
    }
    for name, model in others.items():
        if isinstance(case.model, Pipeline):
            model = Pipeline([("encoder", clone(case.model[0])), ("model", model)])
        yield name, model.fit(case.train, y)


def build_narrow_box(schema, row):
    """Return, for each feature, a condition that `row` satisfies."""
    box = {}
    for feature in schema.features:
        value = row[feature.name]
        if pd.isna(value) or feature.ignored:
            continue
        if feature.is_number:
            half_width = NARROW_FRACTION * (feature.high - feature.low)
            box[feature.name] = px.Interval(feature.name, value - half_width, value + half_width)
        else:
            box[feature.name] = px.OneOf(feature.name, [value])
    return box


def sample_box(box, X):
    """Sample rows in `box`. Each column is drawn independently from the real values that satisfy its condition."""
    columns = {}
    for seed, (name, values) in enumerate(X.items()):
        if name in box:
            passing = [value for value in values.dropna().unique().tolist() if box[name].holds_for({name: value})]
            values = values[values.isin(passing)]
        columns[name] = values.sample(N_SAMPLED, replace=True, random_state=seed).reset_index(drop=True)
    return pd.DataFrame(columns)


def has_confident_class(box, model, X):
    """Return whether a sample of `box` all gets one class with `MIN_PROBABILITY`, so that a proof is likely."""
    return model.predict_proba(sample_box(box, X)).min(axis=0).max() >= MIN_PROBABILITY


def widen_box(box, model, X):
    """Remove each condition in turn if the box still has a confident class without it."""
    for name in list(box):
        wider = {other: condition for other, condition in box.items() if other != name}
        if has_confident_class(wider, model, X):
            box = wider
    return box


def generate_statements(model, schema, X):
    """Yield pairs of a kind and arguments. No row of a large sample refutes a statement about a box."""
    spread = None if schema.classes else model.predict(X).std()
    rows = X.iloc[np.argsort(-model.predict_proba(X).max(axis=1))[::50]] if schema.classes else X
    boxes = (build_narrow_box(schema, row) for _, row in rows.iterrows())
    if schema.classes:
        boxes = (box for box in boxes if has_confident_class(box, model, X))
    narrow = list(islice(boxes, 2))
    if not narrow:
        return
    for box in narrow:
        wide = widen_box(box, model, X) if schema.classes else dict(islice(box.items(), 2))
        for kind, statement_box in (("narrow box", box), ("wide box", wide)):
            predictions = model.predict(sample_box(statement_box, X))
            then = predictions[0] if schema.classes else (predictions.min() - spread, predictions.max() + spread)
            yield kind, {"when": list(statement_box.values()), "then": then}
    varied_feature = (
        X.select_dtypes("number").drop(columns=list(set(X) - set(narrow[0])), errors="ignore").nunique().idxmax()
    )
    others = [condition for name, condition in narrow[0].items() if name != varied_feature]
    tolerance = {} if schema.classes else {"tolerance": 2 * spread}
    yield "ignores, narrow box", {"when": others, "ignores": varied_feature, **tolerance}
    yield "never falls, all rows", {"never_falls": varied_feature, **tolerance}


def time_check(explainer, time_limit, **statement):
    """Time one check, including the CPU time of the solver's child process."""
    cpu_start = sum(os.times()[:4])
    start = time.monotonic()
    verdict = explainer.check(**statement, time_limit=time_limit)
    return {"verdict": verdict.verdict, "cpu": sum(os.times()[:4]) - cpu_start, "wall": time.monotonic() - start}


def train_monotonic_model(case):
    """Return the case's model, trained to be nondecreasing in its last column, and that column's name."""
    model = clone(case.model)
    is_pipeline = isinstance(model, Pipeline)
    name = case.train.select_dtypes("number").columns[-1] if is_pipeline else case.train.columns[-1]
    get_final_step(model).set_params(monotonic_cst=[0] * (case.train.shape[1] - 1) + [1])
    return model.fit(case.train, case.model.predict(case.train)), name


def measure_check_times(directory: Path, sets: list[str], time_limit: float) -> None:
    records = []
    for path in list_data_files(directory):
        if path.name.partition(".")[0] not in sets:
            continue
        case = load_case(path)
        for name, model in train_equivalent_models(case):
            explainer = px.Explainer(model, case.train)
            # Behind a function the trees are hidden, which shows what the search finds by itself.
            black_box_explainer = px.Explainer(model.predict if case.is_regression else model.predict_proba, case.train)
            for kind, statement in generate_statements(model, explainer.schema, case.train):
                record = {
                    "set": case.name,
                    "model": name,
                    "kind": kind,
                    **time_check(explainer, time_limit, **statement),
                }
                record["conditions"] = len(statement.get("when", ()))
                if record["verdict"] == "refuted":
                    record["by search"] = (
                        time_check(black_box_explainer, time_limit, **statement)["verdict"] == "refuted"
                    )
                records.append(record)
                print(record, flush=True)
        model, name = train_monotonic_model(case)
        record = time_check(px.Explainer(model, case.train), time_limit, never_falls=name)
        records.append({"set": case.name, "model": "histogram boosting", "kind": "trained monotone", **record})
    table = pd.DataFrame(records)
    for key in ("kind", "model"):
        times = table.groupby(key)["cpu"].agg(median_cpu="median", most_cpu="max")
        print_table(pd.crosstab(table[key], table["verdict"]).join(times))
    found_by_search = table["by search"].dropna()
    print(f"The search alone found {int(found_by_search.sum())} of {len(found_by_search)} counterexamples.")
    print(f"The longest call took {table['wall'].max():.1f} s, with a limit of {time_limit:g} s.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser("enumeration")
    command.add_argument("--seeds", type=int, default=2)
    command.add_argument("--statements", type=int, default=9)
    command = commands.add_parser("timing")
    command.add_argument("directory", type=Path)
    command.add_argument("--sets", nargs="+", default=DATASET_NAMES)
    command.add_argument("--time-limit", type=float, default=20)
    options = parser.parse_args()
    if options.command == "enumeration":
        sys.exit(1 if compare_with_enumeration(options.seeds, options.statements) else 0)
    else:
        measure_check_times(options.directory, options.sets, options.time_limit)
