"""Rule stability: whether extraction from bootstrap resamples reproduces each rule.

Rules are compared by the rows on which they fire, and not by their text, since another threshold or a correlated
feature often selects nearly the same rows.
"""

import logging
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, override

import numpy as np
import pandas as pd
from sklearn.base import clone

from psyke_ext.data.dataset import Dataset
from psyke_ext.data.weights import expand_row_indices, is_integer_valued
from psyke_ext.errors import ParameterError
from psyke_ext.evaluation.scored_rows import ScoredRows
from psyke_ext.extractors.base import Extractor
from psyke_ext.extractors.cart import CART
from psyke_ext.extractors.prelim import PRELIM
from psyke_ext.extractors.registry import DEFAULT_METHOD, METHODS, get_extractor_class
from psyke_ext.extractors.white_boxes.subgroups import BI
from psyke_ext.oracle import Oracle
from psyke_ext.rules.decimals import format_approximate
from psyke_ext.rules.display import TableResult
from psyke_ext.rules.equations import Product
from psyke_ext.rules.rendering import format_count
from psyke_ext.rules.response import Response
from psyke_ext.rules.rule import group_row_indices, sum_by_group
from psyke_ext.rules.scenarios import is_scenario
from psyke_ext.rules.theory import Theory
from psyke_ext.type_aliases import ColumnLike, Predictor, RandomState, TableLike
from psyke_ext.validation import IntegerRange, NumberRange, create_random_generator, validate_parameters

_CONSTRAINTS = {"n_resamples": IntegerRange(), "tolerance": NumberRange(optional=True)}
_MIN_RULES = 2  # some methods reject a lower max_rules
_MAX_LEAVES_PER_RULE = 4
_FIDELITY_EPSILON = 1e-9

log = logging.getLogger(__name__)

_MIN_MATCH_OVERLAP = 0.8
_TOLERANCE_IN_DEVIATIONS = 0.25
_METRIC_COLUMNS = ["overlap", "lowest", "found", "same_answer"]

type _ExtractFunction = Callable[[np.ndarray, int], Theory]  # from a weight for each row, and a seed


def infer_extractor(theory: Theory, model: Predictor, data: Dataset, method: str | None = None) -> Extractor:
    """Build an extractor of `method`, by default the theory's, with parameters inferred from the theory's rules."""
    if method is None and theory.defers:
        raise ParameterError("extractor is required for a theory that defers, since no method extracts such rules")
    oracle = Oracle.for_schema(model, theory.schema)
    if not oracle.declared_task():
        oracle = Oracle.of(oracle, task="regression" if theory.schema.classes is None else "classification")
    if method is None and is_scenario(theory):
        return _build_box_extractor(theory, oracle)
    if method is None:
        method = theory.method if theory.method.lower() in METHODS else DEFAULT_METHOD
    extractor = get_extractor_class(method)(oracle)
    extractor.set_params(max_rules=max(len(theory.rules), _MIN_RULES), schema=theory.schema)
    parameters = extractor.get_params(deep=False)
    if "output" in parameters and any(rule.output.inputs for rule in theory.rules):
        extractor.set_params(output="linear")
    if "link" in parameters and any(isinstance(rule.output, Product) for rule in theory.rules):
        extractor.set_params(link="log")
    if "max_features" in parameters:
        n_features = max(len(rule.features) for rule in theory.rules)
        extractor.set_params(max_features=max(parameters["max_features"], n_features))
    if isinstance(extractor, CART) and theory.method == CART.__name__:
        extractor.set_params(max_rules=_infer_leaf_count(theory, extractor, data))
    return extractor


def _build_box_extractor(theory: Theory, oracle: Oracle) -> PRELIM:
    """Return an extractor that maximizes WRAcc, as `discover` does. A classifier would miss a box of low density."""
    max_features = max(len(rule.features) for rule in theory.rules)
    white_box = BI(max_features, positive=theory.rules[0].output.plain)
    return PRELIM(oracle, generator="local", white_box=white_box, max_rules=len(theory.rules) + 1, schema=theory.schema)


def _infer_leaf_count(theory: Theory, extractor: CART, data: Dataset) -> int:
    """Return the minimum leaf count that matches the theory's fidelity. Leaves merge, so it can exceed the rules'."""
    oracle = data.build_oracle(extractor.predictor)
    predictions = oracle.predict(data.table)

    def compute_fidelity(candidate: Theory) -> float:
        rows = ScoredRows.from_table(candidate, data.table, sample_weight=data.weights, model_predictions=predictions)
        assert rows.model_predictions is not None
        return rows.compare_with(rows.model_predictions).metrics.score

    def compute_tree_fidelity(n_leaves: int) -> float:
        tree = clone(extractor).set_params(predictor=oracle, max_rules=n_leaves)
        return compute_fidelity(tree.fit(data.X, sample_weight=data.weights).theory_)

    min_leaves = max(len(theory.rules), _MIN_RULES)
    sizes = range(min_leaves, _MAX_LEAVES_PER_RULE * min_leaves)
    index = bisect_left(sizes, compute_fidelity(theory) - _FIDELITY_EPSILON, key=compute_tree_fidelity)
    return sizes[index] if index < len(sizes) else min_leaves


