"""Class and constant outputs of rules, and the scale on which numbers are fitted. `equations` adds equations.

An *approximation* is a family of outputs, with the operations that a search needs to compare regions. Searches compare
very many regions, so they use additive *statistics*: those of a union are the sum of its parts'. The statistics
determine a region's loss and its best *model*, which is an output in the form of an array.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import override

import numpy as np

from psyke_ext.data.sample import Sample
from psyke_ext.errors import ParameterError, warn_caller
from psyke_ext.rules.decimals import format_approximate, round_exponential, round_within_tolerance
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.outputs import Constant, Label
from psyke_ext.validation import Choice

_MAX_NON_POSITIVE_FRACTION = 0.01  # of the rows; a boosted model of sales predicts below zero on a few

# A number is rounded by at most this fraction of the error that its rule makes anyway.
ROUNDING_FRACTION = 0.02
_MIN_ROUNDING_FRACTION = 1e-4  # of the spread of all outputs, for a rule with no error
_RELATIVE_EPSILON = 1e-14


@dataclass(frozen=True)
class TargetScale:
    """The transformation and the range that `link` and `bounds` specify.

    Attributes
    ----------
    is_log : bool
        Whether logarithms are fitted, which makes the error relative.
    low, high : float
    floor : float
        On the log scale, lower outputs are clipped to this value.
    """

    is_log: bool = False
    low: float = -math.inf
    high: float = math.inf
    floor: float = 0.0

    @classmethod
    def from_sample(
        cls, sample: Sample, link: str | None = None, bounds: tuple[float | None, float | None] | None = None
    ) -> TargetScale:
        """Build the scale of a sample's outputs. Without `bounds`, a sign that they all share is preserved."""
        if sample.schema.classes is not None:
            if link == "log" or bounds is not None:
                raise ParameterError(
                    f"link and bounds require a regressor; got link={link!r} and bounds={bounds!r} for classes"
                )
            return cls()
        if link == "log":
            if sample.outputs[sample.is_real].max() <= 0:  # every row would be clipped to the floor
                raise ParameterError(
                    "link='log' requires positive predictions, and the model gives none; omit link, or explain "
                    "their magnitude, as in lambda rows: -model.predict(rows)"
                )
            low, high = _parse_bounds(bounds or (None, None))
            return cls(True, low, high, low if low > 0 else _compute_log_floor(sample))
        return cls(False, *(_infer_sign_bounds(sample.outputs) if bounds is None else _parse_bounds(bounds)))

    def transform_outputs(self, outputs: np.ndarray) -> np.ndarray:
        """Return `outputs` on the scale on which they are fitted."""
        return np.log(np.maximum(outputs, self.floor)) if self.is_log else outputs


def check_link_and_bounds(link: str | None, bounds: tuple[float | None, float | None] | None) -> None:
    Choice((None, "identity", "log")).validate("link", link)
    if bounds is None:
        return
    is_pair = isinstance(bounds, tuple | list) and len(bounds) == 2
    if not is_pair or not all(
        bound is None or (isinstance(bound, Real) and not isinstance(bound, bool)) for bound in bounds
    ):
        raise ParameterError(f"bounds must be a pair of numbers or None, such as (0, None); got {bounds!r}")
    low, high = _parse_bounds(bounds)
    if not low < high:
        raise ParameterError(f"bounds must be a pair (low, high) with low < high; got {bounds!r}")
    if link == "log" and high <= 0:
        raise ParameterError(f"the upper bound in bounds must be positive with link='log'; got {high:g}")


def _parse_bounds(bounds: tuple[float | None, float | None]) -> tuple[float, float]:
    low, high = bounds
    return -math.inf if low is None else float(low), math.inf if high is None else float(high)


def _infer_sign_bounds(predictions: np.ndarray) -> tuple[float, float]:
    if predictions.min() >= 0:
        return 0.0, math.inf
    return (-math.inf, 0.0) if predictions.max() <= 0 else (-math.inf, math.inf)


