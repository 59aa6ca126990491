"""Fidelity at eight rules: Distiller and its peers in one run. A second run resumes from the saved results."""

import argparse
import re
import signal
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from peers import PeerTimeout, fit_contree, fit_figs, fit_psyke_cart, fit_psyke_grid, fit_surrogate_tree, raise_timeout
from protocols import (
    DEVELOPMENT_DATASETS,
    RESULTS_DIRECTORY,
    compute_geometric_mean,
    list_data_files,
    load_case,
    measure_cpu_seconds,
    print_table,
)
from sklearn.metrics import r2_score
from threadpoolctl import threadpool_limits

import psyke_ext as px
from psyke_ext.plotting.figures import create_offscreen_axes

BASELINE = "scikit-learn tree"
EQUAL_BUDGET = "CART grown to the budget"
MAX_REJECTIONS, MAX_LEAVES = 10, 100
SIZES = (2, 4, 6, 8, 12, 16)
CURVES = (BASELINE, EQUAL_BUDGET, "PRELIM", "Distiller")


def fit_psyke_ext(extract, case, size):
    oracle = px.Oracle(case.model)
    theory = extract(oracle, case.train, size)
    n_conditions = sum(rule.n_conditions for rule in theory.rules)
    return theory.predict, lambda: (len(theory.rules), n_conditions, oracle.n_queries)


def grow_cart(oracle, X, size):
    """Return the largest tree whose leaves merge into at most `size` rules. Stop after `MAX_REJECTIONS` failures."""
    theory = px.CART(oracle, max_leaves=size).extract(X)
    n_leaves = n_fitting = size
    while n_leaves < min(n_fitting + MAX_REJECTIONS, MAX_LEAVES):
        n_leaves += 1
        larger = px.CART(oracle.predictor, max_leaves=n_leaves).extract(X)
        if len(larger.rules) <= size:
            theory, n_fitting = larger, n_leaves
    return theory


def make_default_tool(extractor_class, **parameters):
    return partial(
        fit_psyke_ext, lambda oracle, X, size: extractor_class(oracle, max_rules=size, **parameters).extract(X)
    )


def make_tuned_tool(extractor_class):
    return partial(fit_psyke_ext, lambda oracle, X, size: px.tune(extractor_class, oracle, X, max_rules=size).theory)


def list_tools(case):
    """Return the tools by name. Each returns a predict function, and one that counts rules, conditions and queries."""
    tools = {
        BASELINE: fit_surrogate_tree,
        EQUAL_BUDGET: partial(fit_psyke_ext, grow_cart),
        "Distiller": make_default_tool(px.Distiller, n_jobs=1),
        "PRELIM": make_default_tool(px.PRELIM),
        "GridEx, tuned": make_tuned_tool(px.GridEx),
        "PSyKE CART": fit_psyke_cart,
        "PSyKE GridEx": partial(fit_psyke_grid, "gridex"),
        "FIGS": fit_figs,
    }
    if not case.is_regression:
        return {**tools, "pycontree": fit_contree}
    linear = {
        "Distiller, linear": make_default_tool(px.Distiller, output="linear", n_jobs=1),
        "GridREx, tuned": make_tuned_tool(px.GridREx),
    }
    return {**tools, **linear, "PSyKE GridREx": partial(fit_psyke_grid, "gridrex")}


def measure_tool(tool, case, size, timeout):
    signal.setitimer(signal.ITIMER_PROF, timeout)
    try:
        seconds, (predict, count_size) = measure_cpu_seconds(lambda: tool(case, size))
        signal.setitimer(signal.ITIMER_PROF, 3 * timeout)
        predictions = pd.Series(list(predict(case.test)), dtype=object)
    except PeerTimeout:
        return {"problem": "stopped"}
    except Exception as error:
        return {"problem": type(error).__name__}
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    expected = case.model.predict(case.test)
    if case.is_regression:
        fidelity = r2_score(expected, predictions.astype(float).fillna(expected.mean()))
    else:
        fidelity = np.mean(predictions.astype(str) == expected.astype(str))
    return {
        "fidelity": fidelity,
        **dict(zip(("rules", "conditions", "oracle rows"), count_size(), strict=True)),
        "s": seconds,
    }


