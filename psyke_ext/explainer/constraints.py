"""The goal of an explanation, and the constraints on what it may change."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from psyke_ext.errors import ParameterError
from psyke_ext.explainer.feature_space import FeatureSpace
from psyke_ext.explainer.model import ExplainedModel, QueryResult
from psyke_ext.reasoning.rows import format_feature_value
from psyke_ext.reasoning.statements import DesiredOutcome, OutcomeLike
from psyke_ext.rules.decimals import round_within_tolerance
from psyke_ext.rules.features import Feature
from psyke_ext.rules.values import normalize_category

_MIN_PROBABILITY = 1e-7  # a forest's probability can be 0, which has no logarithm
_MEDIAN_ROUNDING = 0.01  # a fraction of the standard deviation of the outputs

IMMUTABLE_COLUMNS_NOTE = (
    "identifiers, free text and ignored columns keep their values, unless a schema makes them categorical"
)


def parse_goal(model: ExplainedModel, wanted: OutcomeLike) -> DesiredOutcome:
    """Parse a class, a number or `(low, high)`, and reject a deferral."""
    goal = DesiredOutcome.from_schema(model.schema, wanted)
    if goal.defers:
        raise ParameterError("wanted must not be Defer(), because only rules defer")
    return goal


def compute_goal_scores(goal: DesiredOutcome, result: QueryResult, origin_output: float) -> np.ndarray:
    """Return a score for each output in `result`, which is negative between `origin_output` and the goal.

    For a class it is the log-odds against the most probable other class, in which feature effects are roughly additive.
    For a range it is the signed distance to the nearer bound, and keeps increasing beyond the other bound.
    """
    if goal.class_code is None:
        return result.outputs - goal.low if origin_output < goal.low else goal.high - result.outputs
    if result.soft_labels is None:
        return np.where(goal.match_outputs(result.outputs), 1.0, -1.0)
    log_probabilities = np.log(np.maximum(result.soft_labels, _MIN_PROBABILITY))
    other_classes = np.delete(log_probabilities, goal.class_code, axis=1)
    return log_probabilities[:, goal.class_code] - other_classes.max(axis=1, initial=-np.inf)


def parse_goals(
    model: ExplainedModel, wanted: OutcomeLike | pd.Series | None, index: pd.Index
) -> list[DesiredOutcome | None]:
    """Return a goal for each row, from one outcome or a Series. None defers to `select_default_goal`."""
    if wanted is None:
        _check_has_other_outcome(model)
        return [None] * len(index)
    if not isinstance(wanted, pd.Series):
        return [parse_goal(model, wanted)] * len(index)
    if not wanted.index.equals(index):
        raise ParameterError("wanted must have the index of the rows if it is a Series")
    return [parse_goal(model, row_outcome) for row_outcome in wanted]


def _check_has_other_outcome(model: ExplainedModel) -> None:
    classes = model.schema.classes
    if classes is not None and len(classes) < 2:
        raise ParameterError(
            f"the model predicts {classes[0]!r} on every real row, so no other outcome is known; "
            "list its classes with schema=Schema(classes=[...])"
        )


def select_default_goal(feature_space: FeatureSpace, point: np.ndarray, result: QueryResult) -> DesiredOutcome:
    """Return the default goal for `point`, given the model's `result` for it.

    It is the model's second choice or, without probabilities, the class of the nearest real row that gets another.
    For numbers it is the other side of the median prediction.
    """
    model = feature_space.model
    classes = model.schema.classes
    (output,) = result.outputs
    if classes is None:
        outputs = model.real.outputs
        median = round_within_tolerance(float(np.median(outputs)), _MEDIAN_ROUNDING * float(outputs.std()))
        return parse_goal(model, (None, median) if output > median else (median, None))
    if result.soft_labels is not None:
        preferences = result.soft_labels[0].copy()
    else:
        preferences = np.full(len(classes), np.finfo(float).min)
        np.maximum.at(preferences, model.real.outputs, -feature_space.compute_costs(model.points, point))
    preferences[np.arange(len(classes)) == output] = -np.inf
    return parse_goal(model, classes[int(preferences.argmax())])


type FeatureNames = str | Iterable[str]


class ChangeConstraints:
    """The arguments `fixed`, `only_up`, `only_down` and `bounds`, validated and indexed by column.

    Attributes
    ----------
    may_increase, may_decrease : arrays of shape (n_features,)
        A fixed feature may do neither.
    lower_bounds, upper_bounds : arrays of shape (n_features,)
        The bounds on a new number, within the data's range.
    allowed_codes : dict
        By column, the only categories that a change may assign.
    ordinal_codes : dict
        By column, the codes of ordered categories.
    """

    def __init__(
        self,
        model: ExplainedModel,
        fixed: FeatureNames = (),
        only_up: FeatureNames = (),
        only_down: FeatureNames = (),
        bounds: Mapping[str, Any] | None = None,
    ) -> None:
        self._model = model
        is_fixed = self._build_feature_mask("fixed", fixed)
        self.may_increase = ~is_fixed & ~self._build_feature_mask("only_down", only_down, needs_order=True)
        self.may_decrease = ~is_fixed & ~self._build_feature_mask("only_up", only_up, needs_order=True)
        self.lower_bounds = np.array([-np.inf if feature.low is None else feature.low for feature in model.features])
        self.upper_bounds = np.array([np.inf if feature.high is None else feature.high for feature in model.features])
        self.allowed_codes: dict[int, list[int]] = {}
        self.ordinal_codes = {
            column: list(feature.codes.values()) for column, feature in enumerate(model.features) if feature.ordered
        }
        if not isinstance(bounds, Mapping | None):
            raise ParameterError(f"bounds must be a dict such as {{'age': (18, 65)}}; got {bounds!r:.60}")
        for name, allowed in (bounds or {}).items():
            self._apply_bounds(model.schema[str(name)], allowed)

    def _build_feature_mask(self, parameter: str, names: FeatureNames | None, needs_order: bool = False) -> np.ndarray:
        if names is None:
            names = []
        elif isinstance(names, str) or not isinstance(names, Iterable):
            names = [names]
        features = [self._model.schema[str(name)] for name in names]  # the schema rejects an unknown name
        for feature in features:
            if needs_order and feature.kind == "categorical" and not feature.ordered:
                raise ParameterError(
                    f"{parameter} must name ordered features, but {feature.name!r} has unordered categories; "
                    f"list its allowed categories in bounds={{{feature.name!r}: [...]}}"
                )
        selected = {feature.name for feature in features}
        return np.array([name in selected for name in self._model.feature_indices])

    def _apply_bounds(self, feature: Feature, allowed: Any) -> None:
        if feature.ignored:
            raise ParameterError(f"bounds names {feature.name!r}, which never changes: {IMMUTABLE_COLUMNS_NOTE}")
        column = self._model.feature_indices[feature.name]
        if not feature.is_number:
            self.allowed_codes[column] = _parse_category_bounds(feature, allowed)
            return
        low, high = _parse_numeric_bounds(feature, allowed)
        if low > self.upper_bounds[column] or high < self.lower_bounds[column]:
            minimum = format_feature_value(feature, self.lower_bounds[column])
            maximum = format_feature_value(feature, self.upper_bounds[column])
            raise ParameterError(
                f"the bounds of {feature.name!r} lie outside the data's range, {minimum} to {maximum}; got {allowed!r}"
            )
        self.lower_bounds[column] = max(low, self.lower_bounds[column])
        self.upper_bounds[column] = min(high, self.upper_bounds[column])


def _parse_category_bounds(feature: Feature, allowed: Any) -> list[int]:
    is_single = isinstance(allowed, str) or not isinstance(allowed, Iterable)
    values = [allowed] if is_single else list(allowed)
    is_open_range = feature.ordered and len(values) == 2 and None in values
    if is_open_range:
        low, high = values
        values = [feature.categories[0] if low is None else low, feature.categories[-1] if high is None else high]
    categories = [normalize_category(category) for category in values]
    for category in categories:
        if category not in feature.codes:
            choices = ", ".join(map(repr, feature.categories))
            raise ParameterError(f"bounds gives {feature.name!r} the category {category!r}; choose from {choices:.300}")
    codes = [feature.codes[category] for category in categories]
    return list(range(codes[0], codes[1] + 1)) if is_open_range else codes


def _parse_numeric_bounds(feature: Feature, allowed: Any) -> tuple[float, float]:
    error = ParameterError(
        f"the bounds of {feature.name!r} must be (low, high), with None for an open end; got {allowed!r:.60}"
    )
    if not isinstance(allowed, list | tuple) or len(allowed) != 2:
        raise error
    bounds = [-np.inf, np.inf]
    for side, bound in enumerate(allowed):
        if bound is None:
            continue
        if feature.time_scale:
            bounds[side] = feature.time_scale.encode_column(feature.name, pd.Series([bound]))[0]
        elif isinstance(bound, Real):
            bounds[side] = float(bound)
        else:
            raise error
    if not bounds[0] <= bounds[1]:
        raise error
    return bounds[0], bounds[1]
