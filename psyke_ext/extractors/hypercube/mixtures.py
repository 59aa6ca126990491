"""Gaussian mixtures, which several hypercube methods use to find the groups in a sample.

Within a *component* the columns are independent, as they are within a cube. A number is Gaussian, and a category is
drawn from the component's own frequencies. Whether a number is missing counts as one more category.

A row's log density is then linear in its *terms*: for each number whether it is present, its value and its square, and
an indicator for each category. So either step of expectation-maximization is one product of matrices, and the mixtures
of all sizes take it together, with their components side by side.
"""

import numpy as np

from psyke_ext.data.sample import Sample
from psyke_ext.data.splitting import sample_row_indices

_MAX_FITTING_ROWS = 2000
_MAX_CATEGORIES = 16  # of one column; the rarer ones count as one
_MAX_STEPS = 30
_TOLERANCE = 2e-3  # the gain in log likelihood, for each row, below which the iteration stops
_MIN_VARIANCE = 0.01  # of the column's; else a component collapses onto a value that many rows share
_PRIOR_COUNT = 0.1  # of each category in each component, so that no row is impossible
_SEED_TRIALS = 4
_MIN_EXPONENT = -50.0  # exp is slow where it underflows


def assign_mixture_components(
    sample: Sample,
    max_components: int,
    rng: np.random.Generator,
    *,
    min_components: int = 2,
    output_weight: float = 0.0,
    max_steps: int = _MAX_STEPS,
) -> np.ndarray:
    """Return each row's component in the mixture of the lowest Bayesian information criterion.

    Parameters
    ----------
    sample : Sample
        Every row counts once, whatever its weight.
    max_components, min_components : int
        The sizes of mixture that are tried. There are fewer components if too few rows differ.
    rng : numpy.random.Generator
    output_weight : float
        The weight of the outputs relative to one column. By default they are ignored.
    max_steps : int
        Of expectation-maximization, which stops earlier once it converges.

    Returns
    -------
    array of shape (n_rows,)
        Numbers from 0 up, with none left out.
    """
    terms = _SufficientStatistics(sample, output_weight)
    fitting_rows = (
        sample_row_indices(len(sample), _MAX_FITTING_ROWS, rng) if len(sample) > _MAX_FITTING_ROWS else slice(None)
    )
    values = terms.values[:, fitting_rows]
    distances = _compute_seed_distances(terms.to_points(values), max_components, rng)
    n_seeds = len(distances)
    if n_seeds == 1:
        return np.zeros(len(sample), dtype=np.intp)
    sizes = np.arange(min(min_components, n_seeds), n_seeds + 1)
    coefficients = _fit_best_mixture(terms, values, distances, sizes, max_steps)
    components = (coefficients @ terms.values).argmax(axis=0)
    new_numbers = np.cumsum(np.bincount(components) > 0) - 1
    return new_numbers[components]


def compute_standardized_points(sample: Sample) -> np.ndarray:
    """Compute the rows as standard scores and indicators, of shape (n_dimensions, n_rows)."""
    terms = _SufficientStatistics(sample, output_weight=0)
    return terms.to_points(terms.values)


class _SufficientStatistics:
    """The rows' terms, and the coefficients that turn them into log densities.

    Attributes
    ----------
    values : array of shape (n_terms, n_rows)
        Ones; then whether each number is present; the standardized numbers; their squares; the indicators.
    weights : array of shape (n_terms,)
        How much each term counts.
    n_parameters : float
        Those of one component, each counted by its weight.
    """

    def __init__(self, sample: Sample, output_weight: float) -> None:
        numbers = []
        categories = []
        for feature in sample.features:
            column = sample.columns[feature.name]
            if feature.is_number and not feature.is_indicator:
                numbers.append(column)
            else:
                categories.append(column)
        categories += [is_missing for is_missing in map(np.isnan, numbers) if is_missing.any()]
        number_weights = [1.0] * len(numbers)
        category_weights = [1.0] * len(categories)
        if output_weight and sample.schema.classes is None:
            numbers.append(sample.outputs)
            number_weights.append(output_weight)
        elif output_weight:
            categories.append(sample.outputs)
            category_weights.append(output_weight)

        is_present, standard = _standardize_columns(
            np.array(numbers, dtype=np.float64).reshape(len(numbers), len(sample))
        )
        indicators = [_encode_indicators(column) for column in categories]
        widths = np.array([len(block) for block in indicators], dtype=np.intp)
        self.values = np.concatenate([np.ones((1, len(sample))), is_present, standard, standard**2, *indicators])
        self.weights = np.concatenate([[1.0], number_weights * 3, np.repeat(category_weights, widths)])
        self.n_parameters = 1 + 2 * sum(number_weights) + float((widths - 1) @ np.array(category_weights))
        self._widths = np.repeat(widths, widths)
        self._non_missing, self._numbers, self._squares = (
            slice(1 + block * len(numbers), 1 + (block + 1) * len(numbers)) for block in range(3)
        )
        self._indicators = slice(self._squares.stop, None)

    def to_points(self, values: np.ndarray) -> np.ndarray:
        """Return the rows as points of a Euclidean space, of shape (n_dimensions, n_rows)."""
        scales = np.sqrt(self.weights)[:, None]
        return np.concatenate([values[part] * scales[part] for part in (self._numbers, self._indicators)])

    def compute_coefficients(self, totals: np.ndarray, n_rows: int) -> np.ndarray:
        """Compute coefficients from the components' term totals. Both are of shape (n_components, n_terms)."""
        sizes = totals[:, :1] + _PRIOR_COUNT
        n_non_missing = totals[:, self._non_missing] + 1e-12
        means = totals[:, self._numbers] / n_non_missing
        variances = totals[:, self._squares] / n_non_missing - means**2 + _MIN_VARIANCE
        slopes = means / variances
        frequencies = (totals[:, self._indicators] + _PRIOR_COUNT) / (totals[:, :1] + _PRIOR_COUNT * self._widths)
        offsets = -0.5 * (means * slopes + np.log(variances))
        blocks = [np.log(sizes / n_rows), offsets, slopes, -0.5 / variances, np.log(frequencies)]
        return np.concatenate(blocks, axis=1) * self.weights


