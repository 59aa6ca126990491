"""The scores of a study's runs, their intervals and tests, and the summaries of the PRELIM paper.

A *plain* score is the raw metric. A *gain* is its difference from that of the naive prediction, which is the training
rows' majority class or mean.

Runs are not independent. With enough data sets, each gives one observation. With fewer, each gives a mean and a
variance that is corrected for the rows that its splits share, and the result applies only to those data sets.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, override

import numpy as np
import pandas as pd
from scipy import stats

from psyke_ext.errors import ParameterError
from psyke_ext.model_selection.study_setup import BASELINE
from psyke_ext.rules.display import TableResult
from psyke_ext.validation import Choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The result columns that are named after a metric, and the gains that they hold.
_GAIN_COLUMNS_BY_ALIAS = {
    "accuracy": ("accuracy_gain", "r2_gain"),
    "balanced_accuracy": ("balanced_accuracy_gain",),
    "fidelity": ("fidelity_gain",),
    "black_box_accuracy": ("black_box_accuracy_gain", "black_box_r2_gain"),
}
_RULE_METRICS = ("accuracy", "balanced_accuracy", "r2", "fidelity")
_RAW_COLUMN_BY_GAIN = {f"{metric_name}_gain": f"plain_{metric_name}" for metric_name in _RULE_METRICS}
RULE_SCORES = [name for gain, plain in _RAW_COLUMN_BY_GAIN.items() for name in (plain, gain)]
BLACK_BOX_SCORES = ["plain_black_box_accuracy", "black_box_accuracy_gain", "plain_black_box_r2", "black_box_r2_gain"]
_STANDARD_ERROR_COLUMNS = {name: f"{name}_se" for name in [*RULE_SCORES, "wracc"]}
_N_BATCHES = 10  # of test rows, whose spread gives a standard error

SIGNIFICANCE_LEVEL = 0.05
_MIN_DATASETS = 5
_ACROSS_DATASETS_TEST = "t-test over data sets"
_WITHIN_DATASET_TEST = "corrected t-test over splits"

METRICS = ("accuracy", "balanced_accuracy", "fidelity", "wracc", "size")
_RUN_KEY_COLUMNS = ["data", "n_rows", "split", "black_box", "white_box", "generator"]  # together these name one run
RESULT_COLUMNS = [
    *(*_RUN_KEY_COLUMNS, *METRICS, "black_box_accuracy", "error"),
    *(*RULE_SCORES, *BLACK_BOX_SCORES, "n_test_rows", *_STANDARD_ERROR_COLUMNS.values()),
]

_CONFIGURATION_COLUMNS = ["n_rows", "white_box", "black_box"]  # a summary has a column for each combination
_TIE_DECIMALS = 12  # a smaller difference is rounding
_MEAN_COLUMNS = ["mean", "low", "high"]
_DIFFERENCE_COLUMNS = ["lead", "lead_low", "lead_high"]
_TEST_COLUMNS = ["p_value", "p_adjusted", "significant", "n_data_sets", "n_runs", "method"]
_TEST_DESCRIPTIONS = {
    _ACROSS_DATASETS_TEST: "A paired t-test with one mean for each data set.",
    _WITHIN_DATASET_TEST: (
        "A paired t-test over splits, with Nadeau and Bengio's correction for shared rows, adapted to these windows."
        f"\nIt speaks only of these data sets, since there are fewer than {_MIN_DATASETS}."
    ),
}
_METRIC_LABELS = {"r2": "R²", "wracc": "WRAcc", "balanced_accuracy": "balanced accuracy"}


class RunPredictions(NamedTuple):
    """The labels and predictions of the test rows, in random order. All arrays have the shape (n_rows,)."""

    y_true: np.ndarray
    white_box: np.ndarray
    black_box: np.ndarray
    is_inside: np.ndarray | None = None  # the subgroup, if the white box finds one
    targets: np.ndarray | None = None  # the values whose mean the subgroup maximizes

    def take(self, rows: np.ndarray) -> RunPredictions:
        columns: list[Any] = [None if column is None else column[rows] for column in self]
        return RunPredictions(*columns)


def score_run(rows: RunPredictions, train_y: np.ndarray, has_classes: bool) -> dict[str, float]:
    """Return every applicable score, with its standard error from the sampling of the test rows."""
    naive = np.bincount(train_y).argmax() if has_classes else train_y.mean()
    scores = _compute_scores(rows, naive, has_classes)

    n_rows = len(rows.y_true)
    batches = np.array_split(np.arange(n_rows), max(2, min(_N_BATCHES, n_rows // _N_BATCHES)))
    errors = pd.DataFrame([_compute_scores(rows.take(batch), naive, has_classes) for batch in batches]).sem()
    scores |= {column: float(errors[name]) for name, column in _STANDARD_ERROR_COLUMNS.items() if name in scores}

    for alias, gains in _GAIN_COLUMNS_BY_ALIAS.items():
        for gain in scores.keys() & gains:
            scores[alias] = scores[gain]
    return scores


def _compute_scores(rows: RunPredictions, naive: Any, has_classes: bool) -> dict[str, float]:
    name, compute_metric = ("accuracy", _compute_accuracy) if has_classes else ("r2", _compute_r2)
    comparisons = {
        name: (compute_metric, rows.white_box, rows.y_true),
        "fidelity": (compute_metric, rows.white_box, rows.black_box),
        f"black_box_{name}": (compute_metric, rows.black_box, rows.y_true),
    }
    if has_classes:
        comparisons["balanced_accuracy"] = (_compute_balanced_accuracy, rows.white_box, rows.y_true)
    scores = {}
    for label, (score, predictions, reference) in comparisons.items():
        raw_score = score(predictions, reference)
        scores[f"plain_{label}"] = raw_score
        scores[f"{label}_gain"] = raw_score - score(np.full(len(reference), naive), reference)
    if rows.is_inside is not None and rows.targets is not None:
        scores["wracc"] = float(np.mean(rows.is_inside * (rows.targets - rows.targets.mean())))
    return scores


def _compute_accuracy(predictions: np.ndarray, reference: np.ndarray) -> float:
    return float(np.mean(predictions == reference))


def _compute_balanced_accuracy(predictions: np.ndarray, reference: np.ndarray) -> float:
    return float(np.mean([np.mean(predictions[reference == label] == label) for label in np.unique(reference)]))


def _compute_r2(predictions: np.ndarray, reference: np.ndarray) -> float:
    return float(1 - np.mean((predictions - reference) ** 2) / (reference.var() or 1))


class MeanEstimate(NamedTuple):
    """A mean with a Student's t distribution. The variance is NaN if it cannot be estimated."""

    mean: float
    variance: float
    degrees_of_freedom: float
    method: str = _WITHIN_DATASET_TEST

    def compute_interval(self) -> tuple[float, float]:
        margin = stats.t.ppf(1 - SIGNIFICANCE_LEVEL / 2, self.degrees_of_freedom) * np.sqrt(self.variance)
        return self.mean - margin, self.mean + margin

    def compute_p_value(self) -> float:
        """Return the two-sided p-value against a mean of zero."""
        if self.variance == 0:
            return float(self.mean == 0)
        return float(2 * stats.t.sf(abs(self.mean) / np.sqrt(self.variance), self.degrees_of_freedom))


