"""GInGER: a grid whose split points are found by a genetic algorithm.

An *individual* is a grid, with `max_slices` *genes* for each axis. A gene is a split point as a fraction of the axis. A
gene outside [0, 1] makes no split, so the number of splits evolves along with their positions.

A *population* is an array of shape (n_individuals, n_axes, n_genes). Each axis's genes are sorted, so that crossover
pairs corresponding genes.
"""

import math
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from typing import Any, ClassVar, override

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from psyke_ext.data.sample import Sample
from psyke_ext.errors import ParameterError
from psyke_ext.extractors.fitting.approximations import Approximation
from psyke_ext.extractors.hypercube.base import CubePartition, LinearOutputExtractor
from psyke_ext.extractors.hypercube.grid import CUBES_PER_RULE, MAX_CELLS, CubeGrid, select_split_features
from psyke_ext.extractors.hypercube.lattice import Lattice, NumericAxis
from psyke_ext.extractors.hypercube.similarity import SimilarityMeasure
from psyke_ext.extractors.job import ExtractionJob
from psyke_ext.rules.schema import Schema
from psyke_ext.type_aliases import ClassLabel, Predictor, RandomState
from psyke_ext.validation import Constraints, IntegerRange, NumberRange

_CROSSOVER_PROBABILITY = 0.8
_MUTATION_PROBABILITY = 0.5
_RESET_PROBABILITY = 0.1  # for a mutant's gene; small steps alone would hardly ever add or remove a cut
_GENE_MARGIN = 0.4  # how far genes reach beyond 0 and 1
_MAX_STALLED_GENERATIONS = 15

_DEFAULT_FEATURE_COUNT = 3
_DEFAULT_SIGMA = 0.1  # of an axis
_MAX_SIZE_PARAMETER = 2000  # the genes and the tournaments of a generation must fit in memory
_N_AXIS_STEPS = 100  # a number may be cut at about each percentile
# Every generation reads the statistics of all rows. So the more numbers those have, the fewer rows are evaluated.
_MAX_FITNESS_VALUES = 300_000
_MIN_FITNESS_ROWS = 1000
_MAX_FITNESS_ROWS = 10_000
_MAX_BATCH_VALUES = 4_000_000  # bounds the memory for the grids that are evaluated at once


@dataclass
class GeneticAlgorithm:
    """Tournament selection, blend crossover and Gaussian mutation. The best individual always survives.

    Attributes
    ----------
    alpha : float
        How far a child's gene may lie outside its parents', as a fraction of the distance between them.
    sigmas : array of shape (n_axes,)
        The standard deviation of a mutation.
    gene_mutation_probability : float
        The probability that a mutation moves any one gene.
    tournament_size : int
    rng : numpy.random.Generator
    """

    alpha: float
    sigmas: np.ndarray
    gene_mutation_probability: float
    tournament_size: int
    rng: np.random.Generator

    def find_fittest(
        self, compute_costs: Callable[[np.ndarray], np.ndarray], n_individuals: int, n_genes: int, n_generations: int
    ) -> np.ndarray:
        """Return the lowest-cost individual, of shape (n_axes, n_genes). `compute_costs` takes a population."""
        population = np.sort(self._draw_genes((n_individuals, len(self.sigmas), n_genes)))
        costs = compute_costs(population)
        n_stalled = 0
        for _ in range(n_generations):
            best = costs.argmin()
            children = self._apply_mutation(self._apply_crossover(self._select_parents(population, costs)))
            children = np.sort(children.clip(-_GENE_MARGIN, 1 + _GENE_MARGIN))[1:]
            population = np.concatenate([population[best, None], children])
            costs = np.append(costs[best], compute_costs(children))
            n_stalled = 0 if costs.min() < costs[0] else n_stalled + 1
            if n_stalled == _MAX_STALLED_GENERATIONS:
                break
        return population[costs.argmin()]

    def _draw_genes(self, shape: tuple[int, ...]) -> np.ndarray:
        return self.rng.uniform(-_GENE_MARGIN, 1 + _GENE_MARGIN, shape)

    def _select_parents(self, population: np.ndarray, costs: np.ndarray) -> np.ndarray:
        """Select as many parents as there are individuals, each by a tournament."""
        contestants = self.rng.integers(len(population), size=(len(population), self.tournament_size))
        return population[contestants[np.arange(len(population)), costs[contestants].argmin(axis=1)]]

    def _apply_crossover(self, parents: np.ndarray) -> np.ndarray:
        """Blend most individuals with a mate. The parents are in random order, so reversing them pairs them."""
        blend_factors = self.rng.uniform(-self.alpha, 1 + self.alpha, parents.shape)
        is_crossed = self.rng.random((len(parents), 1, 1)) < _CROSSOVER_PROBABILITY
        return np.where(is_crossed, parents + blend_factors * (parents[::-1] - parents), parents)

    def _apply_mutation(self, population: np.ndarray) -> np.ndarray:
        shape = population.shape
        is_moved = self.rng.random(shape) < self.gene_mutation_probability
        is_redrawn = self.rng.random(shape) < _RESET_PROBABILITY
        is_mutant = self.rng.random((len(population), 1, 1)) < _MUTATION_PROBABILITY
        moved = np.where(is_moved, population + self.sigmas[:, None] * self.rng.standard_normal(shape), population)
        mutants = np.where(is_redrawn, self._draw_genes(shape), moved)
        return np.where(is_mutant, mutants, population)


