"""The diversity and similarity of cubes (section 3.2 of the hypercube paper), and the merging of adjacent cubes.

A *measure* defines both for one kind of output. Its methods take the `statistics` of several cubes from the measure's
`Approximation`, indexed by cube on the first axis, and return an array of shape (n_cubes,). Only cubes that fraction a
whole face are merged, so that their union is a cube.
"""

import heapq
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple, override

import numpy as np

from psyke_ext.data.sample import Body
from psyke_ext.extractors.fitting.approximations import Approximation, ConstantApproximation, MajorityApproximation
from psyke_ext.extractors.fitting.postprocessing import order_bodies_by_class
from psyke_ext.extractors.hypercube.lattice import HIGH, LOW

type _FaceKey = tuple[
    int, int, tuple[tuple[int, int], ...]
]  # an axis, a position on it, and the extents on the other axes

type CubePairs = Sequence[tuple[GridCube, GridCube]]
# Gives the cost of joining each pair (infinite to forbid it) and the diversity of its union, both of shape (n_pairs,).
type PairCostFunction = Callable[[CubePairs], tuple[np.ndarray, np.ndarray]]

_MAX_ERROR_ROWS = 2000  # enough to know a mean absolute error within about 2%


@dataclass(eq=False)
class GridCube:
    """The corners of a cube, of shape (2, n_axes), with its rows and the statistics of their outputs."""

    corners: np.ndarray
    rows: np.ndarray
    statistics: np.ndarray
    diversity: float

    def iter_faces(self) -> Iterator[_FaceKey]:
        """Yield the key of each face, which is equal for the cubes on both sides of it."""
        extents = tuple(zip(*self.corners.tolist(), strict=True))
        for axis, (low, high) in enumerate(extents):
            other_extents = extents[:axis] + extents[axis + 1 :]
            yield axis, low, other_extents
            yield axis, high, other_extents

    def union(self, neighbor: GridCube, diversity: float) -> GridCube:
        """Merge this cube with one that shares a face with it. The result has the given `diversity`."""
        low = np.minimum(self.corners[LOW], neighbor.corners[LOW])
        high = np.maximum(self.corners[HIGH], neighbor.corners[HIGH])
        rows = np.concatenate([self.rows, neighbor.rows])
        return GridCube(np.array([low, high]), rows, self.statistics + neighbor.statistics, diversity)


def merge_cubes(cubes: Sequence[GridCube], pair_costs: PairCostFunction, min_cubes: int = 1) -> list[GridCube]:
    """Merge the lowest-cost pair repeatedly, until `min_cubes` remain or no pair may be merged."""
    queue = _MergeQueue(pair_costs)
    queue.add_cubes(cubes)
    while queue.candidates and len(queue.cubes) > min_cubes:
        queue.merge_lowest_cost_pair()
    return list(queue.cubes)


class _MergeCandidate(NamedTuple):
    cost: float
    sequence_number: int  # of equally cheap pairs, the earlier goes first
    first: GridCube
    second: GridCube
    diversity: float


class _MergeQueue:
    """The present cubes, and a heap of the pairs that may be joined. Neighbors find each other by their faces."""

    def __init__(self, pair_costs: PairCostFunction) -> None:
        self.cubes: dict[GridCube, None] = {}  # a set that keeps its order
        self.candidates: list[_MergeCandidate] = []
        self._pair_costs = pair_costs
        self._cubes_by_face: dict[_FaceKey, list[GridCube]] = defaultdict(list)
        self._sequence_numbers = count()

    def add_cubes(self, new_cubes: Sequence[GridCube]) -> None:
        pairs = []
        for cube in new_cubes:
            self.cubes[cube] = None
            for face in cube.iter_faces():
                neighbors = self._cubes_by_face[face]
                pairs += [(neighbor, cube) for neighbor in neighbors if neighbor in self.cubes]
                neighbors.append(cube)
        if not pairs:
            return
        costs, diversities = self._pair_costs(pairs)
        for (first, second), cost, diversity in zip(pairs, costs.tolist(), diversities.tolist(), strict=True):
            if cost < np.inf:
                heapq.heappush(
                    self.candidates, _MergeCandidate(cost, next(self._sequence_numbers), first, second, diversity)
                )

    def merge_lowest_cost_pair(self) -> None:
        """Take the cheapest pair off the heap, and join it unless one of the two has joined another cube since."""
        pair = heapq.heappop(self.candidates)
        if pair.first in self.cubes and pair.second in self.cubes:
            del self.cubes[pair.first]
            del self.cubes[pair.second]
            self.add_cubes([pair.first.union(pair.second, pair.diversity)])


class SimilarityMeasure(ABC):
    """Diversity and similarity for one kind of output."""

    def __init__(self, approximation: Approximation) -> None:
        self.approximation = approximation

    @abstractmethod
    def compute_diversities(self, statistics: np.ndarray, points: np.ndarray, rows: Iterable[np.ndarray]) -> np.ndarray:
        """Compute the diversity of each cube's outputs. `rows` lazily yields each cube's indices into `points`."""

    @abstractmethod
    def can_merge(self, pairs: CubePairs, joint_diversities: np.ndarray, threshold: float, final: bool) -> np.ndarray:
        """Return whether each pair may be joined. Unless the level is `final`, the union must not need a new split."""

    @abstractmethod
    def compute_distances(self, cubes: np.ndarray, additions: np.ndarray) -> np.ndarray:
        """Compute the distance of each addition from its cube, given the statistics of both."""

    @abstractmethod
    def are_similar(self, first: np.ndarray, second: np.ndarray, threshold: float) -> np.ndarray:
        """Return whether two cubes give about the same output, given the statistics of both."""

    @abstractmethod
    def compute_rule_order(
        self, bodies: Sequence[Body], statistics: np.ndarray, default_class_code: int | None = None
    ) -> list[int]:
        """Order disjoint cubes as rules. The class `default_class_code`, if any, comes last."""