def estimate_mean(runs: pd.DataFrame) -> MeanEstimate:
    """Estimate the mean from a row for each split, with data, value, n_rows, n_test_rows and the standard error se."""
    by_dataset = runs.groupby("data", sort=False)
    n_datasets = by_dataset.ngroups
    if n_datasets >= _MIN_DATASETS:
        means = by_dataset["value"].mean().to_numpy()
        return MeanEstimate(means.mean(), means.var(ddof=1) / n_datasets, n_datasets - 1, _ACROSS_DATASETS_TEST)
    parts = [_estimate_dataset_mean(splits) for _, splits in by_dataset]
    mean = float(np.mean([part.mean for part in parts]))
    total = sum(part.variance for part in parts)
    if not total > 0:  # no spread, or too few splits
        return MeanEstimate(mean, total, 1)
    degrees = total**2 / sum(part.variance**2 / part.degrees_of_freedom for part in parts)  # Welch and Satterthwaite
    return MeanEstimate(mean, total / n_datasets**2, degrees)


def _estimate_dataset_mean(splits: pd.DataFrame) -> MeanEstimate:
    """Estimate the mean over the splits of one data set, with a variance corrected for their overlap.

    Nadeau and Bengio add `variance * n_test / n_train` to the naive variance, for random splits. Windows can overlap
    far more, so the number of rows by which two differ replaces `n_train`. With 100 training rows and 10,000 test rows
    the term would hide every effect, so it is capped by its two sources: the overlap of the training rows, and the
    standard error of the test rows.
    """
    values = splits["value"].to_numpy(dtype=float)
    if len(values) < 2:
        return MeanEstimate(values[0], np.nan, 1)
    variance = values.var(ddof=1)
    n_train = splits["n_rows"].mean()
    n_test = splits["n_test_rows"].mean()
    n_differing, degrees = _compute_window_overlap(len(values), n_train, n_test)
    from_training = variance * max(n_train / n_differing - 1, n_train / n_test)
    from_testing = (splits["se"] ** 2).mean()
    cap = (np.sqrt(from_training) + np.sqrt(from_testing)) ** 2
    correction = max(np.fmin(variance * n_test / n_differing, cap), from_training)
    if np.ptp(values) == 0 and cap > 0:  # equal scores do not estimate the test rows' sampling error
        correction = cap
    return MeanEstimate(values.mean(), variance / len(values) + correction, degrees)