class GInGER(LinearOutputExtractor):
    """Rules from a grid whose cuts are found by a genetic search.

    A population of grids evolves by tournaments, blending and mutation. The fittest grid has the fewest wrong classes
    or the least squared error, with a penalty for each cell. The predictor is queried only on the rows of `X`.

    Parameters
    ----------
    predictor : model, function or Oracle
        The model to explain. A fitted one is used as it is; an unfitted one is cloned and fitted on `X, y`.
    features : list of str, optional
        Those that may be cut. By default the three most important in a small tree. Equations may use any feature.
    sigmas : list of float, optional
        For each of `features`, the typical step of a mutation: in its own units, or in categories. It is applied as
        that fraction of the range, with the rows spread evenly. By default a step passes a tenth of the rows.
    max_slices : int, default=3
        The maximum number of splits of one feature, as in PSyKE. That gives it one more slice.
    alpha : float, default=0.5
        How far a child's cut may lie outside those of its parents, as a fraction of the distance between them.
    indpb : float, default=0.5
        The probability that a mutation moves any one cut.
    tournsize : int, default=3
        How many grids compete to become a parent.
    n_gen : int, default=50
        The maximum number of generations. The search ends sooner once 15 in a row have found no fitter grid.
    n_pop : int, default=50
        The number of grids in a generation; 2,000 at most.
    threshold : float, optional
        Neighboring cells that are similar within this merge, as in `GridEx` or, with equations, `GridREx`.
    output : {"mean", "median", "linear"}, default="mean"
        What a rule for numbers concludes: a constant, or an equation.
    max_terms : int, default=6
        The maximum number of features in one equation.
    link : {None, "identity", "log"}
        With "log", the search is for a small relative error, and an equation is a base times factors. `threshold`
        is then a relative error too.
    bounds : (float or None, float or None), optional
        The lowest and the highest output. By default an equation keeps the sign that the model always has.
    max_rules : int, optional
        The maximum number of rules, including the default rule. By default 8, or no limit if `threshold` is given.
    min_support : int, optional
        The minimum number of rows of `X` on which each rule fires. Integer weights count as rows.
    default_class : label, optional
        The class of the default rule. Every other class is then given only by rules with conditions.
    schema : Schema, optional
        A partial description of the columns. The rest is inferred from `X`.
    random_state : int, numpy generator, RandomState or None, default=0
        The same seed gives the same theory.

    Attributes
    ----------
    theory_ : Theory
        The rules, which `extract(X, y=None)` also returns. `fit`, `predict` and `score` work as in scikit-learn.
    oracle_ : Oracle
        The fitted predictor, with the count of queries made.

    Examples
    --------
    >>> import pandas as pd
    >>> import psyke_ext as px
    >>> X = pd.DataFrame({"hours": range(1, 81)})
    >>> def pay(rows):
    ...     return 10.0 * rows["hours"] + 100.0 * (rows["hours"] > 37)
    >>> print(px.GInGER(pay, output="linear").extract(X))
    2 rules for output; the first that matches gives the answer. Rule statistics are from training rows.
    1. if hours <= 37 then output = 0 + 10 * hours  [support 37 rows, mean error 0, model gives 10 to 370]
    2. otherwise output = 100 + 10 * hours  [support 43 rows, mean error 0, model gives 480 to 900]
    """

    parameter_constraints: ClassVar[Constraints] = {
        "max_slices": IntegerRange(1, _MAX_SIZE_PARAMETER),
        "alpha": NumberRange(0, 10),
        "indpb": NumberRange(0, 1),
        "tournsize": IntegerRange(1, _MAX_SIZE_PARAMETER),
        "n_gen": IntegerRange(),
        "n_pop": IntegerRange(2, _MAX_SIZE_PARAMETER),
    }
    complete = True
    min_examples = 1

    def __init__(
        self,
        predictor: Predictor,
        *,
        features: Sequence[str] | None = None,
        sigmas: Sequence[float] | None = None,
        max_slices: int = 3,
        alpha: float = 0.5,
        indpb: float = 0.5,
        tournsize: int = 3,
        n_gen: int = 50,
        n_pop: int = 50,
        threshold: float | None = None,
        output: str = "mean",
        max_terms: int = 6,
        link: str | None = None,
        bounds: tuple[float | None, float | None] | None = None,
        max_rules: int | None = None,
        min_support: int | None = None,
        default_class: ClassLabel | None = None,
        schema: Schema | None = None,
        random_state: RandomState = 0,
    ) -> None:
        super().__init__(predictor, max_rules, min_support, default_class, schema, random_state)
        self.features = features
        self.sigmas = sigmas
        self.max_slices = max_slices
        self.alpha = alpha
        self.indpb = indpb
        self.tournsize = tournsize
        self.n_gen = n_gen
        self.n_pop = n_pop
        self.threshold = threshold
        self.output = output
        self.max_terms = max_terms
        self.link = link
        self.bounds = bounds

    @override
    def validate_parameters(self, schema: Schema) -> None:
        super().validate_parameters(schema)
        n_features = min(_DEFAULT_FEATURE_COUNT, len(schema.usable))
        if self.features is not None:
            n_features = len(_validate_feature_names(self.features, schema))
        if (int(self.max_slices) + 1) ** n_features > MAX_CELLS:
            raise ParameterError(
                f"the grid must have at most {MAX_CELLS:,} cells; got max_slices={self.max_slices} "
                f"for {n_features} features"
            )
        if self.sigmas is not None:
            if self.features is None or not _is_list(self.sigmas) or len(self.sigmas) != n_features:
                raise ParameterError(f"sigmas must be a list with a number for each of features; got {self.sigmas!r}")
            for sigma in self.sigmas:
                NumberRange(closed="neither").validate("each of sigmas", sigma)

    @override
    def _build_partition(self, job: ExtractionJob, measure: SimilarityMeasure) -> CubePartition:
        if self.features is None:
            names = select_split_features(job, measure, _DEFAULT_FEATURE_COUNT)
        else:
            names = _validate_feature_names(self.features, job.search.schema)
        lattice = Lattice(job.search, dict.fromkeys(names, _N_AXIS_STEPS), by_frequency=True)
        grid = CubeGrid(job, lattice, measure)
        if not names:
            return grid.to_partition(grid.cubes)

        fitness = _GridFitness(job.search, lattice, measure.approximation, job.rng)
        genetic_algorithm = GeneticAlgorithm(
            self.alpha, self._compute_relative_sigmas(lattice), self.indpb, self.tournsize, job.rng
        )
        fittest = genetic_algorithm.find_fittest(fitness.compute_costs, self.n_pop, self.max_slices, self.n_gen)

        (root_cube,) = grid.cubes
        grid.split_cubes_at({root_cube: fitness.decode_bounds(fittest)}, self.min_examples)
        if self.threshold is not None:
            grid.merge_similar_cubes(self.threshold, final=True)
        limit = self._get_rule_limit()
        if limit:
            grid.merge_lowest_cost_cubes(limit * CUBES_PER_RULE)
        return grid.to_partition(grid.cubes)

    def _compute_relative_sigmas(self, lattice: Lattice) -> np.ndarray:
        """Compute the typical step of a mutation on each axis, as a fraction of it."""
        if self.sigmas is None:
            return np.full(len(lattice.axes), _DEFAULT_SIGMA)
        spans = [np.ptp(axis.edges) if isinstance(axis, NumericAxis) else axis.size for axis in lattice.axes]
        return np.array([sigma / (span or 1) for sigma, span in zip(self.sigmas, spans, strict=True)])

    @override
    def _allows_off_grid_thresholds(self, measure: SimilarityMeasure) -> bool:
        """Allow them, since the best split point of a whole slice may not be the best for one rule."""
        return True


