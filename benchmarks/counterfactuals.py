"""Counterfactuals of the model against NICE's and DiCE's: found, valid, cost, robustness and time.

    python benchmarks/counterfactuals.py DATA_DIRECTORY [SET ...]

The desired class is the model's second choice. This script evaluates every method's rows with the model. Results are
saved incrementally, so an interrupted run resumes.
"""

import contextlib
import io
import json
import signal
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from peers import PeerTimeout, raise_timeout
from protocols import (
    DEVELOPMENT_DATASETS,
    RESULTS_DIRECTORY,
    compute_geometric_mean,
    list_data_files,
    load_case,
    print_table,
)

import psyke_ext as px

N_ROWS = 50
MARGIN = 0.01
PEER_TIMEOUT_SECONDS = 90  # on one set; it is then evaluated on the rows that it has completed
RESULTS_PATH = RESULTS_DIRECTORY / "counterfactuals.json"


class OrdinalCaseEncoder:
    """A numeric encoding for the peers: categories as codes, and missing values as the median or the mode."""

    def __init__(self, case):
        self.case = case
        texts = case.train.select_dtypes(exclude="number")
        self.categories = {name: sorted(column.dropna().unique()) for name, column in texts.items()}
        modes = {name: column.mode()[0] for name, column in texts.items()}
        self.fill_values = case.train.median(numeric_only=True).to_dict() | modes

    def encode_rows(self, rows):
        rows = rows.fillna(self.fill_values)
        codes = {
            name: pd.Categorical(rows[name], categories).codes.clip(0) for name, categories in self.categories.items()
        }
        return rows.assign(**codes)

    def decode_rows(self, cells):
        rows = pd.DataFrame(np.asarray(cells, dtype=float), columns=self.case.train.columns)
        texts = {
            name: np.array(categories, dtype=object)[rows[name].astype(int)]
            for name, categories in self.categories.items()
        }
        return rows.assign(**texts) if texts else rows

    def apply_changes(self, row, cells):
        """Return `row` with a peer's changes. An imputed value that the peer left alone is not a change."""
        new = self.decode_rows(np.reshape(cells, (1, -1))).set_axis(row.index)
        return new.mask(new == self.decode_rows(self.encode_rows(row)).set_axis(row.index), row)

    def predict_proba(self, cells):
        return self.case.model.predict_proba(self.decode_rows(cells))

    def predict(self, cells):
        return self.predict_proba(cells).argmax(axis=1)


def make_psyke_ext_search(case):
    explainer = px.Explainer(case.model, case.train)

    def explain(row, desired_class):
        change = explainer.counterfactual(row, case.model.classes_[desired_class])
        return change and change.row

    return explain


def make_nice_search(case):
    from nice import NICE

    encoder = OrdinalCaseEncoder(case)
    cells = encoder.encode_rows(case.train).to_numpy(float)
    is_category = case.train.columns.isin(encoder.categories)
    categories = np.flatnonzero(is_category).tolist()
    numbers = np.flatnonzero(~is_category).tolist()
    peer = NICE(encoder.predict_proba, cells, categories, numbers, y_train=encoder.predict(cells))
    return lambda row, desired_class: encoder.apply_changes(
        row, peer.explain(encoder.encode_rows(row).to_numpy(float), [desired_class])
    )


def make_dice_search(case):
    import dice_ml
    from raiutils.exceptions import UserConfigValidationException

    encoder = OrdinalCaseEncoder(case)
    as_text = dict.fromkeys(encoder.categories, str)
    table = encoder.encode_rows(case.train)
    numbers = [name for name in table if name not in as_text]
    table = table.astype(as_text).assign(outcome=encoder.predict(table))
    data = dice_ml.Data(dataframe=table, continuous_features=numbers, outcome_name="outcome")
    peer = dice_ml.Dice(data, dice_ml.Model(model=encoder, backend="sklearn"), method="random")

    def explain(row, desired_class):
        with contextlib.suppress(UserConfigValidationException):  # it has found none
            explanation = peer.generate_counterfactuals(
                encoder.encode_rows(row).astype(as_text), 1, int(desired_class), random_seed=0
            )
            return encoder.apply_changes(
                row, explanation.cf_examples_list[0].final_cfs_df_sparse.iloc[0, :-1].to_numpy(float)
            )
        return None

    return explain


METHODS = {"ours": make_psyke_ext_search, "NICE": make_nice_search, "DiCE": make_dice_search}