@dataclass(frozen=True, eq=False, repr=False)
class Stability(TableResult):
    """The result of `Theory.stability`.

    Attributes
    ----------
    theories : tuple of Theory
        One from each resample.
    tolerance : float or None
        For numbers, the maximum difference between predictions that count as equal.
    """

    _table: pd.DataFrame
    theories: tuple[Theory, ...]
    tolerance: float | None

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each rule, numbered from 1.

        Returns
        -------
        DataFrame
            A rule's match in a resample is the rule with the same output and the highest Jaccard index of the rows on
            which they fire. `overlap` is the mean index over the resamples, `lowest` the minimum, and `found` the
            fraction of resamples in which it reaches 0.8. `same_answer` is the mean fraction of the rule's `rows` that
            get the same prediction from any rule. All are NaN for a rule with no rows.
        """
        return self._table.copy()

    def _format_heading(self) -> str:
        method = self.theories[0].method or "the given extractor"
        resamples = format_count(len(self.theories), "resample")
        return f"Stability over {resamples}, each extracted by {method}. The figures are from the given rows."

    def _format_legend(self) -> str:
        within = "" if self.tolerance is None else f" (within {format_approximate(self.tolerance)})"
        return (
            f"overlap: the rows shared with the closest rule of the same answer{within}, over the rows of either.\n"
            f"found: the resamples in which that reaches {_MIN_MATCH_OVERLAP}. "
            "same_answer: the rule's rows that keep their answer, by any rule."
        )

    @override
    def __str__(self) -> str:
        metrics = self._table[["rows", *_METRIC_COLUMNS]].reset_index()
        heading, *lines = metrics.to_string(index=False, float_format="{:.2f}".format, na_rep="-").splitlines()
        rules = (f"{rule.conditions} -> {rule.output}" for rule in self._table.itertuples())
        lines = [f"{line}  {rule}" for line, rule in zip(lines, rules, strict=True)]
        return "\n".join([self._format_heading(), heading, *lines, self._format_legend()])

    @override
    def _format_caption(self) -> str:
        return f"{self._format_heading()}\n{self._format_legend()}"

    @override
    def _build_display_frame(self) -> pd.DataFrame:
        return self._table


def measure_stability(
    theory: Theory,
    X: TableLike,
    model: Predictor | None = None,
    *,
    y: ColumnLike | None = None,
    extractor: Any = None,
    n_resamples: int = 10,
    tolerance: float | None = None,
    sample_weight: ColumnLike | None = None,
    random_state: RandomState = 0,
) -> Stability:
    """Implement `Theory.stability`, which documents the parameters."""
    validate_parameters(_CONSTRAINTS, n_resamples=n_resamples, tolerance=tolerance)
    if (model is None) == (extractor is None):
        raise ParameterError(
            f"exactly one of model and extractor is required; got {'neither' if model is None else 'both'}"
        )
    if tolerance is not None and theory.schema.classes is not None:
        raise ParameterError(f"tolerance must be None for classification; got {tolerance!r}")
    rng = create_random_generator(random_state)
    data = Dataset.from_table(X, y, weights=sample_weight)
    original = ScoredRows.from_table(theory, data.table, sample_weight=data.weights)
    if tolerance is None and theory.schema.classes is None:
        tolerance = _compute_default_tolerance(original)
    extractor = extractor if model is None else infer_extractor(theory, model, data)
    extract = _build_extract_function(extractor, data, y is not None)

    theories = []
    matches = []
    for number in range(1, n_resamples + 1):
        log.info("resample %d of %d", number, n_resamples)
        other = extract(_draw_bootstrap_weights(original.weights, rng), int(rng.integers(2**31)))
        _check_comparable(theory, other)
        theories.append(other)
        matches.append(_match_rules(original, ScoredRows.from_table(other, data.table), tolerance))
    return Stability(_build_stability_table(original, np.array(matches)), tuple(theories), tolerance)


def _build_extract_function(extractor: Any, data: Dataset, has_y: bool) -> _ExtractFunction:
    def extract_with_estimator(weights: np.ndarray, seed: int) -> Theory:
        # Weights, unlike copies, let a method identify duplicate rows.
        estimator = clone(extractor).set_params(random_state=seed)
        return estimator.fit(data.X, data.y, sample_weight=weights).theory_

    def extract_with_function(weights: np.ndarray, seed: int) -> Theory:
        return extractor(data.take(np.repeat(np.arange(len(data)), weights.astype(np.intp))).X)

    if isinstance(extractor, Extractor):
        return extract_with_estimator
    if isinstance(extractor, type) or not callable(extractor):
        raise ParameterError(f"extractor must be an Extractor instance or a function of rows; got {extractor!r:.60}")
    if has_y or (data.weights is not None and expand_row_indices(data.weights) is None):
        raise ParameterError(
            "extractor must be an Extractor to use y, or weights other than small integers; got a function"
        )
    return extract_with_function


def _draw_bootstrap_weights(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a bootstrap resample, as a weight for each row."""
    if is_integer_valued(weights):
        return rng.multinomial(int(weights.sum()), weights / weights.sum()).astype(float)
    return weights * rng.multinomial(len(weights), np.full(len(weights), 1 / len(weights)))


