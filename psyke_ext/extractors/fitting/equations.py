"""Short equations as rule outputs: sums or, on the log scale, products.

Features are encoded as least-squares columns, columns are selected from the Gram matrix of (1, inputs, output), and the
fit is rounded in the features' own units.

A search compares thousands of regions, so it sees each feature in few columns: the `inputs`. A rule's final equation is
fitted once, with a column for every category.
"""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple, override

import numpy as np

from psyke_ext.data.sample import Sample
from psyke_ext.extractors.fitting.approximations import (
    Approximation,
    ConstantApproximation,
    TargetScale,
    compute_mean_and_std,
)
from psyke_ext.rules.decimals import round_exponential, round_within_tolerance
from psyke_ext.rules.encoding import MISSING_CODE
from psyke_ext.rules.equations import Linear, Product
from psyke_ext.rules.features import Feature
from psyke_ext.rules.output_base import Output
from psyke_ext.rules.outputs import Constant
from psyke_ext.rules.rule import group_row_indices
from psyke_ext.rules.schema import Schema
from psyke_ext.rules.terms import Factor, Lookup, Term

MAX_ENTRIES = 100  # of one feature's table; rarer categories count as "other"
_MAX_TOTAL_ENTRIES = 300
_FILL_TOLERANCE = 0.05  # of a feature's deviation

_COLLINEARITY_TOLERANCE = 1e-9  # of a column's variance; with less residual variance it is collinear or constant

_ORIGIN_TOLERANCE = 0.5  # of a feature's deviation in the rule
_STEPS_PER_DEVIATION = 3  # about, so that a factor is neither 1.000001 nor 1e9
_UNIT_STEP_RATE_RANGE = (0.001, 1.0)  # between these, the logarithm of a factor for a step of 1 reads well

MAX_CANDIDATES = 20
RIDGE = 1e-9  # on standardized inputs: only enough to solve for duplicated or constant columns
ROWS_PER_TERM = 3
_MAX_INDICATORS = 24  # in a search; a feature with more categories is one column there
_CHUNK_CELLS = 1_000_000
_FALSE_CODE = 0
_N_REWEIGHTING_STEPS = 3
_MIN_HUBER_THRESHOLD = 1e-3  # relative; rows that are fitted so well all get the same weight

# A table is more to read than a term, so the table and each entry must remove these fractions of the rule's loss.
_MIN_LOOKUP_GAIN_FRACTION = 0.02
_MIN_ENTRY_GAIN_FRACTION = 0.002

type EquationInput = NumericInput | CategoryEncoding


class NumericInput(NamedTuple):
    """A numeric feature as `(value - fill) / scale`, so that a missing value is 0."""

    name: str
    fill: float
    scale: float

    def encode_column(self, values: np.ndarray) -> np.ndarray:
        return np.nan_to_num((values - self.fill) / self.scale)


class CategoryEncoding(NamedTuple):
    """A categorical feature as one column: a number for each code, with that of a missing value last."""

    name: str
    values_by_code: np.ndarray

    def encode_column(self, codes: np.ndarray) -> np.ndarray:
        return self.values_by_code[codes.astype(np.intp)]

    @classmethod
    def from_codes(cls, feature: Feature, codes: Sequence[int], numbers: Sequence[float]) -> CategoryEncoding:
        """Map `codes` to `numbers`, and all other codes to 0."""
        by_code = np.zeros(len(feature.categories) + 2)
        by_code[list(codes)] = numbers
        return cls(feature.name, by_code)


class CategoricalInput(NamedTuple):
    """A categorical feature, with the codes that may get an entry in its table, from the most common on."""

    feature: Feature
    codes: list[int]

    @property
    def indicators(self) -> list[CategoryEncoding]:
        """A column of 0 and 1 for each code."""
        return [CategoryEncoding.from_codes(self.feature, [code], [1]) for code in self.codes]


def build_numeric_inputs(sample: Sample, fills: Mapping[str, float]) -> list[NumericInput]:
    """Return the non-constant numeric features, except times, each with its entry in `fills` or a rounded mean."""
    numbers = []
    for feature in sample.features:
        if not feature.is_number or feature.is_time:
            continue
        rows = np.flatnonzero(~np.isnan(sample.columns[feature.name]))
        non_missing = sample.columns[feature.name][rows]
        if len(non_missing) and non_missing.min() < non_missing.max():
            mean, std = compute_mean_and_std(non_missing, sample.get_weights(rows))
            fill = round_within_tolerance(mean, _FILL_TOLERANCE * std)
            fill = round(fill) if feature.is_integral else fill
            numbers.append(NumericInput(feature.name, fills.get(feature.name, fill), std))
    return numbers