class _GridFitness:
    """The decoding of a population's genes to grids, and the grids' costs, computed in batches.

    Rows at the same lattice position always share a cell, so their statistics are aggregated by position.
    """

    def __init__(
        self, sample: Sample, lattice: Lattice, approximation: Approximation, rng: np.random.Generator
    ) -> None:
        self.approximation = approximation
        self.sizes = np.array(lattice.shape)
        # Missing values always get their own slice.
        self.fixed_bounds = [axis.compute_slice_bounds(0, axis.size, 1) for axis in lattice.axes]

        first_point = approximation.encode_points(sample.take(np.arange(1)))
        self.statistics_shape = approximation.compute_statistics(first_point, np.zeros(1, dtype=np.intp), 1).shape[1:]
        max_rows = _MAX_FITNESS_VALUES // math.prod(self.statistics_shape)
        sample = sample.subsample_rows(min(max(max_rows, _MIN_FITNESS_ROWS), _MAX_FITNESS_ROWS), rng)
        self.n_rows = len(sample)
        self.unique_positions, position_of_row = np.unique(
            lattice.encode_positions(sample), axis=0, return_inverse=True
        )
        statistics = approximation.compute_statistics(
            approximation.encode_points(sample), position_of_row.ravel(), len(self.unique_positions)
        )
        self.position_statistics = np.ascontiguousarray(
            statistics.reshape(len(self.unique_positions), -1), dtype=np.float64
        )

    def decode_bounds(self, genes: np.ndarray) -> list[np.ndarray]:
        """Return, for each axis, the start of each of one individual's slices, and the end of the last."""
        return [
            np.union1d(fixed, split_points)
            for fixed, split_points in zip(self.fixed_bounds, self._decode_split_points(genes), strict=True)
        ]

    def compute_costs(self, population: np.ndarray) -> np.ndarray:
        """Compute each grid's loss plus a rule penalty for each occupied cell, of shape (n_individuals,)."""
        max_cells = min((population.shape[2] + 2) ** len(self.sizes), len(self.unique_positions))
        values_per_individual = len(self.unique_positions) + max_cells * self.position_statistics.shape[1]
        batch_size = max(_MAX_BATCH_VALUES // values_per_individual, 1)
        starts = range(0, len(population), batch_size)
        return np.concatenate([self._compute_batch_costs(population[start : start + batch_size]) for start in starts])

    def _compute_batch_costs(self, population: np.ndarray) -> np.ndarray:
        n_individuals = len(population)
        cells = self._compute_cell_ids(population)
        cell_numbers, occupied = pd.factorize(cells.ravel())
        individual_of_cell = occupied % n_individuals
        # A column for each position, with a one for its cell in each grid.
        column_starts = np.arange(len(self.unique_positions) + 1) * n_individuals
        membership = csc_array(
            (np.ones(cells.size), cell_numbers, column_starts), (len(occupied), len(self.unique_positions))
        )
        statistics = (membership @ self.position_statistics).reshape(-1, *self.statistics_shape)
        losses = np.bincount(individual_of_cell, self.approximation.compute_losses(statistics))
        penalties = np.array([self.approximation.compute_penalty(loss, self.n_rows) for loss in losses.tolist()])
        return losses + penalties * np.bincount(individual_of_cell)

    def _decode_split_points(self, genes: np.ndarray) -> np.ndarray:
        """Convert genes of shape (..., n_axes, n_genes) to positions. One at either end of its axis has no effect."""
        return np.rint(genes.clip(0, 1) * self.sizes[:, None]).astype(np.intp)

    def _compute_cell_ids(self, population: np.ndarray) -> np.ndarray:
        """Compute an id for each position's cell in each grid, of shape (n_positions, n_individuals).

        Its remainder on division by `n_individuals` is the individual, so no two grids share a number.
        """
        n_individuals, _, n_genes = population.shape
        individuals = np.arange(n_individuals)
        split_points = self._decode_split_points(population)
        cells = np.tile(individuals, (len(self.unique_positions), 1))
        stride = n_individuals
        for axis, fixed in enumerate(self.fixed_bounds):
            starts_slice = np.zeros((self.sizes[axis] + 1, n_individuals), dtype=bool)
            starts_slice[split_points[:, axis], individuals[:, None]] = True
            starts_slice[fixed] = True
            slice_of_position = starts_slice.cumsum(axis=0) - 1
            cells += (stride * slice_of_position).take(self.unique_positions[:, axis], axis=0)
            stride *= n_genes + len(fixed) - 1
        return cells


def _is_list(value: Any) -> bool:
    return pd.api.types.is_list_like(value, allow_sets=False) and isinstance(value, Sized)


def _validate_feature_names(features: Any, schema: Schema) -> list[str]:
    """Return the names in `features`, which must be a list of distinct usable features."""
    if not _is_list(features) or not len(features):
        raise ParameterError(f"features must be a list of column names, in square brackets; got {features!r}")
    names = [str(feature) for feature in features]
    for name in names:
        if name not in schema.usable:
            raise ParameterError(f"features must name columns that rules may use; got {name!r}")
        if names.count(name) > 1:
            raise ParameterError(f"features must be distinct; got {name!r} twice")
    return names
