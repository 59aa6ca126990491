"""The CPU time of proofs and diffs, against that of extracting the theory that they are about.

    python benchmarks/reasoning.py DATA

DATA holds mixed/adult.csv.gz and regression/california.csv.gz. Each configuration is extracted from two row sets.
The first theory is checked with every kind of statement on every feature that it uses, and compared with the second.
`disjoint_s` is the time in which `disjoint()` lists the first one's boxes, or refuses to.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from protocols import BenchmarkCase, load_case, measure_cpu_seconds, print_table
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier

import psyke_ext as px

N_WIDE_ROWS = 3000
N_WARMUP_ROWS = 200


def generate_wide_case() -> BenchmarkCase:
    """Generate a case of synthetic rows with 90 features."""
    values, y = make_classification(2 * N_WIDE_ROWS, 90, n_informative=60, random_state=0)
    X = pd.DataFrame(values).add_prefix("x")
    model = HistGradientBoostingClassifier(max_iter=40, random_state=0).fit(X[:N_WIDE_ROWS], y[:N_WIDE_ROWS])
    return BenchmarkCase("90 features", False, model, X[:N_WIDE_ROWS], X[N_WIDE_ROWS:])


def generate_configurations(directory: Path) -> Iterator[tuple[str, BenchmarkCase, Any]]:
    """Yield triples of a name, a case and an extractor."""
    adult = load_case(directory / "mixed" / "adult.csv.gz")
    px.Distiller(adult.model, max_rules=2).extract(adult.train[:N_WARMUP_ROWS])  # so that compiling is not timed
    yield "CART, 63", adult, px.CART(adult.model, max_rules=63)
    yield "CART, 200", adult, px.CART(adult.model, max_rules=200)
    yield "Distiller, 63", adult, px.Distiller(adult.model, max_rules=63)
    yield "TREPAN, 63", adult, px.TREPAN(adult.model, max_rules=63)
    probability = px.Oracle(adult.model, response="probability")
    yield "Distiller, 16 bounded", adult, px.Distiller(probability, max_rules=16, output="linear")
    wide = generate_wide_case()
    yield "Distiller, 30", wide, px.Distiller(wide.model, max_rules=30)
    houses = load_case(directory / "regression" / "california.csv.gz")
    yield "Distiller, 30 linear", houses, px.Distiller(houses.model, max_rules=30, output="linear")
    yield "GridEx, depth 3", houses, px.GridEx(houses.model, depth=3, max_rules=1000)


def generate_statements(theory: px.Theory, rows: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Yield the arguments of each check."""
    if theory.schema.classes:
        yield from ({"then": label} for label in theory.schema.classes)
    else:
        predictions = theory.predict(rows)
        yield {"then": (predictions.min(), predictions.max())}
    for name in theory.features:
        yield {"ignores": name}
        if theory.schema[name].is_number:
            yield {"never_falls": name}
            yield {"never_rises": name}


def count_disjoint_boxes(theory: px.Theory) -> int | str:
    try:
        return len(theory.disjoint().rules)
    except px.TheoryError:
        return "refused"


def measure_queries(case: BenchmarkCase, extractor: Any) -> dict[str, Any]:
    first_seconds, first = measure_cpu_seconds(lambda: extractor.extract(case.train))
    second_seconds, second = measure_cpu_seconds(lambda: extractor.extract(case.test))
    extraction = min(first_seconds, second_seconds)
    checks = [
        measure_cpu_seconds(partial(first.check, **statement)) for statement in generate_statements(first, case.test)
    ]
    slowest_check = max(seconds for seconds, _ in checks)
    diff_seconds, _ = measure_cpu_seconds(lambda: first.diff(second, case.test).text())
    disjoint_seconds, boxes = measure_cpu_seconds(lambda: count_disjoint_boxes(first))
    return {
        "data": case.name,
        "rules": f"{len(first.rules)}, {len(second.rules)}",
        "extract_s": extraction,
        "checks": len(checks),
        "proved": sum(verdict.holds for _, verdict in checks),
        "slowest_check_s": slowest_check,
        "check_ratio": slowest_check / extraction,
        "pairs": len(first.diff(second).pairs),
        "diff_s": diff_seconds,
        "diff_ratio": diff_seconds / extraction,
        "boxes": boxes,
        "disjoint_s": disjoint_seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, metavar="DATA")
    results = {
        name: measure_queries(case, extractor)
        for name, case, extractor in generate_configurations(parser.parse_args().data)
    }
    print_table(pd.DataFrame.from_dict(results, orient="index"))


if __name__ == "__main__":
    main()
