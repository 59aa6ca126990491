"""The search for a few diverse cases, each with a counterfactual that the model confirms. `cases` formats them."""

from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from typing import Any

import numpy as np
import pandas as pd

from psyke_ext.reasoning.rows import to_native_value
from psyke_ext.reasoning.statements import DesiredOutcome
from psyke_ext.report.anonymization import (
    MIN_GROUP_SIZE,
    CaseContext,
    CaseUnavailableError,
    PredictedRow,
    are_values_equal,
)
from psyke_ext.report.disclosure import Disclosure
from psyke_ext.rules.decimals import round_within_tolerance
from psyke_ext.rules.encoding import take_rows, to_table

_CASE_COUNT = 3
_RANDOM_POOL_COUNT = 8  # small samples of a stratum, in case the median of all its rows falls in another
_MIN_DIFFERENCE_IN_STD = 0.5  # of the standard deviation of the model's predictions


class CaseSearch:
    """The search for cases. Its methods may raise CaseUnavailableError.

    Predictions are divided into *strata*: the classes, or the terciles of a numeric output.

    Attributes
    ----------
    min_difference : float or None
        For a numeric output, the smallest difference at which two predictions count as different.
    """

    def __init__(self, disclosure: Disclosure, context: CaseContext, fixed: Sequence[str]) -> None:
        self._disclosure = disclosure
        self._theory = disclosure.theory
        self._show_rows = disclosure.show_rows
        self._rng = np.random.default_rng(0)
        self._context = context
        self._anonymizer = context.anonymizer
        self.schema = context.schema
        self._fixed_features = [*fixed, *context.hidden_features, *sorted(disclosure.withheld_features)]
        self._predictions = context.explainer.predict(context.data.table)
        self.min_difference = None if self.schema.classes else _compute_min_difference(self._predictions)

    def select_examples(self) -> list[PredictedRow]:
        """Select cases from the strata in round-robin order, each under a different rule where possible."""
        candidates = self._build_candidates()
        strata = self._assign_strata([candidate.prediction for candidate in candidates])
        rules = [int(self._theory.apply(candidate.row)[0]) for candidate in candidates]
        queues = []
        for stratum in self._rank_strata():
            first_by_rule: dict[int, PredictedRow] = {}
            for index in np.flatnonzero(strata == stratum):
                first_by_rule.setdefault(rules[index], candidates[index])
            queues.append(first_by_rule.values())
        interleaved = [example for group in zip_longest(*queues) for example in group if example is not None]
        examples = list(islice(filter(self._is_repeatable, interleaved), _CASE_COUNT))
        if not examples:
            raise CaseUnavailableError("the model did not repeat its answer for any typical case")
        return examples

    def _is_repeatable(self, example: PredictedRow) -> bool:
        """Return whether the model gives the example's prediction on every repeated query of its row."""
        predictions = self._context.requery_row(example.row)
        if self.min_difference is None:
            return set(predictions) == {example.prediction}
        return bool(predictions) and np.allclose(predictions, example.prediction, atol=self.min_difference / 2)

    def _assign_strata(self, predictions: Any) -> np.ndarray:
        if self.schema.classes is None:
            return np.searchsorted(np.quantile(self._predictions, [1 / 3, 2 / 3]), predictions)
        return np.array([self.schema.class_codes.get(prediction, -1) for prediction in predictions])

    def _rank_strata(self) -> list[int]:
        """Order the strata: the positive class of a cutoff or else the rarest class, then by descending frequency."""
        if self.schema.classes is None:
            return [2, 0, 1]
        strata = pd.Series(self._assign_strata(self._predictions)).value_counts().index.tolist()
        response = self.schema.response
        first = strata[-1]
        if response is not None and response.cutoff is not None and response.positive_label is not None:
            first = self.schema.class_codes.get(response.positive_label, first)
        return list(dict.fromkeys([first, *strata]))

    def _iter_row_pools(self) -> Iterator[np.ndarray]:
        """Yield row indices within each stratum: those of each rule, largest first, and then random samples."""
        strata = self._assign_strata(self._predictions)
        fired = self._theory.apply(self._context.data.table)
        for stratum in self._rank_strata()[: 2 * _CASE_COUNT]:
            rows = np.flatnonzero(strata == stratum)
            for rule in pd.Series(fired[rows]).value_counts().index[:_CASE_COUNT]:
                yield rows[fired[rows] == rule]
            if len(rows) > MIN_GROUP_SIZE:
                yield from (self._rng.choice(rows, MIN_GROUP_SIZE, replace=False) for _ in range(_RANDOM_POOL_COUNT))

    def _build_candidates(self) -> list[PredictedRow]:
        if self._show_rows:
            return [self._select_typical_row(pool) for pool in self._iter_row_pools()]
        # The median of fewer rows would not anonymize them.
        pools = [pool for pool in self._iter_row_pools() if len(pool) >= MIN_GROUP_SIZE]
        points = np.array([self._anonymizer.build_typical_point(pool) for pool in pools])
        is_new = [not self._context.is_real_row(point) for point in points]
        if not any(is_new):
            raise CaseUnavailableError("every typical case is the same as a real row, or too few rows share an answer")
        examples = self._context.predict_points(points[is_new])
        # A model that has memorized a row can return that row's value for a synthetic one.
        examples = [example for example in examples if self._disclosure.is_public_output(example.prediction)]
        if not examples:
            raise CaseUnavailableError("the model gives every typical case a rare answer")
        return examples

    def _select_typical_row(self, pool: np.ndarray) -> PredictedRow:
        """Select the real row whose values rank nearest to the pool's medians."""
        points = self._anonymizer.points[pool]
        ranks = pd.DataFrame(points).rank(pct=True).fillna(1).to_numpy()
        index = pool[np.abs(ranks - 0.5).sum(axis=1).argmin()]
        row = take_rows(self._context.data.table, slice(index, index + 1))
        return PredictedRow(row, self._anonymizer.points[index], self._predictions[index])

    def find_counterfactual(self, example: PredictedRow) -> PredictedRow | None:
        """Return `example` after a small change that alters the model's prediction, or None if none is found."""
        if self.min_difference == 0 or len(self.schema.classes or ()) == 1:
            return None
        bounds = {} if self._show_rows else self._build_bounds()
        for desired_outcome in self._list_desired_outcomes(example.prediction):
            for change in self._context.explainer.counterfactuals(
                example.row, desired_outcome, 2, self._fixed_features, bounds=bounds
            ):
                row = to_table(change.row)
                changed: PredictedRow | None = PredictedRow(row, self._context.encode_row(row), change.output)
                if changed and not self._show_rows:
                    changed = self._anonymize_counterfactual(example, changed, change.wanted)
                if change.changes and changed and self._disclosure.is_public_output(changed.prediction):
                    return changed
        return None

    def _list_desired_outcomes(self, prediction: Any) -> list[Any]:
        """List the outcomes to try: the second most likely class, or a step toward the median and then away."""
        if self.min_difference is None:
            return [None]
        outcomes = [(prediction + self.min_difference, None), (None, prediction - self.min_difference)]
        return outcomes[::-1] if prediction > np.median(self._predictions) else outcomes

    def _build_bounds(self) -> dict[str, Any]:
        """Build the bounds that exclude extreme numbers and rare categories."""
        bounds: dict[str, Any] = {}
        for index, feature in enumerate(self._anonymizer.features):
            if feature.name in self._fixed_features:
                continue
            allowed = self._anonymizer.get_allowed_values(index)
            if feature.is_number:
                bounds[feature.name] = tuple(to_native_value(feature, bound) for bound in allowed)
            else:
                bounds[feature.name] = [feature.categories[int(code)] for code in allowed]
        return bounds

    def _anonymize_counterfactual(
        self, before: PredictedRow, after: PredictedRow, desired_outcome: DesiredOutcome
    ) -> PredictedRow | None:
        """Round each changed number away from its old value, since it may come from a real row, and predict again."""
        point = before.point.copy()
        for index, feature in enumerate(self._anonymizer.features):
            old = before.point[index]
            new = after.point[index]
            if are_values_equal(old, new):
                continue
            direction = np.nan_to_num(new - old)
            point[index] = self._anonymizer.round_and_clip_value(index, new, direction) if feature.is_number else new
        if self._context.is_real_row(point) or not self._context.oracle.affordable(1):
            return None
        (rounded,) = self._context.predict_points(point[np.newaxis])
        predictions = self._context.requery_row(rounded.row)
        is_confirmed = predictions and all(map(desired_outcome.is_satisfied_by, [rounded.prediction, *predictions]))
        return rounded if is_confirmed else None


def _compute_min_difference(predictions: np.ndarray) -> float:
    difference = _MIN_DIFFERENCE_IN_STD * float(np.std(predictions))
    return round_within_tolerance(difference, difference / 5)