def _compute_window_overlap(n_splits: int, n_train: float, n_test: float) -> tuple[float, float]:
    """Return the mean number of rows by which two windows differ, and Satterthwaite's degrees of freedom."""
    starts = np.linspace(0, n_test, n_splits)
    differing = np.minimum(np.abs(starts[:, None] - starts), n_train)
    centered = differing - differing.mean(axis=0) - differing.mean(axis=1, keepdims=True) + differing.mean()
    return differing.sum() / (n_splits * (n_splits - 1)), np.trace(centered) ** 2 / (centered**2).sum()


def apply_holm_correction(p_values: pd.Series) -> pd.Series:
    """Return the p-values adjusted to control the family-wise error rate. Missing values do not count as tests."""
    ascending = p_values.dropna().sort_values()
    n_remaining = np.arange(len(ascending), 0, -1)
    return (ascending * n_remaining).cummax().clip(upper=1).reindex(p_values.index)


@dataclass(frozen=True, eq=False, repr=False)
class Study(TableResult):
    """The result of `study`. It prints as its `means`, `wins` and `summary`.

    A gain is the difference from predicting the training rows' majority class or mean. The generator "no" is the
    baseline, which uses only the real rows.

    Attributes
    ----------
    results : DataFrame
        A row for each run: its data, n_rows, split, black_box, white_box and generator; its scores on n_test_rows
        rows; or the error that stopped it. Each of accuracy, balanced_accuracy, r2, fidelity, black_box_accuracy and
        black_box_r2 has two columns, such as plain_accuracy and accuracy_gain. Then there are wracc, size, and
        standard errors such as accuracy_gain_se. The columns accuracy, balanced_accuracy, fidelity and
        black_box_accuracy hold gains; in regression, gains in R².

    Examples
    --------
    >>> import pandas as pd
    >>> from psyke_ext.model_selection.study_results import Study
    >>> trial = {"data": "toy", "n_rows": 100, "split": 0, "black_box": "rf", "white_box": "cart"}
    >>> study = Study(pd.DataFrame({**trial, "generator": ["no", "kde"], "accuracy": [0.25, 0.5]}))
    >>> study.means("accuracy").index[0]
    'kde'
    """

    results: pd.DataFrame

    def _resolve_metric_columns(self, metric: str | None) -> list[str]:
        """Return the result columns that `metric` denotes. A run's score is in the first that is not missing."""
        Choice((None, *METRICS, *RULE_SCORES)).validate("metric", metric)
        if metric is None:
            return ["wracc", *_GAIN_COLUMNS_BY_ALIAS["accuracy"]]
        return list(_GAIN_COLUMNS_BY_ALIAS.get(metric, [metric]))

    def _coalesce_columns(self, columns: list[str]) -> pd.Series:
        """Return each run's first non-missing value among `columns`, which need not all exist."""
        values = self.results.set_index(_RUN_KEY_COLUMNS).reindex(columns=columns).astype(float)
        return values.bfill(axis=1).iloc[:, 0]

    def _get_scores(self, metric: str | None) -> pd.Series:
        return self._coalesce_columns([*self._resolve_metric_columns(metric), metric or "accuracy"]).dropna()

    def _select_runs(self, metric: str | None, error_columns: list[str]) -> pd.DataFrame:
        """Return the scored runs as `estimate_mean` takes them, with the standard errors of `error_columns`."""
        runs = self._get_scores(metric).to_frame("value")
        errors = self._coalesce_columns([_STANDARD_ERROR_COLUMNS.get(name, "") for name in error_columns])
        runs["se"] = 0.0 if metric == "size" else errors.reindex(runs.index)
        runs["n_test_rows"] = self._coalesce_columns(["n_test_rows"]).reindex(runs.index)
        return runs.reset_index()

    def _compute_baseline_differences(self, metric: str | None) -> pd.DataFrame:
        """Return the runs as `_select_runs` does, with each value relative to the baseline of the same split."""
        columns = self._resolve_metric_columns(metric)
        runs = self._select_runs(metric, columns)
        runs["plain_se"] = self._select_runs(metric, [_RAW_COLUMN_BY_GAIN.get(name, name) for name in columns])["se"]
        is_baseline = runs["generator"] == BASELINE
        same_split = [name for name in _RUN_KEY_COLUMNS if name != "generator"]
        pairs = runs[~is_baseline].merge(runs[is_baseline], on=same_split, suffixes=("", "_baseline"))
        pairs["value"] = (pairs["value"] - pairs["value_baseline"]).round(_TIE_DECIMALS)
        # The sum is an upper bound on the error. The naive prediction's part cancels, unless ssl has used test rows.
        has_same_rows = pairs["n_test_rows"] == pairs["n_test_rows_baseline"]
        raw_errors = pairs["plain_se"] + pairs["plain_se_baseline"]
        pairs["se"] = raw_errors.where(has_same_rows, pairs["se"] + pairs["se_baseline"])
        return pairs

    def _describe_metric(self, metric: str | None) -> str:
        """Return the display names of the metrics that `metric` denotes in this study."""
        is_present = self.results.reindex(columns=self._resolve_metric_columns(metric)).notna()
        is_used = (is_present & (is_present.cumsum(axis=1) == 1)).any()
        labels = []
        for column in is_used.index[is_used].tolist() or [self._resolve_metric_columns(metric or "accuracy")[0]]:
            metric_name = column.removeprefix("plain_").removesuffix("_gain")
            prefix = "gain in " if column.endswith("_gain") else ""
            labels.append(prefix + _METRIC_LABELS.get(metric_name, metric_name))
        return " or ".join(labels)

    def means(self, metric: str | None = None) -> pd.DataFrame:
        """Return the mean score of each generator, over all data sets and splits.

        Parameters
        ----------
        metric : {"accuracy", "balanced_accuracy", "fidelity", "wracc", "size"}, optional
            By default, WRAcc for subgroups and accuracy for the other white boxes. The first three are gains. It may
            also be a column such as "plain_accuracy" or "r2_gain".

        Returns
        -------
        DataFrame
            A row for each generator, the highest first, and a column for each n_rows, white_box and black_box.

        Examples
        --------
        >>> import pandas as pd
        >>> from psyke_ext.model_selection.study_results import Study
        >>> trial = {"data": "toy", "n_rows": 100, "split": 0, "black_box": "rf", "white_box": "cart"}
        >>> study = Study(pd.DataFrame({**trial, "generator": ["no", "kde"], "accuracy": [0.25, 0.5]}))
        >>> study.means("accuracy")[100, "cart", "rf"].to_dict()
        {'kde': 0.5, 'no': 0.25}
        """
        means = self._get_scores(metric).groupby(["generator", *_CONFIGURATION_COLUMNS]).mean()
        table = _pivot_by_configuration(means)
        if not len(table):
            return table
        mean_differences = (table - table.reindex([BASELINE]).iloc[0]).mean(axis=1)
        return table.loc[mean_differences.sort_values(ascending=False).index]

    def wins(self, metric: str | None = None) -> pd.DataFrame:
        """Count how often each generator scores higher than the baseline on the same split.

        Parameters
        ----------
        metric : str, optional
            As for `means`.

        Returns
        -------
        DataFrame
            The wins, draws and losses, in a row for each generator, n_rows, white_box and black_box.

        Examples
        --------
        >>> import pandas as pd
        >>> from psyke_ext.model_selection.study_results import Study
        >>> trial = {"data": "toy", "n_rows": 100, "split": 0, "black_box": "rf", "white_box": "cart"}
        >>> study = Study(pd.DataFrame({**trial, "generator": ["no", "kde"], "accuracy": [0.25, 0.5]}))
        >>> study.wins("accuracy").to_dict("records")
        [{'wins': 1, 'draws': 0, 'losses': 0}]
        """
        differences = self._compute_baseline_differences(metric).set_index(_RUN_KEY_COLUMNS)["value"]
        outcomes = pd.DataFrame({"wins": differences > 0, "draws": differences == 0, "losses": differences < 0})
        return outcomes.groupby(["generator", *_CONFIGURATION_COLUMNS]).sum()

    def summary(self, metric: str | None = None) -> pd.DataFrame:
        """Return each mean with its 95% interval, and a paired, two-sided test against the baseline.

        With five data sets or more, each gives one observation to a t-test. With fewer, the splits are the
        observations, with Nadeau and Bengio's correction for the rows that they share, and the result applies to those
        data sets only. Where test sets are large, the correction is capped by the scores' standard errors. Holm's
        method adjusts for all the tests in the table.

        Parameters
        ----------
        metric : str, optional
            As for `means`.

        Returns
        -------
        DataFrame
            A row for each generator, n_rows, white_box and black_box. It has the mean, from low to high; the lead over
            the baseline, from lead_low to lead_high; p_value, p_adjusted, and whether that is significant at 0.05;
            n_data_sets, n_runs and the method. Data sets count equally. Intervals are not adjusted. One split of fewer
            than five data sets gives neither interval nor test.

        Examples
        --------
        >>> import pandas as pd
        >>> from psyke_ext.model_selection.study_results import Study
        >>> runs = {"data": list("abcde") * 2, "generator": ["no"] * 5 + ["kde"] * 5}
        >>> runs["accuracy"] = [0.1, 0.2, 0.3, 0.2, 0.1, 0.2, 0.25, 0.4, 0.3, 0.15]
        >>> study = Study(pd.DataFrame({**runs, "n_rows": 100, "split": 0, "black_box": "rf", "white_box": "cart"}))
        >>> study.summary().loc["kde", ["lead", "lead_low", "significant"]].round(3).to_dict("records")
        [{'lead': 0.08, 'lead_low': 0.046, 'significant': True}]
        """
        group_columns = ["generator", *_CONFIGURATION_COLUMNS]
        rows = {}
        for key, runs in self._select_runs(metric, self._resolve_metric_columns(metric)).groupby(group_columns):
            mean = estimate_mean(runs)
            counts = {"n_data_sets": runs["data"].nunique(), "n_runs": len(runs), "method": mean.method}
            rows[key] = dict(zip(_MEAN_COLUMNS, (mean.mean, *mean.compute_interval()), strict=True)) | counts
        for key, pairs in self._compute_baseline_differences(metric).groupby(group_columns):
            difference = estimate_mean(pairs)
            rows[key] |= dict(zip(_DIFFERENCE_COLUMNS, (difference.mean, *difference.compute_interval()), strict=True))
            rows[key] |= {"p_value": difference.compute_p_value(), "method": difference.method}
        columns = [*_MEAN_COLUMNS, *_DIFFERENCE_COLUMNS, *_TEST_COLUMNS]
        table = pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(list(rows), names=group_columns), columns)
        table["p_adjusted"] = apply_holm_correction(table["p_value"].astype(float))
        table["significant"] = table["p_adjusted"] < SIGNIFICANCE_LEVEL
        return table

    def plot(self, metric: str | None = None, ax: "Axes | None" = None) -> "Axes":  # noqa: UP037
        """Draw the paper's heat map of `means`: blue is above the baseline, and yellow is below it.

        A star marks a lead that `summary` finds significant.

        Parameters
        ----------
        metric : str, optional
            As for `means`.
        ax : matplotlib axes, optional
            By default, those of a new pyplot figure.

        Returns
        -------
        matplotlib axes

        Examples
        --------
        >>> import pandas as pd
        >>> from matplotlib.figure import Figure
        >>> from psyke_ext.model_selection.study_results import Study
        >>> trial = {"data": "toy", "n_rows": 100, "split": 0, "black_box": "rf", "white_box": "cart"}
        >>> study = Study(pd.DataFrame({**trial, "generator": ["no", "kde"], "accuracy": [0.25, 0.5]}))
        >>> study.plot("accuracy", Figure().subplots()).get_title()
        'Mean gain in accuracy, in points'
        """
        from psyke_ext.plotting.comparisons import plot_study

        means = self.means(metric)
        if BASELINE not in means.index:
            raise ParameterError(f"no baseline run of this study has the score {metric or 'accuracy'}")
        summary = self.summary(metric)
        is_significant = _pivot_by_configuration(summary["significant"]).reindex_like(means).eq(True)
        methods = " or ".join(summary.dropna(subset="p_value")["method"].unique())
        note = (
            f"* p < {SIGNIFICANCE_LEVEL}: paired {methods}, Holm's method" if methods else "Too few splits for a test"
        )
        return plot_study(means, is_significant, BASELINE, self._describe_metric(metric), note, ax)

    @override
    def __str__(self) -> str:
        errors = self._list_errors()
        points = 100 * self.means()
        if len(points) <= 1:  # only the baseline
            return "\n".join(["No generator could run.", *errors])
        records = _pivot_by_configuration(self.wins().astype(str).agg("/".join, axis=1))
        tables = {
            "Mean gain over the naive answer, in points (WRAcc for subgroups), on held-out rows:": points.round(1),
            "Wins/draws/losses against no generator:": records.reindex(points.index.drop(BASELINE)),
        }
        sections = [f"{title}\n{table.to_string(na_rep='')}" for title, table in tables.items()]
        return "\n\n".join([*sections, _format_summary(self.summary()), *errors])

    def _list_errors(self) -> list[str]:
        return [f"{message} ({count} runs)" for message, count in self.results["error"].value_counts().items()]

    @override
    def _format_caption(self) -> str:
        heading = f"Mean {self._describe_metric(None)} on held-out rows, and lead over no generator, with 95% intervals"
        return "\n".join([heading, *self._list_errors()])

    @override
    def _build_display_frame(self) -> pd.DataFrame:
        return self.summary().drop(columns="method")


