"""One feature as a plot axis: the positions of its values, and the intervals in which a condition holds."""

from abc import ABC, abstractmethod
from datetime import UTC, datetime, timedelta
from typing import Any, override

import numpy as np
from matplotlib.dates import AutoDateLocator, date2num
from matplotlib.ticker import MaxNLocator

from psyke_ext.plotting.figures import escape_label, wrap_label
from psyke_ext.rules.conditions import Interval
from psyke_ext.rules.encoding import MISSING_CODE
from psyke_ext.rules.features import Feature
from psyke_ext.rules.premises import Condition
from psyke_ext.rules.schema import Schema

type AxisInterval = tuple[float, float]

MISSING_INTERVAL: AxisInterval = (1.1, 1.2)  # for the missing value; all other values lie in [0, 1]
MISSING_POSITION = sum(MISSING_INTERVAL) / 2
_JITTER = 0.6  # of a category's width
_MAX_CATEGORY_TICKS = 12
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS_PER_DAY = {"date": 1, "datetime": 86_400}
_MIN_CALENDAR_DAYS = 3  # in a shorter range, ticks cannot fall on whole days
_MAX_SHORT_TICK_LENGTH = 5  # characters; longer ones leave room for fewer ticks


class FeatureAxis(ABC):
    """A feature of a box, scaled so that its real values run from 0 to 1.

    Attributes
    ----------
    values : array of shape (n_rows,)
        The real rows' encoded values.
    satisfies_condition, is_missing : array of shape (n_rows,)
    """

    def __init__(self, condition: Condition, schema: Schema, values: np.ndarray) -> None:
        self.condition = condition
        self.schema = schema
        self.feature: Feature = schema[condition.feature]
        self.values = values
        self.satisfies_condition = self._evaluate_condition(values)
        self.is_missing = np.isnan(values) if self.feature.is_number else values == MISSING_CODE
        self.has_missing = bool(self.is_missing.any())

    def _evaluate_condition(self, values: np.ndarray) -> np.ndarray:
        return self.condition.holds({self.feature.name: values}, self.schema)

    @abstractmethod
    def _compute_value_positions(self, values: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        """Compute the positions of non-missing values. `shifts`, from -0.5 to 0.5, is the jitter."""

    @abstractmethod
    def _compute_value_intervals(self) -> list[AxisInterval]: ...

    @abstractmethod
    def compute_ticks(self) -> dict[float, str]:
        """Return the tick labels by position, without that of the missing value."""

    @abstractmethod
    def compute_bin_edges(self) -> np.ndarray:
        """Return the edges of a histogram's bars."""

    def compute_row_positions(self, rng: np.random.Generator) -> np.ndarray:
        """Compute the jittered position of each real row."""
        shifts = _JITTER * rng.uniform(-0.5, 0.5, len(self.values))
        positions = MISSING_POSITION + shifts * (MISSING_INTERVAL[1] - MISSING_INTERVAL[0])
        non_missing = ~self.is_missing
        positions[non_missing] = self._compute_value_positions(self.values[non_missing], shifts[non_missing])
        return positions

    def compute_covered_intervals(self) -> list[AxisInterval]:
        """Return the intervals in which the condition holds."""
        covers_missing = self.satisfies_condition[self.is_missing].any()
        return self._compute_value_intervals() + ([MISSING_INTERVAL] if covers_missing else [])

    def configure_axis(self, axis: Any) -> None:
        """Set the label, ticks and limits of a matplotlib x or y axis."""
        ticks = self.compute_ticks() | ({MISSING_POSITION: "missing"} if self.has_missing else {})
        is_crowded = axis.axis_name == "x" and len(ticks) * max(map(len, ticks.values()), default=0) > 36
        rotation_style = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
        axis.set_ticks(list(ticks), list(ticks.values()), size=8, **rotation_style)
        axis.set_label_text(wrap_label(self.feature.name, 32), size=9)
        axis.axes.set(**{f"{axis.axis_name}lim": (-0.04, (MISSING_INTERVAL[1] if self.has_missing else 1) + 0.04)})


class NumericFeatureAxis(FeatureAxis):
    """The axis of a numeric or temporal feature."""

    def __init__(self, condition: Interval, schema: Schema, values: np.ndarray) -> None:
        super().__init__(condition, schema, values)
        self.interval = condition
        non_missing = values[~self.is_missing]
        self.min_value, self.max_value = (
            (float(non_missing.min()), float(non_missing.max())) if len(non_missing) else (0.0, 0.0)
        )
        self._margin = 0.5 if self.feature.is_integral or self.min_value == self.max_value else 0.0
        self._start = self.min_value - self._margin
        self._length = self.max_value - self.min_value + 2 * self._margin

    def to_position(self, number: Any) -> Any:
        return (number - self._start) / self._length

    def locate_threshold(self, threshold: float) -> float:
        """Return the position of an interval's bound. For an integer feature it lies between two integers."""
        number = np.floor(threshold) + 0.5 if self.feature.is_integral else threshold
        return float(np.clip(self.to_position(number), 0, 1))

    def format_value(self, number: float) -> str:
        """Format a value in the feature's units, with a precision that suits the range."""
        scale = self.feature.time_scale
        if scale:
            return scale.text(round(number) if self._length > 100 else number).removesuffix(" 00:00:00")
        resolution = 10.0 ** (np.floor(np.log10(self._length)) - 2)
        return f"{(number if self.feature.is_integral else round(number / resolution) * resolution) + 0.0:.12g}"

    @override
    def _compute_value_positions(self, values: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        return self.to_position(values + shifts * 2 * self._margin)

    @override
    def _compute_value_intervals(self) -> list[AxisInterval]:
        if not self.interval.admits_values:
            return []
        return [(self.locate_threshold(self.interval.low), self.locate_threshold(self.interval.high))]

    @override
    def compute_ticks(self) -> dict[float, str]:
        numbers = self._compute_tick_values()
        return {
            self.to_position(number): self.format_value(number)
            for number in numbers
            if -0.03 <= self.to_position(number) <= 1.03
        }

    def _compute_tick_values(self) -> np.ndarray:
        units_per_day = _UNITS_PER_DAY.get(self.feature.kind)
        if units_per_day and self._length > _MIN_CALENDAR_DAYS * units_per_day:
            first, last = (
                _EPOCH + timedelta(days=number / units_per_day) for number in (self.min_value, self.max_value)
            )
            days = AutoDateLocator(UTC, minticks=2, maxticks=6).tick_values(first, last) - date2num(_EPOCH)
            return days * units_per_day
        is_long = len(self.format_value(self.max_value)) > _MAX_SHORT_TICK_LENGTH
        locator = MaxNLocator(4 if is_long else 5, integer=self.feature.is_integral, steps=[1, 2, 5, 10])
        return np.asarray(locator.tick_values(self._start, self._start + self._length))

    @override
    def compute_bin_edges(self) -> np.ndarray:
        n_bars = 25
        if not self.feature.is_integral:
            return np.linspace(0, 1, n_bars + 1)
        n_values_in_bar = np.ceil(self._length / n_bars)
        return np.append(np.arange(0, self._length, n_values_in_bar) / self._length, 1)


class CategoricalFeatureAxis(FeatureAxis):
    """The axis of a categorical feature. Unless the categories are ordered, those that pass come first."""

    def __init__(self, condition: Condition, schema: Schema, values: np.ndarray) -> None:
        super().__init__(condition, schema, values)
        codes = np.union1d(np.arange(len(self.feature.categories)), values[~self.is_missing]).astype(int)
        keeps_order = self.feature.ordered or self.feature.kind == "boolean"
        self._codes = codes if keeps_order else codes[np.argsort(~self._evaluate_condition(codes), kind="stable")]

    @override
    def _compute_value_positions(self, values: np.ndarray, shifts: np.ndarray) -> np.ndarray:
        positions = np.argsort(self._codes)[values.astype(int)]
        return (positions + 0.5 + shifts) / len(self._codes)

    @override
    def _compute_value_intervals(self) -> list[AxisInterval]:
        steps = np.diff(self._evaluate_condition(self._codes).astype(int), prepend=0, append=0)
        edges = self.compute_bin_edges()
        return list(zip(edges[steps == 1].tolist(), edges[steps == -1].tolist(), strict=True))

    @override
    def compute_ticks(self) -> dict[float, str]:
        names = [*self.feature.categories, "(other)"]
        n_codes = len(self._codes)
        indices = np.unique(np.linspace(0, n_codes - 1, min(n_codes, _MAX_CATEGORY_TICKS)).round().astype(int))
        return {(index + 0.5) / n_codes: escape_label(names[self._codes[index]], 18) for index in indices}

    @override
    def compute_bin_edges(self) -> np.ndarray:
        return np.linspace(0, 1, len(self._codes) + 1)


def build_feature_axis(condition: Condition, schema: Schema, values: np.ndarray) -> FeatureAxis:
    if isinstance(condition, Interval):
        return NumericFeatureAxis(condition, schema, values)
    return CategoricalFeatureAxis(condition, schema, values)