class ClassMeasure(SimilarityMeasure):
    """Diversity is one minus the majority's fraction. Cubes are similar if their majority is the same (equation 1)."""

    @override
    def compute_diversities(self, statistics: np.ndarray, points: np.ndarray, rows: Iterable[np.ndarray]) -> np.ndarray:
        return self.approximation.compute_losses(statistics) / self.approximation.get_row_counts(statistics)

    @override
    def can_merge(self, pairs: CubePairs, joint_diversities: np.ndarray, threshold: float, final: bool) -> np.ndarray:
        similar = self.are_similar(*stack_pair_statistics(pairs), threshold)
        return similar if final else similar & (joint_diversities <= threshold)

    @override
    def compute_distances(self, cubes: np.ndarray, additions: np.ndarray) -> np.ndarray:
        """Compute how much lower the fraction of the cube's class is in the addition."""
        labels = self.approximation.fit_models(cubes)
        return self._compute_class_fractions(labels, cubes) - self._compute_class_fractions(labels, additions)

    def _compute_class_fractions(self, labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
        return counts[np.arange(len(labels)), labels] / np.maximum(self.approximation.get_row_counts(counts), 1)

    @override
    def are_similar(self, first: np.ndarray, second: np.ndarray, threshold: float) -> np.ndarray:
        return self.approximation.fit_models(first) == self.approximation.fit_models(second)

    @override
    def compute_rule_order(
        self, bodies: Sequence[Body], statistics: np.ndarray, default_class_code: int | None = None
    ) -> list[int]:
        return order_bodies_by_class(bodies, self.approximation.fit_models(statistics), default_class_code)


class ConstantMeasure(SimilarityMeasure):
    """Diversity is the standard deviation. Cubes are similar if their means are within the threshold (equation 2)."""

    approximation: ConstantApproximation

    @override
    def compute_diversities(self, statistics: np.ndarray, points: np.ndarray, rows: Iterable[np.ndarray]) -> np.ndarray:
        return np.sqrt(self.approximation.compute_losses(statistics) / self.approximation.get_row_counts(statistics))

    @override
    def can_merge(self, pairs: CubePairs, joint_diversities: np.ndarray, threshold: float, final: bool) -> np.ndarray:
        uniform = joint_diversities <= threshold
        if not final:
            return uniform
        return uniform | self._are_pairs_similar(pairs, joint_diversities, threshold)

    def _are_pairs_similar(self, pairs: CubePairs, joint_diversities: np.ndarray, threshold: float) -> np.ndarray:
        return self.are_similar(*stack_pair_statistics(pairs), threshold)

    @override
    def compute_distances(self, cubes: np.ndarray, additions: np.ndarray) -> np.ndarray:
        """Compute the absolute difference between the means."""
        return np.abs(self.approximation.compute_means(additions) - self.approximation.compute_means(cubes))

    @override
    def are_similar(self, first: np.ndarray, second: np.ndarray, threshold: float) -> np.ndarray:
        return self.compute_distances(first, second) < threshold

    @override
    def compute_rule_order(
        self, bodies: Sequence[Body], statistics: np.ndarray, default_class_code: int | None = None
    ) -> list[int]:
        """Order by mean output, so that the rows of a pruned rule fall through to a similar one."""
        return np.argsort(self.approximation.compute_means(statistics), kind="stable").tolist()


class EquationMeasure(ConstantMeasure):
    """Diversity is the mean absolute error of the cube's equation."""

    @override
    def compute_diversities(self, statistics: np.ndarray, points: np.ndarray, rows: Iterable[np.ndarray]) -> np.ndarray:
        errors = []
        for cube_rows, equation in zip(rows, self.approximation.fit_models(statistics), strict=True):
            stride = 1 + len(cube_rows) // _MAX_ERROR_ROWS
            errors.append(self.approximation.compute_mean_error(points[cube_rows[::stride]], equation))
        return np.array(errors)

    @override
    def _are_pairs_similar(self, pairs: CubePairs, joint_diversities: np.ndarray, threshold: float) -> np.ndarray:
        """Return whether one equation fits both cubes as well as their own two do on average (equation 3)."""
        mean_errors = np.array([(first.diversity + second.diversity) / 2 for first, second in pairs])
        return joint_diversities <= mean_errors


def build_constant_measure(approximation: Approximation) -> SimilarityMeasure:
    return (
        ClassMeasure(approximation)
        if isinstance(approximation, MajorityApproximation)
        else ConstantMeasure(approximation)
    )


def stack_pair_statistics(pairs: CubePairs) -> tuple[np.ndarray, np.ndarray]:
    """Return the statistics of the first cubes of the pairs, and those of the second."""
    return np.array([first.statistics for first, _ in pairs]), np.array([second.statistics for _, second in pairs])
