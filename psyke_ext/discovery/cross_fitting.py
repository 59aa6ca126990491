"""Cross-fitted metrics and p-values of boxes, and the contribution of each *bound*, one side of a condition.

The real rows are partitioned into folds. For each fold, the full procedure runs on the other folds, and its box of the
nearest size replaces each final box on the fold's rows. Every row is thus counted once, and a metric describes the
result of the search at that size.

The folds' results are dependent, so a pooled test would be anti-conservative. The p-values are sequential instead: each
of the last folds tests boxes that only the preceding folds have selected. Conditional on those, its outcomes are
independent, so Fisher's method can combine the steps.

A sampling unit lies in one fold, and one random row represents it in the permutation test.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import chi2

from psyke_ext.data.binning import FIRST_BIN, BinnedBox, Bins, BinTest
from psyke_ext.discovery.procedure import DiscoveryProcedure, ScoredBox, find_nearest_box
from psyke_ext.rules.risk import compute_wilson_interval

N_FOLDS = 5
_FIRST_TESTED_FOLD = 2
_N_PERMUTATIONS = 1999
_MAX_CELLS_PER_BATCH = 2_000_000
_N_POSTERIOR_DRAWS = 2000

_METRIC_NAMES = ("coverage", "density", "lift", "wracc")


class CrossFit:
    """The runs of a discovery procedure without each fold.

    Attributes
    ----------
    folds : list of arrays
        The row indices of each fold, stratified by case.
    """

    def __init__(self, procedure: DiscoveryProcedure, rng: np.random.Generator, use_model: bool = True) -> None:
        self.procedure = procedure
        self.rng = rng
        self.use_model = use_model
        units = procedure.units
        representatives = units.sample_representatives(rng)
        shuffled = rng.permutation(len(units))
        stratified_units = shuffled[np.argsort(procedure.is_case[representatives[shuffled]], kind="stable")]
        fold_units = [stratified_units[fold::N_FOLDS] for fold in range(N_FOLDS)]
        self.folds = [units.get_rows(members) for members in fold_units]
        self._tested_rows = [np.sort(representatives[members]) for members in fold_units]
        all_rows = np.arange(len(procedure.real))
        self.runs = [procedure.search_boxes(np.setdiff1d(all_rows, fold), use_model) for fold in self.folds]

    def find_fold_boxes(self, box: ScoredBox) -> list[BinnedBox]:
        """Return, for each fold, the box nearest to `box` from the run without that fold."""
        return [find_nearest_box(box, run).tests for run in self.runs]

    def compute_membership(self, fold_boxes: list[BinnedBox]) -> np.ndarray:
        """Return the mask of the real rows that lie in the box of their fold."""
        is_inside = np.zeros(len(self.procedure.real), dtype=bool)
        for fold, tests in zip(self.folds, fold_boxes, strict=True):
            is_inside[fold] = self.procedure.compute_membership(tests, fold)
        return is_inside

    def evaluate_boxes(self, boxes: list[ScoredBox]) -> pd.DataFrame:
        """Return a row for each box, with each metric, the bounds of its 95% interval, and `p_value`."""
        columns = [f"{metric}{suffix}" for metric in _METRIC_NAMES for suffix in ("", "_low", "_high")]
        records = [self._compute_metrics(self.compute_membership(self.find_fold_boxes(box))) for box in boxes]
        return pd.DataFrame(records, columns=columns, dtype=float).assign(p_value=self._compute_p_values(boxes))

    def _compute_metrics(self, is_inside: np.ndarray) -> list[float]:
        """Use Wilson intervals for proportions, and the Jeffreys posterior of the four counts for lift and WRAcc.

        Estimates count every row. Intervals use effective numbers of rows, which allow for the sampling units.
        """
        is_case = self.procedure.is_case
        units = self.procedure.units
        counts = np.bincount(2 * is_inside + is_case, minlength=4)
        _, false_negatives, false_positives, true_positives = counts.tolist()
        n_inside = true_positives + false_positives
        coverage = true_positives / (true_positives + false_negatives)
        density = true_positives / n_inside if n_inside else math.nan
        effective_counts = counts * (units.compute_effective_size() / len(is_case))
        lifts, wraccs = _compute_lift_and_wracc(self.rng.dirichlet(effective_counts + 0.5, _N_POSTERIOR_DRAWS).T)
        lift, wracc = _compute_lift_and_wracc(counts / counts.sum()) if n_inside else (math.nan, 0.0)
        n_effective_cases = units.take(is_case).compute_effective_size()
        n_effective_inside = units.take(is_inside).compute_effective_size()
        return [
            *(coverage, *compute_wilson_interval(coverage, n_effective_cases)),
            *(density, *(compute_wilson_interval(density, n_effective_inside) if n_inside else (0, 1))),
            *_attach_interval(float(lift), lifts),
            *_attach_interval(float(wracc), wraccs),
        ]

    def _compute_p_values(self, boxes: list[ScoredBox]) -> np.ndarray:
        if not boxes:
            return np.zeros(0)
        steps = []
        for fold in range(_FIRST_TESTED_FOLD, N_FOLDS):
            earlier_rows = np.sort(np.concatenate(self.folds[:fold]))
            run = self.runs[-1] if fold == N_FOLDS - 1 else self.procedure.search_boxes(earlier_rows, self.use_model)
            rows = self._tested_rows[fold]
            fold_boxes = [find_nearest_box(box, run).tests for box in boxes]
            members = np.array([self.procedure.compute_membership(tests, rows) for tests in fold_boxes])
            steps.append(compute_adjusted_p_values(members, self.procedure.is_case[rows], self.rng))
        return chi2.sf(-2 * np.log(steps).sum(axis=0), 2 * len(steps))


def cross_fit_boxes(
    procedure: DiscoveryProcedure, boxes: list[ScoredBox], explains_model: bool
) -> tuple[CrossFit, pd.DataFrame]:
    """Return the cross-fit of `boxes`, and their table of metrics and p-values.

    A model that cannot be refitted may have been trained on `y`, and would leak each fold's outcomes into its box.
    The folds are then searched without the model too, and the less favorable result is reported.
    """
    cross_fit = CrossFit(procedure, np.random.default_rng([procedure.seed, 1]))
    metrics = cross_fit.evaluate_boxes(boxes)
    if explains_model or procedure.refits_model or not procedure.uses_model:
        return cross_fit, metrics
    control = CrossFit(procedure, np.random.default_rng([procedure.seed, 1]), use_model=False)
    control_metrics = control.evaluate_boxes(boxes)
    p_values = np.maximum(metrics["p_value"], control_metrics["p_value"])
    if control_metrics["wracc"].mean() < metrics["wracc"].mean():
        return control, control_metrics.assign(p_value=p_values)
    return cross_fit, metrics.assign(p_value=p_values)


def _compute_lift_and_wracc(proportions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    _, false_negatives, false_positives, true_positives = proportions
    expected = (true_positives + false_positives) * (true_positives + false_negatives)
    return true_positives / expected, true_positives - expected


def _attach_interval(value: float, draws: np.ndarray) -> tuple[float, float, float]:
    low, high = np.quantile(draws, [0.025, 0.975]).tolist()
    return value, min(low, value), max(high, value)


def compute_adjusted_p_values(members: np.ndarray, is_case: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each box's permutation p-value, adjusted for all boxes by Westfall and Young's max-T method.

    `members`, of shape (n_boxes, n_rows), is the mask of the rows in each box.
    """
    proportions = members.mean(axis=1, keepdims=True)
    deviations = np.sqrt(proportions * (1 - proportions))
    contrasts = np.divide(members - proportions, deviations, out=np.zeros(members.shape), where=deviations > 0)
    outcomes = is_case.astype(np.float64)
    observed = contrasts @ outcomes
    n_exceedances = np.zeros(len(members))
    batch_size = max(_MAX_CELLS_PER_BATCH // len(outcomes), 1)
    for start in range(0, _N_PERMUTATIONS, batch_size):
        permutations = rng.permuted(np.tile(outcomes, (min(batch_size, _N_PERMUTATIONS - start), 1)), axis=1)
        max_statistics = (contrasts @ permutations.T).max(axis=0)
        n_exceedances += (max_statistics >= observed[:, None] - 1e-9).sum(axis=1)
    return (1 + n_exceedances) / (1 + _N_PERMUTATIONS)


class BoxBound(NamedTuple):
    """A feature index and a side: "lower", "upper", or "values" for categories and missing values."""

    feature: int
    side: str


def list_bounds(bins: Bins, tests: BinnedBox) -> list[BoxBound]:
    bounds = []
    for feature, allowed in tests:
        values = allowed[FIRST_BIN : bins.sizes[feature]]
        if not bins.is_number[feature] or values.all() or not values.any():
            bounds.append(BoxBound(feature, "values"))
            continue
        is_open = {"lower": values[0], "upper": values[-1]}
        bounds += [BoxBound(feature, side) for side in is_open if not is_open[side]]
    return bounds


def remove_bound(bins: Bins, tests: BinnedBox, bound: BoxBound) -> BinnedBox:
    """Return the box without `bound`, or unchanged if it has no such bound."""
    feature_bounds = [other for other in list_bounds(bins, tests) if other.feature == bound.feature]
    if bound not in feature_bounds:
        return tests
    if len(feature_bounds) == 1:
        return tests.drop_feature(bound.feature)
    return tests.replace_test(_relax_test(bins, tests, bound.feature, bound.side))


def _relax_test(bins: Bins, tests: BinnedBox, feature: int, side: str) -> BinTest:
    allowed = tests[tests.features.index(feature)].allowed.copy()
    allowed_bins = FIRST_BIN + np.flatnonzero(allowed[FIRST_BIN : bins.sizes[feature]])
    allowed[slice(FIRST_BIN, allowed_bins[0]) if side == "lower" else slice(allowed_bins[-1], None)] = True
    return BinTest(feature, allowed)


def _format_bound(bins: Bins, tests: BinnedBox, bound: BoxBound) -> str:
    test = tests[tests.features.index(bound.feature)]
    if bound.side != "values":
        test = _relax_test(bins, tests, bound.feature, "upper" if bound.side == "lower" else "lower")
    return str(bins.build_condition(*test))


def build_bound_table(box: ScoredBox, cross_fit: CrossFit, resampled_runs: list[list[ScoredBox]]) -> pd.DataFrame:
    """Return the table of `Discovery.bounds`. Without resampled runs, `found` is NaN."""
    procedure = cross_fit.procedure
    bins = procedure.bins
    fold_boxes = cross_fit.find_fold_boxes(box)
    resampled_boxes = [find_nearest_box(box, run) for run in resampled_runs]
    resampled_bounds = [list_bounds(bins, other.tests) for other in resampled_boxes]

    def compute_density_and_coverage(boxes: list[BinnedBox]) -> np.ndarray:
        is_inside = cross_fit.compute_membership(boxes)
        true_positives = np.sum(procedure.is_case & is_inside)
        return true_positives / np.array([max(is_inside.sum(), 1), procedure.is_case.sum()])

    baseline = compute_density_and_coverage(fold_boxes)
    records = []
    for bound in list_bounds(bins, box.tests):
        relaxed_boxes = [remove_bound(bins, tests, bound) for tests in fold_boxes]
        density_gain, coverage_gain = baseline - compute_density_and_coverage(relaxed_boxes)
        records.append(
            {
                "bound": _format_bound(bins, box.tests, bound),
                "feature": bins.features[bound.feature].name,
                "density_gain": density_gain,
                "coverage_loss": abs(coverage_gain),
                "found": np.mean([bound in bounds for bounds in resampled_bounds]) if resampled_bounds else np.nan,
            }
        )
    return pd.DataFrame(records).sort_values("density_gain", ascending=False, kind="stable", ignore_index=True)
