"""HEx, of Sabbatini and Calegari: a tree of grids, in which a cell gets a rule only if it gains over its parent.

A cell without a rule *inherits* that of its nearest ancestor with one, and is still cut further. The whole space has
the default rule, so every row is covered.
"""

from collections.abc import Sequence
from typing import override

import numpy as np

from psyke_ext.extractors.hypercube.base import CubePartition, LinearOutputExtractor
from psyke_ext.extractors.hypercube.grid import CUBES_PER_RULE, CubeGrid, GridExtractor
from psyke_ext.extractors.hypercube.similarity import GridCube, SimilarityMeasure
from psyke_ext.extractors.hypercube.strategies import Strategy
from psyke_ext.extractors.job import ExtractionJob
from psyke_ext.rules.schema import Schema
from psyke_ext.type_aliases import ClassLabel, Predictor, RandomState

_MIN_GAIN_FRACTION = 0.6  # of the threshold, for numbers; it is PSyKE's value


class HEx(LinearOutputExtractor, GridExtractor):
    """Rules from nested grids: exceptions first, and then the wider rules that they are exceptions to.

    It cuts as `GridEx` does. But a cell gets a rule of its own only if that gains over the rule of the cube around it:
    by giving another class, or by lowering the mean absolute error on the cell's rows by over 0.6 times `threshold`.

    Parameters
    ----------
    predictor : model, function or Oracle
        The model to explain. A fitted one is used as it is; an unfitted one is cloned and fitted on `X, y`.
    depth : int, default=3
        How many times a cube may be split; 12 at most.
    strategy : Fixed, Adaptive or a list with one for each level, optional
        Which features are cut, and into how many slices. By default the three most important in a small tree are cut
        into 3, 3 and 2 slices, and in half at later levels; the pruned rules' thresholds then slide off the grid
        where that lowers the loss.
    threshold : float, optional
        A cube is split while its diversity is above this, and neighbors merge as in `GridEx` or, with equations,
        `GridREx`. By default, 5% of the diversity of all rows.
    min_examples : int, default=1
        A cell with fewer rows is augmented with random ones, which the predictor labels.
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
    >>> X = pd.DataFrame({"age": range(1, 81)})
    >>> def fare(rows):
    ...     return rows["age"].between(21, 30).map({True: "student", False: "full"})
    >>> print(px.HEx(fare, strategy=px.Fixed(2)).extract(X))
    2 rules for output; the first that matches gives the answer. Rule statistics are from training rows.
    1. if 20 < age <= 30 then output = 'student'  [support 10 rows, fidelity 1.000]
    2. otherwise output = 'full'  [support 70 rows, fidelity 1.000]
    """

    complete = True

    def __init__(
        self,
        predictor: Predictor,
        *,
        depth: int = 3,
        strategy: Strategy | Sequence[Strategy] | None = None,
        threshold: float | None = None,
        min_examples: int = 1,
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
        self.depth = depth
        self.strategy = strategy
        self.threshold = threshold
        self.min_examples = min_examples
        self.output = output
        self.max_terms = max_terms
        self.link = link
        self.bounds = bounds

    @override
    def _build_partition(self, job: ExtractionJob, measure: SimilarityMeasure) -> CubePartition:
        grid, levels = self._build_initial_grid(job, measure)
        threshold = self._resolve_threshold(grid)
        min_gain = _MIN_GAIN_FRACTION * threshold if job.search.schema.classes is None else 0
        (root_cube,) = grid.cubes
        ancestor_by_cube = {root_cube: root_cube}  # for each cube to split, the one whose rule it inherits
        savings: dict[GridCube, float] = {}  # the cubes with a rule, the outermost first, and the error that each saves
        if self._get_rule_limit() == 1:  # only the default rule is allowed, so make no queries
            return grid.to_partition([root_cube], is_ordered=True)

        for level, slices in enumerate(levels):
            cells_by_parent = grid.split_cubes(
                list(ancestor_by_cube), slices, self.min_examples, absorb_empty_slices=True
            )
            next_ancestors = {}
            for ancestor, cells in zip(ancestor_by_cube.values(), cells_by_parent, strict=True):
                cells = grid.compute_merged_cubes(cells, threshold, final=level == self.depth - 1)
                for cell, gain in zip(cells, _compute_cell_gains(cells, ancestor, grid), strict=True):
                    if gain > min_gain:
                        savings[cell] = gain * len(cell.rows)
                    if cell.diversity > threshold:
                        next_ancestors[cell] = cell if cell in savings else ancestor
            ancestor_by_cube = next_ancestors
            grid.cubes = list(ancestor_by_cube)
            if not ancestor_by_cube:
                break

        innermost_first = self._select_best_cubes(savings)[::-1]
        return grid.to_partition([*innermost_first, root_cube], is_ordered=True)

    def _select_best_cubes(self, savings: dict[GridCube, float]) -> list[GridCube]:
        """Return the cubes in order, without those whose savings are too low to survive the rule limit."""
        limit = self._get_rule_limit()
        if limit is None:
            return list(savings)
        best = set(sorted(savings, key=lambda cube: -savings[cube])[: limit * CUBES_PER_RULE])
        return [cube for cube in savings if cube in best]

    @override
    def _allows_off_grid_thresholds(self, measure: SimilarityMeasure) -> bool:
        """Allow them unless the user has set `strategy`."""
        return self.strategy is None


def _compute_cell_gains(cells: Sequence[GridCube], ancestor: GridCube, grid: CubeGrid) -> list[float]:
    """Compute each cell's reduction in mean error under its own output, relative to that of `ancestor`."""
    approximation = grid.approximation
    inherited, *models = approximation.fit_models(np.array([cube.statistics for cube in (ancestor, *cells)]))
    gains = []
    for cell, model in zip(cells, models, strict=True):
        points = grid.points[cell.rows]
        gains.append(
            approximation.compute_mean_error(points, inherited) - approximation.compute_mean_error(points, model)
        )
    return gains
