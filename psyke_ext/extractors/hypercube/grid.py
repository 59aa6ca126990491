"""GridEx and GridREx: split the input space top down, augment the cells, and merge similar neighbors, level by level.

A cube is cut into *slices* along each axis, and one slice of each axis makes a *cell*. The cell count is exponential in
the axes, so cells are never enumerated: the rows are grouped by cell, and only cells with a real row are kept.
"""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, ClassVar, override

import numpy as np

from psyke_ext.data.sample import Sample
from psyke_ext.errors import ParameterError, warn_caller
from psyke_ext.extractors.fitting.approximations import MajorityApproximation, TargetScale, check_link_and_bounds
from psyke_ext.extractors.fitting.equations import EquationApproximation
from psyke_ext.extractors.fitting.relevance import compute_relevances, select_important_features
from psyke_ext.extractors.hypercube.base import CubePartition, HypercubeExtractor, compute_augmentation_counts
from psyke_ext.extractors.hypercube.lattice import HIGH, LOW, POSITION_DTYPE, Lattice
from psyke_ext.extractors.hypercube.similarity import (
    ClassMeasure,
    CubePairs,
    EquationMeasure,
    GridCube,
    SimilarityMeasure,
    merge_cubes,
    stack_pair_statistics,
)
from psyke_ext.extractors.hypercube.strategies import Strategy
from psyke_ext.extractors.job import ExtractionJob
from psyke_ext.rules.rule import group_row_indices
from psyke_ext.rules.schema import Schema
from psyke_ext.type_aliases import ClassLabel, Predictor, RandomState
from psyke_ext.validation import Choice, Constraints, IntegerRange

MAX_OCCUPIED_CELLS = 2500
CUBES_PER_RULE = 8  # face merges get worse as they run out, so pruning takes the last steps
CELL_LIMIT_HINT = "decrease depth or the slice count, or split fewer features with an Adaptive strategy"

MAX_CELLS = 1_000_000  # in one split of one cube
MAX_SLICES = 4096  # of one feature, over all levels
MAX_DEPTH = 12
_DEFAULT_SLICES = (3, 3, 2)  # of the most important features, at the first level; later levels halve them
_DEFAULT_THRESHOLD_FRACTION = 0.05  # of the whole space's diversity

type SliceCounts = dict[
    str, list[int]
]  # for each feature that is cut, the most important first: its slices at each level


