"""The base of DiViNE and COSMiK: cubes that grow from dense seed rows over their neighbors.

Each row belongs to a *group*, and a cube is grown for one group. A row is *dense* if its nearest rows are all of its
own group. Only dense rows take part, so that an outlier neither starts a cube nor stretches one.
"""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar, override

import numpy as np
from scipy.spatial import KDTree

from psyke_ext.data.sample import Sample
from psyke_ext.extractors.fitting.relevance import select_important_features
from psyke_ext.extractors.hypercube.base import CubePartition, HypercubeExtractor
from psyke_ext.extractors.hypercube.lattice import Lattice
from psyke_ext.extractors.hypercube.similarity import SimilarityMeasure
from psyke_ext.extractors.job import ExtractionJob
from psyke_ext.validation import Choice, Constraints, IntegerRange

_MAX_CUBES = 64
_N_AXIS_STEPS = 40  # of a number's range
_MAX_GROWTH_ROWS = 2000
_MIN_ROWS_PER_GROUP = 50  # that take part however rare the group is
_OUTPUT_AXIS_SCALE = 0.6  # the length of the outputs' deviation; that of an evenly spread feature is 0.3


class SeededExtractor(HypercubeExtractor):
    """A method that grows cubes from seed rows. A subclass assigns the rows to groups."""

    parameter_constraints: ClassVar[Constraints] = {
        "k": IntegerRange(),
        "patience": IntegerRange(),
        "close_to_center": Choice((True, False)),
        "max_features": IntegerRange(),
    }

    # The cubes end where their groups do, and no rows are generated.
    threshold = None
    min_examples = 1
    _accepts_any_threshold_gain = True

    k: int
    patience: int
    close_to_center: bool
    max_features: int

    @abstractmethod
    def _assign_groups(self, sample: Sample, rng: np.random.Generator) -> np.ndarray:
        """Return each row's group, as a number from 0 up, of shape (n_rows,)."""

    @override
    def _allows_off_grid_thresholds(self, measure: SimilarityMeasure) -> bool:
        """Allow them, since a cube ends at its last dense row, before the outputs change."""
        return True

    @override
    def _build_partition(self, job: ExtractionJob, measure: SimilarityMeasure) -> CubePartition:
        names = select_important_features(job.search, self.max_features, job.rng)
        if not names:
            return CubePartition([()], None, names, is_ordered=True)
        sample = replace(job.search, columns={name: job.search.columns[name] for name in names})
        groups = self._assign_groups(sample, job.rng)
        rows = _subsample_growth_rows(groups, job.rng)
        lattice = Lattice(sample, dict.fromkeys(names, _N_AXIS_STEPS))
        cubes = self._grow_cubes(sample.take(rows), groups[rows], lattice)
        return CubePartition([lattice.build_body(corners) for corners in cubes], None, names, is_ordered=True)

    def _grow_cubes(self, sample: Sample, groups: np.ndarray, lattice: Lattice) -> np.ndarray:
        """Grow cubes from each group's densest uncovered row in turn, of shape (n_cubes, 2, n_axes).

        No cube lies within an earlier one, since its seed does not. So nested cubes come innermost first.
        """
        from psyke_ext.kernels.cube_growth import grow_cube  # loads numba

        positions = lattice.encode_positions(sample)
        points = positions / np.maximum(np.array(lattice.shape) - 1, 1)  # each axis runs from 0 to 1
        dense = find_dense_rows(_append_output_axis(points, sample), groups, self.k)
        positions = positions[dense]
        points = points[dense]
        groups = groups[dense].astype(np.intp)
        is_free = np.ones(len(dense), dtype=bool)
        cubes: list[np.ndarray] = []
        n_cubes_by_group = np.zeros(groups.max() + 1, dtype=np.intp)
        while is_free.any() and len(cubes) < _MAX_CUBES:
            # The groups take turns, so that a sparse one gets its cubes before they run out.
            free_rows = np.flatnonzero(is_free)
            seed = int(free_rows[n_cubes_by_group[groups[free_rows]].argmin()])
            n_cubes_by_group[groups[seed]] += 1
            rows = grow_cube(points, groups, is_free, seed, int(self.patience), bool(self.close_to_center))
            cubes.append(np.array([positions[rows].min(axis=0), positions[rows].max(axis=0) + 1]))
        return np.array(cubes)


def find_dense_rows(points: np.ndarray, groups: np.ndarray, k: int) -> np.ndarray:
    """Find the rows whose `k` nearest rows, themselves included, are of one group. The densest come first.

    A group that has no such row keeps all of its rows, or it would get no cube. `points` is of shape (n_rows, n_axes).
    """
    ranks = np.arange(1, min(k, len(points)) + 1)
    distances, neighbors = KDTree(points).query(points, ranks)
    is_dense = (groups[neighbors] == groups[:, None]).all(axis=1)
    has_dense_rows = np.bincount(groups, is_dense) > 0
    rows = np.flatnonzero(is_dense | ~has_dense_rows[groups])
    return rows[np.argsort(distances[rows, -1], kind="stable")]


def _append_output_axis(points: np.ndarray, sample: Sample) -> np.ndarray:
    """Append numeric outputs as one more axis, so that rows with different outputs are not neighbors."""
    if sample.schema.classes is not None:
        return points
    scores = (sample.outputs - sample.outputs.mean()) / (sample.outputs.std() or 1)
    return np.column_stack([points, _OUTPUT_AXIS_SCALE * scores])


def _subsample_growth_rows(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return all rows, or a random subset of many that keeps every group. Growth is quadratic in the rows."""
    if len(groups) <= _MAX_GROWTH_ROWS:
        return np.arange(len(groups))
    probabilities = np.maximum(_MAX_GROWTH_ROWS / len(groups), _MIN_ROWS_PER_GROUP / np.bincount(groups)[groups])
    return np.flatnonzero(rng.random(len(groups)) < probabilities)
