"""What the benchmarks share: the data files, their oracle, and timing."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

MAX_ROWS = 5000
RESULTS_DIRECTORY = Path(__file__).with_name("results")
# The designs and constants of Distiller and of certify were chosen on these. The other sets are only for evaluation.
_DEVELOPMENT_BY_DIRECTORY = {
    "prelim": "anuran avila ccpp ees gt jm1 parkinson ring seoul wine",
    "regression": "abalone airfoil california concrete",
    "mixed": "adult german_credit titanic telco_churn",
}
DEVELOPMENT_DATASETS = [
    f"{directory}/{name}" for directory, names in _DEVELOPMENT_BY_DIRECTORY.items() for name in names.split()
]


@dataclass
class BenchmarkCase:
    name: str
    is_regression: bool
    model: Any
    train: pd.DataFrame
    test: pd.DataFrame


def list_data_files(directory: Path) -> list[Path]:
    """List the CSV files, whose last column is the target. It is numeric in the subdirectory `regression`."""
    return sorted(directory.glob("*/*.csv*"))


def get_dataset_name(path: Path) -> str:
    return f"{path.parent.name}/{path.name.partition('.')[0]}"


def load_case(path: Path, table: pd.DataFrame | None = None) -> BenchmarkCase:
    """Split a data set and fit its model. `table` replaces the content of the file at `path`."""
    if table is None:
        table = pd.read_csv(path)
    table = table.iloc[np.random.default_rng(0).permutation(len(table))]
    n_rows = min(len(table) // 2, MAX_ROWS)
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
    is_regression = path.parent.name == "regression"
    model = (HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier)(random_state=0)
    if not X.select_dtypes(exclude="number").empty:
        encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
        texts = make_column_selector(dtype_exclude="number")
        model = make_pipeline(make_column_transformer((encoder, texts), remainder="passthrough"), model)
    model.fit(X[:n_rows], y[:n_rows])
    return BenchmarkCase(get_dataset_name(path), is_regression, model, X[:n_rows], X[n_rows : n_rows + MAX_ROWS])


def measure_cpu_seconds[Result](action: Callable[[], Result], repeats: int = 1) -> tuple[float, Result]:
    """Return the minimum CPU time of `repeats` runs, and the last one's result."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = action()
        times.append(time.process_time() - start)
    return min(times), result


def print_table(table: pd.DataFrame) -> None:
    print(table.to_string(float_format=lambda value: f"{value:.3f}" if abs(value) < 10 else f"{value:,.1f}"), "\n")


def compute_geometric_mean(values: Any) -> float:
    return float(np.exp(np.log(values).mean()))
