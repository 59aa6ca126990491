"""ITER: grow hypercubes bottom up from single rows, by slabs. Each round tries all slabs in one oracle call.

A *slab* is a cube that is one step thick and covers a whole face of another, on its outside. A *cell* is a single
position of the lattice; only those with a real row are stored, and they are *free* until a cube covers them.
"""

from typing import ClassVar, NamedTuple, override

import numpy as np
from scipy.spatial import KDTree

from psyke_ext.extractors.fitting.approximations import Approximation
from psyke_ext.extractors.fitting.relevance import select_important_features
from psyke_ext.extractors.hypercube.base import CubePartition, HypercubeExtractor, compute_augmentation_counts
from psyke_ext.extractors.hypercube.lattice import (
    HIGH,
    LOW,
    POSITION_DTYPE,
    Lattice,
    compute_containment,
    compute_overlaps,
)
from psyke_ext.extractors.hypercube.similarity import SimilarityMeasure, build_constant_measure
from psyke_ext.extractors.job import ExtractionJob
from psyke_ext.rules.schema import Schema
from psyke_ext.type_aliases import ClassLabel, Predictor, RandomState
from psyke_ext.validation import Choice, Constraints, IntegerRange, NumberRange

MAX_CUBES = 256

_DEFAULT_THRESHOLD_FRACTION = 0.3  # of the whole space's diversity
_MIN_SLAB_THICKNESS = 0.001


class _Slabs(NamedTuple):
    """Slabs, each with the cube, the side (LOW or HIGH) and the axis of the face that it lies on."""

    corners: np.ndarray  # of shape (n_slabs, 2, n_axes)
    cubes: np.ndarray  # this and the next two are of shape (n_slabs,)
    sides: np.ndarray
    axes: np.ndarray