class CubeGrid:
    """Disjoint cubes that hold all the real rows. It starts as one cube.

    Attributes
    ----------
    cubes : list of GridCube
        Their `rows` are indices in the four arrays below, which grow as rows are generated.
    points : array of shape (n_rows, ...)
        Each row as the approximation takes it.
    positions : array of shape (n_rows, n_axes)
        Where it lies in the lattice.
    is_real : array of shape (n_rows,)
    source_row_indices : array of shape (n_rows,)
        The row of `job.search` that it is, or that it was copied from.
    generated : list of Sample
        The new rows of each level.
    """

    def __init__(self, job: ExtractionJob, lattice: Lattice, measure: SimilarityMeasure) -> None:
        self.job = job
        self.lattice = lattice
        self.measure = measure
        self.approximation = measure.approximation
        self.points = self.approximation.encode_points(job.search)
        self.positions = lattice.encode_positions(job.search)
        self.is_real = job.search.is_real
        self.source_row_indices = np.arange(len(job.search))
        self.generated: list[Sample] = []
        self.cubes = self._build_cubes(lattice.bounding_cube[None], [np.arange(len(job.search))])

    def split_cubes(
        self, parents: Sequence[GridCube], slices: Sequence[int], min_examples: int, absorb_empty_slices: bool
    ) -> list[list[GridCube]]:
        """Replace `parents` by their cells, each augmented to `min_examples` rows. Return the cells of each parent.

        `slices` has a count for each axis. With `absorb_empty_slices`, slices with no real row join their neighbors.
        """
        bounds_by_parent = {
            parent: self._compute_slice_bounds(parent, slices, absorb_empty_slices) for parent in parents
        }
        return self.split_cubes_at(bounds_by_parent, min_examples)

    def split_cubes_at(
        self, bounds_by_parent: Mapping[GridCube, list[np.ndarray]], min_examples: int
    ) -> list[list[GridCube]]:
        """Split as `split_cubes` does, given the bounds of the slices on each axis of each parent."""
        unsplit = [cube for cube in self.cubes if cube not in bounds_by_parent]
        corners_by_parent = []
        rows_by_cell: list[np.ndarray] = []
        for parent, bounds_by_axis in bounds_by_parent.items():
            max_cells = MAX_OCCUPIED_CELLS - len(unsplit) - len(rows_by_cell)
            corners, rows = self._find_occupied_cells(parent, bounds_by_axis, max_cells)
            corners_by_parent.append(corners)
            rows_by_cell += rows
        all_corners = np.concatenate(corners_by_parent)
        cells = self._build_cubes(all_corners, self._augment_cells(all_corners, rows_by_cell, min_examples))
        self.cubes = unsplit + cells
        remaining = iter(cells)
        return [list(islice(remaining, len(corners))) for corners in corners_by_parent]

    def merge_similar_cubes(self, threshold: float, final: bool) -> None:
        """Merge similar neighbors, the lowest joint diversity first. `final` means that no split follows."""
        self.cubes = self.compute_merged_cubes(self.cubes, threshold, final)

    def compute_merged_cubes(self, cubes: Sequence[GridCube], threshold: float, final: bool) -> list[GridCube]:
        """Return `cubes` merged as in `merge_similar_cubes`, without changing the grid."""
        return merge_cubes(cubes, partial(self._compute_diversity_costs, threshold=threshold, final=final))

    def to_partition(self, cubes: Sequence[GridCube], is_ordered: bool = False) -> CubePartition:
        return CubePartition(
            bodies=[self.lattice.build_body(cube.corners) for cube in cubes],
            statistics=np.array([cube.statistics for cube in cubes]),
            features=[axis.feature.name for axis in self.lattice.axes],
            generated=Sample.concatenate(*self.generated) if self.generated else None,
            is_ordered=is_ordered,
        )

    def merge_lowest_cost_cubes(self, n_cubes: int) -> None:
        """Merge the neighbors whose union adds the least loss, until `n_cubes` remain or no two share a face."""
        if len(self.cubes) > n_cubes:
            self.cubes = merge_cubes(self.cubes, self._compute_loss_costs, min_cubes=n_cubes)

    def _compute_slice_bounds(
        self, parent: GridCube, slices: Sequence[int], absorb_empty_slices: bool
    ) -> list[np.ndarray]:
        """Return, for each axis, the start of each of the parent's slices, and the end of the last."""
        real_rows = parent.rows[self.is_real[parent.rows]]
        bounds_by_axis = []
        for index, (axis, n_slices) in enumerate(zip(self.lattice.axes, slices, strict=True)):
            low, high = parent.corners[:, index].tolist()
            bounds = np.array(axis.compute_slice_bounds(low, high, n_slices) if n_slices > 1 else [low, high])
            if absorb_empty_slices:
                bounds = _absorb_empty_slices(bounds, self.positions[real_rows, index])
            bounds_by_axis.append(bounds)
        return bounds_by_axis

    def _find_occupied_cells(
        self, parent: GridCube, bounds_by_axis: list[np.ndarray], max_cells: int
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Find the corners of the cells that hold a real row, of shape (n_cells, 2, n_axes), and the rows of each."""
        positions = self.positions[parent.rows]
        shape = [len(bounds) - 1 for bounds in bounds_by_axis]
        slice_of_row = [_find_slice_indices(positions[:, axis], bounds) for axis, bounds in enumerate(bounds_by_axis)]
        cell_of_row = np.ravel_multi_index(slice_of_row, shape)
        occupied = np.unique(cell_of_row[self.is_real[parent.rows]])
        if len(occupied) > max_cells:
            raise ParameterError(f"the rows fall into more than {MAX_OCCUPIED_CELLS:,} cells; {CELL_LIMIT_HINT}")

        corners = np.empty((len(occupied), 2, len(shape)), dtype=POSITION_DTYPE)
        for axis, slice_of_cell in enumerate(np.unravel_index(occupied, shape)):
            corners[:, LOW, axis] = bounds_by_axis[axis][slice_of_cell]
            corners[:, HIGH, axis] = bounds_by_axis[axis][slice_of_cell + 1]

        groups = occupied.searchsorted(cell_of_row)
        groups[occupied.take(groups, mode="clip") != cell_of_row] = -1  # generated rows, in a cell with no real one
        return corners, [parent.rows[members] for members in group_row_indices(groups, len(occupied))]

    def _augment_cells(self, cells: np.ndarray, rows_by_cell: list[np.ndarray], min_examples: int) -> list[np.ndarray]:
        """Return each cell's rows, with generated rows where it has too few. This makes one oracle call.

        New rows are uniform along the axes. They take their other features from a real row of their cell.
        """
        counts = compute_augmentation_counts(self.job, np.array([len(rows) for rows in rows_by_cell]), min_examples)
        if not counts.any():
            return rows_by_cell
        rng = self.job.rng
        cell_of_row = np.repeat(np.arange(len(cells)), counts)
        positions = rng.integers(cells[cell_of_row, LOW], cells[cell_of_row, HIGH], dtype=POSITION_DTYPE)
        source_indices = self._draw_source_rows(rows_by_cell, cell_of_row)
        sample, retained = self.job.query_modified_rows(source_indices, self.lattice.draw_values(positions, rng))
        new_rows = self._add_rows(sample, positions[retained], source_indices[retained])
        new_by_cell = group_row_indices(cell_of_row[retained], len(cells))
        return [np.append(rows, new_rows[new]) for rows, new in zip(rows_by_cell, new_by_cell, strict=True)]

    def _draw_source_rows(self, rows_by_cell: list[np.ndarray], cell_of_row: np.ndarray) -> np.ndarray:
        """Draw a real row of its cell for each new row, as an index into `job.search`."""
        real_by_cell = [rows[self.is_real[rows]] for rows in rows_by_cell]
        sizes = np.array([len(rows) for rows in real_by_cell])
        starts = sizes.cumsum() - sizes
        drawn = starts[cell_of_row] + self.job.rng.integers(sizes[cell_of_row])
        return self.source_row_indices[np.concatenate(real_by_cell)[drawn]]

    def _add_rows(self, sample: Sample, positions: np.ndarray, source_indices: np.ndarray) -> np.ndarray:
        """Store generated rows, and return the positions that they get in the grid's arrays."""
        new_rows = len(self.points) + np.arange(len(sample))
        self.generated.append(sample)
        self.points = np.concatenate([self.points, self.approximation.encode_points(sample)])
        self.positions = np.concatenate([self.positions, positions])
        self.is_real = np.concatenate([self.is_real, sample.is_real])
        self.source_row_indices = np.concatenate([self.source_row_indices, source_indices])
        return new_rows

    def _build_cubes(self, cells: np.ndarray, rows_by_cell: list[np.ndarray]) -> list[GridCube]:
        """Build cubes from corners of shape (n_cells, 2, n_axes), with the statistics and diversity of their rows."""
        points = self.points.take(np.concatenate(rows_by_cell), axis=0)
        groups = np.repeat(np.arange(len(cells)), [len(rows) for rows in rows_by_cell])
        statistics = self.approximation.compute_statistics(points, groups, len(cells))
        diversities = self.measure.compute_diversities(statistics, self.points, rows_by_cell).tolist()
        return [GridCube(*fields) for fields in zip(cells, rows_by_cell, statistics, diversities, strict=True)]

    def _compute_diversity_costs(
        self, pairs: CubePairs, threshold: float, final: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        joint_statistics = np.array([first.statistics + second.statistics for first, second in pairs])
        joint_rows = (np.concatenate([first.rows, second.rows]) for first, second in pairs)
        diversities = self.measure.compute_diversities(joint_statistics, self.points, joint_rows)
        allowed = self.measure.can_merge(pairs, diversities, threshold, final)
        return np.where(allowed, diversities, np.inf), diversities

    def _compute_loss_costs(self, pairs: CubePairs) -> tuple[np.ndarray, np.ndarray]:
        first, second = stack_pair_statistics(pairs)
        losses = self.approximation.compute_losses
        added_losses = losses(first + second) - losses(first) - losses(second)
        return added_losses, np.full(len(pairs), np.nan)  # no split follows, so no diversity is needed


def _find_slice_indices(positions: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    return bounds[1:].searchsorted(positions, "right")


def _absorb_empty_slices(bounds: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the bounds, with each run of empty slices shared between its neighbors.

    With rows in the first and the last slice only, the bounds 0, 2, 4, 6, 8 become 0, 4, 8.
    """
    occupied = np.flatnonzero(np.bincount(_find_slice_indices(positions, bounds)))
    gap_starts = bounds[occupied[:-1] + 1]
    gap_ends = bounds[occupied[1:]]
    return np.concatenate([bounds[:1], (gap_starts + gap_ends) // 2, bounds[-1:]])


class GridExtractor(HypercubeExtractor):
    """The algorithm of GridEx and GridREx, which differ only in their measure."""

    parameter_constraints: ClassVar[Constraints] = {"depth": IntegerRange(1, MAX_DEPTH)}
    _checks_repeatability = False  # the grids guarantee one oracle call for the real rows, and one for each level

    depth: int
    strategy: Strategy | Sequence[Strategy] | None

    @override
    def validate_parameters(self, schema: Schema) -> None:
        super().validate_parameters(schema)

        if self.strategy is not None:
            # Relevance is not known before the predictor is queried, but even a feature with none may be cut.
            _check_grid_size(self._compute_strategy_slices(dict.fromkeys(schema.usable, 0.0)))

    @override
    def _build_partition(self, job: ExtractionJob, measure: SimilarityMeasure) -> CubePartition:
        grid, levels = self._build_initial_grid(job, measure)
        threshold = self._resolve_threshold(grid)
        for level, slices in enumerate(levels):
            parents = [cube for cube in grid.cubes if level == 0 or cube.diversity > threshold]
            if parents:
                grid.split_cubes(parents, slices, self.min_examples, absorb_empty_slices=self.complete)
            grid.merge_similar_cubes(threshold, final=level == self.depth - 1)
        limit = self._get_rule_limit()
        if limit:
            grid.merge_lowest_cost_cubes(limit * CUBES_PER_RULE if self.complete else limit)
        return grid.to_partition(grid.cubes)

    def _build_initial_grid(
        self, job: ExtractionJob, measure: SimilarityMeasure
    ) -> tuple[CubeGrid, list[tuple[int, ...]]]:
        """Return a grid of one cube and, for each level, the slice count of each axis."""
        if self.strategy is None:
            slices = self._get_default_slices(job, measure)
        else:
            slices = self._compute_strategy_slices(compute_relevances(job.search))
        _check_grid_size(slices)
        # Twice as fine as the finest slices, so that an empty slice can be halved.
        lattice = Lattice(job.search, {name: 2 * math.prod(counts) for name, counts in slices.items()})
        return CubeGrid(job, lattice, measure), _group_slices_by_level(slices)

    def _resolve_threshold(self, uncut_grid: CubeGrid) -> float:
        (root_cube,) = uncut_grid.cubes
        return _DEFAULT_THRESHOLD_FRACTION * root_cube.diversity if self.threshold is None else self.threshold

    def _get_default_slices(self, job: ExtractionJob, measure: SimilarityMeasure) -> SliceCounts:
        names = select_split_features(job, measure, len(_DEFAULT_SLICES))
        halvings = [2] * (self.depth - 1)
        return {name: [first, *halvings] for name, first in zip(names, _DEFAULT_SLICES, strict=False)}

    def _compute_strategy_slices(self, relevances: Mapping[str, float]) -> SliceCounts:
        strategies = self._get_level_strategies()
        slices = {}
        for name, relevance in relevances.items():
            counts = [strategy.slices_for(relevance) for strategy in strategies]
            if max(counts) > 1:
                slices[name] = counts
        return slices

    def _get_level_strategies(self) -> list[Strategy]:
        value = self.strategy
        levels: list[Any] = list(value) if isinstance(value, list | tuple) else [value] * self.depth
        if len(levels) != self.depth or not all(isinstance(strategy, Strategy) for strategy in levels):
            raise ParameterError(
                f"strategy must be Fixed, Adaptive, or a list of {self.depth} (the depth) of them; got {value!r}"
            )
        return levels


def select_split_features(job: ExtractionJob, measure: SimilarityMeasure, limit: int) -> list[str]:
    """Select the most important features of a small tree. For equations it is fitted to a global fit's residuals."""
    approximation = measure.approximation
    sample = (
        approximation.to_residual_sample(job.search) if isinstance(approximation, EquationApproximation) else job.search
    )
    return select_important_features(sample, limit, job.rng)


def _group_slices_by_level(slices: SliceCounts) -> list[tuple[int, ...]]:
    """Return each level's slice count for each feature. There is no level if no feature is split."""
    return list(zip(*slices.values(), strict=True))


def _check_grid_size(slices: SliceCounts) -> None:
    for level in _group_slices_by_level(slices):
        if math.prod(level) > MAX_CELLS:
            raise ParameterError(
                f"strategy splits {len(level)} features into over {MAX_CELLS:,} cells; {CELL_LIMIT_HINT}"
            )
    for name, counts in slices.items():
        if math.prod(counts) > MAX_SLICES:
            raise ParameterError(
                f"depth and strategy must give at most {MAX_SLICES:,} slices; got {math.prod(counts):,} for {name!r}"
            )


class GridEx(GridExtractor):
    """Rules from a grid of hypercubes, each with a class or a constant.

    At each level, a cube whose outputs are too diverse is cut into equal cells, and neighbors that are similar merge.
    A cube's diversity is the standard deviation of its outputs, or one minus the fraction of its most frequent class.

    Parameters
    ----------
    predictor : model, function or Oracle
        The model to explain. A fitted one is used as it is; an unfitted one is cloned and fitted on `X, y`.
    depth : int, default=3
        How many times a cube may be split; 12 at most.
    strategy : Fixed, Adaptive or a list with one for each level, optional
        Which features are cut, and into how many slices. By default the three most important in a small tree are cut
        into 3, 3 and 2 slices, and in half at later levels.
    threshold : float, optional
        A cube is split while its diversity is above this, and neighbors merge when their means are closer than this.
        By default, 5% of the diversity of all rows.
    min_examples : int, default=1
        A cell with fewer rows is augmented with random ones, which the predictor labels.
    output : {"mean", "median"}, default="mean"
        The constant of a regression rule.
    complete : bool, default=True
        If False, there is no default rule, and a row outside all cubes gets no prediction.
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
    >>> X = pd.DataFrame({"age": range(1, 81)})
    >>> grid = px.GridEx(lambda rows: rows["age"] > 60, depth=1, strategy=px.Fixed(4))
    >>> print(grid.extract(X))
    2 rules for output; the first that matches gives the answer. Rule statistics are from training rows.
    1. if age <= 60 then output = False  [support 60 rows, fidelity 1.000]
    2. otherwise output = True  [support 20 rows, fidelity 1.000]
    """

    parameter_constraints: ClassVar[Constraints] = {"output": Choice(("mean", "median"))}

    def __init__(
        self,
        predictor: Predictor,
        *,
        depth: int = 3,
        strategy: Strategy | Sequence[Strategy] | None = None,
        threshold: float | None = None,
        min_examples: int = 1,
        output: str = "mean",
        complete: bool = True,
        max_rules: int | None = None,
        min_support: int | None = None,
        default_class: ClassLabel | None = None,
        schema: Schema | None = None,
        random_state: RandomState = 0,
    ) -> None:
        super().__init__(predictor, max_rules, min_support, default_class, schema, random_state)
        self.depth = depth
        self.strategy = strategy
        self.threshold = threshold
        self.min_examples = min_examples
        self.output = output
        self.complete = complete


class GridREx(GridExtractor):
    """Rules from a grid of hypercubes, each with a linear equation.

    It cuts and merges as `GridEx` does, but a cube's diversity is the mean absolute error of its equation. A classifier
    gets GridEx's rules, with a warning.

    Parameters
    ----------
    predictor : model, function or Oracle
        The model to explain. A fitted one is used as it is; an unfitted one is cloned and fitted on `X, y`.
    depth : int, default=3
        How many times a cube may be split; 12 at most.
    strategy : Fixed, Adaptive or a list with one for each level, optional
        Which features are cut, and into how many slices. By default the three most important in a small tree, for what
        one equation misses, are cut into 3, 3 and 2 slices, and in half at later levels; the pruned rules' thresholds
        then slide off the grid where that lowers the loss.
    threshold : float, optional
        A cube is split while its diversity is above this, and neighbors merge when that of their union is not. By
        default, 5% of the diversity of all rows.
    min_examples : int, default=1
        A cell with fewer rows is augmented with random ones, which the predictor labels.
    max_terms : int, default=6
        The maximum number of features in one equation.
    link : {None, "identity", "log"}
        With "log", the search is for a small relative error, and an equation is a base times factors. `threshold`
        is then a relative error too.
    bounds : (float or None, float or None), optional
        The lowest and the highest output. By default an equation keeps the sign that the model always has;
        `(None, None)` lifts that.
    complete : bool, default=True
        If False, there is no default rule, and a row outside all cubes gets no prediction.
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
    ...     return 10.0 * rows["hours"] + 5.0 * (rows["hours"] - 40).clip(lower=0)
    >>> print(px.GridREx(pay, depth=1, strategy=px.Fixed(4)).extract(X))
    2 rules for output; the first that matches gives the answer. Rule statistics are from training rows.
    1. if hours <= 40 then output = 0 + 10 * hours  [support 40 rows, mean error 0, model gives 10 to 400]
    2. otherwise output = -200 + 15 * hours  [support 40 rows, mean error 0, model gives 415 to 1000]
    """

    parameter_constraints: ClassVar[Constraints] = {"max_terms": IntegerRange()}

    # Defaults for pickles that lack these attributes.
    link: str | None = None
    bounds: tuple[float | None, float | None] | None = None

    def __init__(
        self,
        predictor: Predictor,
        *,
        depth: int = 3,
        strategy: Strategy | Sequence[Strategy] | None = None,
        threshold: float | None = None,
        min_examples: int = 1,
        max_terms: int = 6,
        link: str | None = None,
        bounds: tuple[float | None, float | None] | None = None,
        complete: bool = True,
        max_rules: int | None = None,
        min_support: int | None = None,
        default_class: ClassLabel | None = None,
        schema: Schema | None = None,
        random_state: RandomState = 0,
    ) -> None:
        super().__init__(predictor, max_rules, min_support, default_class, schema, random_state)
        self.depth = depth
        self.strategy = strategy
        self.threshold = threshold
        self.min_examples = min_examples
        self.max_terms = max_terms
        self.link = link
        self.bounds = bounds
        self.complete = complete

    @override
    def validate_parameters(self, schema: Schema) -> None:
        super().validate_parameters(schema)

        check_link_and_bounds(self.link, self.bounds)

    @override
    def _allows_off_grid_thresholds(self, measure: SimilarityMeasure) -> bool:
        """Allow them for equations, whose breakpoints rarely lie on a grid, unless the user has set `strategy`."""
        return self.strategy is None and isinstance(measure, EquationMeasure)

    @override
    def _build_measure(self, sample: Sample) -> SimilarityMeasure:
        scale = TargetScale.from_sample(sample, self.link, self.bounds)
        if sample.schema.classes is None:
            return EquationMeasure(EquationApproximation(sample, self.max_terms, scale))
        warn_caller("classes have no equations, so GridREx works as GridEx does")
        return ClassMeasure(MajorityApproximation(sample))