def collect_results(directory, timeout, only):
    results_path = RESULTS_DIRECTORY / "fidelity.json"
    rows = pd.read_json(results_path).to_dict("records") if results_path.exists() else []
    completed, warmed_up = {(row["set"], row["tool"], row["size"]) for row in rows}, set()
    for path in list_data_files(directory):
        case = load_case(path)
        for name, tool in list_tools(case).items():
            if not re.search(only, name):
                continue
            if name.startswith("Distiller") and (name, case.is_regression) not in warmed_up:
                tool(case, 2)
                warmed_up.add((name, case.is_regression))
            for size in SIZES if name in CURVES and path.parent.name == "prelim" else (8,):
                if (case.name, name, size) not in completed:
                    result = measure_tool(tool, case, size, timeout if name.startswith("PSyKE") else 600)
                    rows.append({"set": case.name, "tool": name, "size": size, **result})
        pd.DataFrame(rows).to_json(results_path, orient="records")
        print(case.name, "is done", flush=True)
    return pd.DataFrame(rows)


def print_summary(table):
    at_eight = table[table["size"] == 8]
    baseline = at_eight[at_eight["tool"] == BASELINE].set_index("set")
    table = table.assign(
        error=(1.001 - table["fidelity"]) / table["set"].map(1.001 - baseline["fidelity"]),
        time=table["s"] / table["set"].map(baseline["s"]),
        group=table["set"].str.partition("/")[0],
    ).dropna(subset="fidelity")
    at_eight = table[table["size"] == 8]
    print_table(at_eight.pivot(index="set", columns="tool", values="error"))
    means = {name: (name, "mean") for name in ("fidelity", "rules", "conditions", "oracle rows")}
    ratios = {
        "error": ("error", compute_geometric_mean),
        "worst": ("error", "max"),
        "time": ("time", compute_geometric_mean),
    }
    print_table(at_eight.groupby(["group", "tool"]).agg(sets=("set", "count"), **ratios, **means, s=("s", "median")))
    equal_budget = at_eight[at_eight["tool"] == EQUAL_BUDGET].set_index("set")["error"]
    at_eight = at_eight.assign(
        equal=at_eight["error"] / at_eight["set"].map(equal_budget),
        development=at_eight["set"].isin(DEVELOPMENT_DATASETS),
    )
    errors = {
        "sets": ("set", "count"),
        "over the 8-leaf tree": ("error", compute_geometric_mean),
        "over the grown CART": ("equal", compute_geometric_mean),
        "worst": ("equal", "max"),
    }
    for keys in (["development", "group"], ["development"], ["group"]):
        print_table(at_eight.groupby([*keys, "tool"]).agg(**errors))
    return table[table["group"] == "prelim"]


def plot_fidelity(table):
    ax, n_sets = create_offscreen_axes((7, 4)), table["set"].nunique()
    means = table.groupby(["tool", "size"]).agg(
        rules=("rules", "mean"), fidelity=("fidelity", "mean"), n=("set", "count")
    )
    complete = means[means["n"] == n_sets].reset_index()
    order = complete[complete["size"] == 8].sort_values("fidelity", ascending=False)["tool"]
    for tool, marker in zip(order, "osD^vPX*<", strict=False):
        part = complete[complete["tool"] == tool]
        ax.plot(
            part["size"], part["fidelity"], marker=marker, label=tool, linewidth=2.5 if tool == "Distiller" else 1.2
        )
    ax.set(xlabel="rule budget", ylabel="mean fidelity on test rows", title=f"Boosted trees on {n_sets} data sets")
    ax.grid(alpha=0.3)
    ax.legend(frameon=False)
    ax.figure.savefig(RESULTS_DIRECTORY / "fidelity.png", dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--limit", type=float, default=10, help="CPU seconds after which PSyKE is stopped")
    parser.add_argument("--only", default="", help="a regular expression for the tools to run now")
    options = parser.parse_args()
    RESULTS_DIRECTORY.mkdir(exist_ok=True)
    signal.signal(signal.SIGPROF, raise_timeout)
    warnings.simplefilter("ignore")  # the peers emit many warnings
    with threadpool_limits(1):
        plot_fidelity(print_summary(collect_results(options.data, options.limit, options.only)))