class CubeGrowth:
    """Disjoint cubes with a class or a constant each. It starts with none.

    Attributes
    ----------
    bounds : array of shape (n_cubes, 2, n_axes)
        The corners of the cubes.
    is_open : array of shape (n_cubes, 2, n_axes)
        Whether each face is still to try a slab.
    statistics : array of shape (n_cubes, ...)
        Those of each cube's real and generated rows.
    """

    def __init__(self, job: ExtractionJob, lattice: Lattice, approximation: Approximation) -> None:
        self.job = job
        self.lattice = lattice
        self.approximation = approximation
        self._measure = build_constant_measure(approximation)
        self._domain_bounds = lattice.bounding_cube

        positions = lattice.encode_positions(job.search)
        self._row_of_cell, cell_of_row = _find_unique_positions(positions)
        cells = positions[self._row_of_cell]
        has_other_features = len(lattice.axes) < len(job.search.columns)
        self._cell_tree = KDTree(cells) if has_other_features else None
        self._uncovered_cells = cells
        self._uncovered_statistics = approximation.compute_statistics(
            approximation.encode_points(job.search), cell_of_row, len(cells)
        )

        self.bounds = np.empty((0, 2, len(lattice.axes)), dtype=POSITION_DTYPE)
        self.is_open = np.empty(self.bounds.shape, dtype=bool)
        self.statistics = self._uncovered_statistics[:0]

    def add_seed_cubes(self, n_cubes: int) -> bool:
        """Start up to `n_cubes` cubes on random uncovered rows. Return whether any was started."""
        n_cubes = min(n_cubes, len(self._uncovered_cells), MAX_CUBES - len(self.bounds))
        if not n_cubes:
            return False
        sizes = self.approximation.get_row_counts(self._uncovered_statistics)
        selected = self.job.rng.choice(len(sizes), n_cubes, replace=False, p=sizes / sizes.sum())
        cells = self._uncovered_cells[selected]
        cubes = np.stack([cells, cells + 1], axis=1)
        self._add_cubes(cubes, self._uncovered_statistics[selected])
        self._mark_cells_covered(cubes)
        return True

    def expand_cubes(self, threshold: float, min_examples: int) -> None:
        """Try a slab on every open face, the most similar first. One that is too different starts a new cube."""
        slabs = self._find_free_slabs()
        self.is_open[:] = False  # a face opens again if it moves
        if not len(slabs.corners):
            return
        real_statistics = compute_containment(slabs.corners, self._uncovered_cells) @ self._uncovered_statistics
        real_sizes = self.approximation.get_row_counts(real_statistics)
        slab_statistics = real_statistics + self._augment_slabs(slabs.corners, real_sizes, min_examples)

        cube_statistics = self.statistics[slabs.cubes]
        distances = self._measure.compute_distances(cube_statistics, slab_statistics)
        is_similar = self._measure.are_similar(cube_statistics, slab_statistics, threshold) & (distances <= threshold)
        is_similar |= self.approximation.get_row_counts(slab_statistics) == 0  # an empty slab is always accepted

        n_old_cubes = len(self.bounds)
        for index in np.argsort(distances, kind="stable").tolist():
            if is_similar[index]:
                self._attach_slab(slabs, index, slab_statistics[index])
            elif real_sizes[index] > 0:
                self._start_cube(slabs.corners[index], slab_statistics[index])
        self._mark_cells_covered(np.concatenate([self.bounds[np.unique(slabs.cubes)], self.bounds[n_old_cubes:]]))

    def _find_free_slabs(self) -> _Slabs:
        """Return the slab on each open face, except those that overlap a cube."""
        cubes, sides, axes = np.nonzero(self.is_open)
        faces = self.bounds[cubes, sides, axes]
        starts = np.where(sides == LOW, faces - 1, faces)
        corners = self.bounds[cubes]
        each_slab = np.arange(len(corners))
        corners[each_slab, LOW, axes] = starts
        corners[each_slab, HIGH, axes] = starts + 1
        is_free = ~compute_overlaps(corners, self.bounds).any(axis=1)
        return _Slabs(corners[is_free], cubes[is_free], sides[is_free], axes[is_free])

    def _augment_slabs(self, slabs: np.ndarray, sizes: np.ndarray, min_examples: int) -> np.ndarray:
        """Generate rows, uniform along the axes and otherwise like the nearest real row. Return their statistics."""
        slab_of_row = np.repeat(np.arange(len(slabs)), compute_augmentation_counts(self.job, sizes, min_examples))
        if not len(slab_of_row):
            return np.zeros_like(self.statistics[:1])
        rng = self.job.rng
        lows = slabs[slab_of_row, LOW]
        widths = slabs[slab_of_row, HIGH] - lows
        positions = lows + (rng.random(lows.shape) * widths).astype(POSITION_DTYPE)
        sample, retained = self.job.query_modified_rows(
            self._find_source_rows(positions), self.lattice.draw_values(positions, rng)
        )
        return self.approximation.compute_statistics(
            self.approximation.encode_points(sample), slab_of_row[retained], len(slabs)
        )

    def _find_source_rows(self, positions: np.ndarray) -> np.ndarray:
        """Find the real row nearest to each position. If every feature is an axis, any row works."""
        if self._cell_tree is None:
            return np.full(len(positions), self._row_of_cell[0])
        _, nearest_cells = self._cell_tree.query(positions)
        return self._row_of_cell[nearest_cells]

    def _attach_slab(self, slabs: _Slabs, index: int, statistics: np.ndarray) -> None:
        """Extend a face over its slab, unless a cube that changed earlier in this round overlaps it."""
        cube = slabs.cubes[index]
        face = (slabs.sides[index], slabs.axes[index])
        grown = self.bounds[cube].copy()
        grown[face] = slabs.corners[index][face]
        overlaps_only_itself = np.count_nonzero(compute_overlaps(grown[None], self.bounds)) == 1
        if overlaps_only_itself:
            self.bounds[cube] = grown
            self.statistics[cube] += statistics
            self.is_open[cube][face] = grown[face] != self._domain_bounds[face]

    def _start_cube(self, slab: np.ndarray, statistics: np.ndarray) -> None:
        """Add a slab as a new cube, unless it overlaps an existing one."""
        if len(self.bounds) < MAX_CUBES and not compute_overlaps(slab[None], self.bounds).any():
            self._add_cubes(slab[None], statistics[None])

    def _add_cubes(self, cubes: np.ndarray, statistics: np.ndarray) -> None:
        self.bounds = np.concatenate([self.bounds, cubes])
        self.is_open = np.concatenate([self.is_open, cubes != self._domain_bounds])
        self.statistics = np.concatenate([self.statistics, statistics])

    def _mark_cells_covered(self, cubes: np.ndarray) -> None:
        is_free = ~compute_containment(cubes, self._uncovered_cells).any(axis=0)
        self._uncovered_cells = self._uncovered_cells[is_free]
        self._uncovered_statistics = self._uncovered_statistics[is_free]


