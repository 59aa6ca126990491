"""HEx, GInGER, CReEPy, DiViNE, COSMiK, ExACT and CREAM beside PSyKE 1.0.4, on the same splits with the same parameters.

method_pairs.py has the parameters, and method_cases.py the splits. PSyKE has no rule budget, so ours runs twice: with
the number of rules that PSyKE gave on that split, and with its default of 8. Where PSyKE fails or is stopped, our CART
is the baseline. Each result is stored at once, and reused until the code behind it changes.
"""

import argparse
import hashlib
import json
import warnings
from pathlib import Path

import pandas as pd
from against_psyke import extract_with_psyke, extract_with_psyke_ext, measure_agreement, time_extraction
from method_cases import DATASET_NAMES, load_split
from method_pairs import CLUSTERING_PARAMETERS, GENETIC_PARAMETERS, GRID_PARAMETERS, LEVELS, NEIGHBOR_PARAMETERS, PAIRS
from protocols import RESULTS_DIRECTORY, load_case, measure_cpu_seconds, print_table
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

import psyke_ext as px

DEFAULT_RULES = 8
PSYKE_EXT_TIMEOUT_SECONDS = 60
PSYKE_EXT_REPEATS = 3  # runs of some milliseconds are noisy, so the median is taken
ADULT_ROWS = (2000, 20_000)