def _format_summary(summary: pd.DataFrame) -> str:
    if summary["p_value"].isna().all():
        return f"Intervals and tests need two splits, or {_MIN_DATASETS} data sets."
    ordered = summary.reorder_levels([*_CONFIGURATION_COLUMNS, "generator"])
    ordered = ordered.sort_values([*_CONFIGURATION_COLUMNS, "lead"], ascending=[True, True, True, False])
    table = pd.DataFrame(
        {
            "mean": ordered[_MEAN_COLUMNS].apply(_format_interval, axis=1),
            "lead": ordered[_DIFFERENCE_COLUMNS].apply(_format_interval, axis=1),
            "adjusted p": ordered["p_adjusted"].map(_format_p_value),
        }
    )
    title = "Means and leads over no generator, in points, with 95% intervals:"
    methods = [_TEST_DESCRIPTIONS[method] for method in summary.dropna(subset="p_value")["method"].unique()]
    legend = f"* is significant at {SIGNIFICANCE_LEVEL}, after Holm's adjustment for all tests in the table."
    return "\n".join([title, table.to_string(), *methods, legend])


def _format_interval(values: pd.Series) -> str:
    estimate, low, high = 100 * values
    if np.isnan(estimate):
        return ""
    return f"{estimate:.1f}" if np.isnan(low) else f"{estimate:.1f} [{low:.1f}, {high:.1f}]"


def _format_p_value(p_value: float) -> str:
    if np.isnan(p_value):
        return ""
    number = "<0.001" if p_value < 0.001 else f"{p_value:.3f}"
    return number + ("*" if p_value < SIGNIFICANCE_LEVEL else " ")


def _pivot_by_configuration(values: pd.Series) -> pd.DataFrame:
    return values.unstack(_CONFIGURATION_COLUMNS).sort_index(axis=1)