def _find_unique_positions(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first row at each distinct position, and each row's index among those positions."""
    # Each row is viewed as one string of bytes, which sorts much faster than `np.unique(axis=0)` does.
    row_bytes = positions.itemsize * positions.shape[1]
    keys = np.ascontiguousarray(positions).view(f"V{row_bytes}").ravel()
    _, first_rows, groups = np.unique(keys, return_index=True, return_inverse=True)
    return first_rows, groups


class ITER(HypercubeExtractor):
    """Rules from hypercubes that grow from single rows toward similar outputs, each with a class or a constant.

    In each round, every cube tries a thin slab on each of its free faces. It takes the slabs whose outputs are like its
    own, and a slab that differs starts a new cube.

    Parameters
    ----------
    predictor : model, function or Oracle
        The model to explain. A fitted one is used as it is; an unfitted one is cloned and fitted on `X, y`.
    min_update : float, default=0.07
        The thickness of a slab, as a fraction of the feature's range, from 0.001 to 1. It is snapped so that an integer
        number of slabs fills the range: there are `round(1 / min_update)`, so 0.07 acts as 1/14 and 0.3 as 1/3, and
        above 2/3 a number is not cut at all. Each cut then moves to a short number. Far outliers do not count toward
        the range, and a slab of categories is one category thick.
    n_points : int, default=1
        The number of cubes at the start. There are never more than 256.
    min_examples : int, default=10
        A slab with fewer rows is augmented with random ones, which the predictor labels.
    threshold : float, optional
        A cube takes a slab whose mean is closer than this to its own; for classes, one with the same majority, whose
        fraction is lower by no more than this. By default, 30% of the diversity of all rows: their standard deviation,
        or one minus the fraction of the most frequent class.
    max_iterations : int, default=600
        The maximum number of rounds. Each is at most one call of the predictor.
    fill_gaps : bool, default=True
        Whether to start further cubes on uncovered rows when no cube can grow.
    max_features : int, default=4
        All cubes are bounded on the same few features, and no rule names any other. They are those that a tree of 16
        leaves needs most: at most this many, and none with under 1% of that tree's importance.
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
    >>> X = pd.DataFrame({"age": range(1, 101)})
    >>> print(px.ITER(lambda rows: rows["age"] > 60, min_update=0.1).extract(X))
    2 rules for output; the first that matches gives the answer. Rule statistics are from training rows.
    1. if age <= 60 then output = False  [support 60 rows, fidelity 1.000]
    2. otherwise output = True  [support 40 rows, fidelity 1.000]
    """

    parameter_constraints: ClassVar[Constraints] = {
        "min_update": NumberRange(_MIN_SLAB_THICKNESS, 1),
        "n_points": IntegerRange(1, MAX_CUBES),
        "max_iterations": IntegerRange(),
        "fill_gaps": Choice((True, False)),
        "max_features": IntegerRange(),
        "output": Choice(("mean", "median")),
    }

    def __init__(
        self,
        predictor: Predictor,
        *,
        min_update: float = 0.07,
        n_points: int = 1,
        min_examples: int = 10,
        threshold: float | None = None,
        max_iterations: int = 600,
        fill_gaps: bool = True,
        max_features: int = 4,
        output: str = "mean",
        complete: bool = True,
        max_rules: int | None = None,
        min_support: int | None = None,
        default_class: ClassLabel | None = None,
        schema: Schema | None = None,
        random_state: RandomState = 0,
    ) -> None:
        super().__init__(predictor, max_rules, min_support, default_class, schema, random_state)
        self.min_update = min_update
        self.n_points = n_points
        self.min_examples = min_examples
        self.threshold = threshold
        self.max_iterations = max_iterations
        self.fill_gaps = fill_gaps
        self.max_features = max_features
        self.output = output
        self.complete = complete

    @override
    def _build_partition(self, job: ExtractionJob, measure: SimilarityMeasure) -> CubePartition:
        sample = job.search
        names = select_important_features(sample, self.max_features, job.rng)
        points = measure.approximation.encode_points(sample)
        root_statistics = measure.approximation.compute_statistics(points, np.zeros(len(sample), dtype=np.intp), 1)
        if not names:
            return CubePartition([()], root_statistics, names)

        threshold = self.threshold
        if threshold is None:
            (diversity,) = measure.compute_diversities(root_statistics, points, [np.arange(len(sample))])
            threshold = _DEFAULT_THRESHOLD_FRACTION * float(diversity)
        n_steps = round(1 / self.min_update)
        lattice = Lattice(sample, dict.fromkeys(names, n_steps))
        growth = CubeGrowth(job, lattice, measure.approximation)
        self._grow_cubes(growth, threshold)
        return CubePartition([lattice.build_body(corners) for corners in growth.bounds], growth.statistics, names)

    def _grow_cubes(self, growth: CubeGrowth, threshold: float) -> None:
        """Expand the cubes until none can grow and no row is uncovered."""
        n_seeds = self.n_points
        growth.add_seed_cubes(n_seeds)
        for _ in range(self.max_iterations):
            if not growth.is_open.any():
                n_seeds *= 2  # which keeps the rounds few, however many regions are uncovered
                has_new_cubes = self.fill_gaps and growth.add_seed_cubes(n_seeds)
                if not has_new_cubes:
                    return
            growth.expand_cubes(threshold, self.min_examples)