def evaluate_counterfactual(case, row, changed, desired_class):
    """Return the metrics of one changed row."""
    if changed is None:
        return {"found": False}
    numbers = case.train.select_dtypes("number")
    ranges = (numbers.max() - numbers.min()).replace(0, 1)
    old = row.iloc[0]
    new = changed.iloc[0]
    is_changed = (old != new) & ~(old.isna() & new.isna())
    starts = old[numbers.columns].astype(float).fillna((numbers.max() + numbers.min()) / 2)
    shifts = (new[numbers.columns].astype(float) - starts).where(is_changed, 0).fillna(0)
    costs_one = is_changed & (old.isna() | ~old.index.isin(numbers.columns))
    extended = changed.copy()
    extended[numbers.columns] = changed[numbers.columns].astype(float) + np.sign(shifts) * MARGIN * ranges
    is_valid, is_robust = case.model.predict(pd.concat([changed, extended])) == case.model.classes_[desired_class]
    return {
        "found": True,
        "valid": bool(is_valid),
        "robust": bool(is_valid and is_robust),
        "cost": float((shifts.abs() / ranges).sum() + costs_one.sum()),
        "features": int(is_changed.sum()),
    }


def measure_method(case, method):
    """Return the metrics of each row. The time is that of one call with one row, after a warm-up."""
    rows = case.test[: N_ROWS + 1]
    desired_classes = case.model.predict_proba(rows).argsort(axis=1)[:, -2]
    results = []
    signal.setitimer(signal.ITIMER_VIRTUAL, PEER_TIMEOUT_SECONDS)
    with contextlib.suppress(PeerTimeout), contextlib.redirect_stdout(io.StringIO()):
        explain = method(case)
        explain(rows[N_ROWS:], desired_classes[N_ROWS])
        for index in range(N_ROWS):
            row = rows[index : index + 1]
            start = time.process_time()
            changed = explain(row, desired_classes[index])
            seconds = time.process_time() - start
            results.append(evaluate_counterfactual(case, row, changed, desired_classes[index]) | {"seconds": seconds})
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return results


def measure_batch_search(case):
    """Return our time and queries per row, when one call handles all rows."""
    explainer = px.Explainer(case.model, case.train)
    explainer.counterfactual(case.test[N_ROWS : N_ROWS + 1])
    n_queries = explainer.oracle.n_queries
    start = time.process_time()
    explainer.counterfactual(case.test[:N_ROWS])
    seconds = time.process_time() - start
    return {"seconds": seconds / N_ROWS, "queries": (explainer.oracle.n_queries - n_queries) / N_ROWS}


def summarize_results(results):
    """Summarize one set. A peer is compared with us on the rows for which both have a valid change."""
    ours = pd.DataFrame(results["ours"])
    summary = ours[["found", "valid", "robust", "cost", "features"]].astype(float).mean().to_dict()
    summary |= {"ms": 1000 * ours["seconds"].mean(), "queries": results["table"]["queries"]}
    for name in ("NICE", "DiCE"):
        peer = pd.DataFrame(results[name], columns=ours.columns)
        both = peer.index[peer["valid"].eq(True) & ours["valid"][peer.index].eq(True)]
        summary[f"{name} rows"] = len(peer)
        summary[f"{name} valid"] = peer["valid"].eq(True).mean()
        summary[f"{name} robust"] = peer["robust"].astype(float).mean()
        summary[f"{name} features"] = peer["features"].mean()
        summary[f"cost/{name}"] = ours["cost"][both].mean() / peer["cost"][both].mean()
        summary[f"time/{name}"] = ours["seconds"].mean() / peer["seconds"].mean()
    summary["table time/DiCE"] = summary["time/DiCE"] * results["table"]["seconds"] / ours["seconds"].mean()
    return summary


def print_report(saved):
    table = pd.DataFrame({name: summarize_results(results) for name, results in saved.items()}).T
    print_table(table)
    is_development = table.index.isin(DEVELOPMENT_DATASETS)
    is_ratio = table.columns.str.contains("/")
    means = {}
    for name, part in {"other sets": table[~is_development], "development sets": table[is_development]}.items():
        ratios = part.loc[:, is_ratio].apply(lambda column: compute_geometric_mean(column.dropna()))
        means[f"{len(part)} {name}"] = pd.concat([part.loc[:, ~is_ratio].mean(), ratios])
    print_table(pd.DataFrame(means))


def main(directory, *selected_sets):
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGVTALRM, raise_timeout)
    RESULTS_DIRECTORY.mkdir(exist_ok=True)
    saved = json.loads(RESULTS_PATH.read_text()) if RESULTS_PATH.exists() else {}
    for path in list_data_files(Path(directory)):
        name = f"{path.parent.name}/{path.name.partition('.')[0]}"
        if path.parent.name == "regression" or (selected_sets and name not in selected_sets):
            continue
        results = saved.get(name, {})
        missing_keys = [key for key in (*METHODS, "table") if key not in results]
        case = load_case(path) if missing_keys else None
        for key in missing_keys:
            with contextlib.redirect_stderr(io.StringIO()):  # DiCE draws a bar for each row
                results[key] = measure_batch_search(case) if key == "table" else measure_method(case, METHODS[key])
        saved[name] = results
        RESULTS_PATH.write_text(json.dumps(saved))
    print_report(saved)


if __name__ == "__main__":
    main(*sys.argv[1:])