def _compute_default_tolerance(original: ScoredRows) -> float:
    is_covered = original.is_covered
    if not is_covered.any():
        return 0.0
    deviations = original.theory_predictions - original.compute_mean(original.theory_predictions, is_covered)
    variance = original.compute_mean(deviations**2, is_covered)
    return _TOLERANCE_IN_DEVIATIONS * float(np.sqrt(variance))


def _check_comparable(theory: Theory, other: Any) -> None:
    if not isinstance(other, Theory):
        raise ParameterError(f"extractor must return a Theory; got {other!r:.60}")
    if (theory.schema.classes is None) != (other.schema.classes is None):
        raise ParameterError("the theory and extractor must have the same task; got classification and regression")
    response = theory.schema.response
    predicts_decision = response and other.schema.response is None and response.is_decided_by(other.schema.classes)
    if str(response or Response()) != str(other.schema.response or Response()) and not predicts_decision:
        explained, extracted = (compared.schema.response or "the model's prediction" for compared in (theory, other))
        raise ParameterError(f"the theory explains {explained}, but the extractor explains {extracted}")


def _match_rules(original: ScoredRows, other: ScoredRows, tolerance: float | None) -> np.ndarray:
    """Return each rule's best overlap and its fraction of unchanged predictions, of shape (n_rules, 2)."""
    n_others = len(other.theory.rules)
    other_sizes = sum_by_group(other.rule_indices, n_others, original.weights)
    differences = _compute_prediction_differences(original, other)
    max_difference = tolerance or 0.0
    matches = np.full((len(original.theory.rules), 2), np.nan)
    for index, rows in enumerate(group_row_indices(original.rule_indices, len(original.theory.rules))):
        if not len(rows):
            continue
        weights = original.weights[rows]
        intersections = sum_by_group(other.rule_indices[rows], n_others, weights)
        # Equations differ from row to row, so two rules are compared by their mean difference where both fire.
        total_differences = sum_by_group(other.rule_indices[rows], n_others, weights * differences[rows])
        overlaps = intersections / (weights.sum() + other_sizes - intersections)
        best_overlap = overlaps[total_differences <= max_difference * intersections].max(initial=0)
        matches[index] = best_overlap, original.compute_mean(differences <= max_difference, rows)
    return matches


def _compute_prediction_differences(original: ScoredRows, other: ScoredRows) -> np.ndarray:
    """Return the absolute difference on each row; infinite for different classes, or if only one theory covers it."""
    if original.theory.schema.classes is None:
        differences = np.abs(original.theory_predictions - other.theory_predictions)
    else:
        is_equal = original.theory_predictions.astype(object) == other.theory_predictions.astype(object)
        differences = np.where(is_equal, 0.0, np.inf)
    differences[~(original.is_covered & other.is_covered)] = np.inf
    differences[original.is_deferred & other.is_deferred] = 0.0
    return differences


def _build_stability_table(original: ScoredRows, matches: np.ndarray) -> pd.DataFrame:
    """Build the table of `Stability.to_frame` from `matches`, of shape (n_resamples, n_rules, 2)."""
    rules = original.theory.rules
    overlaps = matches[:, :, 0]
    table = original.theory.to_frame()[["conditions"]].assign(output=[str(rule.output) for rule in rules])
    table["rows"] = sum_by_group(original.rule_indices, len(rules), original.counts).astype(np.int64)
    table["overlap"] = overlaps.mean(axis=0)
    table["lowest"] = overlaps.min(axis=0)
    table["found"] = np.where(table["rows"] > 0, (overlaps >= _MIN_MATCH_OVERLAP).mean(axis=0), np.nan)
    table["same_answer"] = matches[:, :, 1].mean(axis=0)
    return table