def build_categorical_inputs(sample: Sample, targets: np.ndarray) -> list[CategoricalInput]:
    """Return the non-constant categorical features or, if they have too many codes, the most explanatory ones."""
    categories = []
    explained = []
    deviations = sample.frequencies * (targets - np.average(targets, weights=sample.weights))
    for feature in sample.features:
        if feature.is_number:
            continue
        indices = sample.columns[feature.name].astype(np.intp) - MISSING_CODE
        weights = np.bincount(indices, sample.frequencies)
        present = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
        codes = [code for code in (present + MISSING_CODE).tolist() if code < len(feature.categories)]
        if len(present) > 1:
            categories.append(CategoricalInput(feature, codes[:MAX_ENTRIES]))
            explained.append(np.sum(np.bincount(indices, deviations)[present] ** 2 / weights[present]))
    best_first = np.argsort(explained, kind="stable")[::-1]
    n_entries = np.cumsum([len(categories[index].codes) for index in best_first])
    return [categories[index] for index in sorted(best_first[n_entries <= _MAX_TOTAL_ENTRIES])]


class ColumnGroup(NamedTuple):
    """Columns that enter an equation together, if they remove `min_gain_fraction` of its loss."""

    columns: Sequence[int]
    min_gain_fraction: float


def partial_out_column(gram: np.ndarray, column: int) -> np.ndarray:
    """Return the Gram matrix of the residuals of regressing every column on `column`. Column 0 centers them."""
    return gram - gram[:, column, None] * (gram[column] / gram[column, column])


def _compute_noise_levels(gram: np.ndarray) -> np.ndarray:
    return _COLLINEARITY_TOLERANCE * np.maximum(partial_out_column(gram, 0).diagonal(), 1e-3 * gram.diagonal()) + 1e-300


def select_columns_forward(gram: np.ndarray, n_terms: int, penalty: float) -> list[int]:
    """Select single columns greedily.

    The input that explains most is added while it lowers the logarithm of the loss by more than `penalty`.
    """
    unexplained = partial_out_column(gram, 0)
    noise = _compute_noise_levels(gram)
    min_gain_fraction = -math.expm1(-penalty)
    selected: list[int] = []
    while len(selected) < n_terms and unexplained[-1, -1] > noise[-1]:
        variances = unexplained.diagonal()[:-1]
        covariances = unexplained[-1, :-1]
        gains = np.where(variances > noise[:-1], covariances**2 / np.maximum(variances, noise[:-1]), 0)
        best = int(gains.argmax())
        if gains[best] <= min_gain_fraction * unexplained[-1, -1]:
            break
        selected.append(best)
        unexplained = partial_out_column(unexplained, best)
    return selected


def select_column_groups(
    gram: np.ndarray, candidates: Sequence[ColumnGroup], n_candidates: int, n_columns: int
) -> list[int]:
    """Select the columns of at most `n_candidates` groups greedily. Collinear columns are skipped."""
    unexplained = partial_out_column(gram, 0)
    noise = _compute_noise_levels(gram)
    remaining = list(candidates)
    selected: list[int] = []
    for _ in range(min(n_candidates, len(candidates))):
        loss = unexplained[-1, -1]
        if loss <= noise[-1] or len(selected) >= n_columns:
            break
        margins = [
            _compute_loss_reduction(unexplained, candidate.columns, noise) - candidate.min_gain_fraction * loss
            for candidate in remaining
        ]
        if max(margins) <= 0:
            break
        for column in remaining.pop(int(np.argmax(margins))).columns:
            if unexplained[column, column] > noise[column]:
                selected.append(column)
                unexplained = partial_out_column(unexplained, column)
    return selected


def _compute_loss_reduction(unexplained: np.ndarray, columns: Sequence[int], noise: np.ndarray) -> float:
    useful = [column for column in columns if unexplained[column, column] > noise[column]]
    if len(useful) < 2:
        return sum(unexplained[-1, column] ** 2 / unexplained[column, column] for column in useful)
    covariances = unexplained[useful, -1]
    block = unexplained[np.ix_(useful, useful)] + np.diag(noise[useful])  # a category's columns add up to a constant
    return float(covariances @ np.linalg.solve(block, covariances))