def _compute_log_floor(sample: Sample) -> float:
    """Return the lowest positive output. Raise ParameterError if over 1% of the real outputs are not positive."""
    real = sample.outputs[sample.is_real]
    n_non_positive = int(np.count_nonzero(real <= 0))
    description = f"the model predicts zero or less on {n_non_positive:,} of the {len(real):,} rows"
    if n_non_positive > _MAX_NON_POSITIVE_FRACTION * len(real):
        raise ParameterError(
            f"link='log' requires positive predictions, but {description}; set a lower bound, as in "
            "bounds=(0.01, None), or omit link"
        )
    floor = float(sample.outputs[sample.outputs > 0].min())
    if n_non_positive:
        warn_caller(
            f"{description}, which link='log' fits as {format_approximate(floor)}; "
            "a lower bound in `bounds` sets another floor"
        )
    return floor


class Approximation(ABC):
    """A family of outputs. Arrays of statistics and of models are indexed by region on their first axis."""

    @abstractmethod
    def encode_points(self, sample: Sample) -> np.ndarray:
        """Encode the rows as the points that the other methods take, indexed by row on the first axis."""

    @abstractmethod
    def compute_statistics(self, points: np.ndarray, groups: np.ndarray, n_groups: int) -> np.ndarray:
        """Compute the statistics of each region. `groups`, of shape (n_rows,), says which region each point lies in."""

    @abstractmethod
    def get_row_counts(self, statistics: np.ndarray) -> np.ndarray:
        """Return the number of rows in each region."""

    @abstractmethod
    def fit_models(self, statistics: np.ndarray) -> np.ndarray:
        """Fit the best output of each region, without rounding."""

    @abstractmethod
    def compute_residuals(self, points: np.ndarray, models: np.ndarray) -> np.ndarray:
        """Compute each row's residual, under one model or one model per row. A wrong class has the residual 1."""

    @abstractmethod
    def compute_losses(self, statistics: np.ndarray) -> np.ndarray:
        """Compute the sum of squared residuals in each region, under its best model."""

    @abstractmethod
    def compute_penalty(self, loss: float, n_rows: int) -> float:
        """Compute the loss that one more rule would save by chance, and so must exceed to be kept."""

    @abstractmethod
    def fit_output(self, sample: Sample, rows: np.ndarray) -> Output:
        """Fit the output of a rule that fires on `rows`, using their weights."""

    def to_full_resolution(self) -> Approximation:
        """Return self, unless its points encode the rows more coarsely than its outputs can."""
        return self

    def compute_mean_error(self, points: np.ndarray, models: np.ndarray) -> float:
        """Compute the mean absolute error, or one minus the accuracy (equation 4 of the hypercube paper)."""
        return float(np.abs(self.compute_residuals(points, models)).mean())


class MajorityApproximation(Approximation):
    """The most frequent class. A point and a model are a class; the statistics are the count of each class."""

    def __init__(self, sample: Sample) -> None:
        self.classes = sample.schema.classes or ()

    @override
    def encode_points(self, sample: Sample) -> np.ndarray:
        return sample.outputs

    @override
    def compute_statistics(self, points: np.ndarray, groups: np.ndarray, n_groups: int) -> np.ndarray:
        n_classes = len(self.classes)
        return np.bincount(groups * n_classes + points, minlength=n_groups * n_classes).reshape(n_groups, n_classes)

    @override
    def get_row_counts(self, statistics: np.ndarray) -> np.ndarray:
        return statistics.sum(axis=1)

    @override
    def fit_models(self, statistics: np.ndarray) -> np.ndarray:
        return statistics.argmax(axis=1)

    @override
    def compute_residuals(self, points: np.ndarray, models: np.ndarray) -> np.ndarray:
        return (points != models).astype(np.float64)

    @override
    def compute_losses(self, statistics: np.ndarray) -> np.ndarray:
        return statistics.sum(axis=1) - statistics.max(axis=1)

    @override
    def compute_penalty(self, loss: float, n_rows: int) -> float:
        return 1.0

    @override
    def fit_output(self, sample: Sample, rows: np.ndarray) -> Output:
        masses = self.compute_class_weights(sample, rows)
        return Label(self.classes[masses.argmax()], tuple((masses / masses.sum()).tolist()))

    def compute_class_weights(self, sample: Sample, rows: np.ndarray) -> np.ndarray:
        """Compute the weight of each class among these rows, of shape (n_classes,)."""
        weights = sample.get_weights(rows)
        if sample.class_distributions is None:
            counts = np.bincount(sample.outputs[rows], weights, minlength=len(self.classes))
        else:
            counts = (
                sample.class_distributions[rows].sum(axis=0)
                if weights is None
                else weights @ sample.class_distributions[rows]
            )
        return counts if sample.class_weights is None else counts * sample.class_weights


