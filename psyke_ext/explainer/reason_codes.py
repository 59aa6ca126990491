"""Reason codes: the features that prevent a row from getting another outcome.

A *path* turns the row into a *baseline*, a real row with the other outcome, one attribute at a time in random order. An
attribute's *effect* is the mean gain in the model's score at its step, which estimates its Shapley value. Two features
that are both required therefore share the effect, although neither suffices alone, and an unused feature gets none.
"""

from dataclasses import dataclass
from typing import Any, Literal, override

import numpy as np
import pandas as pd

from psyke_ext.explainer.batch_search import ModelQuery, QueryBudgetError, QueryRows, RowResults, SearchCoroutine
from psyke_ext.explainer.constraints import IMMUTABLE_COLUMNS_NOTE, ChangeConstraints, select_default_goal
from psyke_ext.explainer.feature_space import (
    FeatureSpace,
    MutableAttribute,
    ValueRounder,
    find_first_occurrences,
    is_different,
)
from psyke_ext.explainer.model import QueryResult
from psyke_ext.reasoning.rows import format_feature_value, to_native_value
from psyke_ext.reasoning.statements import DesiredOutcome
from psyke_ext.rules.display import TableResult, TextResult, format_html
from psyke_ext.rules.values import format_name

type ReasonDirection = Literal["up", "down", "other"]

_QUERIES_PER_ROW = 2_000  # approximate
_MIN_BASELINES = 16
_MAX_BASELINES = 64
_STANDARD_ERRORS = 2  # by which an effect must exceed zero
_STANDARD_ERRORS_IF_INCONSISTENT = 4  # noise gives a nonzero effect even to an unused feature
_FALLBACK_FRACTION = 0.1  # of the real rows: the baseline if none is in the desired range


@dataclass(frozen=True, repr=False)
class Reason(TextResult):
    """A feature that prevents a row from getting another outcome of the model.

    Attributes
    ----------
    feature : str
        For a one-hot group, the column that is 1 or, if none is, the one that should be.
    value : object
        The row's value, or None if it is missing.
    direction : {"up", "down", "other"}
        The direction in which the value must change. A category or a missing value needs some other value.
    towards : object
        A value that helps, typical of the real rows with the outcome. It may not suffice; a counterfactual does.
    effect : float
        The feature's share of the difference between this row and those: in the model's own probability of the outcome,
        whatever the cut-off, or for numbers in the target's units. Without probabilities, the outcome counts as 0 or 1.
    wanted : DesiredOutcome
        The other outcome.
    """

    feature: str
    value: Any
    direction: ReasonDirection
    towards: Any
    effect: float
    wanted: DesiredOutcome
    _text: str

    @override
    def __str__(self) -> str:
        return self._text


class ReasonList(TableResult, list[Reason]):
    """One row's reason codes, the strongest first. `heading` says what they are reasons for."""

    heading = ""
    is_budget_exhausted = False

    @override
    def __str__(self) -> str:
        lines = [f"{rank}. {reason} (effect {reason.effect:.2g})" for rank, reason in enumerate(self, 1)]
        return "\n".join([self.heading, *lines])

    @override
    def _format_caption(self) -> str:
        return self.heading

    @override
    def _build_display_frame(self) -> pd.DataFrame:
        return pd.DataFrame(_build_reason_records(self)).set_index("rank")[["reason", "towards", "effect"]]

    @override
    def _repr_html_(self) -> str:
        return super()._repr_html_() if self else format_html(self.heading)


