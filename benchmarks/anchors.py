"""Anchors (`anchor-exp`) with its defaults, as the peer of local rules. It is slow, so each row's result is cached."""

import json
import time

import numpy as np
import pandas as pd
from protocols import RESULTS_DIRECTORY, BenchmarkCase

_ROW_TIMEOUT_SECONDS = 20


class _RowTimeoutError(Exception):
    pass


class _AnchorsEncoder:
    """A numeric encoding for Anchors. A category is its code, and a missing number lies below all others."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.columns = table.columns
        self.categories = {name: table[name].unique() for name in table.select_dtypes(exclude="number")}
        numbers = table.select_dtypes("number")
        self.fill_values = {name: numbers[name].min() - 1 for name in numbers if numbers[name].hasnans}

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        codes = {name: pd.Index(values).get_indexer(table[name]) for name, values in self.categories.items()}
        return table.assign(**codes).fillna(self.fill_values).to_numpy(float)

    def decode(self, points: np.ndarray) -> pd.DataFrame:
        if not self.categories and not self.fill_values:
            return pd.DataFrame(points, columns=self.columns)
        columns = dict(zip(self.columns, points.T, strict=True))
        for name, values in self.categories.items():
            columns[name] = values[columns[name].astype(int)]
        for name, fill_value in self.fill_values.items():
            columns[name] = np.where(columns[name] <= fill_value, np.nan, columns[name])
        return pd.DataFrame(columns)


class _AnchorsRunner:
    def __init__(self, case: BenchmarkCase, precision: float) -> None:
        from anchor.anchor_tabular import AnchorTabularExplainer

        self.case = case
        self.precision = precision
        self.encoder = _AnchorsEncoder(pd.concat([case.train, case.test]))
        names = list(case.train.columns)
        categories = {names.index(name): list(map(str, values)) for name, values in self.encoder.categories.items()}
        classes = list(case.model.classes_)
        self.explainer = AnchorTabularExplainer(classes, names, self.encoder.encode(case.train), categories)
        self.explainer.add_names_to_exp = self._record_conditions  # the default would leave only rounded text
        self.points = self.encoder.encode(case.test)
        self.bins = self.explainer.disc.discretize(self.points)
        self.predictions = case.model.predict(case.test)

    def _record_conditions(self, _row: np.ndarray, anchor: dict, conditions: dict) -> None:
        self.conditions = [conditions[position] for position in anchor["feature"]]

    def _predict(self, points: np.ndarray) -> np.ndarray:
        if time.process_time() - self.start_time > _ROW_TIMEOUT_SECONDS:
            raise _RowTimeoutError
        return self.case.model.predict(self.encoder.decode(points))

    def explain_row(self, row: int) -> dict[str, float]:
        np.random.seed(row)  # noqa: NPY002, as Anchors draws from the global state
        self.start_time = time.process_time()
        try:
            self.explainer.explain_instance(self.points[row], self._predict, threshold=self.precision)
        except _RowTimeoutError:
            return {"seconds": _ROW_TIMEOUT_SECONDS}
        seconds = time.process_time() - self.start_time
        covered = np.arange(len(self.points)) != row
        for feature, operator, value in self.conditions:
            compare = {"eq": np.equal, "leq": np.less_equal, "geq": np.greater}[operator]
            covered &= compare(self.bins[:, feature], value)
        return {
            "seconds": seconds,
            "covered": int(covered.sum()),
            "agreeing": int((self.predictions[covered] == self.predictions[row]).sum()),
            "features": len({feature for feature, _, _ in self.conditions}),
        }


def run_anchors(case: BenchmarkCase, n_rows: int, precision: float, seconds: float) -> pd.DataFrame:
    """Return a record for each of the first test rows, until Anchors has used `seconds`, earlier runs included.

    A row that timed out has only its time.
    """
    path = RESULTS_DIRECTORY / "anchors" / f"{case.name.replace('/', '_')}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    results = json.loads(path.read_text()) if path.exists() else []
    anchors = None
    while len(results) < n_rows and sum(result["seconds"] for result in results) < seconds:
        anchors = anchors or _AnchorsRunner(case, precision)
        results.append(anchors.explain_row(len(results)))
        path.write_text(json.dumps(results))
    return pd.DataFrame(results, columns=["seconds", "covered", "agreeing", "features"], dtype=float)