def compute_fingerprint(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


PSYKE_FINGERPRINT = compute_fingerprint(
    LEVELS, GRID_PARAMETERS, CLUSTERING_PARAMETERS, NEIGHBOR_PARAMETERS, GENETIC_PARAMETERS
)
PSYKE_EXT_SOURCES = [*sorted(Path(px.__file__).parent.rglob("*.py")), Path(__file__).with_name("method_pairs.py")]
PSYKE_EXT_FINGERPRINT = compute_fingerprint([path.read_bytes() for path in PSYKE_EXT_SOURCES])


class ResultCache:
    """Results in a file of JSON lines."""

    def __init__(self, path):
        self.path = path
        path.parent.mkdir(exist_ok=True)
        lines = path.read_text().splitlines() if path.exists() else []
        self.results = {tuple(key): result for key, result in map(json.loads, lines)}

    def get_or_measure(self, key, measure):
        if key not in self.results:
            self.results[key] = measure()
            with self.path.open("a") as file:
                print(json.dumps([key, self.results[key]]), file=file)
        return self.results[key]


def measure_cluster_agreement(split, predict):
    """Return the adjusted Rand index. To PSyKE's advantage, the uncovered rows count as one more cluster."""
    predictions = pd.Series(list(predict(split.test)), dtype=object)
    index = adjusted_rand_score(split.get_cluster_labels(split.test_y), predictions.map(str))
    return {"fidelity": index, "answered": predictions.notna().mean()}


def score_extraction(extract, pair, split, timeout):
    result, predict = time_extraction(extract, split.model, timeout)
    if predict is None:
        return {**result, "problem": "stopped"}
    if not result["rules"]:
        return {**result, "problem": "no rules"}
    if pair.is_clustering:
        return result | measure_cluster_agreement(split, predict)
    return result | measure_agreement(split.model, predict, split.test)


def measure_psyke(pair, split, timeout):
    def extract():
        if not pair.is_clustering:
            return extract_with_psyke(method, split.train, split.y)
        method.fit(split.train.assign(target=split.get_cluster_labels(split.y)))
        return method.n_rules, method.predict

    try:
        method = pair.make_psyke(split)
        return score_extraction(extract, pair, split, timeout)
    except Exception as error:
        return {"problem": f"{type(error).__name__}: {error}"[:80]}


def measure_psyke_ext(pair, split, max_rules, repeats=PSYKE_EXT_REPEATS):
    def extract():
        if not pair.is_clustering:
            return extract_with_psyke_ext(method, split.train)
        method.fit(split.train, split.get_cluster_labels(split.y))
        return len(method.theory_.rules), method.predict

    method = pair.make_psyke_ext(split).set_params(max_rules=max_rules, random_state=split.seed)
    result = score_extraction(extract, pair, split, PSYKE_EXT_TIMEOUT_SECONDS)
    repeated_results = [time_extraction(extract, split.model, PSYKE_EXT_TIMEOUT_SECONDS)[0] for _ in range(repeats - 1)]
    return result | {"own s": pd.DataFrame([result, *repeated_results])["own s"].median()}


def measure_cart(pair, split):
    """Measure CART as the baseline. For a clustering, it is fitted to the labels that the clustering gets."""
    classes = split.get_cluster_labels(split.y)
    predictor = (lambda rows: classes[rows.index]) if pair.is_clustering else split.model
    result = score_extraction(
        lambda: extract_with_psyke_ext(px.CART(predictor), split.train), pair, split, PSYKE_EXT_TIMEOUT_SECONDS
    )
    return {"fidelity": result["fidelity"], "rules": result["rules"]}


def compare_on_split(name, split, cache, options):
    """Return one row of metrics for a method on a split."""
    pair, key_prefix = PAIRS[name], (name, split.name, split.seed)
    peer = cache.get_or_measure(
        (*key_prefix, "PSyKE", PSYKE_FINGERPRINT), lambda: measure_psyke(pair, split, options.limit)
    )
    row = {"method": name, "set": split.name, "problem": peer.get("problem")}
    row |= {"PSyKE s": peer.get("own s"), "answered": peer.get("answered")}
    baseline = peer
    if row["problem"]:
        baseline = cache.get_or_measure((*key_prefix, "CART", PSYKE_EXT_FINGERPRINT), lambda: measure_cart(pair, split))
    row |= {"base fidelity": baseline["fidelity"], "base rules": baseline["rules"]}
    if options.psyke_only:
        return row

    def run_psyke_ext(rows, max_rules, repeats=PSYKE_EXT_REPEATS):
        key = (*key_prefix, len(rows.train), max_rules, PSYKE_EXT_FINGERPRINT)
        return cache.get_or_measure(key, lambda: measure_psyke_ext(pair, rows, max_rules, repeats))

    budget = max(baseline["rules"], 1)
    matched, default, large = (
        run_psyke_ext(split, budget),
        run_psyke_ext(split, DEFAULT_RULES),
        run_psyke_ext(split.replicate_rows(10), budget, 1),
    )
    row |= {"fidelity": matched.get("fidelity"), "rules": matched["rules"], "ms": 1000 * matched["own s"]}
    row |= {"fidelity at 8": default.get("fidelity"), "rules at 8": default["rules"]}
    return row | {"ms x10": 1000 * large["own s"]}


def summarize_results(rows):
    """Return the medians over the splits, and the targets that they miss."""
    groups = rows.groupby(["method", "set"])
    table = groups[list(rows.columns.drop(["method", "set", "problem"]))].median()
    table.insert(0, "splits", groups.size())
    table.insert(1, "PSyKE failed", groups["problem"].count())
    if "fidelity" not in table:
        return table
    table["speed-up"] = 1000 * table["PSyKE s"] / table["ms"]
    table["growth"] = table.pop("ms x10") / table["ms"]
    missed = {
        "fidelity": ~(table["fidelity"] >= table["base fidelity"] - 0.01),
        "rules": table["rules"] > table["base rules"],
        "speed": table["speed-up"] < 20,
        "growth": table["growth"] > 13,
    }
    table["missed"] = [" ".join(row.index[row]) for _, row in pd.DataFrame(missed).iterrows()]
    return table


def measure_on_adult(name, case, X):
    """Run our defaults on the raw table. A regression method explains the probability of the second class."""
    pair, method_class = PAIRS[name], getattr(px, name)
    if pair.is_clustering:
        seconds, clustering = measure_cpu_seconds(lambda: method_class().fit(X))
        return {"rules": len(clustering.theory_.rules), "total s": seconds}
    oracle = px.Oracle(case.model, response=None if pair.supports_classification else "probability")
    seconds, theory = measure_cpu_seconds(lambda: method_class(oracle).extract(X))
    scores = {"fidelity": theory.evaluate(case.test, predictor=oracle).fidelity, "rules": len(theory.rules)}
    return scores | {
        "total s": seconds,
        "CART": px.CART(oracle).extract(X).evaluate(case.test, predictor=oracle).fidelity,
    }


def build_adult_table(names, directory):
    path = next(directory.glob("mixed/adult.csv*"))
    case, X = load_case(path), pd.read_csv(path).iloc[:, :-1]
    X = X.drop(case.test.index)
    names = [name for name in names if name != "COSMiK-mended"]  # ours is the same
    for name in names:
        measure_on_adult(name, case, X[:200])  # warm-up
    return pd.DataFrame({(name, n): measure_on_adult(name, case, X[:n]) for name in names for n in ADULT_ROWS}).T


def is_applicable(name, split):
    return PAIRS[name].supports_regression if split.is_regression else PAIRS[name].supports_classification


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=PAIRS, default=list(PAIRS), metavar="METHOD")
    parser.add_argument(
        "--sets", nargs="+", default=[*DATASET_NAMES, "adult"], help="such as iris prelim/occupancy adult"
    )
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--limit", type=float, default=15, help="CPU seconds after which PSyKE is stopped")
    parser.add_argument("--psyke-only", action="store_true", help="run and store only the slow side")
    parser.add_argument("--store", type=Path, default=RESULTS_DIRECTORY / "psyke_methods.jsonl")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # PSyKE's, and ours about rare classes
    cache, sets = ResultCache(options.store), [name for name in options.sets if name != "adult"]

    rows = []
    for seed in range(options.splits):
        for split in (load_split(name, options.data, seed) for name in sets):
            rows += [
                compare_on_split(name, split, cache, options) for name in options.only if is_applicable(name, split)
            ]
    if rows:
        rows = pd.DataFrame(rows)
        print_table(summarize_results(rows))
        print(rows.value_counts(["method", "set", "problem"], sort=False).to_string(), "\n")
    if "adult" in options.sets and not options.psyke_only:
        print_table(build_adult_table(options.only, options.data))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