@dataclass(frozen=True)
class ReasonSearch:
    """The search configuration that all rows share."""

    rows: QueryRows
    feature_space: FeatureSpace
    rounder: ValueRounder
    constraints: ChangeConstraints
    max_results: int

    def search_row(
        self, position: int, goal: DesiredOutcome | None, rng: np.random.Generator
    ) -> SearchCoroutine[ReasonList]:
        """Return the reasons of the row at `position`."""
        try:
            return (yield from self._compute_reasons(position, goal, rng))
        except QueryBudgetError:
            reasons = ReasonList()
            reasons.heading = "The budget of queries ran out before this row was done."
            reasons.is_budget_exhausted = True
            return reasons

    def _compute_reasons(
        self, position: int, goal: DesiredOutcome | None, rng: np.random.Generator
    ) -> SearchCoroutine[ReasonList]:
        origin = self.rows.points[position]
        (repeats,) = (yield ModelQuery(origin[np.newaxis], "repeated")).outputs
        if goal is None:
            soft_labels = (
                (yield ModelQuery(origin[np.newaxis], "soft")).soft_labels if self.rows.model.has_soft_labels else None
            )
            goal = select_default_goal(self.feature_space, origin, QueryResult(repeats[:1], soft_labels))
        reasons = ReasonList()
        if met_count := int(goal.match_outputs(repeats).sum()):
            frequency = (
                "already" if met_count == len(repeats) else f"in {met_count} of {len(repeats)} queries of this row"
            )
            reasons.heading = f"The model gives {goal} {frequency}."
            return reasons
        baselines = self._sample_baselines(origin, goal, rng)
        if not len(baselines):
            reasons.heading = f"The model gives {goal} to no real row, so there is none to compare with."
            return reasons
        gains = yield from self._compute_marginal_gains(origin, baselines, goal, rng)
        attributes = self.feature_space.attributes
        for index in _select_significant_attributes(gains, self.rows.model.is_consistent)[: self.max_results]:
            reasons.append(self._build_reason(position, attributes[index], baselines, gains[:, index], goal))
        if reasons:
            reasons.heading = f"What stands between this row and {goal}, by the model's own answers:"
        else:
            reasons.heading = f"No feature that may change brings this row nearer to {goal}."
            schema = self.rows.model.schema
            if len(schema.usable) < len(schema.names):
                reasons.heading += f" Note that {IMMUTABLE_COLUMNS_NOTE}."
        return reasons

    def _sample_baselines(self, origin: np.ndarray, goal: DesiredOutcome, rng: np.random.Generator) -> np.ndarray:
        """Sample real rows with the outcome, each twice, with the origin's values in fixed attributes."""
        model = self.feature_space.model
        outputs = model.real.outputs
        rows = np.flatnonzero(goal.match_outputs(outputs))
        if not len(rows) and goal.class_code is None:
            row_count = int(np.ceil(_FALLBACK_FRACTION * len(outputs)))
            rows = np.argsort(_compute_range_distances(outputs, goal))[:row_count]
        n_steps = len(self.feature_space.attributes)
        n_baselines = int(np.clip(_QUERIES_PER_ROW // (2 * n_steps), _MIN_BASELINES, _MAX_BASELINES))
        # An inconsistent model keeps all baselines, since a few cannot separate effects from noise.
        if model.remaining_queries is not None and model.is_consistent:
            n_baselines = int(np.clip(model.remaining_queries // (4 * n_steps), 1, n_baselines))
        selected = np.resize(rng.permutation(rows), n_baselines) if len(rows) else rows
        baselines = np.repeat(model.points[selected], 2, axis=0)
        attribute_indices = self.feature_space.attribute_indices
        # Fixing one column of a one-hot group fixes the whole group.
        is_fixed = np.isin(attribute_indices, attribute_indices[~self.constraints.may_increase])
        return np.where(is_fixed, origin, baselines)

    def _compute_marginal_gains(
        self, origin: np.ndarray, baselines: np.ndarray, goal: DesiredOutcome, rng: np.random.Generator
    ) -> SearchCoroutine[np.ndarray]:
        """Return the gain at each attribute's step, in shape (n_paths, n_attributes)."""
        n_paths = len(baselines)
        n_steps = len(self.feature_space.attributes)
        # Antithetic sampling: the second path to a baseline has the reverse order, which reduces the variance.
        steps = np.repeat(rng.random((n_paths // 2, n_steps)).argsort(axis=1), 2, axis=0)
        steps[1::2] = n_steps - 1 - steps[1::2]
        is_taken = steps[:, np.newaxis, self.feature_space.attribute_indices] < np.arange(n_steps + 1)[:, np.newaxis]
        points = np.where(is_taken, baselines[:, np.newaxis], origin).reshape(n_paths * (n_steps + 1), -1)
        if self.rows.model.is_consistent:
            unique_indices, inverse = find_first_occurrences(points)
        else:  # paths that shared a noisy output would not be independent
            unique_indices = inverse = np.arange(len(points))
        result = yield ModelQuery(points[unique_indices], "probability")
        scores = _compute_scores(result, goal)[inverse].reshape(n_paths, n_steps + 1)
        gains = np.take_along_axis(np.diff(scores, axis=1), steps, axis=1)
        return np.where(self.feature_space.get_change_mask(baselines, origin), gains, 0)

    def _build_reason(
        self, position: int, attribute: MutableAttribute, baselines: np.ndarray, gains: np.ndarray, goal: DesiredOutcome
    ) -> Reason:
        origin = self.rows.points[position]
        target = origin.copy()
        if attribute.options is None:
            target[attribute.columns] = self._select_target_number(origin, attribute.columns[0], baselines, gains)
        else:
            target[attribute.columns] = _select_best_option(baselines[:, attribute.columns], gains)
        column = _select_representative_column(attribute, origin, target)
        feature = self.feature_space.model.features[column]
        value = self.rows.decode_point(position, origin)[feature.name]
        towards = self.rows.decode_point(position, target)[feature.name]

        value_text = f"{format_name(feature.name)} = {format_feature_value(feature, value)}"
        direction: ReasonDirection = "other"
        text = f"{value_text}, rather than {format_feature_value(feature, towards)}"
        if attribute.options is None and value is not None and towards is not None:
            direction = "up" if target[column] > origin[column] else "down"
            adjectives = ("early", "late") if feature.is_time and feature.kind != "duration" else ("low", "high")
            text = f"{value_text} is too {adjectives[direction == 'down']}"
        value, towards = to_native_value(feature, value), to_native_value(feature, towards)
        return Reason(feature.name, value, direction, towards, float(gains.mean()), goal, text)

    def _select_target_number(self, origin: np.ndarray, column: int, baselines: np.ndarray, gains: np.ndarray) -> float:
        """Return a round number near the median of the improving values, on the side with the most gain."""
        values = baselines[:, column]
        start = origin[column]
        sides = [values > start, values < start, np.isnan(values)] if not np.isnan(start) else [~np.isnan(values)]
        side = max(sides, key=lambda is_on_side: gains[is_on_side].sum())
        improving_values = values[side & (gains > 0)]
        if np.isnan(improving_values).any():
            return np.nan
        median = np.quantile(improving_values, 0.5, method="nearest", keepdims=True)
        bounds = improving_values.min(keepdims=True), improving_values.max(keepdims=True)
        displacement = np.nan_to_num(median - start)
        (rounded,) = self.rounder.round_within_bounds(np.array([column]), median, displacement, *bounds)
        return float(median[0] if np.isnan(rounded) else rounded)


def _compute_scores(result: QueryResult, goal: DesiredOutcome) -> np.ndarray:
    if goal.class_code is None:
        is_one_sided = np.isinf(goal.low) != np.isinf(goal.high)
        if not is_one_sided:
            return -_compute_range_distances(result.outputs, goal)
        return result.outputs if np.isinf(goal.high) else -result.outputs
    if result.soft_labels is None:
        return goal.match_outputs(result.outputs).astype(float)
    return result.soft_labels[:, goal.class_code]


def _compute_range_distances(outputs: np.ndarray, goal: DesiredOutcome) -> np.ndarray:
    return np.abs(outputs - np.clip(outputs, goal.low, goal.high))


def _select_significant_attributes(gains: np.ndarray, is_consistent: bool) -> list[int]:
    """Return the attributes whose effect is significantly positive, the strongest first.

    If the model `is_consistent`, the strongest needs only a positive effect.
    """
    by_baseline = (gains[::2] + gains[1::2]) / 2
    effects = by_baseline.mean(axis=0)
    standard_error_count = _STANDARD_ERRORS if is_consistent else _STANDARD_ERRORS_IF_INCONSISTENT
    is_significant = effects > standard_error_count * by_baseline.std(axis=0) / np.sqrt(len(by_baseline))
    is_significant[effects.argmax()] |= is_consistent
    rounding_error = 1e-9 * np.abs(gains).max()
    is_significant &= effects > rounding_error
    return [index for index in np.argsort(-effects, kind="stable").tolist() if is_significant[index]]


def _select_best_option(options: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Return the option with the highest total gain over the paths."""
    unique_indices, inverse = find_first_occurrences(options)
    return options[unique_indices[np.bincount(inverse, gains).argmax()]]


def _select_representative_column(attribute: MutableAttribute, origin: np.ndarray, target: np.ndarray) -> int:
    """Return the column that names `attribute` in a reason: a changed one, preferably with the value 1."""
    changed_columns = [column for column in attribute.columns if is_different(origin[column], target[column])]
    return max(changed_columns, key=lambda column: origin[column] == 1)


def build_reason_frame(reasons: list[ReasonList], index: pd.Index) -> pd.DataFrame:
    """Return a record for each reason of each row. A row without reasons gets one record that says why."""
    frame = RowResults(reasons, index, map(_build_reason_records, reasons)).to_frame()
    return frame.astype({"rank": "Int64", "effect": float})


def _build_reason_records(reasons: ReasonList) -> list[dict[str, Any]]:
    columns = ("feature", "value", "direction", "towards", "effect")
    records = []
    for rank, reason in enumerate(reasons, 1):
        fields = {name: getattr(reason, name) for name in columns}
        records.append({"rank": rank, **fields, "wanted": str(reason.wanted), "reason": str(reason)})
    return records or [dict.fromkeys(["rank", *columns, "wanted"]) | {"reason": reasons.heading}]