class ConstantApproximation(Approximation):
    """The mean or the median. A point is an output less the overall mean, and so is a model.

    The statistics are the count, the sum and the sum of squares, so searches use means even if rules get medians. On
    a log `scale`, all of that is of the outputs' logarithms.
    """

    def __init__(self, sample: Sample, median: bool = False, scale: TargetScale | None = None) -> None:
        self.uses_median = median
        self.scale = scale or TargetScale()
        # Centering keeps the sums of squares from cancelling.
        self.center, self.std = compute_mean_and_std(self.scale.transform_outputs(sample.outputs), sample.weights)

    @override
    def encode_points(self, sample: Sample) -> np.ndarray:
        return self.scale.transform_outputs(sample.outputs) - self.center

    def build_design_matrix(self, sample: Sample) -> np.ndarray:
        """Build the rows as (1, inputs, output), of shape (n_rows, n_inputs + 2). A constant has no inputs."""
        return np.column_stack([np.ones(len(sample)), self.encode_points(sample)])

    @override
    def compute_statistics(self, points: np.ndarray, groups: np.ndarray, n_groups: int) -> np.ndarray:
        return np.array([np.bincount(groups, addends, n_groups) for addends in (None, points, points**2)]).T

    @override
    def get_row_counts(self, statistics: np.ndarray) -> np.ndarray:
        return statistics[:, 0]

    def compute_means(self, statistics: np.ndarray) -> np.ndarray:
        """Compute the mean point of each region; 0 for an empty one."""
        return statistics[:, 1] / np.maximum(statistics[:, 0], 1)

    @override
    def fit_models(self, statistics: np.ndarray) -> np.ndarray:
        return self.compute_means(statistics)

    @override
    def compute_residuals(self, points: np.ndarray, models: np.ndarray) -> np.ndarray:
        return points - models

    @override
    def compute_losses(self, statistics: np.ndarray) -> np.ndarray:
        return np.maximum(statistics[:, 2] - statistics[:, 1] * self.fit_models(statistics), 0)

    @override
    def compute_penalty(self, loss: float, n_rows: int) -> float:
        schwarz_penalty = np.log(n_rows) * loss / n_rows
        rounding_noise = 1e-12 * self.std**2 * n_rows
        return schwarz_penalty + rounding_noise

    @override
    def fit_output(self, sample: Sample, rows: np.ndarray) -> Output:
        values = self.scale.transform_outputs(sample.outputs[rows])
        weights = sample.get_weights(rows)
        mean, std = compute_mean_and_std(values, weights)
        value = _compute_weighted_median(values, weights) if self.uses_median else mean
        round_value = round_exponential if self.scale.is_log else round_within_tolerance
        return Constant(round_value(value, self.compute_rounding_tolerance(std, value))).clip_to_range(
            self.scale.low, self.scale.high
        )

    def compute_rounding_tolerance(self, error: float, value: float) -> float:
        """Compute the maximum rounding error of `value` in a rule whose typical error is `error`."""
        return max(ROUNDING_FRACTION * error, _MIN_ROUNDING_FRACTION * self.std, _RELATIVE_EPSILON * abs(value))


def build_constant_approximation(
    sample: Sample, median: bool = False, scale: TargetScale | None = None
) -> Approximation:
    """Build the family of outputs that are constant over a rule's rows: a class, or a number."""
    return (
        ConstantApproximation(sample, median, scale) if sample.schema.classes is None else MajorityApproximation(sample)
    )


def compute_mean_and_std(values: np.ndarray, weights: np.ndarray | None) -> tuple[float, float]:
    """Compute the mean and the standard deviation, with each value counted by its weight."""
    mean = float(np.average(values, weights=weights))
    variance = float(np.average((values - mean) ** 2, weights=weights))
    return mean, variance**0.5


def _compute_weighted_median(values: np.ndarray, weights: np.ndarray | None) -> float:
    """Compute the weighted median. With integer weights it equals the median of the repeated values."""
    if weights is None:
        return float(np.median(values))
    order = np.argsort(values)
    totals = np.cumsum(weights[order])
    half = totals[-1] / 2
    middles = [np.searchsorted(totals, half, "left"), np.searchsorted(totals, half, "right")]
    return float(values[order[middles]].mean())