def _standardize_columns(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each value is present, and its standard score or else 0, of shape (n_columns, n_rows)."""
    is_present = ~np.isnan(numbers)
    n_non_missing = np.maximum(is_present.sum(axis=1, keepdims=True), 1)
    imputed = np.where(is_present, numbers, 0.0)
    magnitudes = np.abs(imputed).max(axis=1, keepdims=True)
    imputed /= np.where(magnitudes > 0, magnitudes, 1)  # so that no square overflows, and a constant is exactly 1
    centered = (imputed - imputed.sum(axis=1, keepdims=True) / n_non_missing) * is_present
    deviations = np.sqrt((centered**2).sum(axis=1, keepdims=True) / n_non_missing)
    return is_present, centered / np.where(deviations > 0, deviations, 1)


def _encode_indicators(column: np.ndarray) -> np.ndarray:
    """One-hot encode a column, of shape (n_categories, n_rows). A missing value is a category too."""
    codes = np.where(np.isnan(column), -1, column).astype(np.intp) + 1
    counts = np.bincount(codes)
    most_frequent = np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), _MAX_CATEGORIES)]
    indicators = codes == most_frequent[:, None]
    indicators[-1] = ~indicators[:-1].any(axis=0)
    return indicators


def _compute_seed_distances(points: np.ndarray, n_seeds: int, rng: np.random.Generator) -> np.ndarray:
    """Compute the squared distances from seed rows, selected as in k-means++, of shape (n_seeds, n_rows)."""
    lengths = (points**2).sum(axis=0)
    noise = 1e-9 * lengths.max()

    def compute_distances(rows: np.ndarray) -> np.ndarray:
        distances = lengths[rows, None] + lengths - 2 * points[:, rows].T @ points
        return np.where(distances > noise, distances, 0.0)

    selected = [compute_distances(rng.integers(len(lengths), size=1))[0]]
    nearest = selected[0]
    while len(selected) < n_seeds and nearest.any():
        totals = nearest.cumsum()
        trials = compute_distances(totals.searchsorted(rng.random(_SEED_TRIALS) * totals[-1]))
        selected.append(trials[np.minimum(trials, nearest).sum(axis=1).argmin()])
        nearest = np.minimum(nearest, selected[-1])
    return np.array(selected)


def _fit_best_mixture(
    terms: _SufficientStatistics, values: np.ndarray, distances: np.ndarray, sizes: np.ndarray, max_steps: int
) -> np.ndarray:
    """Fit a mixture of each size, from that many leading seeds. Return the coefficients of the best."""
    n_rows = values.shape[1]
    starts = sizes.cumsum() - sizes
    spans = [slice(start, start + size) for start, size in zip(starts.tolist(), sizes.tolist(), strict=True)]
    # Of shape (n_components, n_rows): how much of each row belongs to each component.
    memberships = np.concatenate([np.eye(size)[:, distances[:size].argmin(axis=0)] for size in sizes])
    likelihoods = np.full(len(sizes), -np.inf)
    for _ in range(max_steps):
        coefficients = terms.compute_coefficients(memberships @ values.T, n_rows)
        memberships = coefficients @ values
        previous_likelihoods = likelihoods
        likelihoods = np.array([_normalize_log_densities(memberships[span]) for span in spans])
        if (likelihoods - previous_likelihoods).max() < _TOLERANCE * n_rows:
            break
    criteria = sizes * terms.n_parameters * np.log(n_rows) - 2 * likelihoods
    return coefficients[spans[criteria.argmin()]]


def _normalize_log_densities(densities: np.ndarray) -> float:
    """Turn one mixture's log densities into memberships, in place. Return its log likelihood."""
    highest = densities.max(axis=0)
    np.exp(np.maximum(densities - highest, _MIN_EXPONENT), out=densities)
    totals = densities.sum(axis=0)
    densities /= totals
    return float((highest + np.log(totals)).sum())