def eliminate_columns_backward(
    gram: np.ndarray, selected: Sequence[int], min_gain_fractions: np.ndarray, n_columns: int
) -> list[int]:
    """Retain at most `n_columns` of `selected`, each of which removes its minimum fraction of the loss.

    `min_gain_fractions` has an entry for each column of the Gram matrix.
    """
    scatter = partial_out_column(gram, 0)
    retained = np.array(selected, dtype=np.intp)
    inverse = np.linalg.inv(scatter[np.ix_(retained, retained)])
    while len(retained):
        slopes = inverse @ scatter[retained, -1]
        loss = max(scatter[-1, -1] - slopes @ scatter[retained, -1], 0)
        margins = slopes**2 / inverse.diagonal() - min_gain_fractions[retained] * loss
        weakest = int(margins.argmin())
        if margins[weakest] > 0 and len(retained) <= n_columns:
            break
        others = np.delete(np.arange(len(retained)), weakest)
        inverse = partial_out_column(inverse, weakest)[np.ix_(others, others)]  # the inverse for the other columns
        retained = retained[others]
    return retained.tolist()


class FittedSlope(NamedTuple):
    """A number's coefficient, with the number's mean and deviation on the rule's rows, all in its own units."""

    numeric_input: NumericInput
    coefficient: float
    mean: float
    std: float
    has_missing: bool


class FittedLookupEntry(NamedTuple):
    """One category's coefficient, and the fraction of the rule's rows that have it."""

    code: int
    coefficient: float
    row_fraction: float


@dataclass
class FittedEquation:
    """An equation on the scale on which it was fitted.

    Each number is rounded, and the intercept or the base then makes up for that on average.

    Attributes
    ----------
    mean : float
        Its mean output on the rule's rows.
    tolerance : float
        The maximum rounding error of an output.
    """

    mean: float
    tolerance: float
    slopes: list[FittedSlope] = field(default_factory=list)
    lookup_entries: dict[Feature, list[FittedLookupEntry]] = field(default_factory=dict)

    @property
    def _term_tolerance(self) -> float:
        """The tolerance of one term. The terms' rounding errors add in quadrature."""
        return self.tolerance / math.sqrt(len(self.slopes) + len(self.lookup_entries))

    def to_linear(self) -> Output:
        intercept = self.mean
        terms = []
        for slope in self.slopes:
            coefficient = round_within_tolerance(slope.coefficient, self._term_tolerance / slope.std)
            if coefficient:
                terms.append(Term(slope.numeric_input.name, coefficient, slope.numeric_input.fill))
                intercept -= coefficient * slope.mean
        lookups = []
        for feature, entries in self.lookup_entries.items():
            offsets = {entry.code: round_within_tolerance(entry.coefficient, self._term_tolerance) for entry in entries}
            intercept -= sum(offsets[entry.code] * entry.row_fraction for entry in entries)
            lookups += _build_lookups(feature, offsets, neutral=0)
        intercept = round_within_tolerance(intercept, self.tolerance)
        return Linear(intercept, tuple(terms), lookups=tuple(lookups)) if terms or lookups else Constant(intercept)

    def to_product(self) -> Output:
        """Convert a fit of logarithms to a product."""
        log_base = self.mean
        factors = []
        for slope in self.slopes:
            factor = self._build_factor(slope)
            if factor.factor != 1:
                factors.append(factor)
                log_base -= factor.rate * (slope.mean - factor.origin) / factor.step
        lookups = []
        for feature, entries in self.lookup_entries.items():
            numbers = {entry.code: round_exponential(entry.coefficient, self._term_tolerance) for entry in entries}
            log_base -= sum(math.log(numbers[entry.code]) * entry.row_fraction for entry in entries)
            lookups += _build_lookups(feature, numbers, neutral=1)
        base = round_exponential(log_base, self.tolerance)
        return Product(base, tuple(factors), lookups=tuple(lookups)) if factors or lookups else Constant(base)

    def _build_factor(self, slope: FittedSlope) -> Factor:
        """Build a factor that is 1 at a typical value of the rule's rows, so that the base is a typical output."""
        # A missing value counts as the origin, so with missing values the origin must be the fit's fill value.
        origin = (
            slope.numeric_input.fill
            if slope.has_missing
            else round_within_tolerance(slope.mean, _ORIGIN_TOLERANCE * slope.std)
        )
        min_rate, max_rate = _UNIT_STEP_RATE_RANGE
        step = 1.0
        if not min_rate <= abs(slope.coefficient) <= max_rate:
            step = 10.0 ** round(math.log10(slope.std / _STEPS_PER_DEVIATION))
        factor = round_exponential(slope.coefficient * step, self._term_tolerance * step / slope.std)
        return Factor(slope.numeric_input.name, factor, origin, step)


def _build_lookups(feature: Feature, numbers: dict[int, float], neutral: float) -> list[Lookup]:
    """Return a list of one lookup of `numbers` by code, or an empty list if all are `neutral`."""
    if all(number == neutral for number in numbers.values()):
        return []
    listed = {code: number for code, number in numbers.items() if number != neutral and code != MISSING_CODE}
    entries = {feature.categories[code]: number for code, number in listed.items()}
    return [Lookup(feature.name, entries, neutral, numbers.get(MISSING_CODE))]


class EquationApproximation(ConstantApproximation):
    """Least squares on the numbers and the categories.

    A point is (1, inputs, output), and the statistics are the Gram matrix of a region's points. A model is
    (-intercept, -coefficients, 1), so that its product with a point is the residual.

    Attributes
    ----------
    max_terms : int
        The maximum number of features in one equation.
    numeric_inputs : list of NumericInput
    categorical_inputs : list of CategoricalInput
    inputs : list of NumericInput and CategoryEncoding
    """

    def __init__(
        self, sample: Sample, max_terms: int, scale: TargetScale | None = None, fills: Mapping[str, float] | None = None
    ) -> None:
        """Select the inputs. `fills` maps a feature to its fill value, which by default is about its mean."""
        super().__init__(sample, scale=scale)
        self.max_terms = max_terms
        self.numeric_inputs = self._select_inputs(
            build_numeric_inputs(sample, fills or {}), sample, max(MAX_CANDIDATES, len(fills or {}))
        )
        self.categorical_inputs = build_categorical_inputs(sample, self.scale.transform_outputs(sample.outputs))
        self.inputs = self._select_inputs(
            [*self.numeric_inputs, *self._build_encodings(sample)], sample, MAX_CANDIDATES + _MAX_INDICATORS
        )

    def _select_inputs(self, inputs: list, sample: Sample, max_inputs: int) -> list:
        if len(inputs) <= max_inputs:
            return inputs
        best = select_columns_forward(self._compute_gram(inputs, sample, np.arange(len(sample))), max_inputs, penalty=0)
        return [inputs[column - 1] for column in sorted(best)]

    def _build_encodings(self, sample: Sample) -> list[CategoryEncoding]:
        """Encode features with few categories as indicators, and the others by their coefficients in a global fit."""
        encodings: list[CategoryEncoding] = []
        high_cardinality_inputs = []
        for category in sorted(self.categorical_inputs, key=lambda category: len(category.codes)):
            if len(encodings) + len(category.codes) - 1 <= _MAX_INDICATORS:
                encodings += category.indicators[1:]
            else:
                high_cardinality_inputs.append(category)
        if not high_cardinality_inputs:
            return encodings
        indicators = [indicator for category in high_cardinality_inputs for indicator in category.indicators]
        gram = self._compute_gram([*indicators, *self.numeric_inputs, *encodings], sample, np.arange(len(sample)))
        offsets = iter(-self.fit_models(gram[None])[0, 1:] / (self.std or 1))
        for feature, codes in high_cardinality_inputs:
            encodings.append(CategoryEncoding.from_codes(feature, codes, [next(offsets) for _ in codes]))
        return encodings

    @override
    def to_full_resolution(self) -> Approximation:
        if sum(len(category.codes) - 1 for category in self.categorical_inputs) <= _MAX_INDICATORS:
            return self
        full = copy(self)
        full.inputs = self._get_all_inputs()
        return full

    def to_residual_sample(self, sample: Sample) -> Sample:
        """Return `sample` with the residuals of one global equation as its outputs."""
        points = self.encode_points(sample)
        (model,) = self.fit_models((points.T @ points)[None])
        return replace(sample, outputs=self.compute_residuals(points, model))

    @override
    def encode_points(self, sample: Sample) -> np.ndarray:
        return self._encode_rows(self.inputs, sample, slice(None))

    def _encode_rows(self, inputs: Sequence[EquationInput], sample: Sample, rows: np.ndarray | slice) -> np.ndarray:
        targets = self.scale.transform_outputs(sample.outputs[rows]) - self.center
        columns = [entry.encode_column(sample.columns[entry.name][rows]) for entry in inputs]
        return np.column_stack([np.ones(len(targets)), *columns, targets])

    @override
    def build_design_matrix(self, sample: Sample) -> np.ndarray:
        return self.encode_points(sample)

    @override
    def compute_statistics(self, points: np.ndarray, groups: np.ndarray, n_groups: int) -> np.ndarray:
        parts = (points.take(rows, axis=0) for rows in group_row_indices(groups, n_groups))
        return np.array([part.T @ part for part in parts])

    @override
    def get_row_counts(self, statistics: np.ndarray) -> np.ndarray:
        return statistics[:, 0, 0]

    @override
    def compute_means(self, statistics: np.ndarray) -> np.ndarray:
        return statistics[:, 0, -1] / np.maximum(self.get_row_counts(statistics), 1)

    @override
    def fit_models(self, statistics: np.ndarray) -> np.ndarray:
        sizes = np.maximum(self.get_row_counts(statistics), 1)
        n_unknowns = statistics.shape[1] - 1
        # With too few rows for its inputs, an equation would overfit; shrink it toward their mean instead.
        ridges = np.where(sizes < ROWS_PER_TERM * n_unknowns, 1.0, RIDGE * sizes)
        ridge_pattern = np.eye(n_unknowns)
        ridge_pattern[0, 0] = RIDGE
        normal_matrices = statistics[:, :-1, :-1] + ridges[:, None, None] * ridge_pattern
        coefficients = np.linalg.solve(normal_matrices, statistics[:, :-1, -1:])[:, :, 0]
        return np.column_stack([-coefficients, np.ones(len(coefficients))])

    @override
    def compute_residuals(self, points: np.ndarray, models: np.ndarray) -> np.ndarray:
        return points @ models if models.ndim == 1 else np.einsum("ij,ij->i", points, models)

    @override
    def compute_losses(self, statistics: np.ndarray) -> np.ndarray:
        models = self.fit_models(statistics)
        return np.maximum(np.einsum("gi,gij,gj->g", models, statistics, models), 0)

    @override
    def compute_penalty(self, loss: float, n_rows: int) -> float:
        akaike_penalty = 2 * len(self.inputs) * loss / n_rows  # for the coefficients
        return super().compute_penalty(loss, n_rows) + akaike_penalty

    @override
    def fit_output(self, sample: Sample, rows: np.ndarray) -> Output:
        gram = self._compute_gram(self._get_all_inputs(), sample, rows)
        n_rows = max(float(gram[0, 0]), 1.0)  # their total weight
        # Generated rows derive from the real ones, so no equation has more coefficients than real rows.
        n_real = int(np.count_nonzero(sample.is_real[rows]))
        n_columns = min(int(n_rows) // ROWS_PER_TERM, n_real) - 1
        selected = self._select_columns(gram, n_columns, chance_gain_fraction=-math.expm1(-math.log(n_rows) / n_rows))
        if not selected:
            return super().fit_output(sample, rows)
        if self.scale.is_log:
            gram = self._compute_robust_gram(gram, selected, sample, rows)
        fit = self._fit_least_squares(gram, sorted(selected), sample.schema)
        output = fit.to_product() if self.scale.is_log else fit.to_linear()
        return output.clip_to_range(self.scale.low, self.scale.high)

    def _compute_robust_gram(
        self, gram: np.ndarray, selected: list[int], sample: Sample, rows: np.ndarray
    ) -> np.ndarray:
        """Reweight the Gram matrix with Huber weights, since the logarithms of outputs near zero are outliers."""
        columns = [0, *selected, len(gram) - 1]
        inputs = self._get_all_inputs()
        points = self._encode_rows([inputs[column - 1] for column in selected], sample, rows)
        selected_gram = gram[np.ix_(columns, columns)]
        for _ in range(_N_REWEIGHTING_STEPS):
            errors = np.abs(points @ self.fit_models(selected_gram[None])[0])
            limit = max(float(np.median(errors)), _MIN_HUBER_THRESHOLD)
            weights = sample.frequencies[rows] * limit / np.maximum(errors, limit)
            selected_gram = points.T @ (points * weights[:, None])
        robust = gram.copy()
        robust[np.ix_(columns, columns)] = selected_gram  # the others are not used again
        return robust

    def _get_all_inputs(self) -> list[EquationInput]:
        return [
            *self.numeric_inputs,
            *(indicator for category in self.categorical_inputs for indicator in category.indicators),
        ]

    def _get_category_columns(self) -> list[tuple[CategoricalInput, range]]:
        """Return the columns of each feature's indicators in the Gram matrix of `_get_all_inputs`."""
        ends = np.cumsum(
            [1 + len(self.numeric_inputs), *(len(category.codes) for category in self.categorical_inputs)]
        ).tolist()
        return [
            (category, range(ends[index], ends[index + 1])) for index, category in enumerate(self.categorical_inputs)
        ]

    def _build_candidates(self, gram: np.ndarray, chance_gain_fraction: float) -> list[ColumnGroup]:
        """Build a group for each feature. Any column would remove `chance_gain_fraction` of the loss by chance."""
        candidates = [ColumnGroup([column], chance_gain_fraction) for column in range(1, 1 + len(self.numeric_inputs))]
        for category, columns in self._get_category_columns():
            present = _order_reference_category_last(category, columns, gram[0])
            candidates.append(
                ColumnGroup(present, _MIN_LOOKUP_GAIN_FRACTION + chance_gain_fraction * (len(present) - 1))
            )
        return candidates

    def _select_columns(self, gram: np.ndarray, n_columns: int, chance_gain_fraction: float) -> list[int]:
        """Select at most `n_columns` columns, each of which removes enough loss."""
        selected = select_column_groups(
            gram, self._build_candidates(gram, chance_gain_fraction), self.max_terms, n_columns
        )
        min_gain_fractions = np.full(len(gram), max(chance_gain_fraction, _MIN_ENTRY_GAIN_FRACTION))
        min_gain_fractions[: 1 + len(self.numeric_inputs)] = chance_gain_fraction
        return eliminate_columns_backward(gram, selected, min_gain_fractions, n_columns)

    def _fit_least_squares(self, gram: np.ndarray, selected: list[int], schema: Schema) -> FittedEquation:
        """Fit the least-squares equation on some columns of the Gram matrix of `_get_all_inputs`."""
        n_rows = gram[0, 0]
        means = gram[0] / n_rows
        scatter = partial_out_column(gram, 0)
        solution = np.linalg.solve(scatter[np.ix_(selected, selected)], scatter[selected, -1])
        loss = max(scatter[-1, -1] - solution @ scatter[selected, -1], 0)
        coefficients = dict(zip(selected, solution.tolist(), strict=True))
        mean = self.center + means[-1]
        fit = FittedEquation(mean, self.compute_rounding_tolerance(math.sqrt(loss / n_rows), mean))
        for column, number in enumerate(self.numeric_inputs, 1):
            if column in coefficients:
                feature_mean = number.fill + number.scale * means[column]
                std = number.scale * math.sqrt(scatter[column, column] / n_rows)
                has_missing = schema[number.name].missing
                fit.slopes.append(
                    FittedSlope(number, coefficients[column] / number.scale, feature_mean, std, has_missing)
                )
        for category, columns in self._get_category_columns():
            codes = {column: code for column, code in zip(columns, category.codes, strict=True) if column in selected}
            if codes:
                fit.lookup_entries[category.feature] = [
                    FittedLookupEntry(code, coefficients[index], means[index]) for index, code in codes.items()
                ]
        return fit

    def _compute_gram(self, inputs: Sequence[EquationInput], sample: Sample, rows: np.ndarray) -> np.ndarray:
        """Compute the weighted Gram matrix of some rows, of shape (n_inputs + 2, n_inputs + 2)."""
        gram = np.zeros((len(inputs) + 2, len(inputs) + 2))
        chunk_rows = max(_CHUNK_CELLS // len(gram), len(gram))
        for start in range(0, len(rows), chunk_rows):
            chunk = rows[start : start + chunk_rows]
            points = self._encode_rows(inputs, sample, chunk)
            weights = sample.get_weights(chunk)
            gram += points.T @ (points if weights is None else points * weights[:, None])
        return gram


def _order_reference_category_last(category: CategoricalInput, columns: range, weights: np.ndarray) -> list[int]:
    """Return the non-empty columns. The others determine the last, so it is the reference category.

    That is False for a boolean, and otherwise the most common one of all rows, so that rules share it.
    """
    rarest_first = list(reversed(list(zip(columns, category.codes, strict=True))))
    if category.feature.kind == "boolean":
        rarest_first.sort(key=lambda pair: pair[1] == _FALSE_CODE)
    return [column for column, _ in rarest_first if weights[column] > 0]
